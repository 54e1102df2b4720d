"""Public data sets, each split into what a shop posts and what its users then chose."""

import gzip
import json
import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum

import numpy as np
import polars as pl

from matchtree_core.schema.records import DAY_MS
from matchtree_trainer.evaluation.metrics import Hits
from tests.support.generated_shop import GeneratedShop

K = 200
_CUTS = (10, 20, 50, K)
FIGURES = [*(f"Recall@{k}" for k in _CUTS), "NDCG@10", "MRR@20"]
_EVENT_COLUMNS = ["user_id", "item_id", "timestamp"]
DAY_S = 86_400
_STEP_S = 600


@dataclass(frozen=True)
class Task:
    items: pl.DataFrame
    events: pl.DataFrame
    bodies: list = ()
    truths: list = ()
    """For each of the requests' bodies, the items that were chosen."""
    later_items: pl.DataFrame = field(default_factory=pl.DataFrame)
    later_events: pl.DataFrame = field(default_factory=pl.DataFrame)
    """These two are posted after training."""
    route: str = "/v1/candidates"

    def first(self, count):
        """The same with fewer requests."""
        return replace(self, bodies=self.bodies[:count], truths=self.truths[:count])

    def lists_from(self, http):
        for body in self.bodies:
            reply = http.post(self.route, json=body | {"k": K}).raise_for_status()
            yield [item["item_id"] for item in reply.json()["items"]]

    def hits(self, lists):
        return Hits.of([np.array(found) for found in lists], [np.array(truth) for truth in self.truths], K)

    def some(self, column, count):
        """Distinct ids of users or items with events, in a seeded order."""
        return self.events[column].unique(maintain_order=True).shuffle(seed=0).head(count).to_list()


def figures(hits):
    """The cells of a table's row, under the headings `FIGURES`."""
    columns = [*map(hits.recall, _CUTS), hits.ndcg(10), hits.reciprocal_rank(20)]
    return [f"{values.mean():.4f}" for values in columns]


