"""Counts the re-scorer's evidence: which items come after and around each other, and which are repeated."""

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints, Ragged
from matchtree_core.models.rescorer.evidence import Evidence, Neighbours
from matchtree_core.models.scorers.base import Scorer
from matchtree_trainer.data.timeline import Timeline

_FOLLOWING = 0.5 ** np.arange(4)
"""The weight of a pair by its distance in events."""
_NEARBY = 1 / np.sqrt(np.arange(1, 11))
_FOLLOWING_KEPT, _NEARBY_KEPT = 48, 96
_PRIOR_EVENTS = 3
"""Added to an item's own events, so that a rare item's few pairs count for less."""
_PRIOR_USERS = 10


def count_evidence(timeline: Timeline, scorer: Scorer) -> Evidence:
    """For a scorer that offers inner products."""
    count = scorer.tree.item_count
    following = nearby = csr_array((count, count), dtype=np.float32)
    users, repeaters = np.zeros((2, count))
    for shard in timeline.shards():
        following = _largest(following + _pairs(shard, _FOLLOWING, count), _FOLLOWING_KEPT)
        forward = _pairs(shard, _NEARBY, count)
        nearby = _largest(nearby + forward + forward.T, _NEARBY_KEPT)
        pairs, events = np.unique(shard.users * count + shard.items, return_counts=True)
        users += np.bincount(pairs % count, minlength=count)
        repeaters += np.bincount(pairs % count, events > 1, count)
    uses, products = timeline.uses(count), scorer.inner_products()
    assert products
    repeated = (repeaters + _PRIOR_USERS * repeaters.sum() / users.sum()) / (users + _PRIOR_USERS)
    shares = (uses / uses.sum()).astype(np.float32)
    evidence = Evidence(
        _neighbours(following, uses),
        _neighbours(nearby, uses),
        np.stack([np.log1p(uses), repeated], axis=1, dtype=np.float32, casting="unsafe"),
        shares @ scorer.item_vectors,
    )
    return Evidence.restore(evidence.arrays())


def _pairs(shard: Timeline, weights: Floats, count: int) -> csr_array:
    """From each event's item to those of the same user's next events. An item may follow itself."""
    total = csr_array((count, count), dtype=np.float32)
    items = shard.items.astype(np.int32)
    for distance, weight in enumerate(weights.tolist(), 1):
        first = np.flatnonzero(shard.users[distance:] == shard.users[:-distance])
        cells = items[first], items[first + distance]
        total += csr_array((np.full(len(first), weight, np.float32), cells), (count, count))
    return total


def _largest(rows: csr_array, kept: int) -> csr_array:
    """Each row's largest counts, in falling order."""
    lengths, owners = np.diff(rows.indptr), Ragged(rows.indptr, rows.indices).owners
    order = np.lexsort((-rows.data, owners))[np.arange(rows.nnz) - rows.indptr[owners] < kept]
    offsets = np.append(0, np.minimum(lengths, kept).cumsum())
    return csr_array((rows.data[order], rows.indices[order], offsets), rows.shape)


def _neighbours(rows: csr_array, uses: Ints) -> Neighbours:
    shares = rows.data / (uses + _PRIOR_EVENTS).repeat(np.diff(rows.indptr))
    return Neighbours(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), shares.astype(np.float32))
