"""One vector for each node of a tree: quantising the vectors, and scoring nodes by their inner products."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Floats, Int8s, Ints, quantised, read_only
from matchtree_core.models.jit import CACHE_LINE, LANES, compiled, prefetch
from matchtree_core.models.tree import ScoreNodes, Tree

_QUANTISED_AT_ONCE = 2**14
_ROWS_AHEAD = 256


class Codes(NamedTuple):
    """The nodes' vectors by slot. Each is about its int8 values (`digits`) times its scale (`steps`)."""

    digits: Int8s  # (S, D), padded with zeros to whole lanes
    steps: Floats  # (S,)

    @classmethod
    def of(cls, tree: Tree, vectors: list[Floats]) -> Self:
        """Quantises each level's vectors, of which the items' come last."""
        width = vectors[-1].shape[1]
        digits = np.zeros((sum(tree.sizes), width + -width % LANES), np.int8)
        steps = np.empty(len(digits), np.float32)
        for level, children, first_slot in zip(vectors, tree.children, tree.starts, strict=True):
            for start in range(0, len(level), _QUANTISED_AT_ONCE):
                rows = level[children.values[start : start + _QUANTISED_AT_ONCE]]
                slots = slice(first_slot + start, first_slot + start + len(rows))
                digits[slots, :width], steps[slots] = quantised(rows)
        return cls(digits, steps)


def inner_slots(tree: Tree) -> list[Ints]:
    """Returns each node's slot, by inner level."""
    return [slots.astype(np.int64) for slots in Tree(tree.parents[:-1]).slots] if tree.leaf_level else []


def inner_products(levels: Sequence[Floats | Int8s], query: Floats) -> ScoreNodes:
    """Scores nodes by one vector each, such as `Tree.means` gives, with the items' own vectors last."""
    return lambda level, nodes: products_of(levels[level], nodes, query)


def products_of(vectors: Floats | Int8s, rows: Ints, query: Floats) -> Floats:
    """Multiplies some `rows` of `vectors` with the `query`."""
    return row_products(read_only(vectors), np.array(rows, np.int64), np.array(query, np.float32))


@compiled
def row_products(vectors: Floats | Int8s, rows: Ints, query: Floats) -> Floats:
    """Is `products_of` for other kernels."""
    width = vectors.shape[1]
    line = CACHE_LINE // vectors.itemsize
    scores = np.empty(len(rows), np.float32)
    for place in range(-_ROWS_AHEAD, len(rows)):
        if place + _ROWS_AHEAD < len(rows):
            # A row seldom starts on a line, so it reaches into one more.
            for column in range(0, width + line, line):
                prefetch(vectors, rows[place + _ROWS_AHEAD] * width + column)
        if place >= 0:
            row = np.uint32(rows[place])
            total = np.float32(0)
            for column in range(width):
                total += np.float32(vectors[row, column]) * query[column]
            scores[place] = total
    return scores
