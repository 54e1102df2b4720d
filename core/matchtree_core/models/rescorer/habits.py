"""Features of time: the user's repeats and their rhythm, and the item's trend.

Each kernel fills the first columns of `out` (M, any).
"""

from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.jit import compiled
from matchtree_core.models.rescorer.slots import places_table, slot_of
from matchtree_core.schema.records import VISIT_GAP_MS

USER_FEATURES, REPEAT_FEATURES, TREND_FEATURES = 4, 15, 6
_PRIOR, _RAREST, _TINY = np.float32(0.5), np.float32(1e-5), np.float32(1e-9)
_STEP_DECAY = 0.7
_HALF_LIVES = 14.0, 60.0
# What is summed for each candidate.
_EVENTS, _RAREST_TYPE, _QUANTITY, _VISITS, _STEPS, _FIRST, _LAST, _LAST_VISIT, _SHORT, _LONG, _LAST_EVENT = (
    range(11)
)


class Events(NamedTuple):
    """A whole history (T,), oldest first."""

    items: Ints
    types: Ints
    times: Ints
    days: Floats
    """Their ages at the end of today."""
    quantities: Floats


class Trend(NamedTuple):
    """The first five are as in `Activity`."""

    decayed: Floats
    totals: Floats
    first_days: Ints
    shop: Floats
    today: int
    share: float
    """How much trend counts for this user."""


@compiled
def of_repeats(events: Events, items: Ints, out: Floats) -> None:
    """The user's features, then those of the candidates that they have had."""
    history, types, times, days, quantities = events
    (table, places), sums = places_table(items), np.zeros((len(items), _LAST_EVENT + 1), np.float32)
    seen, _ = places_table(history)
    visit, short_visits, long_visits, short, long = 0, 0.0, 0.0, 0.0, 0.0
    for event in range(len(history)):
        if not event or times[event] - times[event - 1] > VISIT_GAP_MS:
            short, long = (
                0.5 ** ((days[event] - days[-1]) / _HALF_LIVES[0]),
                0.5 ** ((days[event] - days[-1]) / _HALF_LIVES[1]),
            )
            visit, short_visits, long_visits = visit + 1, short_visits + short, long_visits + long
        place = places[slot_of(table, history[event])]
        if place < 0:
            continue
        own = sums[place]
        if not own[_EVENTS]:
            own[_FIRST] = days[event]
        if own[_LAST_VISIT] != visit:
            own[_VISITS], own[_SHORT], own[_LONG] = own[_VISITS] + 1, own[_SHORT] + short, own[_LONG] + long
        own[_STEPS] = 1 + own[_STEPS] * _STEP_DECAY ** (event - own[_LAST_EVENT])
        own[_EVENTS], own[_QUANTITY] = own[_EVENTS] + 1, own[_QUANTITY] + quantities[event]
        own[_RAREST_TYPE] = max(own[_RAREST_TYPE], types[event])
        own[_LAST], own[_LAST_VISIT], own[_LAST_EVENT] = days[event], visit, event

    distinct = 0
    for key in seen:
        distinct += key >= 0
    user = (
        np.log(len(history)),
        np.log(visit),
        1 - distinct / len(history),
        1.0 * (len(history) > 1 and history[-1] == history[-2]),
    )
    for place in range(len(items)):
        for column in range(USER_FEATURES):
            out[place, column] = user[column]
        if not sums[place, _EVENTS]:
            continue
        own, row = sums[place], out[place, USER_FEATURES:]
        steps_back = len(history) - 1 - own[_LAST_EVENT]
        row[0], row[1], row[2] = 1, steps_back == 0, np.log(1 + steps_back)
        row[3], row[4] = np.log(own[_EVENTS]), own[_STEPS] * _STEP_DECAY**steps_back
        row[5], row[6] = np.log(own[_VISITS]), np.log(1 + visit - own[_LAST_VISIT])
        row[7], row[8] = own[_SHORT] / short_visits, own[_LONG] / long_visits
        row[9], row[10] = np.log(1 + own[_LAST]), np.log(1 + own[_LAST] - days[-1])
        row[11], row[12] = np.log(own[_QUANTITY] / own[_EVENTS]), min(own[_RAREST_TYPE], 3)
        if own[_VISITS] > 1:  # The usual days between two repeats, and how far the next one is overdue.
            row[13] = np.log(1 + (own[_FIRST] - own[_LAST]) / (own[_VISITS] - 1))
            row[14] = row[9] - row[13]


@compiled
def of_trend(trend: Trend, items: Ints, out: Floats) -> None:
    decayed, totals, first_days, shop, today, share = trend
    for place, item in enumerate(items):
        usual = decayed[item, 3] / (shop[3] + _TINY)
        for half_life in range(3):  # Its share of the last days, over its usual one.
            out[place, half_life] = share * np.log(
                (decayed[item, half_life] + _PRIOR) / (usual * shop[half_life] + _PRIOR)
            )
        out[place, 3] = share * np.log((decayed[item, 3] + _PRIOR) / (totals[item] + _PRIOR))
        out[place, 4] = share * np.log(_RAREST + decayed[item, 2] / (shop[2] + _TINY)) / 4
        out[place, 5] = share / (1 + max(today - first_days[item], 0) / 7)
