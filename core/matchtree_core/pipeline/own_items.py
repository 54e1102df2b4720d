"""What a user has bought, put in the cart or given back, and so which of their items they may want again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import NO_INDICES, Ints, Mask, distinct, is_among
from matchtree_core.models.signals.activity import Activity
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.interest import REMOVAL, meaning_of
from matchtree_core.schema.records import CART, DAY_MS, PURCHASE, RETURN, VISIT_GAP_MS, UserRecord
from matchtree_core.search.plain import Found

_OTHER, _CARTED, _BOUGHT, _GIVEN_UP = range(4)
_TRADES = {CART: _CARTED, PURCHASE: _BOUGHT, REMOVAL: _GIVEN_UP, RETURN: _GIVEN_UP}
_HALF_LIFE_DAYS = 60
_HABIT_POWER = 1.5
_SELLING_POWER = 0.15
"""Both powers were chosen on Complete Journey's weeks before its test week."""
_DAYS_AHEAD = 3
_JUST_NOW_MS = DAY_MS // 2
_JUST_BOUGHT = -10.0


@dataclass(frozen=True, slots=True)
class Trades:
    """One history's purchases, carts and returns."""

    bought: Ints
    """(P,) the item of each purchase that was not returned, oldest first."""
    times: Ints  # (P,)
    again: Ints
    """Ascending: the bought items that this user, or their other buyers, buy again."""
    finished: Ints
    """The items that the user is done with: bought for good, or given up and not looked at since."""
    carted: Ints
    """The places of the events that left an item in the cart, the newest first."""

    @classmethod
    def of(cls, user: UserRecord, items: Ints, interests: Ints, tree: TreeIndex | None) -> Self:
        """Reads a history. The `items` and `interests` are a `Request`'s."""
        by_type = {kind: _TRADES.get(meaning_of(kind), _OTHER) for kind in set(user.types)}
        if not any(by_type.values()):
            return cls(NO_INDICES, NO_INDICES, NO_INDICES, NO_INDICES, NO_INDICES)
        trades = np.fromiter(map(by_type.__getitem__, user.types), np.int64)
        stands = (trades == _BOUGHT) & (interests >= 0)
        bought = items[stands]
        times = np.asarray(user.times, np.int64)[stands]
        again, firsts, owners = np.unique(bought, return_index=True, return_inverse=True)
        if tree and tree.model.repeats:
            is_rebought = tree.model.repeats.rebought[tree.item_map.trained[again]]
            is_rebought[owners[times > times[firsts[owners]] + VISIT_GAP_MS]] = True
            again = again[is_rebought]
        last_trades = _last_of_each(items, trades != _OTHER)
        carted = last_trades[trades[last_trades] == _CARTED]
        done = bought
        if (is_given_up := trades == _GIVEN_UP).any():
            lasts = _last_of_each(items, is_given_up | (interests >= 0))
            done = np.append(done, items[lasts[is_given_up[lasts]]])
        finished = done[~is_among(done, again) & ~is_among(done, items[carted])]
        return cls(bought, times, again, distinct(finished), np.sort(carted)[::-1])

    def due(self, activity: Activity, tree: TreeIndex | None) -> Found:
        """Scores the items of `again`, ascending, by counts alone. A score is a log rate, plus a constant."""
        kept = is_among(self.bought, self.again)
        days = self.times[kept] // DAY_MS
        span = days.max(initial=0) + 1
        owners, days = np.divmod(distinct(self.again.searchsorted(self.bought[kept]) * span + days), span)
        ages = activity.calendar.ages(days)
        ages -= ages.min(initial=0)  # The user may be ahead of the shop's calendar.
        counts = np.bincount(owners)
        ends = counts.cumsum()
        habit = np.bincount(owners, np.exp2(-ages / _HALF_LIFE_DAYS))
        gaps = (ages[ends - counts] - ages[ends - 1]) / np.maximum(counts - 1, 1)
        # Three purchases show a rhythm, by which the next may still be far off.
        factors = np.where(counts >= 3, np.minimum((ages[ends - 1] + _DAYS_AHEAD) / gaps.clip(1), 1), 1)
        if tree and tree.model.repeats:
            factors = factors * tree.model.repeats.rates[tree.item_map.trained[self.again]]
        selling = activity.last_days[self.again] + 0.5
        scores = _HABIT_POWER * np.log(habit) + np.log(factors) / 2 + _SELLING_POWER * np.log(selling)
        just_bought = distinct(self.bought[self.times > now_ms() - _JUST_NOW_MS])
        scores[is_among(self.again, just_bought)] += _JUST_BOUGHT
        return Found(self.again, scores.astype(np.float32))


def _last_of_each(items: Ints, counted: Mask) -> Ints:
    """Returns the place of each item's last counted event, by ascending item."""
    newest_first = np.flatnonzero(counted)[::-1]
    return newest_first[np.unique(items[newest_first], return_index=True)[1]]
