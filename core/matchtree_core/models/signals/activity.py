"""How many users each item had on each day, and the popularity features that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import methodcaller
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints, Ragged, distinct
from matchtree_core.models.calendar import Calendar
from matchtree_core.models.mapped import Stored, patched
from matchtree_core.models.overlay import ItemColumn
from matchtree_core.schema.records import ACTIVE_DAYS_KEPT, DAY_MS

HALF_LIVES = np.array([1.0, 3.0, 10.0, 60.0])
"""In days."""
ITEM_FEATURES = len(HALF_LIVES) + 4
EVERY = slice(None)
_DAY_SPAN = 2**20
_PER_ITEM = ("totals", "decayed", "popularity", "trend", "first_days")


def _cells(items: Ints, days: Ints) -> Ints:
    """Returns one number for each item and day, which sorts by both."""
    return items.astype(np.int64) * _DAY_SPAN + days


def _pairs(counts: Sequence[Mapping[int, int]] = ()) -> Ragged:
    days = np.fromiter(chain.from_iterable(counts), np.int32)
    users = np.fromiter(chain.from_iterable(map(methodcaller("values"), counts)), np.int32)
    return Ragged.of_lengths(np.fromiter(map(len, counts), np.int64), np.stack([days, users], axis=1))


@dataclass(frozen=True)
class Activity(ItemColumn):
    """Row `i` holds item i's (day, distinct users) pairs."""

    rows: Ragged = field(default_factory=_pairs)

    DERIVED = ("shop_decayed", *_PER_ITEM)

    @classmethod
    def of_counts(cls, counts: Sequence[Mapping[int, int]]) -> Self:
        return cls(_pairs(counts))

    @classmethod
    def of_events(cls, users: Ints, items: Ints, times: Ints, item_count: int) -> Self:
        """Counts what the live counters would hold after these events."""
        cells = np.unique_inverse(_cells(items, times // DAY_MS))
        user_span = int(users.max(initial=0)) + 1
        counts = np.bincount(distinct(cells.inverse_indices * user_span + users) // user_span)
        return cls._of_cells(cells.values, counts, item_count)

    @classmethod
    def restore(cls, stored: Stored) -> Self:
        return super().restore(stored | {"calendar": Calendar(**stored["calendar"])})

    def arrays(self) -> Stored:
        return super().arrays() | {"calendar": vars(self.calendar)}

    def updated(self, items: Ints, counts: Sequence[Mapping[int, int]]) -> Self:
        return self.with_rows(items, _pairs(counts))

    def __add__(self, other: "Activity") -> Self:
        """Adds up the counts of distinct users, so no user may be in both."""
        days, counts = np.concatenate([self.rows.values, other.rows.values]).T
        cells = np.unique_inverse(_cells(np.concatenate([self.rows.owners, other.rows.owners]), days))
        return self._of_cells(cells.values, np.bincount(cells.inverse_indices, counts), len(self.rows))

    @classmethod
    def _of_cells(cls, cells: Ints, counts: Ints | Floats, item_count: int) -> Self:
        """Keeps each item's newest days. `cells` ascend."""
        items, days = np.divmod(cells, _DAY_SPAN)
        kept = items.searchsorted(items, "right") - np.arange(len(items)) <= ACTIVE_DAYS_KEPT
        pairs = np.stack([days, counts], axis=1).astype(np.int32)
        return cls(Ragged.of_lengths(np.bincount(items[kept], minlength=item_count), pairs[kept]))

    @cached_property
    def calendar(self) -> Calendar:
        if self.base:
            return self.base.calendar
        first, by_day = self._by_day
        return Calendar.of(first, by_day.sum(axis=0))

    @property
    def today(self) -> int:
        return self.calendar.today

    @cached_property
    def shop_decayed(self) -> Floats:
        """(half-lives,) summed over all the base's items."""
        return self.base.shop_decayed if self.base else np.array([each.sum() for each in self.decayed.T])

    @cached_property
    def totals(self) -> Floats:
        """(N,) user-days, undecayed."""
        totals: Floats = self._by_day[1].sum(axis=1)
        return totals

    @cached_property
    def decayed(self) -> Floats:
        """(N, half-lives). A day after `today` counts in full."""
        first, by_day = self._by_day
        ages = np.maximum(self.calendar.ages(first + np.arange(by_day.shape[1])), 0)
        decayed: Floats = by_day @ np.exp2(-ages[:, None] / HALF_LIVES).astype(np.float32)
        return decayed

    @cached_property
    def popularity(self) -> Floats:
        """(N,) what "most popular" ranks by: recent users first, with all-time users to break ties."""
        popularity: Floats = np.log1p(self.decayed[:, 1:].mean(axis=1) + 0.02 * self.totals)
        return popularity

    @property
    def last_days(self) -> Floats:
        """(N,) each item's users of the last three days or so."""
        return self.decayed[:, 1]

    def rise(self, items: Ints) -> Floats:
        """Returns each item's share of the last ten days or so, over its share of the last sixty."""
        return self._rise(2, items)

    @cached_property
    def trend(self) -> Floats:
        """(N,) what "trending" ranks by: the last few days' users, times how far they exceed the usual."""
        trend: Floats = np.log1p(self.last_days * self._rise(1, EVERY)) + 1e-3 * self.popularity
        return trend

    @cached_property
    def first_days(self) -> Ints:
        """(N,); today for an item with no activity."""
        active = self.rows.lengths > 0
        days = np.full(len(self.rows), self.today)
        days[active] = np.minimum.reduceat(self.rows.values[:, 0], self.rows.offsets[:-1][active])
        return days

    def by_category(self, categories: Ints) -> Floats:
        """Returns (2, C + 2) short- and long-term users by first category, between zeros for no category."""
        group = categories[:, 0] + 1
        sums = np.stack([np.bincount(group, self.decayed[:, half_life], 1) for half_life in (1, 3)])
        return np.pad(sums[:, 1:], ((0, 0), (1, 1)))

    def features(self, categories: Ints, by_category: Floats, items: Ints | slice = EVERY) -> Floats:
        """Returns (M, F) logs: popularity at each half-life and in all, age, and the category's users."""
        decayed = self.decayed[items]
        features = np.empty((len(decayed), ITEM_FEATURES), np.float32)
        features[:, :-4] = decayed
        features[:, -4] = self.totals[items]
        features[:, -3] = np.maximum(self.calendar.ages(self.first_days[items]), 0)
        features[:, -2:] = by_category.take(categories[items, 0] + 1, axis=1, mode="clip").T
        return np.log1p(features, out=features)

    def _overlaid(self, items: Ints, rows: Ragged) -> Self:
        """Works out these items' values alone, still by the base's calendar and sums."""
        now = super()._overlaid(items, rows)
        if now is not self:
            own = Activity(rows)
            vars(own).update(calendar=self.calendar, shop_decayed=self.shop_decayed)
            for name in _PER_ITEM:
                before = getattr(self, name)
                values = getattr(own, name)
                is_same = len(before) == len(now.rows) and np.array_equal(before[items], values)
                vars(now)[name] = before if is_same else patched(before, items, values, len(now.rows))
        return now

    def _rise(self, half_life: int, items: Ints | slice) -> Floats:
        shop = self.shop_decayed
        decayed = self.decayed[items]
        expected = decayed[:, -1] * (shop[half_life] / max(shop[-1], 1e-9))
        # One more user on each side steadies a rare item's.
        rise: Floats = (decayed[:, half_life] + 1) / (expected + 1)
        return rise

    @cached_property
    def _by_day(self) -> tuple[int, csr_array]:
        """The first day, and (N, days) each item's users on each day from it on."""
        days, counts = self.rows.values.T
        first = int(days.min()) if len(days) else 0
        shape = len(self.rows), int(days.max(initial=first)) - first + 1
        return first, csr_array((counts.astype(np.float32), days - first, self.rows.offsets), shape)
