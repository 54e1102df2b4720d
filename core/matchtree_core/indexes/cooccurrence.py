"""What is bought together or chosen in a context: the trained counts, plus those of the lines since."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.index import prepare_like
from matchtree_core.indexes.likeness import Likeness
from matchtree_core.models.arrays import Floats, Ints, best, distinct, is_among, padded_to
from matchtree_core.models.cooccurrence import HALF_LIVES, NO_LINES, SIZE_POWER, Cooccurrence, CountRow, Lines
from matchtree_core.models.mapped import Stored
from matchtree_core.models.signals.followers import Followers
from matchtree_core.models.version import Version
from matchtree_core.schema.records import BasketKind
from matchtree_core.search.ordered import Ranking
from matchtree_core.search.plain import Found, summed

# Chosen on Online Retail and Complete Journey, on weeks before those that the benchmarks test.
_ORDER_WEIGHT = 0.3
"""About what an order of five items adds to a count, and so the least unit of its noise."""
_ITEM_ERRORS = 1.3
_KIND_ERRORS = 3.0
_CHANCE = 0.7
"""However many orders there are, a count that is this much above chance counts half."""
_LEAST_SURE = 0.03
"""Far down a list, a doubtful count is still a better guess than none."""
_KIND_LIFT = 1.5
"""Of a count, this many times the expected is put down to chance, where kinds can say what is related."""
_LENDERS = 48
"""The items like the given ones whose orders are borrowed."""
_FEWEST_LENDERS = 4
_BY_KIND = 40.0
_BY_TITLE = 3.0
"""What the borrowed orders weigh beside an item's own, with a kind and without."""
_BROAD_SHARE = 0.03
_BROAD_SIZE = 100
"""A category past both of these is a department, which says little of what an item is."""
_PRIOR_SALES = 3.0
_POWER = 1.5
"""Of the mean over a basket. Above 1, one strong tie outweighs several weak ones."""
_RISE_POWER = 0.4
_STRONGEST = 400
_CLOSENESS = 0.6
"""Of the items that share orders, those of one series are likelier to go on doing so."""
_CROWDING = 1.5
_FLOOR = 0.0001
"""A share of an item's orders below which the counts say little, and the model decides."""
_PRIOR_VISITS = 2.0
"""In any context, each of the shop's ten best items starts with about this many visits."""
_UNTRAINED_LINES = 50_000
"""The newest, since all of them are counted again whenever one arrives."""


@dataclass(frozen=True)
class _TrainedCounts:
    counts: Cooccurrence
    until: int
    """It holds the lines that had arrived by this time."""
    listed: Ints
    """The catalogue's index of each of its items."""
    own: Ints
    """Its own index of each of the catalogue's items, or -1. Those past the end came later."""


