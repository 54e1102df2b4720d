"""What was in fashion when, as a known part of the logits. The vectors are then left to learn taste."""

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.tree import Tree
from matchtree_trainer.data.timeline import Timeline

SEASONS = 32
"""Each has about the same number of events."""
_PRIOR_EVENTS = 3


class Seasons:
    def __init__(self, shard: Timeline, tree: Tree) -> None:
        self._edges = np.quantile(shard.times, np.arange(1, SEASONS) / SEASONS)
        seasons, ones = self._edges.searchsorted(shard.times), np.ones(len(shard), np.float32)
        self._shares = np.bincount(seasons, minlength=SEASONS).astype(np.float32) / len(shard)
        levels = zip(tree.ancestors(shard.items), tree.sizes, strict=True)
        self._counts = [csr_array((ones, (nodes, seasons)), (size, SEASONS)) for nodes, size in levels]

    def of_times(self, times: Ints) -> Floats:
        """(B, SEASONS), one-hot."""
        rows: Floats = np.eye(SEASONS, dtype=np.float32)[self._edges.searchsorted(times)]
        return rows

    def of_nodes(self, level: int, nodes: Ints) -> Floats:
        """(M, SEASONS): the log of each node's rate in each season, over its usual one."""
        counts = self._counts[level][nodes].toarray()
        usual = counts.sum(axis=1, keepdims=True) * self._shares
        rises: Floats = np.log((counts + _PRIOR_EVENTS) / (usual + _PRIOR_EVENTS))
        return rises
