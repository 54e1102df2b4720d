"""All the re-scorer's features in one compiled call: numpy would spend most of its time on dispatch.

Their order is a part of the stored format.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.jit import compiled
from matchtree_core.models.rescorer import habits, likeness
from matchtree_core.models.rescorer.evidence import Evidence

_WIDTHS = {
    "scores": 2,
    "stats": 2,
    "vectors": likeness.VECTOR_FEATURES,
    "following": likeness.NEIGHBOUR_FEATURES,
    "nearby": likeness.NEIGHBOUR_FEATURES,
    "titles": likeness.VIEWS,
    "categories": likeness.VIEWS,
    "labels": likeness.VIEWS,
    "price": likeness.PRICE_FEATURES,
    "repeats": habits.USER_FEATURES + habits.REPEAT_FEATURES,
    "trend": habits.TREND_FEATURES,
}
_EDGES = (0, *accumulate(_WIDTHS.values()))
COLUMNS = {name: slice(*edges) for name, edges in zip(_WIDTHS, pairwise(_EDGES), strict=True)}
FEATURES = _EDGES[-1]
_, _STATS, _VECTORS, _FOLLOWING, _NEARBY, _NAMES, _, _, _PRICE, _REPEATS, _TREND, _ = _EDGES


class Items(NamedTuple):
    """The history's last T items, then the M candidates."""

    indices: Ints  # (T + M,) in the catalogue
    trained: Ints  # (T + M,) in the model, or -1
    vectors: Floats  # (T + M, D)
    names: tuple[likeness.Names, ...]  # of titles, categories and labels
    prices: Floats  # (T + M,), or empty


@compiled
def features_of(
    items: Items,
    scores: Floats,
    user: Floats,
    scale: float,
    evidence: Evidence,
    events: habits.Events,
    trend: habits.Trend,
) -> Floats:
    """(M, F). `scores` (M,) are the search's, in which the product with `user` (D,) counts `scale` times."""
    out, first = np.zeros((len(scores), FEATURES), np.float32), len(items.indices) - len(scores)
    history, trained, usual = items.trained[:first], items.trained[first:], np.float32(0)
    for column in range(len(user)):
        usual += evidence.centre[column] * user[column]
    for place in range(len(scores)):
        product = np.float32(0)
        for column in range(len(user)):
            product += items.vectors[first + place, column] * user[column]
        out[place, 0], out[place, 1] = scores[place] - scale * usual, product - usual
        for column in range(2 if trained[place] >= 0 else 0):
            out[place, _STATS + column] = evidence.stats[trained[place], column]
    likeness.by_vectors(items.vectors, evidence.centre, out[:, _VECTORS:])
    likeness.by_neighbours(evidence.following, history, trained, out[:, _FOLLOWING:])
    likeness.by_neighbours(evidence.nearby, history, trained, out[:, _NEARBY:])
    for field in range(len(items.names)):
        likeness.by_names(items.names[field], out[:, _NAMES + field * likeness.VIEWS :])
    likeness.by_price(items.prices, out[:, _PRICE:])
    habits.of_repeats(events, items.indices[first:], out[:, _REPEATS:])
    habits.of_trend(trend, items.indices[first:], out[:, _TREND:])
    return out
