"""The search for scores that are the same for everybody: a walk down one sorted list. It is exact."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, distinct, is_among
from matchtree_core.models.tree import ScoreNodes
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.plain import NOTHING_FOUND, Found


@dataclass(frozen=True)
class Ranking:
    """The scores are logs of rates."""

    scores: Floats  # (N,)
    order: Ints  # (N,) best first
    base: "Ranking | None" = None
    """Where only some items have moved since this ranking: `order` then has those alone."""

    @classmethod
    def of(cls, scores: Floats) -> Self:
        return cls(scores, np.argsort(-scores))

    def with_moved(self, scores: Floats, items: Ints) -> "Ranking":
        """`scores` differ from its own at these `items` only, among which are all that it lacks."""
        return Ranking(scores, items[np.argsort(-scores[items])], self)

    @cached_property
    def total_rate(self) -> float:
        if not self.base:
            return float(np.exp(self.scores).sum())
        before = self.base.scores[self.order[self.order < len(self.base.scores)]]
        return self.base.total_rate + float(np.exp(self.scores[self.order]).sum() - np.exp(before).sum())

    def top(self, count: int) -> Floats:
        """The highest scores."""
        everything = np.concatenate(
            [self.order[:count], self.base.order[:count] if self.base else NO_INDICES]
        )
        return np.sort(self.scores[distinct(everything)])[::-1][:count]

    def score(self, _: int, items: Ints) -> Floats:
        return self.scores[items]


def search(ranking: Ranking, total: ScoreNodes, most_added: float, eligibility: Eligibility, k: int) -> Found:
    """The best k by `total`, which is at most `most_added` above the ranking's own score."""
    found = _walk(ranking, total, most_added, eligibility, k)
    if not ranking.base:
        return found
    others = _walk(ranking.base, total, most_added, eligibility, k)
    return found.joined(others.take(~is_among(others.items, np.sort(found.items)))).best(k)


def _walk(ranking: Ranking, total: ScoreNodes, most_added: float, eligibility: Eligibility, k: int) -> Found:
    found, start, stop = NOTHING_FOUND, 0, 2 * k * len(ranking.scores) // max(eligibility.count, 1) + 1
    while start < len(ranking.order):
        items = eligibility.keep(0, ranking.order[start:stop])
        found, start, stop = found.joined(Found(items, total(0, items))).best(k), stop, 4 * stop
        left = ranking.scores[ranking.order[start : start + 1]] + most_added
        if len(found.items) == k and not (left > found.scores[-1]).any():
            break
    return found
