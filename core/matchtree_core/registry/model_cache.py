"""Local copies of a bucket's model files, so that a machine's workers map the same pages."""

import fcntl
import os
import shutil
from pathlib import Path
from typing import IO

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.storage.blobs.bucket import Bucket

VERSIONS_CACHED = 4
"""The active one, a challenger, the one to roll back to, and one on its way in."""


class ModelCache:
    def __init__(self, bucket: Bucket, root: Path, kept: int = VERSIONS_CACHED) -> None:
        self._bucket = bucket
        self._root = root.absolute()
        self._kept = kept

    def open(self, version: str, name: str) -> IO[bytes]:
        """Raises FileNotFoundError if the bucket has no such file."""
        path = self._root / version / name
        try:
            self._root.mkdir(parents=True, exist_ok=True)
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
        """The versions opened longest ago go. A process that has mapped one keeps its pages."""
        versions = sorted(filter(Path.is_dir, self._root.iterdir()), key=lambda each: each.stat().st_mtime_ns)
        for version in versions[: -self._kept]:
            shutil.rmtree(version)
