"""The live signals that all users share, carried up the tree."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from matchtree_core.models.arrays import Floats, Ints, distinct
from matchtree_core.models.mapped import Stored, patched
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.rates import SignalWeights
from matchtree_core.models.tree import Tree
from matchtree_core.search.plain import Found

_NO_CATEGORIES: Ints = np.empty((0, 0), np.int32)
_ITEMS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Signals:
    """The trend and the categories of every node, by slot, and what they were made from."""

    weights: SignalWeights
    activity: Activity
    scale: float
    category_weights: Floats
    usage: Floats
    """(N,) the popularity that each item's score has in it already."""
    categories: Ints
    """(N, width) each item's most specific, padded with -1."""
    category_count: int
    by_category: Floats
    rates: list[Floats]
    """The log of the summed rates of the base's items below each node, by level."""
    trained_rates: list[Floats]
    """The same as of training, by inner level."""
    mean_rise: float
    slot_trend: Floats
    slot_categories: Ints

    @classmethod
    def of(
        cls, weights: SignalWeights, tree: Tree, usage: Floats, activity: Activity, categories: list[Ints]
    ) -> Self:
        scale = float(weights.rates.scale)
        category_weights = weights.rates.category.numpy()
        by_category = activity.by_category(categories[-1])
        rates = tree.log_sums(_log_rates(weights, activity.features(categories[-1], by_category)))
        trained_rates = tree.log_sums(scale * usage)
        # A node's trend is the rise in its items' summed rate, so the beam follows even one item's burst.
        rises = [now - trained for now, trained in zip(rates, trained_rates, strict=True)]
        mean_rise = float(rises[-1].mean())
        return cls(
            weights=weights,
            activity=activity,
            scale=scale,
            category_weights=category_weights,
            usage=usage,
            categories=categories[-1],
            category_count=max(int(level.max(initial=-1)) for level in categories) + 1,
            by_category=by_category,
            rates=rates,
            trained_rates=trained_rates[:-1],
            mean_rise=mean_rise,
            slot_trend=tree.by_slot(rises) - mean_rise,
            slot_categories=_by_slot(tree, categories) if category_weights.any() else _NO_CATEGORIES,
        )

    @classmethod
    def restore(cls, weights: SignalWeights, activity: Activity, stored: Stored) -> Self:
        return cls(weights, activity, **stored)

    def arrays(self) -> Stored:
        """Returns every field but the model's and the catalogue's own."""
        return {name: value for name, value in vars(self).items() if name not in ("weights", "activity")}

    def features_of(self, items: Ints) -> Floats:
        """Returns (M, F) the items' present features."""
        return self.activity.features(self.categories, self.by_category, items)

    def shares_of(self, tree: Tree, items: Ints) -> Floats:
        """Returns the share of all users' choices that the trend term stands for, for each item."""
        logs = self.slot_trend[tree.slots[-1][items]] + self.scale * self.usage[items] + self.mean_rise
        shares: Floats = np.exp(logs - np.logaddexp.reduce(self.rates[0]))
        return shares

    def with_changes(
        self, tree: Tree, usage: Floats, activity: Activity, categories: Ints, described: Ints
    ) -> Self:
        """Follows the changed activity, and the `described` items' categories and usage, at their cost.

        The categories' popularity and the inner nodes' categories stay the base's.
        """
        items = distinct(np.concatenate([activity.differing(self.activity), described]))
        logs = _log_rates(self.weights, activity.features(categories, self.by_category, items))
        leaves = Found(tree.slots[-1][items], logs - self.scale * usage[items] - self.mean_rise)
        rates, above = self._carried_up(tree, Found(items, logs).take(items < tree.placed_count))
        own = categories[described]
        slot_categories = self.slot_categories
        if len(slot_categories):
            rows = _padded(own, slot_categories.shape[1])
            slot_categories = patched(slot_categories, tree.slots[-1][described], rows, sum(tree.sizes))
        return replace(
            self,
            activity=activity,
            rates=rates,
            usage=usage,
            categories=categories,
            category_count=max(self.category_count, int(own.max(initial=-1)) + 1),
            slot_trend=patched(self.slot_trend, *leaves.joined(*above), sum(tree.sizes)),
            slot_categories=slot_categories,
        )

    def _carried_up(self, tree: Tree, leaves: Found) -> tuple[list[Floats], list[Found]]:
        """Takes some leaves' new log rates. It returns all `rates`, and the new trends of the slots above."""
        nodes = leaves.items
        rates = [patched(self.rates[-1], *leaves)]
        trends = []
        for level in reversed(range(tree.leaf_level)):
            nodes = distinct(tree.parents[level + 1][nodes])
            children = tree.children[level + 1].take(nodes)
            sums = np.bincount(children.owners, np.exp(rates[0][children.values], dtype=float))
            logs = np.log(sums + 1e-300).astype(np.float32)
            rates.insert(0, patched(self.rates[level], nodes, logs))
            trend = logs - self.trained_rates[level][nodes] - self.mean_rise
            trends.append(Found(tree.slots[level][nodes], trend))
        return rates, trends


def _log_rates(weights: SignalWeights, features: Floats) -> Floats:
    pieces = torch.split(torch.from_numpy(features), _ITEMS_AT_ONCE)
    return torch.cat([weights.rates.trend(piece) for piece in pieces]).numpy()


def _by_slot(tree: Tree, categories: list[Ints]) -> Ints:
    """Joins the levels' tables. An inner one is widened with repeats, since only its highest counts."""
    width = max(level.shape[1] for level in categories)
    inner = [level[:, np.arange(width) % level.shape[1]] for level in categories[:-1]]
    return tree.by_slot([*inner, _padded(categories[-1], width)]).astype(np.int32, copy=False)


def _padded(categories: Ints, width: int) -> Ints:
    return np.pad(categories, ((0, 0), (0, width - categories.shape[1])), constant_values=-1)
