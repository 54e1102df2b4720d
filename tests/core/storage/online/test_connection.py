import asyncio
import signal
from unittest.mock import patch

import pytest
from pydantic import SecretStr

from matchtree_core.schema.errors import InvalidInputError, UnavailableError
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.online.connection import RedisClient, SharedReads
from matchtree_core.storage.online.pools import POOL_SIZE
from tests.support.redis_server import RedisServer
from tests.support.stored import add_events, all_activity, changed, event, read_user, with_store


@pytest.mark.parametrize("with_tags", [False, True])
def test_reading_a_user_is_one_round_trip(settings, client, with_tags):
    add_events(settings, [event(tags=["tea"])])

    def reads_so_far():
        return client.info("stats")["total_reads_processed"]

    async def count(store):
        first = reads_so_far()
        second = reads_so_far()
        for _ in range(20):
            assert (await store.read_user("u", with_tags=with_tags)).item_ids == ["i"]
        return reads_so_far() - second - (second - first)

    assert with_store(settings, count) == 20


def test_more_callers_than_connections_each_get_their_own_reply(settings, client):
    users = [str(number) for number in range(3 * POOL_SIZE)]
    add_events(settings, [event(user, f"of {user}") for user in users])

    async def read_all(store):
        records = await asyncio.gather(*map(store.read_user, users))
        return [record.item_ids for record in records], client.info("clients")["connected_clients"]

    found, connections = with_store(changed(settings, redis_timeout_s=60), read_all)
    assert found == [[f"of {user}"] for user in users]
    assert connections <= POOL_SIZE + 1


def test_the_reply_to_a_cancelled_call_reaches_nobody(settings, redis_server):
    add_events(settings, [event("a", "of a"), event("b", "of b")])

    async def read(store):
        redis_server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(store.read_user("a"), 0.01)
        redis_server.process.send_signal(signal.SIGCONT)
        return await store.read_user("b")

    assert with_store(settings, read).item_ids == ["of b"]


def test_the_url_may_name_a_user_a_database_and_a_socket_file(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("socket")
    with RedisServer(folder, "--unixsocket", "redis.sock") as server, server.client() as client:
        client.execute_command("ACL", "SETUSER", "shop", "on", ">p@ss", "allkeys", "allcommands")
        client.execute_command("ACL", "SETUSER", "default", "-get", "-eval")

        def at(url):
            return changed(settings, redis_url=SecretStr(url))

        assert add_events(at(f"redis://shop:p%40ss@127.0.0.1:{server.port}/2"), [event()]) == (1, 0)
        assert read_user(at(f"unix://shop:p%40ss@{folder}/redis.sock?db=2"), "u").item_ids == ["i"]
        assert list(client.info("keyspace")) == ["db2"]


@pytest.mark.parametrize("option", ["decode_responses=True", "protocol=3", "encoding=utf-16"])
def test_no_option_in_the_url_changes_what_is_read(settings, redis_url, option):
    optioned = changed(settings, redis_url=SecretStr(f"{redis_url}?{option}"))
    add_events(optioned, [event("Zoë", "thé", tags=["tea"])])
    assert EventLog(optioned).events(catch_up(optioned))["item_id"].to_list() == ["thé"]
    assert read_user(optioned, "Zoë") == read_user(settings, "Zoë")
    assert all_activity(optioned)["thé"].tags == read_user(optioned, "Zoë").tags == {"tea": 1}


@pytest.mark.parametrize(
    "rest", ["{at}", "/shop", "{at},/shop", "{at}x/shop", "{at}/shop/x", "{at}/shop?x=1"]
)
def test_a_malformed_sentinel_url_is_refused_with_the_right_form(settings, redis_server, rest):
    url = "redis+sentinel://" + rest.format(at=f"127.0.0.1:{redis_server.port}")
    with pytest.raises(InvalidInputError, match="host:port]/service"):
        read_user(changed(settings, redis_url=SecretStr(url)), "u")


def test_a_redis_with_no_room_for_a_connection_is_unavailable_until_it_has(settings, client):
    client.config_set("maxclients", 1)

    async def read(store):
        with pytest.raises(UnavailableError):
            await store.read_user("u")
        client.config_set("maxclients", 100)
        return await store.read_user("u")

    assert not with_store(settings, read).times


@pytest.mark.anyio
async def test_reads_that_come_together_share_round_trips_though_one_is_cancelled(settings):
    client = RedisClient(settings)
    await client.run([("SET", f"mt:{number}", number) for number in range(40)])
    reads = SharedReads(client)
    with patch.object(client, "_send", wraps=client._send) as send:
        asked = [asyncio.create_task(reads.read(("GET", f"mt:{number}"))) for number in range(40)]
        await asyncio.sleep(0)
        asked.pop(1).cancel()
        assert [*map(int, await asyncio.gather(*asked))] == [0, *range(2, 40)]
    assert [len(call.args[1]) for call in send.call_args_list] == [1, 32, 7]
    await client.close()
