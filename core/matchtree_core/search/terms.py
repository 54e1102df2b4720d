"""The signals as the search meets them: carried up the tree, then joined with one user's stats."""

import operator
from collections.abc import Iterator
from copy import copy

import numpy as np
import torch

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, distinct, is_among
from matchtree_core.models.mapped import patched
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.rates import SignalWeights
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.models.tree import ScoreNodes, Tree
from matchtree_core.schema.records import DAY_MS
from matchtree_core.schema.rules import Weights
from matchtree_core.search.plain import Found

NO_CATEGORIES: Ints = np.empty((0, 0), np.int32)
_ITEMS_AT_ONCE = 2**14


def category_shares(categories: Ints) -> Floats:
    """(N, width): the weight of each of an item's categories in its category term."""
    named = categories >= 0
    shares: Floats = (named / np.maximum(named.sum(axis=1, keepdims=True), 1)).astype(np.float32)
    return shares


def _by_slot(tree: Tree, categories: list[Ints]) -> Ints:
    """Narrow tables are widened with repeats on inner levels, where the highest counts, else with -1."""
    width = max(level.shape[1] for level in categories)
    inner = [level[:, np.arange(width) % level.shape[1]] for level in categories[:-1]]
    return tree.by_slot([*inner, _padded(categories[-1], width)]).astype(np.int32, copy=False)


def _padded(categories: Ints, width: int) -> Ints:
    return np.pad(categories, ((0, 0), (0, width - categories.shape[1])), constant_values=-1)


def _rates_above(tree: Tree, before: list[Floats], nodes: Ints, rates: Floats) -> Iterator[Found]:
    """Upwards from some leaves (ascending) with new log rates: the nodes above them, with their new sums."""
    for level in range(tree.leaf_level, 0, -1):
        parents = distinct(tree.parents[level][nodes])
        siblings = tree.children[level].take(parents)
        logs, changed = before[level][siblings.values], is_among(siblings.values, nodes)
        logs[changed] = rates[nodes.searchsorted(siblings.values[changed])]
        nodes, rates = parents, np.logaddexp.reduceat(logs, siblings.offsets[:-1])
        yield Found(nodes, rates)


class Signals:
    """What all users share. `usage` (N,) is the popularity that each item's score has in it already."""

    def __init__(
        self, weights: SignalWeights, tree: Tree, usage: Floats, activity: Activity, categories: list[Ints]
    ) -> None:
        self.weights, self.leaf_level = weights, tree.leaf_level
        self._made_from = tree, activity, categories[-1]
        self.scale = float(weights.rates.scale)
        self.category_weights = weights.rates.category.numpy()
        self.categories = categories
        self.category_count = max(int(level.max(initial=-1)) for level in categories) + 1
        self.category_shares = category_shares(categories[-1])
        self._by_category = activity.by_category(categories[-1])
        self.features = activity.features(categories[-1], self._by_category)
        self._changed, self._changed_features, self.usage = NO_INDICES, self.features[:0], usage
        pieces = torch.split(torch.from_numpy(self.features), _ITEMS_AT_ONCE)
        now = torch.cat([weights.rates.trend(piece) for piece in pieces]).numpy()
        # A node's trend is the rise in its items' summed rate, so the beam follows even one item's burst.
        self._rates = tree.log_sums(now)
        rises = [new - old for new, old in zip(self._rates, tree.log_sums(self.scale * usage), strict=True)]
        self._mean_rise = rises[-1].mean()
        self.trend: list[Floats] = [rise - self._mean_rise for rise in rises]
        self.slot_trend = tree.by_slot(self.trend)
        self.slot_categories = _by_slot(tree, categories) if self.category_weights.any() else NO_CATEGORIES

    def features_of(self, items: Ints) -> Floats:
        """(M, F)"""
        features, changed = self.features.take(items, axis=0, mode="clip"), is_among(items, self._changed)
        features[changed] = self._changed_features[self._changed.searchsorted(items[changed])]
        return features

    def changed(
        self, tree: Tree, usage: Floats, activity: Activity, categories: Ints, described: Ints
    ) -> "Signals":
        """Where only the `described` items and the changed activity differ, at a cost that follows those.

        The categories' popularity and the inner nodes' categories stay as they were.
        """
        later, size, own = copy(self), tree.item_count, categories[described]
        items = distinct(np.concatenate([activity.changed, described]))
        later._made_from, later.usage = (tree, activity, categories), usage
        later.categories = [*self.categories[:-1], categories]
        later.category_count = max(self.category_count, int(own.max(initial=-1)) + 1)
        later.category_shares = patched(self.category_shares, described, category_shares(own), size)
        features = activity.of_items(items).features(categories[items], self._by_category)
        later._changed, later._changed_features = items, features  # Patched in, they would cost a page each.
        now = self.weights.rates.trend(torch.from_numpy(features)).numpy()
        trends = [(items, now - self.scale * usage[items] - self._mean_rise)]
        placed = items < size - len(tree.loose)
        for level, (nodes, rates) in enumerate(
            _rates_above(tree, self._rates, items[placed], now[placed]), 2
        ):
            trends.insert(0, (nodes, self.trend[-level][nodes] + rates - self._rates[-level][nodes]))
        later.trend = [patched(self.trend[n], *each, tree.sizes[n]) for n, each in enumerate(trends)]
        slots = np.concatenate([tree.slots[level][nodes] for level, (nodes, _) in enumerate(trends)])
        values = np.concatenate([trend for _, trend in trends])
        later.slot_trend = patched(self.slot_trend, slots, values, sum(tree.sizes))
        if len(self.slot_categories):
            rows = _padded(own, self.slot_categories.shape[1])
            slots = tree.slots[-1][described]
            later.slot_categories = patched(self.slot_categories, slots, rows, sum(tree.sizes))
        return later

    def fits(self, tree: Tree, activity: Activity, categories: Ints) -> bool:
        return all(map(operator.is_, self._made_from, (tree, activity, categories)))


