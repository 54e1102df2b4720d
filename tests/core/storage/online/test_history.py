import asyncio
import random
from collections import Counter

import polars as pl
import pytest

from matchtree.local.dataframes import read_events
from matchtree_core.catalogue.event_table import Histories
from matchtree_core.schema.events import Event
from matchtree_core.schema.interest import disliked_items, shows_interest
from matchtree_core.schema.records import DAY_MS, UserRecord
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.eventlog.restore import restore_redis
from matchtree_core.storage.online import history, keys
from matchtree_core.storage.online.activity import fold_all
from matchtree_core.storage.online.store import LiveStore
from tests.support.stored import (
    START,
    add_events,
    all_activity,
    changed,
    day_counts,
    event,
    merge_users,
    read_user,
    with_store,
)

USERS = ["}u", "{u}"]
ITEMS = ["7", "007", 'a","b', "a\tb\n", "\\", "\x00", "商品"]
TYPES = [
    "view",
    "7",
    "buy",
    "purchase",
    "Return",
    "dislike",
    "like",
    "remove_from_cart",
    "impression",
    "shown",
]
SHOWN = ("impression", "shown")


def random_batches(draw, lateness):
    """Events with ties, retries and corrections, of which each comes up to `lateness` days late."""
    batches = []
    for day in range(60):
        batch = {}
        for _ in range(draw.choice([1, 1, 2, 9])):
            at = max(day // 3 - draw.randint(0, lateness), 0) * DAY_MS + draw.randrange(3)
            row = event(draw.choice(USERS), draw.choice(ITEMS), at, type=draw.choice(TYPES))
            row |= draw.choice([{}, {}, {"tags": ["a", draw.choice("Ab")]}, {"context": {"page": str(day)}}])
            if row["type"] in ("buy", "purchase", "Return"):
                row |= draw.choice([{}, {"order_id": str(day // 6 - draw.randint(0, min(lateness, 1)))}])
                row |= draw.choice([{}, {"quantity": 1}, {"quantity": 2}])
                row.pop("tags", None)
            batch[identity(row)] = row
        batches.append(list(batch.values()))
    return batches


def identity(row):
    if "order_id" in row:
        return row["user_id"], row["item_id"], row["type"] == "Return", row["order_id"]
    return row["user_id"], row["item_id"], row["type"], row["timestamp"], str(row.get("tags"))


def summary(user):
    """Ties may come in another order after a correction has moved a line."""
    quantities = user.quantities or [1] * len(user.times)
    events = zip(user.times, user.item_ids, user.types, map(str, user.contexts), quantities, strict=True)
    assert list(user.times) == sorted(user.times)
    return sorted(events), dict(user.tags)


@pytest.fixture
def few_rows_are_recent(monkeypatch):
    monkeypatch.setattr(history, "RECENT_ROWS", 7)
    monkeypatch.setattr(history, "ROWS_LEFT_RECENT", 2)


@pytest.mark.parametrize(("seed", "lateness"), [(0, 0), (1, 0), (2, 1), (3, 9)])
def test_redis_its_counters_the_log_and_a_restore_agree_with_a_plain_model(
    settings, client, store_client, few_rows_are_recent, seed, lateness
):
    settings = changed(settings, impression_types=SHOWN)
    model = {}

    async def post(store):
        for batch in random_batches(random.Random(seed), lateness):
            accepted = 0
            for row in batch:
                kept = model.get(identity(row))
                model[identity(row)] = kept | row if kept and "order_id" in row else kept or row
                accepted += model[identity(row)] != kept
            events = [Event(**row) for row in batch]
            assert await store.add_events(events) == (accepted, len(batch) - accepted)
            assert await store.add_events(events) == (0, len(batch))

    def assert_redis_holds(events):
        in_memory = Histories(events, 1000, None, SHOWN)
        assert [summary(read_user(settings, user)) for user in USERS] == [
            summary(in_memory.of(user)) for user in USERS
        ]
        fold_all(store_client)
        liked = events.filter(shows_interest(SHOWN))
        days = liked.select("user_id", "item_id", pl.col("timestamp") // DAY_MS).unique()
        assert day_counts(settings) == Counter(days.drop("user_id").rows())

    with_store(settings, post)
    expected = read_events(pl.DataFrame(list(model.values()), infer_schema_length=None))
    assert_redis_holds(expected)
    logged = EventLog(settings).events(catch_up(settings))
    columns = ["user_id", "item_id", "type", "timestamp", "order_id", "quantity"]
    assert logged.select(columns).sort(columns).equals(expected.select(columns).sort(columns))
    client.flushall()
    restore_redis(settings)
    assert_redis_holds(logged)


@pytest.mark.parametrize("cap", [3, 20])
def test_a_full_history_is_at_every_moment_what_a_table_in_memory_gives(settings, few_rows_are_recent, cap):
    settings = changed(settings, history_events=cap)
    draw = random.Random(cap)
    kinds = ["view", "view", "impression", "dislike", "cart"]
    rows = [
        event(item=str(draw.randrange(12)), at=n // 3, type=draw.choice(kinds), event_id=n)
        for n in range(150)
    ]
    table = read_events(pl.DataFrame(rows))

    async def post(store):
        for count, row in enumerate(rows, start=1):
            await store.add_events([Event(**row)])
            assert await store.read_user("u") == Histories(table.head(count), cap).of("u")

    with_store(settings, post)


def test_a_dislike_outlasts_the_history_and_a_merge_until_a_like(settings, monkeypatch):
    monkeypatch.setattr(history, "DISLIKES_KEPT", 3)
    settings = changed(settings, history_events=10)

    def disliked_after(rows, at):
        add_events(settings, rows)
        add_events(settings, [event(rows[0]["user_id"], "other", at + n) for n in range(30)])
        return sorted(disliked_items(read_user(settings, rows[0]["user_id"])))

    assert disliked_after([event("v", item, ord(item), type="dislike") for item in "abcd"], 200) == list(
        "bcd"
    )
    merge_users(settings, "v", "u")
    assert disliked_after([event("u", "b", 300, type="view"), event("u", "c", 300, type="Buy")], 400) == list(
        "bd"
    )


def test_lines_of_an_order_add_up_in_a_batch_and_a_later_copy_corrects_what_it_gives(settings):
    def line(**fields):
        return {"user_id": "u", "item_id": "i", "type": "purchase", "order_id": "o"} | fields

    def stored():
        ((held,), _, _) = with_store(settings, lambda store: store.describe_user("u"))
        (logged,) = EventLog(settings).events(catch_up(settings)).select(*held).to_dicts()
        assert logged == held
        return [held[name] for name in ("timestamp", "quantity", "price", "request_id")]

    first = line(timestamp=START, quantity=1, price=8, request_id="r", event_id="1")
    batch = [first, line(quantity=3, price=4, event_id="2"), first]
    assert [add_events(settings, batch) for _ in range(2)] == [(2, 1), (0, 3)]
    assert stored() == [START, 4, 5, "r"]
    assert read_events(pl.DataFrame(batch)).select("quantity", "price").rows() == [(4, 5)]
    assert add_events(settings, [line(type="Buy", quantity=2)]) == (1, 0)
    assert stored() == [START, 2, 5, "r"]
    assert add_events(settings, [line(timestamp=START + DAY_MS)]) == (1, 0)
    assert stored() == [START + DAY_MS, 2, 5, "r"]
    assert list(day_counts(settings)) == [("i", START // DAY_MS + 1)]


def test_an_export_that_gives_only_the_day_or_the_minute_leaves_an_orders_time(settings):
    day = START // DAY_MS * DAY_MS
    line = {"user_id": "u", "item_id": "i", "type": "purchase", "order_id": "o"}
    times = [day + 3_723_456, day + 3_720_000, day, day - 3_600_000, day - DAY_MS]
    accepted = [add_events(settings, [line | {"timestamp": time}])[0] for time in times]
    assert accepted == [1, 0, 0, 0, 1]


def test_the_log_corrects_a_line_that_has_left_the_history_or_was_a_visitors(settings):
    settings = changed(settings, history_events=2)
    line = {"item_id": "i", "type": "purchase", "order_id": "o"}
    add_events(settings, [event("visitor", request_id="r", quantity=1, **line)])
    merge_users(settings, "visitor", "u")
    add_events(settings, [event(at=n, item="other") for n in range(1, 9)])
    add_events(settings, [{"user_id": "u", "quantity": 5, **line}])
    assert read_user(settings, "u").item_ids == ["other", "other"]
    logged = EventLog(settings).events(catch_up(settings)).filter(item_id="i")
    assert logged.select("user_id", "timestamp", "quantity", "request_id").rows() == [("u", START, 5, "r")]


def test_two_orders_at_one_time_are_two_and_a_partial_return_leaves_the_count(settings, store_client):
    for user in "ab":
        add_events(settings, [event(user, type="purchase", order_id=order, quantity=3) for order in "12"])
        add_events(settings, [event(user, at=DAY_MS, type="return", order_id="1", quantity=3)])
        add_events(settings, [event(user, at=DAY_MS, type="return", quantity=1 if user == "a" else 3)])
    assert read_user(settings, "a").quantities == [0, 2, 0, 0]
    fold_all(store_client)
    assert list(day_counts(settings).values()) == [1]


@pytest.mark.parametrize(
    ("older", "newer", "days"),
    [
        ([("return", "a")], [("purchase", "a")], {}),
        ([("purchase", "a")], [("purchase", "b"), ("return", "a"), ("view", None)], {2: 1}),
    ],
)
def test_a_return_and_its_order_meet_although_only_one_is_recent(settings, store_client, older, newer, days):
    add_events(settings, [event(type=kind, order_id=order) for kind, order in older])
    add_events(settings, [event(item="other", at=DAY_MS + n) for n in range(history.RECENT_ROWS)])
    for kind, order in newer:
        add_events(settings, [event(at=2 * DAY_MS, type=kind, order_id=order)])
    fold_all(store_client)
    counts = day_counts(settings).items()
    assert {day - START // DAY_MS: count for (item, day), count in counts if item == "i"} == days


def test_a_flood_of_impressions_leaves_the_other_events_and_keeps_its_order(settings, store_client):
    settings = changed(settings, history_events=20)
    add_events(settings, [event(item="real")])
    page = [
        {"user_id": "u", "item_id": str(n), "type": "impression", "tags": ["x"]} for n in range(300, 0, -1)
    ]
    add_events(settings, page)
    add_events(settings, [{"user_id": "u", "item_id": "late"}])
    user = read_user(settings, "u")
    assert (user.item_ids, user.tags) == (["real", *(row["item_id"] for row in page[-20:]), "late"], {})
    logged = EventLog(settings).events(catch_up(settings)).filter(type="impression")
    assert logged["item_id"].to_list() == [row["item_id"] for row in page]
    assert {item: tuple(each.predecessors) for item, each in all_activity(settings).items()} == {
        "real": (),
        "late": ("real",),
    }


def test_a_history_keeps_the_newest_events_that_fit_its_bytes(settings, client):
    context = {str(key): "x" * 250 for key in range(20)}
    users = ["a", "b", "c"]
    for start in range(0, 300, 100):
        add_events(
            settings, [event(user, at=start + n, context=context) for n in range(100) for user in users]
        )
    for user in users:
        times = read_user(settings, user).times
        assert times == list(range(START + 300 - len(times), START + 300))
        assert 950_000 < sum(map(len, client.hvals(keys.user(user)))) < 1_050_000


def test_many_large_histories_in_one_partition_all_get_their_events(settings, monkeypatch):
    users = [name for name in map(str, range(400)) if keys.partition_of(name) == "0"]
    context = {str(key): "x" * 250 for key in range(30)}
    add_events(settings, [event(user, at=n, context=context) for user in users for n in range(1, 9)])
    assert add_events(settings, [event(user, "earlier") for user in users]) == (len(users), 0)
    assert all(read_user(settings, user).item_ids[:2] == ["earlier", "i"] for user in users)


@pytest.mark.anyio
async def test_posts_for_one_user_from_two_servers_at_once_each_count_once(settings, store_client):
    events = [Event(**event(item=str(n % 50), at=n, tags=["t"])) for n in range(200)]
    settings = changed(settings, redis_timeout_s=60)
    async with LiveStore(settings) as one, LiveStore(settings) as other:
        receipts = await asyncio.gather(
            *(store.add_events([each]) for each in events for store in (one, other))
        )
        user = await one.read_user("u", with_tags=True)
    assert Counter(receipts) == {(1, 0): 200, (0, 1): 200}
    assert (user.times, user.tags) == ([each.timestamp for each in events], {"t": 200})
    assert store_client.run([("XLEN", keys.log_stream(keys.partition_of("u")))]) == [200]


def test_an_unknown_user_has_an_empty_record(settings):
    assert read_user(settings, "nobody") == UserRecord()


def test_what_makes_an_event_a_retry(settings):
    first = event(item="a", at=5, event_id="e1")
    same_id = event(item="b", at=1, event_id="e1", type="impression")
    assert add_events(settings, [first, same_id, first | {"event_id": "e2"}]) == (2, 1)
    assert add_events(settings, [same_id]) == (0, 1)
    assert read_user(settings, "u").item_ids == ["a", "a"]
    assert add_events(settings, [{"user_id": "u", "item_id": "i"}] * 3) == (3, 0)
    copies = [{"timestamp": 1_700_000_000}, {"timestamp": "2023-11-14T22:13:20Z", "request_id": "r"}]
    copies += [{"timestamp": 1_700_000_000_000, "context": {"page": "home"}}]
    assert [add_events(settings, [event() | copy]) for copy in copies] == [(1, 0), (0, 1), (0, 1)]


def test_a_retry_of_the_largest_batch_counts_once_although_most_of_it_was_trimmed(settings):
    batch = [event(item=str(n), at=n, tags=["Jazz"]) for n in range(10_000)]
    assert add_events(settings, batch) == (10_000, 0)
    assert add_events(settings, batch) == (0, 10_000)
    record = read_user(settings, "u")
    assert record.times == list(range(START + 9000, START + 10_000))
    assert record.tags == {"jazz": 10_000}


def test_spellings_of_a_tag_count_together_and_once_an_event(settings):
    spellings = [["Hip  Hop", "hip hop"], ["\uff28IP HOP"], ["Straße"], ["STRASSE"]]
    add_events(settings, [event(at=n, tags=tags) for n, tags in enumerate(spellings)])
    assert read_user(settings, "u").tags == {"hip hop": 2, "strasse": 2}


def test_a_full_profile_keeps_its_commonest_tags_and_the_newest(settings):
    settings = changed(settings, user_tags=3)
    given = [["a", "b", "c"], ["a", "b", "c"], ["a", "b"], ["new"]]
    for n, tags in enumerate(given):
        add_events(settings, [event(at=n, tags=tags)])
    assert read_user(settings, "u").tags == {"a": 3, "b": 3, "new": 1}


def test_a_users_keys_expire_counted_from_their_last_write(settings, client):
    settings = changed(settings, history_events=30, user_ttl_days=2)
    add_events(settings, [event(at=n) for n in range(50)])
    assert 0 < client.pttl(keys.retries("u")) <= DAY_MS
    client.expire(keys.user("u"), 60)
    add_events(settings, [event(at=100)])
    assert DAY_MS < client.pttl(keys.user("u")) <= 2 * DAY_MS
