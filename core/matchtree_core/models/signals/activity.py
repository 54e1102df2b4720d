"""How many users each item had on each day, and the popularity features that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Ragged, distinct
from matchtree_core.models.signals.calendar import Calendar
from matchtree_core.schema.records import ACTIVE_DAYS_KEPT, DAY_MS

HALF_LIVES = np.array([1.0, 3.0, 10.0, 60.0])
"""In days."""
ITEM_FEATURES = len(HALF_LIVES) + 4
_DAY_SPAN = 2**20


def _cells(items: Ints, days: Ints) -> Ints:
    """One number for each item and day, which sorts by both."""
    return items.astype(np.int64) * _DAY_SPAN + days


@dataclass(frozen=True)
class Activity:
    days: Ragged
    """Row `i` holds item i's (day, distinct users) pairs."""

    @classmethod
    def of_counts(cls, counts: Sequence[Mapping[int, int]]) -> Self:
        pairs = np.array([pair for days in counts for pair in days.items()], np.int32).reshape(-1, 2)
        return cls(Ragged.of_lengths(np.array([len(days) for days in counts], np.int64), pairs))

    @classmethod
    def of_events(cls, users: Ints, items: Ints, times: Ints, item_count: int) -> Self:
        """What the live counters would hold after these events."""
        cells = np.unique_inverse(_cells(items, times // DAY_MS))
        user_span = int(users.max(initial=0)) + 1
        counts = np.bincount(distinct(cells.inverse_indices * user_span + users) // user_span)
        return cls._of_cells(cells.values, counts, item_count)

    def updated(self, items: Ints, counts: Sequence[Mapping[int, int]], size: int) -> Self:
        return replace(self, days=self.days.replaced(items, Activity.of_counts(counts).days, size))

    @property
    def changed(self) -> Ints:
        """Ascending: where this is an overlay on stored activity, the items that differ from that."""
        return NO_INDICES

    def __add__(self, other: "Activity") -> Self:
        """No user may be in both, so that their counts of distinct users add up."""
        days, counts = np.concatenate([self.days.values, other.days.values]).T
        cells = np.unique_inverse(_cells(np.concatenate([self.days.owners, other.days.owners]), days))
        return self._of_cells(cells.values, np.bincount(cells.inverse_indices, counts), len(self.days))

    @classmethod
    def _of_cells(cls, cells: Ints, counts: Ints | Floats, item_count: int) -> Self:
        """Keeps each item's newest days. `cells` ascend."""
        items, days = np.divmod(cells, _DAY_SPAN)
        kept = items.searchsorted(items, "right") - np.arange(len(items)) <= ACTIVE_DAYS_KEPT
        pairs = np.stack([days, counts], axis=1).astype(np.int32)
        return cls(Ragged.of_lengths(np.bincount(items[kept], minlength=item_count), pairs[kept]))

    @cached_property
    def calendar(self) -> Calendar:
        first, by_day = self._by_day
        return Calendar.of(first, by_day.sum(axis=0))

    @property
    def today(self) -> int:
        return self.calendar.today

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

    @cached_property
    def rise(self) -> Floats:
        """(N,) each item's share of the last ten days or so, over its share of the last sixty."""
        return self._rise(2)

    @cached_property
    def trend(self) -> Floats:
        """(N,) what "trending" ranks by: the last few days' users, times how far they exceed the usual."""
        trend: Floats = np.log1p(self.last_days * self._rise(1)) + 1e-3 * self.popularity
        return trend

    @cached_property
    def first_days(self) -> Ints:
        """(N,); today for an item with no activity."""
        active, days = self.days.lengths > 0, np.full(len(self.days), self.today)
        days[active] = np.minimum.reduceat(self.days.values[:, 0], self.days.offsets[:-1][active])
        return days

    @cached_property
    def shop_decayed(self) -> Floats:
        """(half-lives,) summed over all items."""
        return np.array([column.sum() for column in self.decayed.T])

    def _rise(self, half_life: int) -> Floats:
        now, usual, shop = self.decayed[:, half_life], self.decayed[:, -1], self.shop_decayed
        expected = usual * (shop[half_life] / max(shop[-1], 1e-9))
        rise: Floats = (now + 1) / (expected + 1)  # One more user on each side steadies a rare item's.
        return rise

    def of_items(self, items: Ints) -> "Activity":
        """Some items' own, still measured by the whole shop's calendar and sums."""
        part = Activity(self.days.take(items))
        vars(part).update(calendar=self.calendar, shop_decayed=self.shop_decayed)
        return part

    def by_category(self, categories: Ints) -> Floats:
        """(2, C + 2): short- and long-term users by first category, between two zeros for no category."""
        group = categories[:, 0] + 1
        sums = np.stack([np.bincount(group, self.decayed[:, half_life], 1) for half_life in (1, 3)])
        return np.pad(sums[:, 1:], ((0, 0), (1, 1)))

    def features(self, categories: Ints, by_category: Floats | None = None) -> Floats:
        """(N, F), as logs: popularity at each half-life and in all, age, and the category's popularity."""
        by_category = self.by_category(categories) if by_category is None else by_category
        columns = [
            *self.decayed.T,
            self.totals,
            np.maximum(self.calendar.ages(self.first_days), 0),
            *by_category.take(categories[:, 0] + 1, axis=1, mode="clip"),
        ]
        features: Floats = np.log1p(np.stack(columns, axis=1, dtype=np.float32))
        return features

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_by_day"}

    @cached_property
    def _by_day(self) -> tuple[int, csr_array]:
        days, counts = self.days.values.T
        first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
        matrix = (counts.astype(np.float32), days - first, self.days.offsets)
        return first, csr_array(matrix, (len(self.days), last - first + 1))
