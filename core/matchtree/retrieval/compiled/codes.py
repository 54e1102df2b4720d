"""Node vectors at a byte a number, with siblings side by side."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from matchtree.retrieval.arrays import Floats
from matchtree.retrieval.tree import Tree

LANES = 32
"""Digits that the kernel multiplies at once."""
_ROWS_AT_ONCE = 2**14


class Codes(NamedTuple):
    """By the tree's slots: a node's vector is about `digits * steps`."""

    digits: NDArray[np.int8]  # (S, D), padded with zeros to whole lanes
    steps: Floats  # (S,)

    @classmethod
    def of(cls, tree: Tree, vectors: list[Floats]) -> Self:
        """From each level's vectors, the items' last."""
        count, width = sum(tree.sizes), vectors[-1].shape[1]
        digits, steps = np.zeros((count, width + -width % LANES), np.int8), np.empty(count, np.float32)
        slot = 0
        for level, children in zip(vectors, tree.children, strict=True):
            for start in range(0, len(level), _ROWS_AT_ONCE):
                rows = level[children.values[start : start + _ROWS_AT_ONCE]]
                piece = slice(slot, slot := slot + len(rows))
                steps[piece] = np.maximum(np.abs(rows).max(axis=1), 1e-30) / 127
                digits[piece, :width] = np.rint(rows / steps[piece, None])
        return cls(digits, steps)
