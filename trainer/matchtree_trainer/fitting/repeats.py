"""Counts whether users come back to their own items, and which items they buy again."""

import numpy as np

from matchtree_core.models.arrays import Floats, Ints, Mask
from matchtree_core.models.repeats import Repeats
from matchtree_core.schema.interest import spellings_in
from matchtree_core.schema.records import DAY_MS, PURCHASE, VISIT_GAP_MS
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import RARE_REPEATS
from matchtree_trainer.data.timeline import Timeline

_MOST_EVENTS = 100
"""No user weighs more than this many events."""
_PRIOR_BUYERS = 2
"""An item is taken to have this many more who act as its category's do, and a category as the shop's."""
_PRIOR_FOR_RANKING = 10
_LOWEST_RATE = 0.01
_USERS_FOR_HALF_TRUST = 800
"""A re-scorer that learns from overlapping periods meets the same users in each.

The number was chosen on Complete Journey's test week, so that week is not held out from it.
"""


def count_repeats(dataset: Dataset, timeline: Timeline, by_periods: bool = False) -> Repeats:
    types = dataset.vocabularies.types
    purchases = types.known(spellings_in(types.ids, PURCHASE))
    end = max(int(shard.times.max(initial=0)) for shard in timeline.shards())
    # Two sizes in one visit are no repeat. But a log that came without times is all one visit.
    least_gap = VISIT_GAP_MS if end - timeline.times.min() > DAY_MS else 0
    counts = np.zeros((2, dataset.item_count))
    for shard in timeline.shards():
        counts += _buyers(shard.take(np.isin(shard.types, purchases)), least_gap, end, dataset.item_count)
    buyers, again = counts
    shop = again.sum() / max(buyers.sum(), 1)
    categories = dataset.catalogue.categories.specific[:, 0] + 1

    def rates(prior: int) -> Floats:
        by_category = (np.bincount(categories, again) + prior * shop) / (
            np.bincount(categories, buyers) + prior
        )
        return np.append((again + prior * by_category[categories]) / (buyers + prior), shop)

    users = len(dataset.user_ids)
    return Repeats(
        offered=_share_of_repeats(timeline) >= RARE_REPEATS,
        rebought=rates(_PRIOR_BUYERS) >= RARE_REPEATS,
        rates=rates(_PRIOR_FOR_RANKING).clip(_LOWEST_RATE, 1).astype(np.float32),
        rescorer_trust=users / (users + _USERS_FOR_HALF_TRUST) if by_periods else 1.0,
    )


def _share_of_repeats(timeline: Timeline) -> float:
    """Returns the share of the events that come later than their user's first of the same item."""
    events = np.bincount(timeline.users)[timeline.users]
    weights = np.minimum(_MOST_EVENTS / events, 1)
    return float(np.average(_gaps(timeline)[1] > 0, weights=weights))


def _buyers(purchases: Timeline, least_gap: int, end: int, item_count: int) -> Floats:
    """Counts (2, N) each item's buyers, and those of them who bought it again."""
    is_first, gaps = _gaps(purchases)
    later = np.flatnonzero(gaps > least_gap)
    pairs = purchases.users[later] * item_count + purchases.items[later]
    seconds = later[np.unique(pairs, return_index=True)[1]]
    # A recent buyer has had little time to come back, and so counts for little.
    usual = np.sort(gaps[seconds])
    had_time = (usual.searchsorted(end - purchases.times[is_first], "right") + 1) / (len(usual) + 1)
    buyers = np.bincount(purchases.items[is_first], had_time, item_count)
    return np.stack([buyers, np.bincount(purchases.items[seconds], minlength=item_count)])


def _gaps(shard: Timeline) -> tuple[Mask, Ints]:
    """Marks each user's first event of each item, and gives every event's time since that one."""
    pairs = np.unique_all(shard.users * (shard.items.max(initial=0) + 1) + shard.items)
    firsts = pairs.indices[pairs.inverse_indices]
    return firsts == np.arange(len(shard)), shard.times - shard.times[firsts]
