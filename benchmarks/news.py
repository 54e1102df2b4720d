"""A day of news clicks, replayed over HTTP in steps of ten minutes, with a model from the night before.

DATA is a Parquet file of Globo.com's clicks, with `user_id`, `article_id` and `timestamp` in seconds.
For every click, the reader's list is asked for before its step is posted. Their own earlier clicks in the
step go along as `history`. An article is posted with its first click.
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.support.deployment import deployed, post_rows, wait_until_serving
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.tasks import DAY_S, day_of_news
from matchtree_core.models.arrays import ranked
from matchtree_trainer.evaluation.metrics import Hits

SETTLING_S = 2
K = 50


class Counts:
    """The rivals: each article's decayed clicks, and what came within three clicks after it."""

    def __init__(self, size):
        self.clicks = {"day": np.zeros(size), "minutes": np.zeros(size)}
        self.followers = defaultdict(lambda: defaultdict(float))
        self.histories = defaultdict(list)

    def add(self, clicks, start):
        """Later clicks weigh more, which comes to the same as halving the earlier ones."""
        for user, item, when in clicks.select("user_id", "item", "timestamp").iter_rows():
            self.clicks["day"][item] += 2 ** ((when - start) / DAY_S)
            self.clicks["minutes"][item] += 2 ** ((when - start) / 1200)
            for back, earlier in enumerate(self.histories[user][:-4:-1]):
                self.followers[earlier][item] += 2 ** ((when - start) / 7200 - back)
            self.histories[user].append(item)

    def lists(self, user, unposted, seconds_in):
        history = [*self.histories[user], *unposted]
        mixed = self.clicks["minutes"] / self.clicks["minutes"].sum()
        if history:
            after = self.followers[history[-1]]
            mixed[[*after]] += np.array([*after.values()]) / (
                sum(after.values()) + 5 * 2 ** (seconds_in / 7200)
            )
        rivals = {
            "Clicks, halved every day": self.clicks["day"].copy(),
            "Clicks, halved every 20 minutes": self.clicks["minutes"].copy(),
            "The same, plus the last click's followers": mixed,
        }
        for scores in rivals.values():
            scores[history] = -1
        return {name: ranked(scores, K) for name, scores in rivals.items()}


def post(http, clicks):
    articles = clicks.filter("is_first").select("item_id", published="timestamp")
    post_rows(http, "/v1/items", articles)
    post_rows(http, "/v1/events", clicks.select("user_id", "item_id", "timestamp"))


def main(data: Path, day: str = "2017-10-16", days_before: int = 3):
    start, before, steps = day_of_news(data, day, days_before)
    clicks = pl.concat([before, *(step for _, step in steps)])
    numbers = dict(clicks.select("item_id", "item").unique().iter_rows())
    counts = Counts(clicks["item"].max() + 1)
    counts.add(before, start)
    lists = defaultdict(list)
    targets = []
    with deployed() as deployment, deployment.running("up", "--no-trainer") as http:
        post(http, before)
        training = deployment.run("train")
        wait_until_serving(http)
        for second, step in steps:
            unposted = defaultdict(list)
            for user, item_id, when in step.select("user_id", "item_id", "timestamp").iter_rows():
                own = unposted[user]
                own_items = [numbers[each["item_id"]] for each in own]
                for name, items in counts.lists(user, own_items, second - start).items():
                    lists[name].append(items)
                body = {"user_id": user, "history": own, "k": K}
                reply = http.post("/v1/candidates", json=body).raise_for_status().json()
                lists["matchtree"].append(np.array([numbers[each["item_id"]] for each in reply["items"]]))
                targets.append(np.array([numbers[item_id]]))
                own.append({"item_id": item_id, "timestamp": when})
            post(http, step)
            counts.add(step, start)
            time.sleep(SETTLING_S)
    print(f"{len(targets):,} clicks. Training took {training.seconds:.0f} s.")
    print_heading("Lists", "Recall@10", f"Recall@{K}", "MRR@20")
    for name, own in lists.items():
        hits = Hits.of(own, targets, K)
        columns = hits.recall(10), hits.recall(K), hits.reciprocal_rank(20)
        print_row(name, *(f"{each.mean():.3f}" for each in columns))