def generated(item_count):
    """A tenth as many users as items, or 2,000, and nothing to predict."""
    shop = GeneratedShop(item_count, user_count=max(item_count // 10, 2000))
    return Task(shop.items(), shop.events())


def next_item(folder):
    """Train on all but each user's last two items, reveal the second last, and predict the last.

    The folder has NAME.txt, NAME_item2attributes.json and NAME_time_org_rank.txt. Users come shuffled.
    """
    [attributes] = folder.glob("*_item2attributes.json")
    name = attributes.name.removesuffix("_item2attributes.json")
    histories = _lists_by_user(folder / f"{name}.txt")
    times = _lists_by_user(folder / f"{name}_time_org_rank.txt")
    rows = [
        (str(number), item_id, 1000 * int(second))
        for number, user in enumerate(np.random.default_rng(0).permutation(list(histories)))
        for item_id, second in zip(histories[user], times[user], strict=True)
    ]
    events = pl.DataFrame(rows, _EVENT_COLUMNS, orient="row")
    categories = {item_id: [] for history in histories.values() for item_id in history}
    categories |= {item_id: [*map(str, ids)] for item_id, ids in json.loads(attributes.read_text()).items()}
    items = pl.DataFrame({"item_id": list(categories), "categories": list(categories.values())})
    from_the_end = pl.col("item_id").cum_count(reverse=True).over("user_id")
    bodies, truths = _by_user(events.filter(from_the_end == 1))
    revealed = events.filter(from_the_end == 2)
    return Task(items, events.filter(from_the_end > 2), bodies, truths, later_events=revealed)


def titled(folder):
    """`next_item`, with the titles of the folder's `items.jsonl.gz`."""
    task = next_item(folder)
    listed = pl.read_ndjson(folder / "items.jsonl.gz").filter(pl.col("title") != "")
    titles = listed.select("item_id", pl.col("title").str.head(200))
    return replace(task, items=task.items.join(titles, on="item_id", how="left", maintain_order="left"))


def new_items(folder):
    """A tenth of the items come after training, with only a title, and are ranked among themselves."""
    task = titled(folder)
    listed = pl.read_ndjson(folder / "items.jsonl.gz")["item_id"]
    drawn = listed.filter(np.random.default_rng(0).random(len(listed)) < 0.1).to_list()
    new = task.items.filter(pl.col("item_id").is_in(drawn)).select("item_id", "title").drop_nulls()
    new_ids = sorted(new["item_id"])
    is_old = ~pl.col("item_id").is_in(new_ids)
    events = task.events.filter(is_old)
    users = set(events["user_id"])
    cases = [
        (body | {"allow": new_ids}, truth)
        for body, truth in zip(task.bodies, task.truths, strict=True)
        if truth[0] in new_ids and body["user_id"] in users
    ]
    bodies, truths = zip(*cases, strict=True)
    return Task(task.items.filter(is_old), events, bodies, truths, new, task.later_events.filter(is_old))


def visits(folder):
    """The next click of a visitor whom training never saw. A line of either file is one visit's items."""
    trained = _visits_in(folder / "train.txt.gz")
    tested = _visits_in(folder / "test.txt.gz")
    # The files have no times, so the visits are spread over 30 days, with a minute between clicks.
    rows = [
        (f"s{number}", item, 1000 * (1_400_000_000 + number * 30 * 86_400 // len(trained) + 60 * click))
        for number, visit in enumerate(trained)
        for click, item in enumerate(visit)
    ]
    events = pl.DataFrame(rows, _EVENT_COLUMNS, orient="row")
    bodies = [{"history": visit[:-1], "exclude_seen": False} for visit in tested]
    return Task(pl.DataFrame(), events, bodies, [visit[-1:] for visit in tested])


def groceries(path):
    """All that Ta-Feng's returning customers buy in the last seven days, repeat purchases included."""
    return _next_week(grocery_sales(path), "categories")


def orders(path):
    """The same for Online Retail's."""
    return _next_week(retail_sales(path), "title")


def together(path):
    """Given one to three items of an Online Retail basket of the last 14 days, predict the rest of it."""
    items, before, after = _cut(retail_sales(path), 14, "title")
    known = after.join(before, on="item_id", how="semi", maintain_order="left")
    baskets = known.group_by("user_id", "timestamp", maintain_order=True).agg(
        pl.col("item_id").unique().sort()
    )
    rng = np.random.default_rng(0)
    bodies = []
    truths = []
    for basket in baskets["item_id"].to_list():
        if len(basket) > 1:
            rng.shuffle(basket)
            given = min(rng.integers(1, 4), len(basket) - 1)
            bodies.append({"item_id": basket[:given]})
            truths.append(basket[given:])
    return Task(items, before, bodies, truths, route="/v1/candidates/together")


TASKS = {
    "next-item": next_item,
    "titled": titled,
    "new-items": new_items,
    "visits": visits,
    "groceries": groceries,
    "orders": orders,
    "together": together,
}
TaskName = StrEnum("TaskName", list(TASKS))


def day_of_news(path, day, days_before):
    """The day's first second, the clicks before it, and the first second and clicks of each ten minutes."""
    start = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    when = pl.col("timestamp")
    clicks = pl.read_parquet(path).filter(when >= start - days_before * DAY_S, when < start + DAY_S)
    clicks = clicks.sort(when, maintain_order=True).select(
        when,
        pl.col("user_id").cast(pl.String),
        item=pl.col("article_id").rank("dense").cast(int),
        item_id=pl.col("article_id").cast(pl.String),
        is_first=pl.col("article_id").is_first_distinct(),
    )
    seconds = range(start, start + DAY_S, _STEP_S)
    steps = [(each, clicks.filter(when >= each, when < each + _STEP_S)) for each in seconds]
    return start, clicks.filter(when < start), steps


def title_words(items):
    """Each item's distinct words."""
    return [sorted(set(re.findall(r"\w+", title.lower()))) for title in items["title"].fill_null("")]


def grocery_sales(path):
    return pl.read_csv(path, infer_schema=False).select(
        user_id="CUSTOMER_ID",
        item_id="PRODUCT_ID",
        timestamp=pl.col("TRANSACTION_DT").str.to_date("%m/%d/%Y").dt.epoch("ms"),
        categories=pl.concat_list("PRODUCT_SUBCLASS"),
    )


def retail_sales(path):
    lines = pl.read_csv(path, infer_schema=False)
    return lines.filter(pl.col("CustomerID").is_not_null(), pl.col("Quantity").cast(float) > 0).select(
        user_id="CustomerID",
        item_id="StockCode",
        timestamp=pl.col("InvoiceDate").str.to_datetime().dt.epoch("ms"),
        title=pl.col("Description").str.strip_chars(),
    )


def _lists_by_user(path):
    return {user: rest for user, *rest in map(str.split, path.read_text().splitlines())}


def _visits_in(path):
    with gzip.open(path, "rt") as lines:
        return [line.split() for line in lines]


def _cut(sales, days, described_by):
    """The items, the purchases before the last days, and those in them."""
    day = pl.col("timestamp") // DAY_MS
    before = sales.filter(day <= day.max() - days)
    items = before.unique("item_id", keep="last", maintain_order=True).select("item_id", described_by)
    purchases = before.drop(described_by).with_columns(type=pl.lit("purchase"))
    return items, purchases, sales.filter(day > day.max() - days)


def _next_week(sales, described_by):
    items, before, after = _cut(sales, 7, described_by)
    bodies, truths = _by_user(after.join(before, on="user_id", how="semi"), exclude_seen=False)
    return Task(items, before, bodies, truths)


def _by_user(tested, **rules):
    """A request's body for each user, and the items that they chose."""
    chosen = tested.group_by("user_id").agg(pl.col("item_id").unique()).sort(pl.col("user_id").cast(float))
    return [{"user_id": user} | rules for user in chosen["user_id"]], chosen["item_id"].to_list()
