"""A `Folder` in an S3 bucket. The endpoint and the credentials come from the usual AWS_* variables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from matchtree_core.schema.errors import InvalidInputError, UnavailableError

_NAME_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")
_PART_BYTES = 2**26


class UncertainWriteError(UnavailableError):
    """The store did not confirm a write, which may have been made all the same."""


class Bucket:
    def __init__(self, url: str) -> None:
        self.root = url
        try:
            # Other machines write here too, so no listing is cached. fsspec shares the connections.
            self._fs = fsspec.filesystem(
                "s3",
                use_listings_cache=False,
                max_concurrency=1,
                config_kwargs={"retries": {"mode": "standard", "total_max_attempts": 2}},
            )
        except ImportError:
            raise InvalidInputError(
                "MATCHTREE_DATA_URL needs the s3 extra. Run: pip install 'matchtree[s3]'"
            ) from None
        self._fs.retries = 2

    def names(self, below: str) -> list[str]:
        with suppress(FileNotFoundError), self._failures():
            paths = self._fs.ls(f"{self.root}/{below}", detail=False)
            return sorted(filter(None, (path.rpartition("/")[2] for path in paths)))
        return []

    def read(self, name: str) -> bytes:
        with self._failures():
            content: bytes = self._fs.cat_file(f"{self.root}/{name}")
            return content

    def download(self, name: str, to: Path) -> None:
        with self._failures():
            self._fs.get_file(f"{self.root}/{name}", str(to))

    def create(self, name: str, content: bytes) -> bool:
        """Write a new file, on condition that there is none. False if the name is taken."""
        try:
            self._fs.pipe_file(f"{self.root}/{name}", content, mode="create")
        except Exception as error:
            if _code(error) in _NAME_TAKEN:
                # A write whose reply was lost is sent again, and then finds its own first try.
                with suppress(FileNotFoundError, UnavailableError):
                    return self.read(name) == content
            raise UncertainWriteError(self._sentence(error)) from error
        return True

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> None:
        """Upload a file that is too large to join in memory, under a name that nobody else writes to."""
        with self._failures(), self._fs.open(f"{self.root}/{name}", "wb", block_size=_PART_BYTES) as file:
            for piece in pieces:
                for start in range(0, len(piece), _PART_BYTES):
                    file.write(piece[start : start + _PART_BYTES])

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all that is in it."""
        with suppress(FileNotFoundError), self._failures():
            for path in self._fs.find(f"{self.root}/{name}"):
                self._fs.rm_file(path)  # `rm` says nothing of the files that it was not allowed to remove.

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """Lets only a missing file through. The errors that s3fs passes on have no common base."""
        try:
            yield
        except Exception as error:
            if isinstance(error, FileNotFoundError) and _code(error) != "NoSuchBucket":
                raise
            raise UnavailableError(self._sentence(error)) from error

    def _sentence(self, error: Exception) -> str:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
        return f"{self.root} cannot be used: {cause}. Check MATCHTREE_DATA_URL and the AWS_* variables."


def _code(error: Exception) -> Any:
    """S3's own name for the failure."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("Error", {}).get("Code")
