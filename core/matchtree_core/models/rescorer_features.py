"""The re-scorer's features, in one compiled call: numpy would spend most of its time on dispatch.

Their order is a part of the stored format. Each `by_...` kernel fills the first columns of `out` (M, any),
which has a row for each candidate. A history's events run from the oldest to the newest.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.jit import compiled, prefetch
from matchtree_core.models.rescorer import Evidence, Neighbours
from matchtree_core.schema.records import VISIT_GAP_MS

VIEWS = 3
"""A history is read as its last event, with a decay by steps, and evenly."""
NEIGHBOUR_FEATURES = VIEWS + 1
_USER_FEATURES = 4
_WIDTHS = {
    "scores": 2,
    "stats": 2,
    "vectors": VIEWS + 1,
    "following": NEIGHBOUR_FEATURES,
    "nearby": NEIGHBOUR_FEATURES,
    "titles": VIEWS,
    "categories": VIEWS,
    "labels": VIEWS,
    "price": 3,
    "repeats": _USER_FEATURES + 15,
    "trend": 6,
}
_EDGES = (0, *accumulate(_WIDTHS.values()))
COLUMNS = {name: slice(*edges) for name, edges in zip(_WIDTHS, pairwise(_EDGES), strict=True)}
_, _STATS, _VECTORS, _FOLLOWING, _NEARBY, _NAMES, _, _, _PRICE, _REPEATS, _TREND, FEATURES = _EDGES

SMALL_SHARE = np.float32(0.003)
_STEP_DECAY = 0.7
_SHORT_HALF_LIFE = 14.0
_LONG_HALF_LIFE = 60.0
_PRIOR_USERS = np.float32(0.5)
_RAREST_SHARE = np.float32(1e-5)
_ZERO = np.float32(0)
_ONE = np.float32(1)
_TINY = np.float32(1e-12)
_TINY_SUM = np.float32(1e-9)
# What `by_repeats` sums for each candidate.
_EVENTS, _RAREST_TYPE, _QUANTITY, _VISITS, _STEPS, _SHORT, _LONG = range(7)
_FIRST_AGE, _LAST_AGE, _LAST_VISIT, _LAST_EVENT = range(7, 11)


class Names(NamedTuple):
    """One field, such as the title's words, of T events' items and M candidates. It may have no rows."""

    starts: Ints  # (T + M,) in `names`
    ends: Ints
    names: Ints
    idf: Floats  # by name


class Items(NamedTuple):
    """The history's last T items, then the M candidates."""

    indices: Ints  # (T + M,) in the catalogue
    trained: Ints  # (T + M,) in the model, or -1
    vectors: Floats  # (T + M, D)
    names: tuple[Names, ...]  # of titles, categories and labels
    prices: Floats  # (T + M,), or empty


class WholeHistory(NamedTuple):
    items: Ints
    types: Ints
    times: Ints
    days: Floats
    """The events' ages at the end of today."""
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
def features_of(
    items: Items,
    scores: Floats,
    user: Floats,
    scale: float,
    evidence: Evidence,
    events: WholeHistory,
    trend: Trend,
) -> Floats:
    """Returns the features (M, F). The search's `scores` hold the product with `user` (D,) `scale` times."""
    out = np.zeros((len(scores), FEATURES), np.float32)
    first = len(items.indices) - len(scores)
    history = items.trained[:first]
    trained = items.trained[first:]
    _prefetch_rows(items, evidence, trend, first)
    usual = _ZERO
    for column in range(len(user)):
        usual += evidence.centre[column] * user[column]
    products = by_vectors(items.vectors, evidence.centre, user, out[:, _VECTORS:])
    for place in range(len(scores)):
        out[place, 0] = scores[place] - scale * usual
        out[place, 1] = products[place]
        if trained[place] >= 0:
            for column in range(2):
                out[place, _STATS + column] = evidence.stats[trained[place], column]
    by_neighbours(evidence.following, history, trained, out[:, _FOLLOWING:])
    by_neighbours(evidence.nearby, history, trained, out[:, _NEARBY:])
    for field in range(len(items.names)):
        by_names(items.names[field], out[:, _NAMES + field * VIEWS :])
    by_price(items.prices, out[:, _PRICE:])
    by_repeats(events, items.indices[first:], out[:, _REPEATS:])
    by_trend(trend, items.indices[first:], trained, out[:, _TREND:])
    return out


@compiled
def _prefetch_rows(items: Items, evidence: Evidence, trend: Trend, first: int) -> None:
    """Asks for what lies far apart in a large catalogue, so that the waits for memory overlap."""
    for item in items.trained[:first]:
        prefetch(evidence.following.offsets, item)
        prefetch(evidence.nearby.offsets, item)
    for row in range(first, len(items.indices)):
        item = items.indices[row]
        prefetch(evidence.stats, 2 * items.trained[row])
        prefetch(trend.decayed, item * trend.decayed.shape[1])
        prefetch(trend.totals, item)
        prefetch(trend.first_days, item)
    for starts, _, names, _ in items.names:
        for start in starts:
            prefetch(names, start)


