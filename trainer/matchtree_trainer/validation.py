"""Asks held-back cases of a model, through the very index and search that serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchtree.retrieval.arrays import Floats, Ints
from matchtree.retrieval.live.catalogue import Catalogue
from matchtree.retrieval.live.filters import Filters
from matchtree.retrieval.live.popular_index import PopularIndex
from matchtree.retrieval.live.selection import Query
from matchtree.retrieval.live.tree_index import TreeIndex
from matchtree.retrieval.model import TreeModel
from matchtree_trainer.holdout import Case
from matchtree_trainer.metrics import Hits

K = 200


@dataclass(frozen=True)
class Outcome:
    hits: Hits
    weights: Floats

    @property
    def per_case(self) -> Floats:
        """NDCG over the whole list, which rewards both reach and order; its mean is what training maximises."""
        return self.hits.ndcg(K) * self.weights

    @property
    def quality(self) -> float:
        return float(self.per_case.mean())

    def summary(self) -> dict[str, float]:
        hits = self.hits
        columns = {"recall@10": hits.recall(10), "ndcg@10": hits.ndcg(10), f"recall@{K}": hits.recall(K)}
        means = {name: float(np.mean(values * self.weights)) for name, values in columns.items()}
        return means | {f"ndcg@{K}": self.quality}


@dataclass(frozen=True)
class Validation:
    catalogue: Catalogue
    cases: Sequence[Case]
    exclude_seen: bool
    beam: int

    def lists(self, model: TreeModel | None) -> list[Ints]:
        """Each case's list from the model, or from "most popular" where serving would fall back on it."""
        index = model and TreeIndex.of(model, self.catalogue)
        filters = Filters(exclude_seen=self.exclude_seen)
        queries = (Query(case.user, K, self.beam, filters, case.context) for case in self.cases)
        return [
            ((index and index.candidates(query)) or self._popular.candidates(query)).items
            for query in queries
        ]

    def outcome(self, model: TreeModel | None) -> Outcome:
        weights = np.array([case.weight for case in self.cases])
        hits = Hits.of(self.lists(model), [case.targets for case in self.cases], K)
        return Outcome(hits, weights / weights.mean())

    @cached_property
    def _popular(self) -> PopularIndex:
        return PopularIndex.of(self.catalogue)
