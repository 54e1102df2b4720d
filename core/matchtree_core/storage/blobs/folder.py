"""A folder used only as an object store allows: files are made whole and once, never renamed or locked."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import fsspec

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.settings import StorageSettings
from matchtree_core.storage.blobs.bucket import Bucket
from matchtree_core.threads import PIECE_BYTES

_LARGEST_COPIED = 250_000_000
"""Copying a larger file at each swap would slow the requests for many seconds."""
_OWN_FOLDERS = {
    "log",
    "models",
    "redis",
    "namespaces",
    "scratch",
    "catalogue",
    "model-cache",
    "catalogue-cache",
}


class Folder:
    def __init__(self, root: Path) -> None:
        self._fs = fsspec.filesystem("file")
        self.root = root.absolute()

    def names(self, below: str) -> list[str]:
        try:
            paths = self._fs.ls(f"{self.root}/{below}", detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rpartition("/")[2] for path in paths)

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._fs.open(f"{self.root}/{name}", "rb")
        return file

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def create(self, name: str, content: bytes) -> bool:
        """Write a new file through to the disk. False if the name is taken."""
        return self.write(name, [content])

    def write(self, name: str, pieces: Iterable[bytes | memoryview]) -> bool:
        """As `create`, for a file that is too large to join in memory."""
        path = f"{self.root}/{name}"
        try:
            private_folder(self.root)
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            with self._fs.open(path, "xb") as file:
                for piece in pieces:
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            for parent in Path(name).parents:  # A power cut must not lose the way to the file either.
                _sync_directory(self.root / parent)
        except OSError as error:
            if isinstance(error, FileExistsError) and self._fs.exists(path):
                return False
            with suppress(OSError):
                self._fs.rm_file(path)
            raise UnavailableError(f"Cannot write {path}: {error.strerror}.") from error
        return True

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all that is in it."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self._fs.rm(f"{self.root}/{name}", recursive=True)


def data_folder(settings: StorageSettings, name: str) -> Folder | Bucket:
    """A folder that all processes of this namespace share."""
    url = settings.bucket_url
    return Bucket(f"{url}/{name}") if url else Folder(settings.local_dir / name)


def private_folder(path: Path) -> None:
    """Makes a folder and its missing parents for the owner alone, or for a group that has the parent."""
    if not path.is_dir():
        private_folder(path.parent)
        above = path.parent.stat().st_mode
        path.mkdir(mode=stat.S_IRWXU | (0 if above & stat.S_IRWXO else above & stat.S_IRWXG), exist_ok=True)


def close_to_others(data_dir: Path) -> None:
    """Closes a data folder that all accounts may enter. If it has other uses, only what is ours in it."""
    with suppress(OSError):  # It is missing, or another account's.
        if data_dir.stat().st_mode & stat.S_IRWXO:
            entries = list(data_dir.iterdir())
            own = [each for each in entries if each.name in _OWN_FOLDERS]
            for folder in [data_dir] if own == entries else own:
                if folder.stat().st_mode & stat.S_IRWXO:
                    folder.chmod(0o700)


def require_disk_room(settings: StorageSettings, folder: Path | None = None, needed: int = 0) -> None:
    """Refuses early, since a Redis that cannot write its append-only file exits, and takes reads with it."""
    existing = (folder or settings.data_dir).absolute()
    while not existing.exists():  # One that is yet to be made will share its parent's disk.
        existing = existing.parent
    if shutil.disk_usage(existing).free - needed < settings.min_free_disk_mb * 1_000_000:
        place = f"{folder}'s" if folder else "The data folder's"
        raise UnavailableError(f"{place} disk is full: under {settings.min_free_disk_mb:,} MB are free.")


def own_copy(file: IO[bytes], settings: StorageSettings) -> IO[bytes]:
    """Gives a copy with no name, which nobody can cut short: that ends a process which has mapped it.

    It gives the file itself if that is very large, or if no disk has room.
    """
    size = os.fstat(file.fileno()).st_size
    for folder in (settings.data_dir, Path(tempfile.gettempdir())) if size <= _LARGEST_COPIED else ():
        with suppress(OSError, UnavailableError), ExitStack() as on_failure:
            require_disk_room(settings, folder, size)
            copy = on_failure.enter_context(tempfile.TemporaryFile(dir=folder))
            file.seek(0)
            shutil.copyfileobj(file, copy, PIECE_BYTES)
            copy.flush()
            on_failure.pop_all()
            file.close()
            return copy
    return file


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
