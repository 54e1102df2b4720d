"""Train on all but each user's last two items, reveal the second last, and predict the last."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl

from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS, UserRecord
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.evaluation.metrics import Hits

K = 200


@dataclass(frozen=True)
class Split:
    train: Dataset
    revealed: Dataset
    """The same items, with the second last events too."""
    users: list[UserRecord]
    """A seeded sample. The last event is the test's answer, and the one before it validation's."""

    def items_of(self, user):
        return self.train.vocabularies.items.indices(user.item_ids)

    def figures(self, lists, answer=-1):
        """For the first users, as many as there are lists."""
        hits = Hits.of(lists, [self.items_of(user)[[answer]] for user in self.users[: len(lists)]], K)
        columns = {"recall@10": hits.recall(10), "ndcg@10": hits.ndcg(10), "recall@200": hits.recall(K)}
        return {name: float(values.mean()) for name, values in (columns | {"ndcg@200": hits.ndcg(K)}).items()}


def load(folder, user_count):
    """Reads NAME.txt, NAME_item2attributes.json and, if it is there, NAME_time_org_rank.txt."""
    attributes = next(folder.glob("*_item2attributes.json"), None)
    if not attributes:
        raise SystemExit(f"{folder} has no NAME_item2attributes.json.")
    name = attributes.name.removesuffix("_item2attributes.json")
    histories = _lines(folder / f"{name}.txt")
    times = _lines(path) if (path := folder / f"{name}_time_org_rank.txt").exists() else {}
    records = {}
    for user, items in histories.items():
        stamps = [int(each) * 1000 for each in times.get(user, ())] or [
            DAY_MS * day for day in range(len(items))
        ]
        records[user] = UserRecord(items, ["view"] * len(items), stamps, [None] * len(items))
    categories = {item: [] for items in histories.values() for item in items} | json.loads(
        attributes.read_text()
    )
    catalogue = [ItemRecord(item, [str(each) for each in ids]) for item, ids in categories.items()]
    sample = np.random.default_rng(0).permutation(list(records))[:user_count]
    train, revealed = (Dataset.of(_events(records, without), catalogue, {}) for without in (2, 1))
    return Split(train, revealed, [records[user] for user in sample])


def _lines(path):
    return {user: rest for user, *rest in map(str.split, path.read_text().splitlines())}


def _events(records, without_last):
    rows = [
        (user, item, time)
        for user, record in records.items()
        for item, time in zip(record.item_ids[:-without_last], record.times, strict=False)
    ]
    return as_logged(pl.DataFrame(rows, schema=["user_id", "item_id", "timestamp"], orient="row"))


def as_logged(events):
    """Views with no quantity, tags or context."""
    return events.with_columns(
        type=pl.lit("view"),
        quantity=pl.lit(None, pl.Float64),
        tags=pl.lit([], pl.List(pl.String)),
        context=pl.lit([], pl.List(pl.Struct({"key": pl.String, "value": pl.String}))),
    )
