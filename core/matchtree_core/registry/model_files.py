"""The files of one model version: a manifest, and a JSON and a safetensors file for each part."""

import fcntl
import math
import mmap
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import safetensors.numpy
from pydantic import BaseModel

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.records import Watermark
from matchtree_core.storage.blobs.bucket import Bucket
from matchtree_core.storage.blobs.folder import private_folder

FORMAT = 3
VERSIONS_CACHED = 4
"""The active one, a challenger, the one to roll back to, and one on its way in."""

Arrays = Mapping[str, np.ndarray]

_KINDS = {"F": "f", "I": "i", "U": "u"}


@dataclass(frozen=True)
class ModelPart:
    config: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class Verdict:
    """What the release gate said of one part."""

    part: str
    passed: bool
    reason: str


class Manifest(BaseModel):
    format: int
    version: str
    created_at: int
    """Unix milliseconds."""
    watermark: Watermark
    parts: list[str]
    files: dict[str, str]
    """The SHA-256 of each file, by name."""
    settings: dict[str, Any]
    metrics: dict[str, Any]
    verdicts: list[Verdict]
    refused: bool


def dump_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def dump_arrays(arrays: Arrays) -> bytes:
    # safetensors copies raw memory, so a transposed or sliced array would come back scrambled.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def map_arrays(content: mmap.mmap) -> Arrays:
    """Returns views into a mapped safetensors file. The library's loader makes a copy for each worker."""
    data_start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in orjson.loads(content[8:data_start]).items():
        code = entry["dtype"]
        shape = entry["shape"]
        dtype = np.dtype("?" if code == "BOOL" else f"<{_KINDS[code[0]]}{int(code[1:]) // 8}")
        offset = data_start + entry["data_offsets"][0]
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
    return arrays


class ModelCache:
    """Local copies of a bucket's files, so that a machine's workers map the same pages."""

    def __init__(self, bucket: Bucket, root: Path, kept: int = VERSIONS_CACHED) -> None:
        self._bucket = bucket
        self._root = root.absolute()
        self._kept = kept

    def open(self, version: str, name: str) -> IO[bytes]:
        """Opens the copy, which it first makes if need be. Raises FileNotFoundError if there is no file."""
        path = self._root / version / name
        try:
            private_folder(self._root)
            with (self._root / "lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # One worker downloads, and the others wait for its copy.
                path.parent.mkdir(exist_ok=True)
                path.parent.touch()
                if not path.exists():
                    self._evict()
                    self._download(f"versions/{version}/{name}", path)
                return path.open("rb")
        except FileNotFoundError:
            raise
        except OSError as error:
            raise UnavailableError(f"Models cannot be copied to {self._root}: {error.strerror}.") from error

    def discard(self, version: str, name: str) -> None:
        (self._root / version / name).unlink(missing_ok=True)

    def _download(self, name: str, path: Path) -> None:
        partial = self._root / "partial"
        try:
            self._bucket.download(name, partial)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)

    def _evict(self) -> None:
        """Removes the versions opened longest ago. A process that has mapped one keeps its pages."""
        versions = sorted(filter(Path.is_dir, self._root.iterdir()), key=lambda each: each.stat().st_mtime_ns)
        for version in versions[: -self._kept]:
            shutil.rmtree(version)
