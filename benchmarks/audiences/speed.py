"""What `/v1/audience` costs one worker: the index's build and memory, and a request beside a plain list.

python -m benchmarks.audiences.speed [--users 100000] [--items 100000]
"""

import argparse
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.load import processes, shop
from benchmarks.load.__main__ import latencies
from benchmarks.load.traffic import load
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.activity import fold_all
from matchtree_core.storage.online.connection import sync_client
from tests.support.redis_server import RedisServer
from tests.support.servers import running, wait_for

RATE, REQUESTS = 200, 1000


def copy_users(settings, count):
    """Posting so many histories would take minutes, and equal ones cost the server no less."""
    with sync_client(settings) as client:
        for start in range(shop.USERS, count, shop.USERS):
            users = range(start, min(start + shop.USERS, count))
            client.run([("COPY", keys.history(str(n % shop.USERS)), keys.history(str(n))) for n in users])


def resident(http):
    return sum(each.memory_info().rss for each in processes.of(http))


def build(http):
    """From the first request until one is answered."""
    began = time.monotonic()
    while (status := http.get("/v1/audience?item_id=0").status_code) == 503:
        pass
    assert status == 200
    return began, time.monotonic()


def lists_while_building(http):
    with ThreadPoolExecutor(1) as pool:
        building, runs = pool.submit(build, http), []
        while not building.done():
            runs.append(load(http.base_url.port, shop.USERS, 2, RATE))
    (due, seconds), (began, ended) = np.hstack(runs), building.result()
    return ended - began, seconds[(began <= due) & (due <= ended)]


def in_turns(http, items, rng):
    """Seconds for a list of 200 items, and for an audience of 200 users, one request at a time."""
    pairs = zip(rng.integers(shop.USERS, size=REQUESTS), rng.integers(items, size=REQUESTS), strict=True)
    urls = [(f"/v1/candidates?user_id={user}", f"/v1/audience?item_id={item}") for user, item in pairs]
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
        return np.array([[timed(connection, url) for url in pair] for pair in urls]).T


def timed(connection, url):
    """On a bare socket, since a client library would add about as much as it measures."""
    began, reply = time.perf_counter(), b""
    connection.sendall(f"GET {url} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    while not (reply.endswith(b"}") and b'"notes"' in reply):
        reply += connection.recv(2**16)
        assert reply.startswith(b"HTTP/1.1 200")
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=100_000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    model = shop.model(arguments.items, rng)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as redis:
        settings = Settings(redis_url=redis.url, data_dir=Path(folder, "data"))
        shop.fill(settings, model.scorer.tree, rng)
        copy_users(settings, arguments.users)
        with sync_client(settings) as client:
            fold_all(client)
        Registry(settings).activate(shop.publish(settings, model))
        with running(settings, "serve") as http:
            wait_for(lambda: processes.has_settled(http))
            print("Lists before:", latencies(load(http.base_url.port, shop.USERS, 4, RATE)[1]), flush=True)
            before = resident(http)
            seconds, during = lists_while_building(http)
            print(f"The build takes {seconds:.1f} s. Lists meanwhile:", latencies(during), flush=True)
            print(f"The server grows by {(resident(http) - before) / arguments.users:.0f} bytes a user")
            lists, audiences = in_turns(http, arguments.items, rng)
            print(f"In turns. A list: {latencies(lists)}. An audience: {latencies(audiences)}")


if __name__ == "__main__":
    main()