@compiled
def views_of(events: int) -> Floats:
    """Returns each event's weight in each view (T, VIEWS)."""
    weights = np.zeros((events, VIEWS), np.float32)
    decay = 1 - _STEP_DECAY
    for event in range(events - 1, -1, -1):
        weights[event, 0] = event == events - 1
        weights[event, 1] = decay
        weights[event, 2] = 1 / events
        decay *= _STEP_DECAY
    return weights


@compiled
def by_vectors(vectors: Floats, centre: Floats, user: Floats, out: Floats) -> Floats:
    """Gives each candidate's cosines with the history, and its length, from the `vectors` (T + M, D).

    It returns their products with the user's (M,). All are taken from the `centre`.
    """
    events = len(vectors) - len(out)
    width = vectors.shape[1]
    weights = views_of(events)
    views = np.zeros((VIEWS, width), np.float32)
    for view in range(VIEWS):
        for event in range(events):
            for column in range(width):
                views[view, column] += weights[event, view] * (vectors[event, column] - centre[column])
        squares = _TINY
        for column in range(width):
            squares += views[view, column] * views[view, column]
        for column in range(width):
            views[view, column] /= np.sqrt(squares)
    products = np.empty(len(out), np.float32)
    for place in range(len(out)):
        last = decayed = even = product = _ZERO
        squares = _TINY
        for column in range(width):
            value = vectors[events + place, column] - centre[column]
            last += value * views[0, column]
            decayed += value * views[1, column]
            even += value * views[2, column]
            product += value * user[column]
            squares += value * value
        length = np.sqrt(squares)
        out[place, 0] = last / length
        out[place, 1] = decayed / length
        out[place, 2] = even / length
        out[place, 3] = length
        products[place] = product
    return products


@compiled
def by_neighbours(neighbours: Neighbours, history: Ints, items: Ints, out: Floats) -> None:
    """Gives each candidate's share of the history's neighbours, and how many events speak for it.

    Both `history` and `items` are in the model's indices, where -1 is a new item.
    """
    offsets, others, shares = neighbours
    table = _table_of(items)
    weights = views_of(len(history)) / SMALL_SHARE
    sums = np.zeros((len(items) + 1, NEIGHBOUR_FEATURES), np.float32)
    for event, item in enumerate(history):
        if item >= 0:
            for entry in range(offsets[item], offsets[item + 1]):
                number = _number_of(table, others[np.uint64(entry)])
                for view in range(VIEWS):
                    sums[number, view] += weights[event, view] * shares[np.uint64(entry)]
                sums[number, VIEWS] += 1
    for place in range(len(out)):
        if sums[place + 1, VIEWS]:
            for column in range(NEIGHBOUR_FEATURES):
                out[place, column] = np.log(_ONE + sums[place + 1, column])


@compiled
def by_names(field: Names, out: Floats) -> None:
    """Gives each candidate's TF-IDF cosines with the history."""
    starts, ends, names, idf = field
    if not len(starts):
        return
    events = len(starts) - len(out)
    own = np.array([name for event in range(events) for name in names[starts[event] : ends[event]]])
    table = _table_of(own)
    weights = views_of(events)
    sums = np.zeros((len(own) + 1, VIEWS), np.float32)
    for event in range(events):
        squares = _TINY
        for entry in range(starts[event], ends[event]):
            squares += idf[names[entry]] ** 2
        for entry in range(starts[event], ends[event]):
            number = _number_of(table, names[entry])
            for view in range(VIEWS):
                sums[number, view] += weights[event, view] * idf[names[entry]] / np.sqrt(squares)
    for place in range(len(out)):
        last = decayed = even = _ZERO
        squares = _TINY
        for entry in range(starts[events + place], ends[events + place]):
            name = names[np.uint64(entry)]
            number = _number_of(table, name)
            weight = idf[np.uint64(name)]
            last += weight * sums[number, 0]
            decayed += weight * sums[number, 1]
            even += weight * sums[number, 2]
            squares += weight * weight
        length = np.sqrt(squares)
        out[place, 0] = last / length
        out[place, 1] = decayed / length
        out[place, 2] = even / length


@compiled
def by_price(prices: Floats, out: Floats) -> None:
    """Gives the log of the price, and how far that is from the history's mean. NaN is no price."""
    events = len(prices) - len(out)
    total = 0.0
    priced = 0
    for row in range(len(prices)):
        if prices[row] > 0 and row < events:
            total += np.log(prices[row])
            priced += 1
        elif prices[row] > 0:
            price = np.log(prices[row])
            above = price - total / priced if priced else 0.0
            out[row - events, 0] = price
            out[row - events, 1] = above
            out[row - events, 2] = abs(above)


