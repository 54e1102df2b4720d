"""How often each item was shown and then clicked, and what that says of its rate.

An item's rate is corrected by its clicks over those that its places should have brought, under a Gamma prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Floats, Ints, Ragged, read_only
from matchtree_core.models.jit import compiled
from matchtree_core.models.overlay import ItemColumn
from matchtree_core.models.signals.activity import Activity
from matchtree_core.schema.records import PLACE_BANDS, TRIAL_WEEKS_KEPT

HALF_LIFE_WEEKS = 2
FAIR_TRIAL = 2
"""The clicks that an item's impressions should have brought, once it has had a fair trial."""
_BANDS = len(PLACE_BANDS)
_DECAY = np.exp2(-np.arange(TRIAL_WEEKS_KEPT) / HALF_LIFE_WEEKS)
_LEAST_PRIOR = 2
_MUCH_SHOWN = 30
_STEADYING_CLICKS = 2


class Clicks(NamedTuple):
    """Of M items, decayed."""

    clicks: Floats
    expected: Floats
    past: Floats
    """Each one's other users, who did not come from an impression."""
    prior: Floats
    """As many clicks, expected and had. It is strong for an item with a long past."""

    @property
    def log_factors(self) -> Floats:
        logs: Floats = np.log((self.prior + self.clicks) / (self.prior + self.expected))
        return logs

    @property
    def log_hopes(self) -> Floats:
        """A factor that each may yet prove to have: its mean, and a standard deviation more."""
        logs: Floats = self.log_factors + np.log1p((self.prior + self.clicks) ** -0.5)
        return logs

    @property
    def sureness(self) -> Floats:
        """From 0 to 1, that each does better than a typical item. One user's click counts for nothing."""
        excess = np.maximum(self.clicks - self.expected, 0) * (self.clicks > 1)
        sureness: Floats = excess / (excess + self.prior)
        return sureness

    def log_draws(self, rng: np.random.Generator) -> Floats:
        logs: Floats = np.log(rng.standard_gamma(self.prior + self.clicks) / (self.prior + self.expected))
        return logs


@dataclass(frozen=True)
class Trials(ItemColumn):
    """Row `i` holds item i's (week, band of places, impressions, clicks)."""

    rows: Ragged = field(default_factory=lambda: Ragged.of_tuples([], 4))

    def updated(self, items: Ints, counts: Sequence[Sequence[Sequence[int]]]) -> Self:
        return self.with_rows(items, Ragged.of_tuples(counts, 4))

    def evidence(self, items: Ints, activity: Activity) -> Clicks:
        totals = read_only(activity.totals)
        by_band = self._by_band(items, activity.today)
        return Clicks(*_evidence(by_band, self.attention(activity.today), totals, items.astype(np.int64)))

    def attention(self, today: int) -> Floats:
        """Returns (B,) the clicks that an impression of a typical item brings in each band of places."""
        return self._shop(today)[1]

    def _shop(self, today: int) -> tuple[Floats, Floats]:
        """Returns `_sums` of all items as they are now, so that replicas agree, and the attention."""
        if today not in self._by_today:
            sums: Floats
            if base := self.base:
                replaced = self.changed[self.changed < len(base.rows)]
                sums = base._shop(today)[0] - base._sums(replaced, today) + self._sums(self.changed, today)
            else:
                sums = self._sums(np.flatnonzero(self.rows.lengths), today)
            self._by_today[today] = sums, _attention(sums)
        return self._by_today[today]

    @cached_property
    def _by_today(self) -> dict[int, tuple[Floats, Floats]]:
        return {}

    def _sums(self, items: Ints, today: int) -> Floats:
        """Returns (2, B) some items' impressions and clicks, of which no one item adds many."""
        shown, clicks, _ = self._by_band(items, today)
        weights = 1 / (1 + shown / _MUCH_SHOWN)
        return np.stack([(weights * shown).sum(axis=0), (weights * clicks).sum(axis=0)])

    def _by_band(self, items: Ints, today: int) -> Floats:
        """Returns (3, M, B) the items' decayed impressions and clicks, and their clicks in full."""
        starts, ends, rows = map(read_only, self.rows.spans(items))
        return _decayed_by_band(starts, ends, rows, today // 7)


@compiled
def _decayed_by_band(starts: Ints, ends: Ints, rows: Ints, this_week: int) -> Floats:
    sums = np.zeros((3, len(starts), _BANDS))
    for place in range(len(starts)):
        for row in range(starts[place], ends[place]):
            age = max(this_week - rows[row, 0], 0)
            if age < TRIAL_WEEKS_KEPT:
                sums[0, place, rows[row, 1]] += _DECAY[age] * rows[row, 2]
                sums[1, place, rows[row, 1]] += _DECAY[age] * rows[row, 3]
                sums[2, place, rows[row, 1]] += rows[row, 3]
    return sums


@compiled
def _evidence(by_band: Floats, attention: Floats, totals: Floats, items: Ints) -> Floats:
    """Returns the fields of `Clicks` (4, M). For a page's few items, numpy's time would go to dispatch."""
    fields = np.zeros((4, len(items)))
    clicks, expected, past, prior = fields
    for place, item in enumerate(items):
        past[place] = totals[item]
        for band in range(_BANDS):
            expected[place] += by_band[0, place, band] * attention[band]
            clicks[place] += by_band[1, place, band]
            past[place] -= by_band[2, place, band]
        past[place] = max(past[place], 0)
        prior[place] = _LEAST_PRIOR + np.sqrt(past[place])
    return fields


def _attention(sums: Floats) -> Floats:
    shown, clicks = sums
    if clicks.sum() < 1e-6:
        return np.zeros(_BANDS)
    # A band with few impressions is taken to be like the others.
    attention: Floats = (clicks + _STEADYING_CLICKS) / (
        shown + _STEADYING_CLICKS * shown.sum() / clicks.sum()
    )
    return attention
