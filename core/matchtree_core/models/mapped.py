"""Arrays in a mapped file, and changed copies of them that share all other pages with it."""

import math
import mmap
from typing import IO, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matchtree_core.models.arrays import NO_INDICES, Ints, distinct

Stored = dict[str, Any]
"""What an object gives a snapshot, by name: arrays, ragged rows, numbers, and lists and dicts of those."""


_FEW_PAGES = 256


class MappedFile(mmap.mmap):
    """A private mapping: a page that is written becomes this process's own, and the file stays as it is."""

    file: IO[bytes]
    whole: "MappedFile | None"
    """The mapping of the whole file, which keeps that open."""
    start: int
    """Where in the file it begins."""
    changed: Ints
    """The rows of its array that differ from the file's."""

    @classmethod
    def of(cls, file: IO[bytes], start: int = 0, length: int = 0) -> Self:
        mapped = cls(file.fileno(), length, access=mmap.ACCESS_COPY, offset=start)
        mapped.file = file
        mapped.whole = None
        mapped.start = start
        mapped.changed = NO_INDICES
        return mapped


def patched(
    array: NDArray[Any], rows: Ints, values: ArrayLike, length: int = 0, fill: float = 0
) -> NDArray[Any]:
    """Returns a copy in which `rows` hold `values`, and which rows of `fill` make at least `length` long.

    With no rows to set or add, it is the array itself. For one that is made directly on a `MappedFile`,
    it costs only the pages that differ from the file's, until a plain copy is quicker than their faults.
    """
    shape = (max(len(array), length), *array.shape[1:])
    if not len(rows) and shape == array.shape:
        return array
    source = array.base
    copy = None
    pages = max(array.nbytes // mmap.PAGESIZE, _FEW_PAGES)
    if isinstance(source, MappedFile) and len(source.changed) + len(rows) < pages:
        copy = _remapped(array, source, shape)
    if isinstance(source, MappedFile) and copy is not None:
        copy[source.changed] = array[source.changed]
        copy.base.changed = distinct(np.concatenate([source.changed, rows, np.arange(len(array), len(copy))]))
    else:
        copy = np.empty(shape, array.dtype)
        copy[: len(array)] = array
    copy[len(array) :] = fill
    copy[rows] = values
    return copy


def grown(array: NDArray[Any], length: int, fill: float) -> NDArray[Any]:
    """Returns a copy that rows of `fill` make `length` long, at the cost of `patched`."""
    return patched(array, NO_INDICES, fill, length, fill)


def extended(array: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Returns a copy with `values` after its last row, at the cost of `patched`."""
    length = len(array) + len(values)
    return patched(array, np.arange(len(array), length), values, length)


def _remapped(array: NDArray[Any], source: MappedFile, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """Maps the array again. Added rows lie over what follows in the file; None says that it ends first."""
    offset = source.start + array.ctypes.data - np.frombuffer(source, np.uint8).ctypes.data
    start = offset - offset % mmap.ALLOCATIONGRANULARITY
    end = offset + math.prod(shape) * array.itemsize
    if not offset < end <= source.size():
        return None
    mapped = MappedFile.of(source.file, start, end - start)
    mapped.whole = source if source.whole is None else source.whole
    return np.ndarray(shape, array.dtype, mapped, offset - start)
