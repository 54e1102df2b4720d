"""Features of how alike each candidate is to the history: by vectors, by neighbours, by words, by price.

Each kernel fills the first columns of `out` (M, any). A history's events run from the oldest to the newest.
"""

from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.jit import compiled
from matchtree_core.models.rescorer.evidence import Neighbours
from matchtree_core.models.rescorer.slots import empty_table, places_table, slot_of

VIEWS = 3
"""A history is read as its last event, with a decay by steps, and evenly."""
VECTOR_FEATURES, NEIGHBOUR_FEATURES, PRICE_FEATURES = VIEWS + 1, VIEWS + 1, 3
_DECAY = 0.7
SMALL_SHARE = np.float32(0.003)
_ZERO, _TINY = np.float32(0), np.float32(1e-12)


class Names(NamedTuple):
    """One field, such as the title's words, of T events' items and M candidates. It may have no rows."""

    starts: Ints  # (T + M,) in `names`
    ends: Ints
    names: Ints
    idf: Floats  # by name


@compiled
def views_of(events: int) -> Floats:
    """(T, VIEWS): each event's weight."""
    weights, decay = np.zeros((events, VIEWS), np.float32), 1 - _DECAY
    for event in range(events - 1, -1, -1):
        weights[event, 0], weights[event, 1], weights[event, 2] = event == events - 1, decay, 1 / events
        decay *= _DECAY
    return weights


@compiled
def by_vectors(vectors: Floats, centre: Floats, out: Floats) -> None:
    """`vectors` (T + M, D) are the history's, then the candidates'. Gives cosines, and the length."""
    events, width = len(vectors) - len(out), vectors.shape[1]
    weights, views = views_of(events), np.zeros((VIEWS, width), np.float32)
    for view in range(VIEWS):
        for event in range(events):
            for column in range(width):
                views[view, column] += weights[event, view] * (vectors[event, column] - centre[column])
        squares = _TINY
        for column in range(width):
            squares += views[view, column] * views[view, column]
        for column in range(width):
            views[view, column] /= np.sqrt(squares)
    for place in range(len(out)):
        last, decayed, even, squares = _ZERO, _ZERO, _ZERO, _TINY
        for column in range(width):
            value = vectors[events + place, column] - centre[column]
            last, decayed = last + value * views[0, column], decayed + value * views[1, column]
            even, squares = even + value * views[2, column], squares + value * value
        length = np.sqrt(squares)
        out[place, 0], out[place, 1], out[place, 2] = last / length, decayed / length, even / length
        out[place, 3] = length


@compiled
def by_neighbours(neighbours: Neighbours, history: Ints, items: Ints, out: Floats) -> None:
    """In the model's indices, where -1 is a new item. The last column counts the events that speak for it."""
    (table, places), weights = places_table(items), views_of(len(history))
    for event in range(len(history)):
        if history[event] >= 0:
            for entry in range(neighbours.offsets[history[event]], neighbours.offsets[history[event] + 1]):
                place = places[slot_of(table, neighbours.items[entry])]
                if place >= 0:
                    for view in range(VIEWS):
                        out[place, view] += weights[event, view] * neighbours.shares[entry] / SMALL_SHARE
                    out[place, VIEWS] += 1
    for place in range(len(out)):
        for column in range(NEIGHBOUR_FEATURES if out[place, VIEWS] else 0):
            out[place, column] = np.log(1 + out[place, column])


@compiled
def by_names(field: Names, out: Floats) -> None:
    """TF-IDF cosines."""
    starts, ends, names, idf = field
    if not len(starts):
        return
    events, count = len(starts) - len(out), 0
    for event in range(events):
        count += ends[event] - starts[event]
    table, weights = empty_table(count), views_of(events)
    sums = np.zeros((len(table), VIEWS), np.float32)
    for event in range(events):
        squares = _TINY
        for entry in range(starts[event], ends[event]):
            squares += idf[names[entry]] ** 2
        for entry in range(starts[event], ends[event]):
            slot = slot_of(table, names[entry])
            table[slot] = names[entry]
            for view in range(VIEWS):
                sums[slot, view] += weights[event, view] * idf[names[entry]] / np.sqrt(squares)
    for place in range(len(out)):
        last, decayed, even, squares = _ZERO, _ZERO, _ZERO, _TINY
        for entry in range(starts[events + place], ends[events + place]):
            name = names[np.uint64(entry)]
            slot, weight = slot_of(table, name), idf[np.uint64(name)]
            last, decayed = last + weight * sums[slot, 0], decayed + weight * sums[slot, 1]
            even, squares = even + weight * sums[slot, 2], squares + weight * weight
        length = np.sqrt(squares)
        out[place, 0], out[place, 1], out[place, 2] = last / length, decayed / length, even / length


@compiled
def by_price(prices: Floats, out: Floats) -> None:
    """Gives the log of the price, and how far that is from the history's mean. NaN is no price."""
    events, total, priced = len(prices) - len(out), 0.0, 0
    for row in range(len(prices)):
        if prices[row] > 0 and row < events:
            total, priced = total + np.log(prices[row]), priced + 1
        elif prices[row] > 0:
            price, own = np.log(prices[row]), out[row - events]
            above = price - total / priced if priced else 0.0
            own[0], own[1], own[2] = price, above, abs(above)
