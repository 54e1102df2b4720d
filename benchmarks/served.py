"""The default model's quality as a shop meets it: post a data set, run `matchtree train`, and ask over HTTP.

DATA is Amazon Beauty's folder for next-item, titled and new-items; a folder with train.txt.gz and test.txt.gz
for visits; Ta-Feng's CSV for groceries; and Online Retail's for orders and together. `--train='...'` gives
flags to the training.
"""

import shlex
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from benchmarks.support.deployment import deployed, post_rows, wait_until_serving, wait_until_settled
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.tasks import FIGURES, TASKS, K, TaskName, figures, title_words
from matchtree_core.models.arrays import ranked
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.schema.records import DAY_MS

DAYS_AGO = (pl.col("timestamp").max() - pl.col("timestamp")) / DAY_MS


def own_plus_trending(task):
    """Own purchases, halved every 60 days, plus 3 times all purchases, halved every 3, over their most."""
    items = Vocabulary(task.events["item_id"])
    events = task.events.with_columns(item=items.indices(task.events["item_id"]), age=DAYS_AGO)
    trend = np.bincount(events["item"], np.exp2(-events["age"].to_numpy() / 3))
    by_user = events.select("user_id", "item", "age").partition_by("user_id", as_dict=True)
    for body in task.bodies:
        own = by_user[body["user_id"],]
        habit = np.bincount(own["item"], np.exp2(-own["age"].to_numpy() / 60), len(items))
        yield items.ids_of(ranked(habit + 3 * trend / trend.max(), K))


def shared_orders(task):
    """An order weighs 1 / sqrt(its size), halved every 90 days, and is divided by the given item's weight."""
    items = Vocabulary(task.events["item_id"])
    order = pl.struct("user_id", "timestamp")
    lines = task.events.unique(["user_id", "timestamp", "item_id"]).with_columns(
        order=order.rank("dense"), weight=0.5 ** (DAYS_AGO / 90) / pl.len().over(order).sqrt()
    )
    places = (lines["order"].to_numpy(), items.indices(lines["item_id"]))
    counts = (csr_array((lines["weight"], places)).T @ csr_array((np.ones(len(lines)), places))).toarray()
    for body in task.bodies:
        given = items.indices(body["item_id"])
        scores = (counts[given] / counts.diagonal()[given, None]).sum(axis=0)
        scores[given] = -1
        yield items.ids_of(ranked(scores, K))


def title_tf_idf(task):
    """The cosine of each new item's title with the history's, which decay by 0.7 a step."""
    described = pl.concat([task.later_items, task.items], how="diagonal")
    items = Vocabulary(described["item_id"])
    titles = title_words(described)
    all_words = [word for title in titles for word in title]
    rows = np.arange(len(titles)).repeat([len(title) for title in titles])
    words = Vocabulary(all_words).indices(all_words)
    weights = np.log(len(titles) / np.bincount(words))[words]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    vectors = csr_array((weights, (rows, words)), (len(titles), words.max() + 1))
    cosines = vectors @ vectors[: len(task.later_items)].T
    histories = dict(pl.concat([task.events, task.later_events]).group_by("user_id").agg("item_id").rows())
    for body in task.bodies:
        history = items.indices(histories[body["user_id"]])
        decays = 0.7 ** np.arange(len(history))[::-1]
        yield items.ids_of(ranked(decays @ cosines[history], K))


RIVALS = {
    "new-items": title_tf_idf,
    "groceries": own_plus_trending,
    "orders": own_plus_trending,
    "together": shared_orders,
}


def trained_and_asked(deployment, http, split, *flags):
    """The cost of training on a stocked deployment, and then the hits of the split's requests."""
    training = deployment.run("train", *flags)
    wait_until_serving(http)
    post_rows(http, "/v1/items", split.later_items)
    post_rows(http, "/v1/events", split.later_events)
    wait_until_settled(http)
    return training, split.hits(split.lists_from(http))


def main(task: TaskName, data: Path, train: str = ""):
    split = TASKS[task](data)
    with deployed() as deployment, deployment.running("up", "--no-trainer") as http:
        post_rows(http, "/v1/items", split.items)
        post_rows(http, "/v1/events", split.events)
        training, hits = trained_and_asked(deployment, http, split, *shlex.split(train))
    print(f"{len(split.bodies):,} requests. Training took {training.seconds:.0f} s.")
    print_heading("Model", *FIGURES)
    print_row("matchtree", *figures(hits))
    if rival := RIVALS.get(task):
        print_row(rival.__name__, *figures(split.hits(rival(split))))
