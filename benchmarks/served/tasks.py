"""Public data sets, each split into what a shop posts and what its users then chose."""

import gzip
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from benchmarks.quality import split
from matchtree_core.schema.records import DAY_MS


@dataclass(frozen=True)
class Task:
    items: list
    events: pl.DataFrame
    bodies: list
    truths: list
    """For each of the requests' bodies, the items that were chosen."""
    later_items: list = field(default_factory=list)
    later_events: pl.DataFrame = field(default_factory=pl.DataFrame)
    """These two are posted after training."""
    route: str = "/v1/candidates"


def next_item(folder):
    """Train on all but each user's last two items, reveal the second last, and predict the last."""
    data = split.load(folder, user_count=None)
    categories = data.train.catalogue.categories
    items = [
        {"item_id": item_id, "categories": categories.names.ids_of(categories.rows[index])}
        for index, item_id in enumerate(data.train.vocabularies.items.ids)
    ]
    rows = [
        (str(number), item_id, moment, len(user.item_ids) - place)
        for number, user in enumerate(data.users)
        for place, (item_id, moment) in enumerate(zip(user.item_ids, user.times, strict=True))
    ]
    events, back = (
        pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "back"], orient="row"),
        pl.col("back"),
    )
    known, revealed, tested = (events.filter(part).drop(back) for part in (back > 2, back == 2, back == 1))
    return Task(items, known, *_by_user(tested), later_events=revealed)


def titled(folder):
    """`next_item`, with the titles of the folder's `items.jsonl.gz`."""
    task, rows = next_item(folder), pl.read_ndjson(folder / "items.jsonl.gz").filter(pl.col("title") != "")
    titles = {item_id: {"title": title[:200]} for item_id, title in rows.select("item_id", "title").rows()}
    return replace(task, items=[item | titles.get(item["item_id"], {}) for item in task.items])


def new_items(folder):
    """A tenth of the items come after training, with only a title, and are ranked among themselves."""
    task, listed = titled(folder), pl.read_ndjson(folder / "items.jsonl.gz")["item_id"]
    drawn = set(listed.filter(np.random.default_rng(0).random(len(listed)) < 0.1))
    new = {
        item["item_id"]: item["title"] for item in task.items if item["item_id"] in drawn and "title" in item
    }
    events, later = (
        each.filter(~pl.col("item_id").is_in([*new])) for each in (task.events, task.later_events)
    )
    users, allow = set(events["user_id"]), sorted(new)
    cases = [
        (body | {"allow": allow}, truth)
        for body, truth in zip(task.bodies, task.truths, strict=True)
        if truth[0] in new and body["user_id"] in users
    ]
    later_items = [{"item_id": item_id, "title": title} for item_id, title in new.items()]
    old_items = [item for item in task.items if item["item_id"] not in new]
    return Task(old_items, events, *zip(*cases, strict=True), later_items, later)


def visits(folder):
    """The next click of a visitor whom training never saw. A line of either file is one visit's items."""
    trained, tested = (
        [line.split() for line in gzip.decompress((folder / name).read_bytes()).decode().splitlines()]
        for name in ("train.txt.gz", "test.txt.gz")
    )
    # The files have no times, so the visits are spread over 30 days, with a minute between clicks.
    rows = [
        (f"s{number}", item, 1_400_000_000 + number * 30 * 86_400 // len(trained) + 60 * click)
        for number, visit in enumerate(trained)
        for click, item in enumerate(visit)
    ]
    events = pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row")
    bodies = [{"history": visit[:-1], "exclude_seen": False} for visit in tested]
    return Task([], events.with_columns(pl.col("timestamp") * 1000), bodies, [visit[-1:] for visit in tested])


def groceries(path):
    """All that Ta-Feng's returning customers buy in the last seven days, repeat purchases included."""
    sales = pl.read_csv(path, infer_schema=False).select(
        user_id="CUSTOMER_ID",
        item_id="PRODUCT_ID",
        timestamp=pl.col("TRANSACTION_DT").str.to_date("%m/%d/%Y").dt.epoch("ms"),
        categories=pl.concat_list("PRODUCT_SUBCLASS"),
    )
    return _next_week(sales, "categories")


def orders(path):
    """The same for Online Retail's."""
    return _next_week(_retail_sales(path), "title")


def together(path):
    """Given one to three items of an Online Retail basket of the last 14 days, predict the rest of it."""
    items, before, after = _cut(_retail_sales(path), 14, "title")
    baskets = after.join(before, on="item_id", how="semi", maintain_order="left").group_by(
        "user_id", "timestamp", maintain_order=True
    )
    bodies, truths, rng = [], [], np.random.default_rng(0)
    for basket in baskets.agg(pl.col("item_id").unique().sort())["item_id"].to_list():
        if len(basket) > 1:
            rng.shuffle(basket)
            given = min(rng.integers(1, 4), len(basket) - 1)
            bodies.append({"item_id": basket[:given]})
            truths.append(basket[given:])
    return Task(items, before, bodies, truths, route="/v1/candidates/together")


def _retail_sales(path):
    return (
        pl.read_csv(path, infer_schema=False)
        .filter(pl.col("CustomerID").is_not_null(), pl.col("Quantity").cast(float) > 0)
        .select(
            user_id="CustomerID",
            item_id="StockCode",
            timestamp=pl.col("InvoiceDate").str.to_datetime().dt.epoch("ms"),
            title=pl.col("Description").str.strip_chars(),
        )
    )


def _cut(sales, days, described_by):
    """The items, the purchases before the last days, and those in them."""
    day = pl.col("timestamp") // DAY_MS
    before, after = sales.filter(day <= day.max() - days), sales.filter(day > day.max() - days)
    items = before.unique("item_id", keep="last", maintain_order=True).select("item_id", described_by)
    return items.to_dicts(), before.drop(described_by).with_columns(type=pl.lit("purchase")), after


def _next_week(sales, described_by):
    items, before, after = _cut(sales, 7, described_by)
    return Task(items, before, *_by_user(after.join(before, on="user_id", how="semi"), exclude_seen=False))


def _by_user(tested, **rules):
    chosen = tested.group_by("user_id").agg(pl.col("item_id").unique()).sort("user_id")
    return [{"user_id": user} | rules for user in chosen["user_id"]], chosen["item_id"].to_list()
