"""What is chosen this very hour: in a shop whose interest turns over faster than by the day, or in a burst.

Times are counted in *ticks* of five minutes.
"""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Arrays, Floats, Ints, Ragged, best, distinct
from matchtree_core.models.overlay import ItemColumn
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.trials import Trials
from matchtree_core.schema.records import DAY_MS, TICK_MS, TICKS_KEPT

_HALF_LIVES_MINUTES = (5, 20, 60, 240)
QUICK_FEATURES = 2 * len(_HALF_LIVES_MINUTES) + 2
_MOST_ITEMS = 1000
_PRIOR_USERS = 0.3
_STEADYING_USERS = 20
"""So that a few users in a quiet hour leave the list to the model."""
_BURST_HALF_LIFE_MINUTES = 20
_BURST_RISE = 5
_BURST_USERS = 4
"""A burst is what an item has beyond `_BURST_RISE` times its usual share, and beyond this many users more."""
_DOUBTED_USERS = 20
"""A burst of this many counts half, so that an item rises by degrees."""
_LEAST_BURST = 0.002
"""A smaller share of the choices would move few lists, and slow them all."""


@dataclass(frozen=True)
class Pace:
    """A user's choice is taken to follow the last hours' counts with this `share`, and else the model."""

    half_life_minutes: int
    share: float

    @classmethod
    def restore(cls, config: dict[str, Any], _: Arrays) -> Self:
        return cls(**config)

    def config(self) -> dict[str, Any]:
        return asdict(self)

    def arrays(self) -> Arrays:
        return {}


class Bursts(NamedTuple):
    items: Ints
    """Ascending."""
    shares: Floats
    """Each burst's, of the shop's latest choices."""
    usual: Floats
    """Each item's share of the choices before it."""


