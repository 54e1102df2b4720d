"""Array types, and the few array routines that retrieval shares.

Shapes are written with one legend: N items, C categories, D vector width, T events of a history,
B rows of a batch, M nodes being scored, F features, S slots of a tree.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from matchtree_core.models.jit import compiled, interruptible, prefetch

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Int8s = NDArray[np.int8]
Arrays = dict[str, NDArray[Any]]

NO_INDICES: Ints = np.empty(0, np.int64)


def best(scores: Floats | Ints, count: int) -> Ints:
    """Returns the positions of the `count` highest scores, in no order."""
    if len(scores) <= count:
        return np.arange(len(scores))
    return scores.argpartition(len(scores) - count)[len(scores) - count :]


def ranked(scores: Floats, count: int) -> Ints:
    """Returns the positions of the `count` highest scores, best first."""
    if len(scores) < 2 * count:
        return (-scores).argsort()[:count]
    top = best(scores, count)
    return top[(-scores[top]).argsort()]


def best_of_each(owners: Ints, scores: Floats, count: int) -> Ints:
    """Returns the positions of each owner's `count` highest scores, best first. The owners ascend."""
    return np.lexsort((-scores, owners))[np.arange(len(owners)) - owners.searchsorted(owners) < count]


def distinct(values: Ints) -> Ints:
    """Returns each value once, ascending. It is several times faster than `np.unique`, which hashes."""
    values = values.copy()
    values.sort()
    first = np.empty(len(values), bool)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first]


def is_among(values: Ints, ascending: Ints) -> Mask:
    if not len(ascending):
        return np.zeros(len(values), bool)
    found: Mask = ascending.take(ascending.searchsorted(values), mode="clip") == values
    return found


def padded_to(values: NDArray[Any], length: int, fill: float) -> NDArray[Any]:
    """Returns a copy that rows of `fill` make `length` long."""
    extra = np.full((length - len(values), *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, extra])


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return scaled


def quantised(rows: Floats) -> tuple[Int8s, Floats]:
    """Rounds rows to int8, each with a scale: a row is about its values times its scale."""
    scales = np.maximum(np.abs(rows).max(axis=1), 1e-30) / 127
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Returns a read-only view, since Numba would compile a kernel again for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Returns the arrays whose names begin with `prefix`, without that prefix."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths: row `r` is `values[offsets[r] : offsets[r + 1]]`."""

    offsets: Ints
    values: Ints

    @classmethod
    def of_lengths(cls, lengths: Ints, values: Ints) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, values)

    @classmethod
    def of_tuples(cls, rows: Sequence[Sequence[Sequence[int]]], width: int) -> Self:
        values = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), np.int32).reshape(-1, width)
        return cls.of_lengths(np.fromiter(map(len, rows), np.int64), values)

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> Self:
        rows = list(rows)
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls.of_lengths(lengths, np.fromiter(chain.from_iterable(rows), np.int64))

    @classmethod
    def of_spans(cls, starts: Ints, ends: Ints, values: Ints) -> Self:
        """Copies a run of `values` for each row."""
        shape = values.shape[1:]
        content = read_only(values).reshape(-1).view(np.uint8)
        bounds = np.array([starts, ends], np.int64)
        offsets, copied = _copy_spans(bounds, content, values.itemsize * math.prod(shape))
        return cls(offsets, copied.view(values.dtype).reshape(offsets[-1], *shape))

    @classmethod
    def grouping(cls, groups: Ints, count: int) -> "Ragged":
        """Makes rows of which row `g` lists the positions at which `groups` holds `g`."""
        return Ragged(np.arange(len(groups) + 1), groups).inverse(count)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Ints:
        lengths: Ints = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def lengths_of(self, rows: Ints) -> Ints:
        lengths: Ints = self.offsets[rows + 1] - self.offsets[rows]
        return lengths

    @property
    def is_empty(self) -> bool:
        """Says whether no row has a value."""
        return not len(self.values)

    @property
    def owners(self) -> Ints:
        """Returns the row of each value."""
        return np.arange(len(self)).repeat(self.lengths)

    def take(self, rows: Ints) -> "Ragged":
        return Ragged.of_spans(*self.spans(rows))

    def spans(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        """Returns where each of these rows starts and ends, and the values, with no copy."""
        return self.offsets[rows], self.offsets[1:][rows], self.values

    def followed_by(self, other: "Ragged") -> "Ragged":
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        return Ragged(offsets, np.concatenate([self.values, other.values]))

    def inverse(self, count: int) -> "Ragged":
        """Makes rows of which row `v` lists the rows here that hold the value `v`, ascending."""
        ones = np.ones(len(self.values), bool)
        columns = csr_array((ones, self.values, self.offsets), (len(self), count)).tocsc()
        return Ragged(
            columns.indptr.astype(np.int64, copy=False), columns.indices.astype(np.int64, copy=False)
        )

    def table(self, width: int) -> Ints:
        """Returns the first `width` values of each row, padded with -1."""
        owners = self.owners
        columns = np.arange(len(owners)) - self.offsets[owners]
        fits = columns < width
        table = np.full((len(self), width), -1, np.int32)
        table[owners[fits], columns[fits]] = self.values[fits]
        return table


@interruptible
@compiled
def _copy_spans(bounds: Ints, content: NDArray[np.uint8], size: int) -> tuple[Ints, NDArray[np.uint8]]:
    """Takes the values as bytes, of which each has `size`, so that one kernel serves every kind."""
    offsets = np.zeros(bounds.shape[1] + 1, np.int64)
    for row in range(bounds.shape[1]):
        if bounds[0, row] > bounds[1, row] or bounds[0, row] < 0 or bounds[1, row] * size > len(content):
            raise IndexError("A row lies outside the values.")
        prefetch(content, bounds[0, row] * size)
        offsets[row + 1] = offsets[row] + bounds[1, row] - bounds[0, row]
    copied = np.empty(offsets[-1] * size, np.uint8)
    for row in range(bounds.shape[1]):
        source = np.uint64(bounds[0, row] * size)
        target = np.uint64(offsets[row] * size)
        for byte in range(np.uint64((offsets[row + 1] - offsets[row]) * size)):
            copied[target + byte] = content[source + byte]
    return offsets, copied
