from concurrent.futures import ThreadPoolExecutor

import pytest

from matchtree_core.catalogue.event_table import catalogue_of
from matchtree_core.schema.records import ACTIVE_DAYS_KEPT, DAY_MS, PREDECESSORS_KEPT, TICK_MS
from matchtree_core.storage.online import activity, keys
from matchtree_core.storage.online.activity import ITEM_TAG_BYTES, ITEM_TAGS_KEPT, fold_all, sum_pending
from tests.support.models import log_of
from tests.support.stored import START, add_events, all_activity, changed, event

DAY = START // DAY_MS


@pytest.fixture
def summed(settings, store_client):
    def read():
        fold_all(store_client)
        return all_activity(settings)

    return read


def test_users_are_summed_over_partitions_and_dislikes_do_not_count(settings, summed):
    add_events(settings, [event(f"u{n}", at=at) for n in range(100) for at in (0, 1)])
    add_events(settings, [event("u0", at=DAY_MS), event("critic", type="dislike")])
    assert summed()["i"].users_by_day == {DAY: 100, DAY + 1: 1}


@pytest.mark.parametrize("times", [range(400), range(400, 0, -1)], ids=["forwards", "backwards"])
def test_a_storm_longer_than_history_and_retry_memory_counts_once(settings, summed, times):
    settings = changed(settings, history_events=10, dedup_keys=10)
    storm = [event(item=str(n % 25), at=at) for n, at in enumerate(times)]
    for start in range(0, len(storm), 20):
        add_events(settings, storm[start : start + 20])
    assert summed()["0"].users_by_day == {DAY: 1}
    add_events(settings, [event(item="0", at=DAY_MS)])
    assert summed()["0"].users_by_day == {DAY: 1, DAY + 1: 1}


def test_a_companion_is_the_item_just_before_in_time(settings, summed):
    add_events(
        settings, [event(item="a", at=1), event(item="c", at=5), event(item="no", at=7, type="dislike")]
    )
    add_events(settings, [event(item="b", at=3), event(item="d", at=9), event(item="e", at=9)])
    predecessors = {item: tuple(each.predecessors) for item, each in summed().items()}
    assert predecessors == {"a": (), "b": ("a",), "c": ("a",), "d": (), "e": ("d",)}


def test_the_first_predecessors_go_by_time_and_not_by_arrival(settings, summed):
    for newest in (40, 20):
        users = range(newest - 20, newest)
        add_events(settings, [event(f"u{n}", item, at=1000 * n) for n in users for item in (f"b{n}", "i")])
        predecessors = tuple(summed()["i"].predecessors)
    assert predecessors == tuple(f"b{n}" for n in range(PREDECESSORS_KEPT))


def test_the_last_hours_count_a_user_once_a_day_and_as_a_table_would(settings, summed):
    rows = [event(f"u{n % 150}", at=n * TICK_MS // 2, type="view") for n in range(250)]
    rows += [event(f"v{n}", at=120 * TICK_MS + n, type="view") for n in range(3)]
    add_events(settings, rows)
    ticks = summed()["i"].last_hours
    assert ticks == [[START // TICK_MS + n, 2] for n in range(25, 75)] + [[START // TICK_MS + 120, 3]]
    assert catalogue_of(log_of(rows), []).last_hours.rows[0].tolist() == ticks


def test_a_record_is_bounded(settings, summed):
    rows = []
    for n in range(300):
        rows += [event(f"u{n}", f"before{n}"), event(f"u{n}", at=n * DAY_MS + 1, tags=["Common", f"rare{n}"])]
    add_events(settings, rows)
    record = summed()["i"]
    assert sorted(record.users_by_day) == list(range(DAY + 300 - ACTIVE_DAYS_KEPT, DAY + 300))
    assert len(record.predecessors) == PREDECESSORS_KEPT
    assert len(record.tags) == ITEM_TAGS_KEPT
    assert record.tags["common"] == 300


def test_long_tags_are_bounded_in_bytes(settings, summed):
    add_events(settings, [event(f"u{n}", tags=["common", f"{n:03}" + "é" * 200]) for n in range(50)])
    tags = summed()["i"].tags
    assert ITEM_TAG_BYTES - 403 < len("".join(tags).encode()) <= ITEM_TAG_BYTES
    assert tags["common"] == 50


def test_a_sum_that_dies_before_trimming_is_not_repeated(settings, client, store_client, summed, monkeypatch):
    add_events(settings, [event(tags=["x"])])
    with monkeypatch.context() as patch:
        patch.setattr(activity, "trim_through", lambda *_: ("PING",))
        sum_pending(store_client)
    add_events(settings, [event("other", tags=["x"])])
    assert summed()["i"].tags == {"x": 2}
    assert not any(client.xlen(keys.pending_activity(each)) for each in keys.PARTITIONS)


@pytest.mark.parametrize(("seconds_apart", "kept"), [(0.1, 200), (1, 61), (3600, 50)])
def test_the_feed_keeps_a_minute_or_fifty_entries(settings, client, store_client, seconds_apart, kept):
    feed = keys.feed(keys.ACTIVITY)
    for n in range(200):
        client.xadd(feed, {"ids": "[]"}, id=f"{START + round(n * seconds_apart * 1000)}-0")
    add_events(settings, [event()])
    sum_pending(store_client)
    assert client.xlen(feed) == kept + 1


def test_sums_that_race_count_each_change_once(settings, store_client, summed):
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, 400, 40):
            add_events(settings, [event(f"u{n}") for n in range(start, start + 40)])
            list(pool.map(fold_all, [store_client] * 4))
    assert summed()["i"].users_by_day == {DAY: 400}


@pytest.mark.parametrize("bound", ["_ITEMS_PER_BATCH", "_STEPS_PER_BATCH", "_TAG_BYTES_PER_BATCH"])
def test_a_sum_ends_with_the_entry_that_passes_a_bound(settings, store_client, summed, monkeypatch, bound):
    monkeypatch.setattr(activity, bound, 1)
    for item in "abc":
        add_events(settings, [event(item=item, tags=["x" * 200])])
    assert sum_pending(store_client)
    assert all_activity(settings).keys() == {"a"}
    assert summed().keys() == set("abc")


def test_a_sum_rewrites_few_large_records_at_once(settings, store_client, summed, monkeypatch):
    for user in ("tagger", "viewer"):
        summed()
        for item in "abc":
            add_events(settings, [event(user, item, tags=["x" * 200] * (user == "tagger"))])
    monkeypatch.setattr(activity, "_RECORD_BYTES_PER_BATCH", 600)
    assert sum_pending(store_client)
    assert [all_activity(settings)[item].users_by_day[DAY] for item in "abc"] == [2, 2, 1]
    assert summed()["c"].users_by_day == {DAY: 2}
