"""Each sample under tests/fixtures was written by the release that brought its format. Never remake one.

`format_2` has what 0.2.0 stored for `events.json`, and more events of `busy`, `erased` and `large`. Some
records wait in the streams, `visitor` is merged into `customer`, and the merge of `cut` was cut short.
"""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from matchtree_core.schema.errors import InvalidInputError, NewerFormatError, UnavailableError
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import ItemActivity
from matchtree_core.storage.eventlog.archive import catch_up, is_behind
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.eventlog.manifests import DamagedLogError
from matchtree_core.storage.eventlog.restore import restore_redis
from matchtree_core.storage.migrations.upgrade import migrate
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.connection import RedisClient
from tests.support.servers import running, wait_for
from tests.support.stored import (
    START,
    add_events,
    all_activity,
    all_items,
    changed,
    day_counts,
    erase_user,
    event,
    merge_users,
    read_user,
    upsert_items,
    with_store,
)

FIXTURES = Path(__file__).parents[2] / "fixtures"
LOGGED = [
    event("ada", "cup", 1, tags=["Tea"], context={"device": "phone"}, event_id="e1", request_id="r1"),
    event("ada", "pot", 2, type="dislike"),
]
STILL_IN_A_STREAM = event("ada", "商品", 0, type="purchase")
ITEMS = {
    "cup": ItemRecord(
        "cup", ("kitchen",), ("Blue",), {"brand": ("acme",)}, available=False, details={"title": "A cup"}
    ),
    "pot": ItemRecord("pot", deleted=True),
}
EVENTS_OF_2 = json.loads((FIXTURES / "format_2" / "events.json").read_bytes())
USERS_OF_2 = [
    "busy",
    "customer",
    "erased",
    "finisher",
    "large",
    "lines",
    "partly",
    "remover",
    "twice",
    "waiting",
]


@pytest.fixture
def log_1(settings):
    shutil.copytree(FIXTURES / "log_format_1", settings.data_dir / "log")


@pytest.fixture
def put_back_2(settings, redis_server):
    def put_back():
        shutil.rmtree(settings.data_dir, ignore_errors=True)
        shutil.copytree(FIXTURES / "format_2" / "log", settings.data_dir / "log")
        shutil.copy(FIXTURES / "format_2" / "dump.rdb", redis_server.folder)
        redis_server.restart()

    return put_back


@pytest.fixture
def settings(settings):
    return changed(settings, history_events=200, user_ttl_days=36_500, log_retention_days=36_500)


def state(settings):
    """All that format 2's sample holds, once the merge is finished."""
    merge_users(settings, "cut", "finisher")
    events = EventLog(settings).events(catch_up(settings)).sort("user_id", "timestamp")
    columns = ["user_id", "item_id", "timestamp", "key", "quantity", "price", "request_id"]
    users = {user: read_user(settings, user) for user in USERS_OF_2}
    tags = {item: each.tags for item, each in all_activity(settings).items() if each.tags}
    return users, events.select(columns).rows(), day_counts(settings), tags


def test_format_2_opens_whole_and_its_rows_count_once_when_they_come_again(settings, client, put_back_2):
    put_back_2()
    with pytest.raises(UnavailableError, match="not migrated yet"):
        add_events(settings, [event()])
    migrate(settings)
    assert not is_behind(settings)
    users, logged, counts, tags = before = state(settings)
    quantities = {"twice": [2], "lines": [8], "partly": [2, 0], "erased": ()}
    assert {user: users[user].quantities for user in quantities} == quantities
    assert [(row[0], *row[4:]) for row in logged if row[1] == "cup"] == [
        ("erased", 1, None, None),
        ("lines", 8, 4.5, None),
        ("twice", 2, None, "r"),
    ]
    assert [len(users[user].times) for user in ("busy", "customer", "finisher", "large")] == [200, 2, 1, 150]
    assert (users["finisher"].tags, users["finisher"].labels) == ({"red": 1}, {"tier": ["gold"]})
    assert {item: counts.get((item, 19_000)) for item in ("pot", "jar", "jam", "tea")} == {
        "pot": 1,
        "jar": None,
        "jam": 1,
        "tea": 3,
    }
    assert tags == {"jar": {"blue": 1}, "jam": {"red": 1}}

    once_each = [row for row in EVENTS_OF_2 if row["user_id"] != "twice" or "request_id" not in row]
    assert add_events(settings, once_each) == (0, len(once_each))
    assert state(settings) == before
    assert {keys.kind_and_user(key)[0] for key in client.keys(keys.ANY_USER_KEY)} == {"record", "retries"}
    assert all(client.ttl(key) > 0 for key in client.keys(keys.ANY_USER_KEY))
    erase_user(settings, "customer")
    assert not client.exists(keys.retries("visitor"))
    assert client.exists("mt:{0}:restoring"), "a server of 0.2.0 could still write"


