"""Last.fm's tag assignments, split by (user, item) pair or, as in the paper, by assignment."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

MIN_TAG_USES = 5
TRAINING, VALIDATION = 0.8, 0.85
"""A draw below the first trains, one below the second validates, and the rest test."""
YEAR_MS = 365 * 86_400_000


@dataclass
class Split:
    """Users, items and tags are numbered from zero; their ids in `events` are those numbers as text."""

    events: pl.DataFrame
    user_tags: csr_array
    item_tags: csr_array
    user_items: csr_array
    """Training assignments of each pair, counted."""
    validation: csr_array
    test: csr_array
    hide_seen: bool


def load(path, by, training=TRAINING):
    rows = np.loadtxt(path, skiprows=1, dtype=np.int64, usecols=(0, 1, 2))
    rows = rows[np.bincount(rows[:, 2])[rows[:, 2]] >= MIN_TAG_USES]
    users, items, tags = (np.unique(column, return_inverse=True)[1] for column in rows.T)
    random = np.random.default_rng(0)
    pairs = np.unique(users * (items.max() + 1) + items, return_inverse=True)[1]
    pair_draws = random.random(pairs.max() + 1)[pairs]
    draws = pair_draws if by == "pair" else random.random(len(rows))
    trains = draws < training

    def counts(left, right, chosen):
        shape = (left.max() + 1, right.max() + 1)
        return csr_array((np.ones(chosen.sum(), np.float32), (left[chosen], right[chosen])), shape=shape)

    # Times are spread over a year, so that popularity is counted as a live service would count it.
    stamps = 1_300_000_000_000 + (pair_draws * YEAR_MS).astype(np.int64)
    events = (
        pl.DataFrame({"user_id": users, "item_id": items, "tags": tags, "timestamp": stamps})
        .filter(trains)
        .cast({"user_id": pl.String, "item_id": pl.String, "tags": pl.String})
        .group_by("user_id", "item_id", "timestamp", maintain_order=True)
        .agg("tags")
        .with_columns(type=pl.lit("tag"))
    )
    return Split(
        events,
        user_tags=counts(users, tags, trains),
        item_tags=counts(items, tags, trains),
        user_items=counts(users, items, trains),
        validation=counts(users, items, ~trains & (draws < VALIDATION)).astype(bool),
        test=counts(users, items, draws >= VALIDATION).astype(bool),
        hide_seen=by == "pair",
    )
