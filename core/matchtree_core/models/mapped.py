"""Arrays in a mapped file, and changed copies of them that share all other pages with it."""

import mmap
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matchtree_core.models.arrays import NO_INDICES, Ints, distinct


class MappedFile(mmap.mmap):
    """A private mapping: a page that is written becomes this process's own, and the file stays as it is."""

    file: IO[bytes]
    first: "MappedFile | None"
    """The mapping of the whole file, which keeps that open."""
    start: int
    """Where in the file it begins."""
    changed: Ints
    """The rows of its array that differ from the file's."""

    @classmethod
    def of(cls, file: IO[bytes], start: int = 0, length: int = 0) -> "MappedFile":
        mapped = cls(file.fileno(), length, access=mmap.ACCESS_COPY, offset=start)
        mapped.file, mapped.first, mapped.start, mapped.changed = file, None, start, NO_INDICES
        return mapped


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def patched(
    array: NDArray[Any], rows: Ints, values: ArrayLike, length: int | None = None, fill: float = 0
) -> NDArray[Any]:
    """A copy in which `rows` hold `values`, cut to `length` or grown to it with rows of `fill`.

    It is the array itself if that changes nothing. For one made directly on a `MappedFile`, it costs
    the pages that differ from the file's.
    """
    shape = (len(array) if length is None else length, *array.shape[1:])
    if not len(rows) and shape == array.shape:
        return array
    if isinstance(source := array.base, MappedFile) and (copy := _remapped(array, source, shape)) is not None:
        earlier, added = source.changed[source.changed < len(copy)], np.arange(len(array), len(copy))
        copy[earlier] = array[earlier]
        copy.base.changed = distinct(np.concatenate([earlier, rows, added]))
    else:
        copy = np.empty(shape, array.dtype)
        copy[: len(array)] = array[: len(copy)]
    copy[len(array) :] = fill
    copy[rows] = values
    return copy


def extended(array: NDArray[Any], values: NDArray[Any], start: int | None = None) -> NDArray[Any]:
    """A copy with `values` after its last row, or in place of those from `start` on."""
    start = len(array) if start is None else start
    return patched(array, np.arange(start, start + len(values)), values, start + len(values))


def _remapped(array: NDArray[Any], source: MappedFile, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """Added rows lie over whatever follows in the file, which only this copy sees. None where that ends."""
    offset = source.start + address_of(array) - address_of(np.frombuffer(source, np.uint8))
    start, end = offset - offset % mmap.ALLOCATIONGRANULARITY, offset + int(np.prod(shape)) * array.itemsize
    if not offset < end <= source.size():
        return None
    mapped = MappedFile.of(source.file, start, end - start)
    mapped.first = source if source.first is None else source.first
    return np.ndarray(shape, array.dtype, mapped, offset - start)
