"""Ranking metrics. Each gives one value a user, so that differences can be tested in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from matchtree.retrieval.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Hits:
    found: Mask
    """(users, k): whether each place of the list holds a true item. A short list misses its last places."""
    truth_sizes: Ints

    @classmethod
    def of(cls, lists: Sequence[Ints], truths: Sequence[Ints], k: int) -> Self:
        found = np.zeros((len(lists), k), bool)
        for row, items, truth in zip(found, lists, truths, strict=True):
            row[: len(items)] = (items[:k, None] == truth).any(axis=1)
        return cls(found, np.array([len(truth) for truth in truths], np.int64))

    def recall(self, k: int) -> Floats:
        recall: Floats = self.found[:, :k].sum(axis=1) / self.truth_sizes
        return recall

    def ndcg(self, k: int) -> Floats:
        discounts = 1 / np.log2(np.arange(2, k + 2))
        ndcg: Floats = self.found[:, :k] @ discounts / discounts.cumsum()[np.minimum(self.truth_sizes, k) - 1]
        return ndcg