@compiled
def by_repeats(events: WholeHistory, items: Ints, out: Floats) -> None:
    """Gives the user's own features, then how often and how lately they have had each candidate."""
    history, types, times, days, quantities = events
    table = _table_of(items)
    sums = np.zeros((len(items), _LAST_EVENT + 1), np.float32)
    visit = 0
    short = long = short_visits = long_visits = 0.0
    for event in range(len(history)):
        if not event or times[event] - times[event - 1] > VISIT_GAP_MS:
            visit += 1
            short = 0.5 ** ((days[event] - days[-1]) / _SHORT_HALF_LIFE)
            long = 0.5 ** ((days[event] - days[-1]) / _LONG_HALF_LIFE)
            short_visits += short
            long_visits += long
        place = int(_number_of(table, history[event])) - 1
        if place < 0:
            continue
        own = sums[place]
        if not own[_EVENTS]:
            own[_FIRST_AGE] = days[event]
        if own[_LAST_VISIT] != visit:
            own[_VISITS] += 1
            own[_SHORT] += short
            own[_LONG] += long
        own[_STEPS] = 1 + own[_STEPS] * _STEP_DECAY ** (event - own[_LAST_EVENT])
        own[_EVENTS] += 1
        own[_QUANTITY] += quantities[event]
        own[_RAREST_TYPE] = max(own[_RAREST_TYPE], types[event])
        own[_LAST_AGE] = days[event]
        own[_LAST_VISIT] = visit
        own[_LAST_EVENT] = event

    distinct = np.count_nonzero(_table_of(history))
    repeated_last = len(history) > 1 and history[-1] == history[-2]
    user = (np.log(len(history)), np.log(visit), 1 - distinct / len(history), 1.0 * repeated_last)
    for place in range(len(items)):
        for column in range(_USER_FEATURES):
            out[place, column] = user[column]
        if not sums[place, _EVENTS]:
            continue
        own = sums[place]
        row = out[place, _USER_FEATURES:]
        steps_back = len(history) - 1 - own[_LAST_EVENT]
        row[0] = 1
        row[1] = steps_back == 0
        row[2] = np.log(1 + steps_back)
        row[3] = np.log(own[_EVENTS])
        row[4] = own[_STEPS] * _STEP_DECAY**steps_back
        row[5] = np.log(own[_VISITS])
        row[6] = np.log(1 + visit - own[_LAST_VISIT])
        row[7] = own[_SHORT] / short_visits
        row[8] = own[_LONG] / long_visits
        row[9] = np.log(1 + own[_LAST_AGE])
        row[10] = np.log(1 + own[_LAST_AGE] - days[-1])
        row[11] = np.log(own[_QUANTITY] / own[_EVENTS])
        row[12] = min(own[_RAREST_TYPE], 3)
        if own[_VISITS] > 1:  # The usual days between two repeats, and how far the next one is overdue.
            row[13] = np.log(1 + (own[_FIRST_AGE] - own[_LAST_AGE]) / (own[_VISITS] - 1))
            row[14] = row[9] - row[13]


@compiled
def by_trend(trend: Trend, items: Ints, trained: Ints, out: Floats) -> None:
    """Gives each candidate's share of the last days against its usual one, its popularity, and its age."""
    decayed, totals, first_days, shop, today, share = trend
    for place, item in enumerate(items if share else items[:0]):
        # One user makes no trend, and a new item's first would move these more than any later one.
        counts = np.float32(trained[place] >= 0 or totals[item] > 1)
        long = counts * decayed[item, 3]
        for half_life in range(3):
            usual = long / (shop[3] + _TINY_SUM) * shop[half_life]
            rise = (counts * decayed[item, half_life] + _PRIOR_USERS) / (usual + _PRIOR_USERS)
            out[place, half_life] = share * np.log(rise)
        out[place, 3] = share * np.log((long + _PRIOR_USERS) / (counts * totals[item] + _PRIOR_USERS))
        out[place, 4] = share * np.log(_RAREST_SHARE + counts * decayed[item, 2] / (shop[2] + _TINY_SUM)) / 4
        out[place, 5] = share / (1 + max(today - first_days[item], 0) / 7)


@compiled
def _table_of(keys: Ints) -> Ints:
    """Makes a hash table of the keys that are not below 0, so that no cost follows the catalogue.

    A slot holds its key plus one in the upper half, and that key's last place, from 1, in the lower.
    """
    size = 16
    while size < 8 * len(keys):
        size *= 2
    table = np.zeros(size, np.int64)
    for place, key in enumerate(keys):
        if key >= 0:
            table[_slot_of(table, key)] = (key + 1) << 32 | (place + 1)
    return table


@compiled
def _number_of(table: Ints, key: int) -> np.uint32:
    """Returns the key's place from 1, or 0. A spare first row then takes the misses, which saves a branch."""
    return np.uint32(table[_slot_of(table, key)])


@compiled
def _slot_of(table: Ints, key: int) -> np.uint32:
    """Finds the slot that holds the key, or else the free one where it belongs."""
    mask = np.uint32(len(table) - 1)
    slot = np.uint32((key * 2654435769) >> 14) & mask
    # One test for both ends, since the processor cannot foresee which it will be.
    while (table[slot] >> 32) * ((table[slot] >> 32) - key - 1):
        slot = np.uint32(slot + 1) & mask
    return slot
