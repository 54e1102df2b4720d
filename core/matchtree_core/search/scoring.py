"""The terms that a search adds to a model's scores: the live signals and a request's boosts.

They are plain arrays by slot, so no search knows a term by name. `add_terms` is their one sum on a CPU.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, read_only
from matchtree_core.models.jit import compiled
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.models.tree import ScoreNodes, Tree
from matchtree_core.schema.records import DAY_MS
from matchtree_core.search import eligibility
from matchtree_core.search.plain import WIDENING, Found
from matchtree_core.search.signals import Signals

TABLES = ("trend", "boost", "explore")
"""The terms that are one number a node. To add one, name it here and set it with `Terms.with_table`."""

_MOST_WIDENING = 2.0
_NO_VALUES = read_only(np.empty(0, np.float32))
_NO_CATEGORIES = read_only(np.empty((0, 0), np.int32))


class TermTable(NamedTuple):
    values: Floats  # (S,) shared between requests
    weight: float = 1.0


class Affinity(NamedTuple):
    """A user's taste for categories. A leaf gets the mean over its own, and an inner node the highest."""

    values: Floats  # (C + 1,) the last is a zero, which the padding reads
    categories: Ints  # (S, width) padded with -1


class PackedTerms(NamedTuple):
    """`Terms` in types that never vary, so that Numba compiles once. An empty array adds nothing."""

    scale: np.float32
    tables: tuple[Floats, ...]
    weights: tuple[np.float32, ...]
    affinity: Floats
    categories: Ints


@dataclass(frozen=True)
class Terms:
    """A node's total is `scale` times its score, plus each table's weighted value, plus the affinity."""

    tree: Tree
    scale: float = 1.0
    tables: Mapping[str, TermTable] = field(default_factory=dict)
    affinity: Affinity | None = None

    def with_table(self, name: str, table: TermTable) -> Self:
        return type(self)(self.tree, self.scale, {**self.tables, name: table}, self.affinity)

    def added_to(self, scores: Floats, level: int, nodes: Ints) -> Floats:
        """Returns the totals (M,) of some nodes, in the precision of their `scores`."""
        totals: Floats = self.scale * scores + self._sum(level, nodes)
        return totals

    def part(self, name: str, items: Ints) -> Floats:
        """Returns what one table, or `category`, adds to each of these items."""
        tables = {name: self.tables[name]} if name in self.tables else {}
        alone = Terms(self.tree, tables=tables, affinity=self.affinity if name == "category" else None)
        return alone._sum(self.tree.leaf_level, items)

    @cached_property
    def packed(self) -> PackedTerms:
        values = [_NO_VALUES] * len(TABLES)
        weights = list(NO_TERMS.weights)
        for name, table in self.tables.items():
            values[TABLES.index(name)] = read_only(table.values)
            weights[TABLES.index(name)] = np.float32(table.weight)
        affinity = map(read_only, self.affinity) if self.affinity else (_NO_VALUES, _NO_CATEGORIES)
        return PackedTerms(np.float32(self.scale), tuple(values), tuple(weights), *affinity)

    def _sum(self, level: int, nodes: Ints) -> Floats:
        sums = np.zeros(len(nodes), np.float32)
        add_terms(self.tree.slots[level][nodes], sums, self.packed, level == self.tree.leaf_level)
        return sums


NO_TERMS = PackedTerms(
    np.float32(1), (_NO_VALUES,) * len(TABLES), (np.float32(0),) * len(TABLES), _NO_VALUES, _NO_CATEGORIES
)


@compiled
def add_terms(slots: Ints, scores: Floats, terms: PackedTerms, leaves: bool) -> None:
    """Turns the scores (M,) of some slots (M,) of one level into their totals."""
    for place in range(len(slots)):
        scores[place] *= terms.scale
    for number, table in enumerate(terms.tables):
        weight = terms.weights[number]
        if len(table):
            for place in range(len(slots)):
                scores[place] += weight * table[np.uint32(slots[place])]
    affinity = terms.affinity
    categories = terms.categories
    if len(affinity):
        for place in range(len(slots)):
            highest = np.float32(-1e30)
            total = named = np.float32(0)
            for column in range(categories.shape[1]):
                category = categories[np.uint32(slots[place]), column]
                highest = max(highest, affinity[category])
                total += affinity[category]
                named += np.float32(category >= 0)
            scores[place] += total / max(named, np.float32(1)) if leaves else highest


def signal_terms(tree: Tree, signals: Signals, stats: UserStats, weights: Mapping[str, float]) -> Terms:
    """Returns one user's trend and category terms. `weights` scale the signals that they name."""
    trend_share = signals.weights.trend_share(int(stats.times[-1]) // DAY_MS)
    trend = TermTable(signals.slot_trend, trend_share * weights.get("trend", 1))
    affinity = None
    if len(signals.slot_categories):
        categories, features = stats.by_category(signals.categories)
        values = np.zeros(signals.category_count + 1, np.float32)
        values[categories] = features @ signals.category_weights * weights.get("category", 1)
        affinity = Affinity(values, signals.slot_categories)
    return Terms(tree, signals.scale, {"trend": trend}, affinity)


def repeat_bonus(terms: Terms, signals: Signals, stats: UserStats, score: ScoreNodes, weight: float) -> Found:
    """Returns the user's own items, ascending, each with its repeat term."""
    items, habits = stats.by_item()
    scores = score(terms.tree.leaf_level, items) - signals.usage[items]
    category = terms.part("category", items)
    inputs = habits, signals.features_of(items), category[:, None], scores[:, None] - scores.mean()
    return Found(items, signals.weights.repeat_lift(np.concatenate(inputs, axis=1)) * weight)


@dataclass(frozen=True)
class Boosts:
    """What a request adds to some items' scores, carried up the tree so that the beam goes to them."""

    tree: Tree
    by_slot: Floats
    """(S,) the largest boost below each node."""
    largest: float
    few: Ints
    """The raised items, where they are few enough to score whole."""
    widening: float
    """Of the beam. Many raised items act like a filter: the best of them lie further apart."""

    @classmethod
    def of(cls, tree: Tree, log_factors: Floats, temperature: float) -> Self:
        """Takes the log of each item's factor (N,), and costs a pass over the catalogue."""
        boosts = (temperature * log_factors).astype(np.float32)
        by_slot = tree.by_slot(tree.maxima(boosts))
        largest = float(boosts.max(initial=0))
        raised = np.flatnonzero(log_factors > 0)
        if len(raised) <= eligibility.EXHAUSTIVE_UP_TO:
            return cls(tree, by_slot, largest, raised, 1)
        as_filter = (len(raised) / tree.item_count) ** -WIDENING
        widening = min(as_filter, np.exp(log_factors.max() / 2), _MOST_WIDENING)
        return cls(tree, by_slot, largest, NO_INDICES, widening)
