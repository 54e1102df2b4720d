"""The logs that the models are trained on."""

import gzip

import numpy as np
import polars as pl

from benchmarks.quality import split
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS
from matchtree_trainer.data.dataset import Dataset

USERS, EVENTS_A_USER = 100_000, 20
SHELF, CATEGORY = 200, 5000
"""Runs of neighbouring items. The model is told an item's category, and not its shelf."""


def generated(count):
    """Each user has two interests, and picks by popularity near one of them."""
    rng = np.random.default_rng(0)
    edges = np.append(0, rng.lognormal(0, 2, count).cumsum())

    def by_popularity(first, end):
        return edges.searchsorted(rng.uniform(edges[first], edges[end]), "right") - 1

    users, days = np.divmod(np.arange(USERS * EVENTS_A_USER), EVENTS_A_USER)
    interests = by_popularity(np.zeros((USERS, 2), int), count)[users, rng.integers(2, size=len(users))]
    reach = rng.choice([SHELF, CATEGORY, count], len(users), p=[0.4, 0.5, 0.1])
    first = interests // reach * reach
    items = by_popularity(first, np.minimum(first + reach, count))
    events = pl.DataFrame({"user_id": users, "item_id": items, "timestamp": days * DAY_MS})
    catalogue = [ItemRecord(str(item), [str(item // CATEGORY)]) for item in range(count)]
    events = events.cast({"user_id": pl.String, "item_id": pl.String})
    return Dataset.of(split.as_logged(events), catalogue, {})


def reviews(folder):
    """Laid out as for `benchmarks.quality`."""
    return split.load(folder, 0).train


def visits(folder):
    """`train.txt.gz` has one visit a line: its items, in order."""
    with gzip.open(folder / "train.txt.gz", "rt") as lines:
        rows = [
            (str(visit), item, 1000 * place)
            for visit, line in enumerate(lines)
            for place, item in enumerate(line.split())
        ]
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    return Dataset.of(split.as_logged(events), [], {})
