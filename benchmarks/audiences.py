"""How many of an item's next buyers are in its audience, or with no data set, what an audience costs.

DATA_SET's FILE gives the share of the buyers of two weeks who are among an item's 200 users, beside the most
active users. Those weeks end before the last, on which lists are tested. The cost is that of one worker with
a generated shop: the index's build and memory, and a request beside a plain list.
"""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl
import typer

import matchtree
from benchmarks.support import models, tasks
from benchmarks.support.deployment import deployed, own_megabytes, wait_until_serving, wait_until_settled
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.traffic import after, get, lists_for, load, load_during, median_and_p99, one_by_one
from matchtree_core.schema.records import DAY_MS
from tests.support.generated_shop import GeneratedShop

K = 200
TESTED_DAYS = 14
FEWEST_BUYERS = 3
LISTS_A_SECOND = 200


def recalls(model, before, later, exclude_seen):
    """For each item, that of its audience and that of the users with the most events, weighed by age."""
    age = (pl.col("timestamp").max() - pl.col("timestamp")) / DAY_MS
    weighed = before.with_columns(weight=1 / (1 + age / 30)).group_by("user_id").agg(pl.col("weight").sum())
    active = weighed.sort("weight", "user_id", descending=True)["user_id"].to_list()
    owners = dict(before.group_by("item_id").agg("user_id").iter_rows())
    next_buyers = dict(later.group_by("item_id").agg("user_id").iter_rows())
    for item_id in owners.keys() & next_buyers.keys():
        barred = set(owners[item_id] if exclude_seen else ())
        buyers = set(next_buyers[item_id]) - barred
        if len(buyers) >= FEWEST_BUYERS:
            audience = model.audience(item_id, K, exclude_seen=exclude_seen).user_ids
            rival = [user_id for user_id in active if user_id not in barred][:K]
            yield [len(buyers.intersection(each)) / len(buyers) for each in (audience, rival)]


def measure_quality(sales, days_back):
    events = sales.select("user_id", "item_id", "timestamp")
    cut = events["timestamp"].max() - days_back * DAY_MS
    before = events.filter(pl.col("timestamp") <= cut)
    weeks = events.filter(pl.col("timestamp").is_between(cut, cut + TESTED_DAYS * DAY_MS, closed="right"))
    later = weeks.join(before, on="user_id", how="semi")
    model = matchtree.fit(before)
    print_heading("exclude_seen", "Items", "Audience", "Most active users")
    for exclude_seen in (True, False):
        rows = np.array(list(recalls(model, before, later, exclude_seen)))
        print_row(exclude_seen, f"{len(rows):,}", *(f"{share:.3f}" for share in rows.mean(axis=0)))


def measure_cost(shop):
    rng = np.random.default_rng(0)
    lists = lists_for(rng.integers(shop.user_count, size=1000))
    audiences = [get("/v1/audience", item_id=item) for item in rng.integers(shop.item_count, size=1000)]
    with deployed() as deployment:
        deployment.stock(shop.items(), shop.events())
        models.activate(deployment.settings, models.untrained_model(shop.item_count, rng))
        with deployment.running("serve") as http:

            def build():
                while http.get(audiences[0].url).status_code == 503:
                    pass

            wait_until_serving(http)
            wait_until_settled(http)
            print_heading("Request", "Median, ms", "p99, ms")
            print_row("A list before the build", *median_and_p99(load(http, lists, after(4), LISTS_A_SECOND)))
            before = own_megabytes(http.process)
            duration, seconds = load_during(build, http, lists, LISTS_A_SECOND)
            growth = 1e6 * (own_megabytes(http.process) - before) / shop.user_count
            print_row("A list during it", *median_and_p99(seconds))
            in_turns = one_by_one(
                http, [call for pair in zip(lists, audiences, strict=True) for call in pair]
            )
            print_row("A list, one at a time", *median_and_p99(in_turns[::2]))
            print_row("An audience, in turns with those", *median_and_p99(in_turns[1::2]))
    print(f"\nThe build takes {duration:.1f} s, and the server grows by {growth:.0f} bytes a user.")


def main(
    data_set: Annotated[Literal["online-retail", "ta-feng"] | None, typer.Argument()] = None,
    file: Annotated[Path | None, typer.Argument()] = None,
    users: int = 100_000,
    items: int = 100_000,
):
    if data_set == "online-retail":
        measure_quality(tasks.retail_sales(file), days_back=84)
    elif data_set == "ta-feng":
        a_third = tasks.grocery_sales(file).filter(pl.col("user_id").cast(int) % 3 == 0)
        measure_quality(a_third, days_back=21)
    else:
        measure_cost(GeneratedShop(items, users, events_per_user=30, with_tastes=False))