@dataclass(frozen=True)
class CooccurrenceIndex:
    """The trained counts refer to no column, so they outlast the catalogue's base."""

    catalogue: Catalogue
    trained: _TrainedCounts | None = None

    @classmethod
    def of(cls, models: Version, catalogue: Catalogue) -> Self:
        """Joins the version's counts with a catalogue, which must hold all their items."""
        if not models.cooccurrence:
            return cls(catalogue)
        listed = models.cooccurrence.items.indices_in(catalogue.items)
        own = np.full(catalogue.size, -1, np.int32)
        own[listed] = np.arange(len(listed))
        return cls.restore(models, catalogue, {"listed": listed.astype(np.int32), "own": own})

    @classmethod
    def restore(cls, models: Version, catalogue: Catalogue, stored: Stored) -> Self:
        if not models.cooccurrence:
            return cls(catalogue)
        stream_ids = models.watermarks.get("cooccurrence", {}).values()
        until = max((int(each.partition("-")[0]) for each in stream_ids), default=0)
        return cls(catalogue, _TrainedCounts(models.cooccurrence.counts, until, **stored))

    def arrays(self) -> Stored:
        return {"listed": self.trained.listed, "own": self.trained.own} if self.trained else {}

    def following(self, catalogue: Catalogue) -> "CooccurrenceIndex":
        index = CooccurrenceIndex(catalogue, self.trained)
        same_lines = catalogue.recent is self.catalogue.recent
        same_kinds = same_lines and catalogue.categories is self.catalogue.categories
        prepare_like(
            self,
            index,
            followers=same_lines,
            _since=same_lines,
            _usual=same_kinds,
            _usual_by_category=same_kinds,
        )
        return index

    def together(self, given: Ints, closeness: Callable[[Ints, Ints], Floats] | None) -> Found:
        """Returns the log of how much these items raise each other item's chance, by ascending item."""
        raised = [self._raised_by(item, _LENDERS // len(given)) for item in given[:, None]]
        items, sums = summed([Found(each.items, each.scores**_POWER) for each in raised])
        shares = (sums / max(len(given), 1)) ** (1 / _POWER)
        shares *= self.catalogue.activity.rise(items) ** _RISE_POWER
        shares[is_among(items, given)] = 0
        if closeness and len(items):
            strongest = best(shares, _STRONGEST)
            shares[strongest] *= np.exp(_CLOSENESS * closeness(given, items[strongest]))
        # A second item of one kind adds less to a list than the first.
        kinds, _ = self._kinds(items)
        order = np.lexsort((-shares, kinds))
        places = 1 + np.arange(len(items)) - kinds[order].searchsorted(kinds[order])
        shares[order] /= places**_CROWDING
        return Found(items, np.log1p(shares / _FLOOR)).take(shares > 0)

    def in_context(self, table: str, key: int, shop: Ranking) -> Found | None:
        """Returns the log of how much a context changes each item's rate in `shop`, if it is known."""
        row = self._rows(table, np.array([key]), np.ones(1))
        if not row.total:
            return None
        # Rates in the whole shop, in units of the visits that a context starts with.
        usual = np.exp(shop.top(10)).mean()
        prior = _PRIOR_VISITS * np.exp(shop.scores[row.items]) / usual
        prior_total = _PRIOR_VISITS * shop.total_rate / usual
        # The items that the row has no room for share what is left of its total, as they do in the shop.
        others = max(row.total - row.counts.sum(), 0) / max(prior_total - prior.sum(), 1)
        return Found(row.items, np.log1p(row.counts / prior) - np.log1p(others))

    @cached_property
    def followers(self) -> Followers:
        return Followers.of(self.catalogue.recent.get("visits", NO_LINES))

    @cached_property
    def _usual(self) -> Floats:
        """(N,) each item's share of all that is bought beside anything, which is what chance gives it."""
        counts = padded_to(self._since.companions, self.catalogue.size, 0)
        if self.trained:
            trained = self.trained.counts.companions
            counts[self.trained.listed[: len(trained)]] += trained
        counts /= max(counts.sum(), 1e-9)
        return counts

    @cached_property
    def _usual_by_category(self) -> Floats:
        """(C + 1,) by the items' narrowest categories, after one for the items that have none."""
        return np.bincount(self.catalogue.categories.specific[:, 0] + 1, self._usual).astype(np.float32)

    @cached_property
    def _since(self) -> Cooccurrence:
        orders = self._untrained_lines("orders")
        visits = self._untrained_lines("visits")
        from_orders = bool(self.trained and self.trained.counts.from_orders)
        return Cooccurrence.of(orders, visits, self.catalogue.size, from_orders=from_orders)

    def _untrained_lines(self, kind: BasketKind) -> Lines:
        lines = self.catalogue.recent.get(kind, NO_LINES)
        until = self.trained.until if self.trained else -1
        return lines.take(np.flatnonzero(lines.arrivals > until)[-_UNTRAINED_LINES:])

    def _raised_by(self, item: Ints, lenders: int) -> Found:
        """Returns the share of an item's (1,) orders that hold each other item, where chance is not why."""
        own = self._rows("together", item, np.ones(1))
        has_kind = bool((self._kinds(item)[0] >= 0).all())
        weight = _BY_KIND if has_kind else _BY_TITLE
        expected = own.counts.sum() * self._usual[own.items]
        usual_size = 1 + own.counts.sum() / max(own.total, 1e-9)
        unit = max(max(usual_size, 2) ** -SIZE_POWER, _ORDER_WEIGHT)
        direct = _beyond_chance(own.counts, expected, unit, _ITEM_ERRORS, _KIND_LIFT if has_kind else 0)
        pooled = self._pooled(item, lenders, has_kind) if lenders >= _FEWEST_LENDERS else own
        kinds, usual = self._kinds(pooled.items)
        kinds = distinct(kinds).searchsorted(kinds)
        counts = np.bincount(kinds, pooled.counts).astype(np.float32)[kinds]
        by_kind = _beyond_chance(counts, pooled.counts.sum() * usual, unit, _KIND_ERRORS, _KIND_LIFT)
        by_kind /= pooled.total + 1
        # The item's own orders say which of a kind goes with it, as far as there are any.
        chosen = Found(own.items, own.counts).scores_of(pooled.items)
        chosen += _PRIOR_SALES * pooled.counts / counts.clip(1e-12)
        within = chosen / np.bincount(kinds, chosen).clip(1e-12)[kinds]
        borrowed = Found(pooled.items, weight * by_kind * within)
        items, sums = summed([each.take(each.scores > 0) for each in (Found(own.items, direct), borrowed)])
        return Found(items, sums / (own.total + weight))

    def _pooled(self, item: Ints, lenders: int, has_kind: bool) -> CountRow:
        """Sums the counts of an item (1,) and of the best sellers among those like it."""
        likeness = Likeness(self.catalogue, item)
        others = likeness.most_alike()
        items = np.append(item, others[others != item])
        weights = (likeness.of(items) if has_kind else likeness.by_title(items)) ** 2
        weights = np.append(1, weights[1:] / max(weights[0], 1e-9))
        kept = np.append(0, 1 + best(weights[1:] * self._usual[items[1:]], lenders))
        return self._rows("together", items[kept], weights[kept])

    def _kinds(self, items: Ints) -> tuple[Ints, Floats]:
        """Returns each item's kind and that kind's usual share.

        A kind is an item's narrowest category. An item with none that is narrow is its own kind, below 0.
        """
        facet = self.catalogue.categories
        categories = facet.specific[items, 0]
        usual = self._usual_by_category[categories + 1]
        named = categories >= 0
        named[named] = (usual[named] < _BROAD_SHARE) | (
            facet.members.lengths_of(categories[named]) < _BROAD_SIZE
        )
        return np.where(named, categories, -1 - items), np.where(named, usual, self._usual[items]).clip(1e-12)

    def _rows(self, table: str, keys: Ints, weights: Floats) -> CountRow:
        """Sums the trained and the later counts, by ascending item. For `together`, the keys are items."""
        rows = [self._since.tables[table].rows(keys, weights * self._decay(self._since, table))]
        if trained := self.trained:
            if table == "together":
                weights = weights[keys < len(trained.own)]
                keys = trained.own[keys[keys < len(trained.own)]]
            row = trained.counts.tables[table].rows(keys, weights * self._decay(trained.counts, table))
            rows.append(row._replace(items=trained.listed[row.items]))
        items, counts = summed([Found(row.items, row.counts) for row in rows])
        return CountRow(items, counts, sum(row.total for row in rows))

    def _decay(self, counts: Cooccurrence, table: str) -> float:
        age = float(self.catalogue.activity.calendar.ages(np.array(counts.today)))
        return math.exp2(-max(age, 0) / HALF_LIVES[table])


def _beyond_chance(counts: Floats, expected: Floats, unit: float, errors: float, lift: float) -> Floats:
    """Returns the counts less `lift` times the expected, or half of that at `errors` times their noise."""
    # Small orders weigh more, so three would look sure. Up to one of them is put down to chance.
    excess = np.maximum(counts - expected - 2 * (unit - _ORDER_WEIGHT), 0)
    doubt = errors**2 * unit * (expected + unit) + (_CHANCE * expected) ** 2
    sureness = np.maximum(excess**4 / (excess**4 + doubt**2), _LEAST_SURE)
    kept: Floats = np.maximum(counts - lift * expected, 0) * sureness
    return kept