@dataclass(frozen=True)
class LastHours(ItemColumn):
    """Row `i` holds item i's (tick, users) pairs. A user counts in their first tick of a day."""

    rows: Ragged = field(default_factory=lambda: Ragged.of_tuples([], 2))

    @classmethod
    def of_choices(cls, items: Ints, times: Ints, item_count: int) -> Self:
        """Counts what the live counters would hold after these first choices of a day."""
        cells, users = np.unique(items * 2**32 + times // TICK_MS, return_counts=True)
        items, ticks = np.divmod(cells, 2**32)
        kept = ticks > ticks[items.searchsorted(items, "right") - 1] - TICKS_KEPT
        pairs = np.stack([ticks, users], axis=1).astype(np.int32)
        return cls(Ragged.of_lengths(np.bincount(items[kept], minlength=item_count), pairs[kept]))

    @property
    def now_ms(self) -> int:
        return (self._now + 1) * TICK_MS

    def shares(self, half_life_minutes: int) -> tuple[Ints, Floats]:
        """Returns the most chosen items, ascending, with each one's share of the choices."""
        items, counts = self._leading(half_life_minutes, _MOST_ITEMS)
        return items, counts / (self._shop_by_age @ _decay(half_life_minutes) + _STEADYING_USERS)

    def bursts(self, activity: Activity, trials: Trials) -> Bursts:
        """Finds the items that are suddenly chosen far more than usual, as at a launch or in a flash sale."""
        items = self._candidates(_BURST_HALF_LIFE_MINUTES)
        items = items[activity.decayed[items, 0] > _BURST_USERS]
        rows, ages, users = self._counted(items)
        decay = _decay(_BURST_HALF_LIFE_MINUTES)
        shop = self._shop_by_age @ decay
        of_ten_days = activity.decayed[items, 2]
        earlier = np.maximum(of_ten_days - np.bincount(rows.owners, users, len(rows)), 0)
        usual = (earlier + 1) / (max(activity.shop_decayed[2] - self._shop_by_age.sum(), 0) + 1)
        # Users who came from our own lists would have a burst feed itself.
        unprompted = np.maximum(1 - trials.evidence(items, activity).clicks / of_ten_days, 0)
        counts = unprompted * np.bincount(rows.owners, decay[ages] * users, len(rows))
        excess = np.maximum(counts - _BURST_RISE * usual * shop - _BURST_USERS, 0)
        shares = excess**2 / (excess + _DOUBTED_USERS) / (shop + _STEADYING_USERS)
        kept = shares > _LEAST_BURST
        return Bursts(items[kept], shares[kept], usual[kept])

    def features(self, items: Ints, totals: Floats, away_ms: int) -> list[Floats]:
        """Returns `QUICK_FEATURES` columns (M,), given the items' users of all time and a user's absence."""
        rows, ages, users = self._counted(items)
        totals = totals * (totals > 1)
        cells = rows.owners * TICKS_KEPT + ages
        by_age = np.bincount(cells, users, len(items) * TICKS_KEPT).reshape(len(items), TICKS_KEPT)
        decays = np.stack([_decay(each) for each in _HALF_LIVES_MINUTES])  # (half-lives, ages)
        shop = decays @ self._shop_by_age + _STEADYING_USERS
        shares = np.log((decays @ by_age.T + _PRIOR_USERS) / shop[:, None])
        oldest = ((by_age > 0) * np.arange(TICKS_KEPT)).max(axis=1)
        lately = by_age.sum(axis=1)
        # What was much chosen before the user's last event, they have probably seen and passed over.
        since_away = by_age[:, : away_ms // TICK_MS].sum(axis=1) if away_ms < DAY_MS else totals
        before_away = np.maximum(totals - since_away, 0)
        earlier = np.log((totals + 1) / (lately + 1)), np.log((before_away + 1) / (totals + 1))
        return [*shares, *np.diff(shares, axis=0), np.log1p(oldest), *earlier]

    def _counted(self, items: Ints) -> tuple[Ragged, Ints, Ints]:
        """Returns the items' rows, and for each value its age and the users that count."""
        rows = self.rows.take(items)
        ages, users = self._aged(rows.values)
        # One user makes no trend, so an item needs two.
        is_shared = np.bincount(rows.owners, users, len(rows)) > 1
        return rows, ages, users * is_shared[rows.owners]

    def _aged(self, pairs: Ints) -> tuple[Ints, Ints]:
        """Returns the ages of some (tick, users) pairs, and their users, of whom a tick too old has none."""
        ages = (self._now - pairs[:, 0]).clip(0, TICKS_KEPT)
        return ages % TICKS_KEPT, pairs[:, 1] * (ages < TICKS_KEPT)

    def _leading(self, half_life_minutes: int, most: int) -> tuple[Ints, Floats]:
        """Returns up to `most` items, ascending, and their decayed users. Its cost follows the changes."""
        items = self._candidates(half_life_minutes)
        rows, ages, users = self._counted(items)
        counts = np.bincount(rows.owners, _decay(half_life_minutes)[ages] * users, len(rows)).astype(float)
        # Ties at the cut are all left out, so that replicas agree.
        kept = counts > (counts[best(counts, most + 1)].min() if len(counts) > most else 0)
        return items[kept], counts[kept]

    def _candidates(self, half_life_minutes: int) -> Ints:
        """Returns the items, ascending, among which the most chosen are."""
        if self.base:
            return distinct(np.concatenate([self.base._contenders(half_life_minutes), self.changed]))
        places = np.flatnonzero(self.rows.values[:, 0] > self._now - TICKS_KEPT)
        return distinct(self.rows.offsets.searchsorted(places, "right") - 1)

    def _contenders(self, half_life_minutes: int) -> Ints:
        """Returns the items of a base that can lead later with no further user."""
        known = self._contenders_by_half_life
        if half_life_minutes not in known:
            known[half_life_minutes], _ = self._leading(half_life_minutes, 4 * _MOST_ITEMS)
        return known[half_life_minutes]

    @cached_property
    def _contenders_by_half_life(self) -> dict[int, Ints]:
        return {}

    @cached_property
    def _now(self) -> int:
        """The last tick in which an item had two users, so that no one user moves the clock."""
        ticks, users = (self.overlay.replacements if self.base else self.rows).values.T
        return int(ticks[users > 1].max(initial=self.base._now if self.base else 0))

    @cached_property
    def _shop_by_age(self) -> Floats:
        return np.bincount(*self._aged(self._shop_pairs), TICKS_KEPT).astype(float)

    @cached_property
    def _shop_pairs(self) -> Ints:
        """(tick, users) of all items together. A tick may come several times, and users be taken off."""
        if base := self.base:
            replaced = base.rows.take(self.changed[self.changed < len(base.rows)]).values
            return np.concatenate([base._shop_pairs, replaced * [1, -1], self.overlay.replacements.values])
        ticks, users = self.rows.values[self.rows.values[:, 0] > self._now - TICKS_KEPT].T
        each = np.unique_inverse(ticks)
        return np.stack([each.values, np.bincount(each.inverse_indices, users).astype(int)], axis=1)


def _decay(half_life_minutes: int) -> Floats:
    """Returns the weight of a tick of each age."""
    weights: Floats = np.exp2(-np.arange(TICKS_KEPT) * (TICK_MS / 60_000) / half_life_minutes)
    return weights
