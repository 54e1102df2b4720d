"""Plain rivals. Each gives a list of item ids for every request of a task."""

import re

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from matchtree_core.models.arrays import ranked
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.schema.records import DAY_MS

K = 200
_DAYS_AGO = (pl.col("timestamp").max() - pl.col("timestamp")) / DAY_MS


def own_plus_trending(task):
    """Own purchases, halved every 60 days, plus 3 times all purchases, halved every 3, over their most."""
    items = Vocabulary(task.events["item_id"])
    events = task.events.with_columns(item=items.indices(task.events["item_id"]), age=_DAYS_AGO)
    trend = np.bincount(events["item"], np.exp2(-events["age"].to_numpy() / 3))
    by_user = events.select("user_id", "item", "age").partition_by("user_id", as_dict=True)
    for own in (by_user[body["user_id"],] for body in task.bodies):
        habit = np.bincount(own["item"], np.exp2(-own["age"].to_numpy() / 60), len(items))
        yield items.ids_of(ranked(habit + 3 * trend / trend.max(), K))


def shared_orders(task):
    """An order weighs 1 / sqrt(its size), halved every 90 days, and is divided by the given item's weight."""
    items, order = Vocabulary(task.events["item_id"]), pl.struct("user_id", "timestamp")
    lines = task.events.unique(["user_id", "timestamp", "item_id"]).with_columns(
        order=order.rank("dense"), weight=0.5 ** (_DAYS_AGO / 90) / pl.len().over(order).sqrt()
    )
    places = lines["order"].to_numpy(), items.indices(lines["item_id"])
    counts = (csr_array((lines["weight"], places)).T @ csr_array((np.ones(len(lines)), places))).toarray()
    for given in (items.indices(body["item_id"]) for body in task.bodies):
        scores = (counts[given] / counts.diagonal()[given, None]).sum(axis=0)
        scores[given] = -1
        yield items.ids_of(ranked(scores, K))


def title_tf_idf(task):
    """The cosine of each new item's title with the history's, which decay by 0.7 a step."""
    described = [*task.later_items, *task.items]
    items = Vocabulary(each["item_id"] for each in described)
    titles = [sorted(set(re.findall(r"\w+", each.get("title", "").lower()))) for each in described]
    every = [word for title in titles for word in title]
    rows, words = np.arange(len(titles)).repeat([*map(len, titles)]), Vocabulary(every).indices(every)
    weights = np.log(len(titles) / np.bincount(words))[words]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    vectors = csr_array((weights, (rows, words)), (len(titles), words.max() + 1))
    cosines = vectors @ vectors[: len(task.later_items)].T
    events = pl.concat([task.events, task.later_events])
    histories = dict(events.group_by("user_id").agg("item_id").rows())
    for history in (items.indices(histories[body["user_id"]]) for body in task.bodies):
        yield items.ids_of(ranked(0.7 ** np.arange(len(history))[::-1] @ cosines[history], K))
