from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from matchtree_core.models.arrays import NO_INDICES, Arrays, Floats, Ints, Ragged
from matchtree_core.models.mapped import extended

ScoreNodes = Callable[[int, Ints], Floats]
"""One user's scores (M,) for some nodes (M,) of a level."""


class Tree:
    """A tree whose leaves all lie on its last level, where a node's index is its item's index.

    Level 0 holds the root's children. `parents[level][node]` is an index into the level above.
    """

    def __init__(self, parents: Sequence[Ints]) -> None:
        self.parents = list(parents)
        self.sizes = [len(level) for level in parents]
        self.starts = np.cumsum([0, *self.sizes[:-1]])
        """Where each level starts in a table of all nodes."""
        self.leaf_level = len(parents) - 1
        self.loose = NO_INDICES
        """The last items, where no descent reaches them. `top_k` scores them all."""

    @classmethod
    def balanced(cls, order: Ints, branching: int) -> Self:
        """The shallowest even tree whose leaves, left to right, are the items in `order`."""
        count = len(order)
        span = 1
        while span * branching < count:
            span *= branching
        parents: list[Ints] = [np.zeros(-(-count // span), np.int64)]
        while (span := span // branching) > 1:
            parents.append(np.arange(len(parents[-1]) * branching) // branching)
        if count > branching:
            leaves = np.empty(count, np.int64)
            leaves[order] = np.arange(count) * len(parents[-1]) // count
            parents.append(leaves)
        return cls(parents)

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls([arrays[str(level)] for level in range(len(arrays))])

    def arrays(self) -> Arrays:
        return {str(level): parents for level, parents in enumerate(self.parents)}

    @property
    def levels(self) -> range:
        return range(len(self.parents))

    @property
    def item_count(self) -> int:
        return self.sizes[-1]

    @cached_property
    def children(self) -> list[Ragged]:
        """`children[level][parent]` lists the nodes of `level` under a node of the level above."""
        above = [1, *self.sizes[:-1]]
        return [Ragged.grouping(parents, count) for parents, count in zip(self.parents, above, strict=True)]

    @cached_property
    def slots(self) -> list[Ints]:
        """By level, each node's slot."""
        slots = [np.empty(size, np.int32) for size in self.sizes]
        for own, children, start in zip(slots, self.children, accumulate([0, *self.sizes]), strict=False):
            own[children.values] = np.arange(start, start + len(own))
        return slots

    @cached_property
    def child_ranges(self) -> Ints:
        """(inner slots + 1, 2): each node's first child's slot, and their end. The root's come last."""
        spans = [
            start + np.stack([children.offsets[:-1], children.offsets[1:]], axis=1)
            for start, children in zip(accumulate([0, *self.sizes]), self.children, strict=False)
        ]
        inner = [span[above.values] for span, above in zip(spans[1:], self.children[:-1], strict=True)]
        return np.concatenate([*inner, spans[0]], dtype=np.int32)

    def by_slot(self, levels: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Each level's values in one array of *slots*: level after level, with siblings side by side."""
        pairs = zip(levels, self.children, strict=True)
        return np.concatenate([values.take(children.values, axis=0) for values, children in pairs])

    def with_leaves(self, parents: Ints) -> "Tree":
        """The same inner nodes over other leaves. A node takes any number of them."""
        return Tree([*self.parents[:-1], parents])

    def with_loose_leaves(self, parents: Ints) -> "Tree":
        """With more items, at a cost that follows their number. They take the last slots."""
        if not len(added := self.item_count + np.arange(len(parents))):
            return self
        tree, leaves = self.with_leaves(extended(self.parents[-1], parents)), self.children[-1]
        tree.loose = np.concatenate([self.loose, added])
        tree.children = [*self.children[:-1], Ragged(leaves.offsets, extended(leaves.values, added))]
        tree.slots = [*self.slots[:-1], extended(self.slots[-1], self.starts[-1] + added)]
        tree.child_ranges = self.child_ranges
        return tree

    def ancestors(self, items: Ints) -> list[Ints]:
        """For each level, the node above each item; the last entry is `items` itself."""
        path = [items]
        for parents in self.parents[:0:-1]:
            path.append(parents[path[-1]])
        return path[::-1]

    def maxima(self, values: Floats) -> list[Floats]:
        """For each level, the highest of its items' `values` (N,) at every node."""
        levels = [values]
        for level in range(self.leaf_level, 0, -1):
            highest = np.full(self.sizes[level - 1], -np.inf, values.dtype)
            np.maximum.at(highest, self.parents[level], levels[-1])
            levels.append(highest)
        return levels[::-1]

    def log_sums(self, logs: Floats) -> list[Floats]:
        """For each level, the log of the sum of its items' `exp(logs)` (N,) at every node."""
        sums: list[Any] = [np.exp(logs.astype(np.float64) - logs.max())]
        for level in range(self.leaf_level, 0, -1):
            sums.append(np.bincount(self.parents[level], sums[-1], self.sizes[level - 1]))
        return [*((np.log(each + 1e-300) + logs.max()).astype(np.float32) for each in sums[:0:-1]), logs]

    def means(self, vectors: Floats, weights: Floats) -> list[Floats]:
        """For each inner level, the weighted mean of its items' `vectors` (N, D) at every node."""
        levels: list[Floats] = []
        for level in range(self.leaf_level, 0, -1):
            parents, count = self.parents[level], self.sizes[level - 1]
            totals = np.bincount(parents, weights, count)
            shares = (weights / np.maximum(totals, 1e-12)[parents]).astype(np.float32)
            vectors = csr_array((shares, (parents, np.arange(len(parents)))), (count, len(parents))) @ vectors
            weights = totals.astype(float)
            levels.append(vectors)
        return levels[::-1]