class UserTerms:
    """`weights` scale the signals that they name."""

    def __init__(self, signals: Signals, stats: UserStats, weights: Weights) -> None:
        self.signals, self._stats, self._repeat_weight = signals, stats, weights.get("repeat", 1)
        self.trend_share = signals.weights.trend_share(int(stats.times[-1]) // DAY_MS) * weights.get(
            "trend", 1
        )
        self.affinity: Floats | None = None
        if signals.category_weights.any():
            categories, features = stats.by_category(signals.categories[-1])
            # One spare zero at the end is what the padding index -1 reads.
            self.affinity = np.zeros(signals.category_count + 1, np.float32)
            self.affinity[categories] = features @ signals.category_weights * weights.get("category", 1)

    def apply(self, level: int, nodes: Ints, scores: Floats) -> Floats:
        """Without the repeat term."""
        total: Floats = self.signals.scale * scores + self._trend(level, nodes)
        return total if self.affinity is None else total + self._category(level, nodes)

    def repeats(self, score: ScoreNodes) -> Found:
        """The user's own items, ascending, with their repeat terms."""
        signals, (items, features) = self.signals, self._stats.by_item()
        scores = score(signals.leaf_level, items) - signals.usage[items]
        category = self._category(signals.leaf_level, items)
        inputs = features, signals.features_of(items), category[:, None], scores[:, None] - scores.mean()
        return Found(items, signals.weights.repeat_lift(np.concatenate(inputs, axis=1)) * self._repeat_weight)

    def parts(self, items: Ints) -> dict[str, Floats]:
        level = self.signals.leaf_level
        return {"trend": self._trend(level, items), "category": self._category(level, items)}

    def _trend(self, level: int, nodes: Ints) -> Floats:
        term: Floats = self.trend_share * self.signals.trend[level][nodes]
        return term

    def _category(self, level: int, nodes: Ints) -> Floats:
        if self.affinity is None:
            return np.zeros(len(nodes), np.float32)
        affinities = self.affinity.take(self.signals.categories[level].take(nodes, axis=0))
        if level < self.signals.leaf_level:
            highest: Floats = np.ascontiguousarray(affinities.T).max(axis=0)
            return highest
        mean: Floats = np.einsum("mc,mc->m", affinities, self.signals.category_shares.take(nodes, axis=0))
        return mean