def test_what_was_stored_above_todays_bounds_opens_and_can_be_changed(settings, put_back_2):
    put_back_2()
    migrate(settings)
    upsert_items(settings, [{"item_id": "large", "title": "Large"}])
    add_events(settings, [event("large", "newest", 999)])
    for _ in range(2):
        user = read_user(settings, "large")
        assert (user.item_ids[-1], len(user.labels["a"])) == ("newest", 256)
        assert len(all_items(settings)["large"].labels["a"]) == 256
        restore_redis(settings, replace=True)


def test_a_migration_that_is_killed_anywhere_or_races_with_others_ends_the_same(settings, client, put_back_2):
    put_back_2()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [settings] * 3))
    expected = state(settings)

    run = RedisClient.run
    put_back_2()
    # Each try gets one round trip further than the one before.
    for allowed in itertools.count():
        trips = iter(range(allowed))

        async def run_until_killed(redis, commands, trips=trips, **options):
            if next(trips, None) is None:
                raise RuntimeError("killed")
            return await run(redis, commands, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RedisClient, "run", run_until_killed)
            try:
                migrate(settings)
                break
            except RuntimeError:
                client.delete(keys.lease("event log"))  # It would run out in ten seconds.
    assert allowed > 30
    assert state(settings) == expected


def test_a_server_migrates_a_backup_that_is_put_back_while_it_runs(settings, put_back_2):
    with running(settings, "features") as http:
        put_back_2()
        wait_for(lambda: http.get("/v1/users/large").is_success and http.get("/readyz").is_success)
        assert len(http.get("/v1/users/large").json()["events"]) == 150
        assert len(http.get("/v1/users/large").json()["labels"]["a"]) == 256
        assert http.get("/v1/items/large").is_success


def test_a_process_with_the_wrong_data_folder_migrates_nothing(settings, client, put_back_2, tmp_path):
    put_back_2()
    before = set(client.keys())
    with pytest.raises(InvalidInputError, match="MATCHTREE_DATA_DIR"):
        migrate(changed(settings, data_dir=tmp_path / "elsewhere"))
    assert set(client.keys()) == before


def test_a_log_of_format_1_is_restored(settings, log_1):
    migrate(settings)
    assert EventLog(settings).events()["user_id"].to_list() == ["ada", "ada"]  # Its other user is erased.
    restore_redis(settings)
    assert read_user(settings, "ada").contexts == [{"device": "phone"}, None]
    assert all_items(settings) == ITEMS
    assert add_events(settings, LOGGED) == (0, 2)


def test_a_damaged_file_of_format_1_is_named_although_it_has_no_checksum(settings, log_1):
    (path,) = settings.data_dir.glob("log/segments/*-events-*")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DamagedLogError, match=path.name):
        migrate(settings)


def test_a_redis_of_format_1_is_written_on(settings, client, log_1):
    for command in json.loads((FIXTURES / "redis_format_1.json").read_text(encoding="utf-8")):
        client.execute_command(*command)
    migrate(settings)
    record = read_user(settings, "ada")
    assert (record.item_ids, record.times[0], record.tags) == (["商品", "cup", "pot"], START, {"tea": 1})
    assert all_items(settings) == ITEMS
    assert add_events(settings, [*LOGGED, STILL_IN_A_STREAM, event("ada", "cup", 3)]) == (1, 3)
    assert EventLog(settings).events(catch_up(settings))["item_id"].to_list() == ["cup", "pot", "商品", "cup"]
    activity = all_activity(settings)
    assert activity["cup"] == ItemActivity("cup", {19_000: 2}, {"tea": 1}, [])
    assert activity["商品"].users_by_day == {19_000: 1}
    add_events(settings, [event("ada", "商品", 9, type="return")])
    catch_up(settings)
    assert all_activity(settings)["商品"].users_by_day == {}


def test_a_newer_log_is_refused_by_name(settings, log_1):
    (path,) = settings.data_dir.glob("log/manifests/*")
    path.write_text('{"format": 4}')
    for use in (catch_up, restore_redis, lambda settings: EventLog(settings).events()):
        with pytest.raises(NewerFormatError, match="event log has format version 4"):
            use(settings)


def test_a_newer_redis_is_refused_by_name(settings, client):
    async def meet_it_while_running(store):
        await store.erase_user("u")
        assert client.set(keys.FORMAT, 4, get=True) == b"3"
        for use in (store.ping(), store.erase_user("u")):
            with pytest.raises(UnavailableError, match="format version 4"):
                await use

    with_store(settings, meet_it_while_running)
    for use in (catch_up, lambda settings: read_user(settings, "u")):
        with pytest.raises(NewerFormatError, match="Redis has format version 4"):
            use(settings)
