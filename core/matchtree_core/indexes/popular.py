"""The lists that need no model: most popular, trending and newest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.filters import FilterCache
from matchtree_core.indexes.index import SearchedIndex, prepare_like
from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, best, distinct
from matchtree_core.models.mapped import Stored, patched
from matchtree_core.models.signals.pace import Bursts
from matchtree_core.models.tree import Tree
from matchtree_core.schema.records import DAY_MS
from matchtree_core.search.ordered import Ranking
from matchtree_core.search.plain import Found

_MOST_PROVEN = 200
_SURE_POWER = 1.5
"""Where clicks leave no doubt, they must also outweigh what the model has guessed of a new item."""
_RANKINGS = ("popular", "trending", "newest")


@dataclass(frozen=True, kw_only=True)
class PopularIndex(SearchedIndex):
    """Its tree has one level, since its searches walk down a sorted list."""

    @classmethod
    def of(cls, catalogue: Catalogue, earlier: Self | None = None) -> Self:
        """Follows an `earlier` index. With none, it starts from a base that holds all the changes."""
        if earlier:
            return earlier.following(catalogue)
        base = catalogue.merged()
        index = cls(catalogue=base, filters=FilterCache(_flat_tree(base.size), base))
        _ = index.popular  # Done here, off the request path.
        return index

    @classmethod
    def restore(cls, base: Catalogue, stored: Stored) -> Self:
        index = cls(catalogue=base, filters=FilterCache(Tree.restore_laid_out(stored["tree"]), base))
        vars(index).update({name: Ranking.restore(stored[name]) for name in _RANKINGS}, _ages=stored["ages"])
        return index

    def arrays(self) -> Stored:
        rankings = {name: getattr(self, name).arrays() for name in _RANKINGS}
        return rankings | {"tree": self.filters.tree.laid_out(), "ages": self._ages}

    @cached_property
    def popular(self) -> Ranking:
        activity = self.catalogue.activity
        if self.base:
            return self.base.popular.with_moved(activity.popularity, activity.changed)
        return Ranking.of(activity.popularity)

    @cached_property
    def trending(self) -> Ranking:
        activity = self.catalogue.activity
        if self.base:
            return self.base.trending.with_moved(activity.trend, activity.changed)
        return Ranking.of(activity.trend)

    @cached_property
    def newest(self) -> Ranking:
        """An item's rate is taken to fall as one over its place, so a boost of 2 halves that place."""
        keys = self.catalogue.keys.of_item  # They break ties alike on every replica.
        if not (base := self.base):
            order = np.lexsort((keys, self._ages))
            scores = np.empty(len(keys))
            scores[order] = -np.log1p(np.arange(len(keys)))
            return Ranking(scores, order)
        items = distinct(np.concatenate([self.catalogue.described, self.catalogue.activity.changed]))
        ages = _ages_of(self.catalogue, items)
        moved = (items >= base.catalogue.size) | (ages != base._ages.take(items, mode="clip"))
        order = np.flatnonzero(moved)[np.lexsort((keys[items[moved]], ages[moved]))]
        # They go between the others, which keep their places.
        places = base._ages.searchsorted(ages[order], sorter=base.newest.order)
        scores = -np.log(places + np.arange(1, len(order) + 1) / (len(order) + 1))
        scores = patched(base.newest.scores, items[order], scores, len(keys))
        return base.newest.with_moved(scores, items[moved])

    @cached_property
    def bursts(self) -> Bursts:
        return self.catalogue.last_hours.bursts(self.catalogue.activity, self.catalogue.trials)

    @cached_property
    def proven(self) -> Found:
        """The little-known items, ascending, that are clicked more than is usual, each with a log factor.

        An item has few users while it is seldom shown. The factor makes up for that, as far as its clicks go.
        """
        catalogue = self.catalogue
        items = self._shown
        clicks = catalogue.trials.evidence(items, catalogue.activity)
        lacking = self._usual_log_users - np.log1p(catalogue.activity.totals[items])
        logs = (clicks.sureness * (lacking + _SURE_POWER * clicks.log_factors)).astype(np.float32)
        kept = np.sort(best(logs, _MOST_PROVEN))
        return Found(items[kept], logs[kept]).take(logs[kept] > 0)

    @property
    def _shown(self) -> Ints:
        """The items, ascending, that were ever shown, or else those that may be proven since the base."""
        trials = self.catalogue.trials
        if self.base:
            return distinct(np.concatenate([self.base.proven.items, trials.changed]))
        return NO_INDICES if trials.rows.is_empty else np.flatnonzero(trials.rows.lengths)

    @cached_property
    def _usual_log_users(self) -> float:
        """The mean log of the shown items' users, each weighed by how much it was shown."""
        if self.base and self.base._usual_log_users:
            return self.base._usual_log_users
        activity = self.catalogue.activity
        weights = self.catalogue.trials.evidence(self._shown, activity).expected
        return float(weights @ np.log1p(activity.totals[self._shown]) / (weights.sum() + 1e-9))

    @cached_property
    def _ages(self) -> Floats:
        """(N,) of a base. An index with changes reads its base's."""
        return np.empty(0) if self.base else _ages_of(self.catalogue, slice(None))

    def _rebuilt(self, base: Catalogue) -> Self:
        earlier = self.base or self
        tree = earlier.filters.tree if earlier.catalogue.size == base.size else _flat_tree(base.size)
        index = replace(self, catalogue=base, base=None, filters=earlier.filters.over(tree, base))
        self._ready(index)
        return index

    def _with_changes(self, catalogue: Catalogue) -> Self:
        base = self.base or self
        tree = self.filters.tree
        if tree.item_count != catalogue.size:
            tree = base.filters.tree.with_loose_leaves(NO_INDICES, np.zeros(catalogue.added_count, int))
        filters = self.filters.with_changes(tree, catalogue, catalogue.described)
        index = replace(self, catalogue=catalogue, base=base, filters=filters)
        self._ready(index)
        return index

    def _ready(self, index: "PopularIndex") -> None:
        """Readies what every list reads of another index, and the rankings that requests have needed."""
        index.catalogue.trials.attention(index.catalogue.activity.today)
        same_activity = index.catalogue.activity is self.catalogue.activity
        same_trials = same_activity and index.catalogue.trials is self.catalogue.trials
        same_hours = same_trials and index.catalogue.last_hours is self.catalogue.last_hours
        prepare_like(self, index, popular=same_activity, trending=same_activity, bursts=same_hours)
        _ = index.bursts, index.proven


def _flat_tree(size: int) -> Tree:
    return Tree([np.zeros(size, np.int64)])


def _ages_of(catalogue: Catalogue, items: Ints | slice) -> Floats:
    """Returns the items' times, negated. An item of no known time goes by its first day with events."""
    appeared = catalogue.appeared[items]
    activity = catalogue.activity
    by_events = np.where(activity.totals[items] > 0, activity.first_days[items] * float(DAY_MS), 0)
    return -np.where(np.isnan(appeared), by_events, appeared)
