"""What a catalogue of a given size costs a machine: files, memory, the start, and a change.

python -m benchmarks.sizing [ITEMS ...] [--width 128]
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import redis

from benchmarks.load import processes
from benchmarks.load.shop import CONFIG, USERS
from benchmarks.load.traffic import load
from benchmarks.sizing import shop
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.activity import fold_all
from matchtree_core.storage.online.connection import sync_client
from tests.support.posting import store_rows
from tests.support.redis_server import RedisServer
from tests.support.servers import running, wait_for

REPEATS = 5


def apart(function, *arguments):
    """In a process of its own, which gives all its memory back. Also the most that it held, in MB."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (child,), result, most = multiprocessing.active_children(), pool.apply_async(function, arguments), 0
        while not result.ready():
            assert child.is_alive()
            most = max(most, processes.own_megabytes(child.pid))
            result.wait(1)
        return result.get(), most


def felt(settings, http, count):
    """Seconds from the write to Redis until a list shows it, for each kind of change."""

    def listed(query):
        reply = http.get(f"/v1/candidates?user_id=0&{query}").raise_for_status().json()
        return [item["item_id"] for item in reply["items"]]

    changes = {
        "availability": ("", {"available": False}),
        "category": ("category=sale", {"categories": ["sale"]}),
        "price": ("range=price:500..", {"numbers": {"price": 999}}),
        "new item": ("category=fresh", {"categories": ["fresh", "category1"]}),
    }
    changed = set()
    for name, (query, change) in changes.items():
        seconds, _ = [], listed(query)
        for _ in range(REPEATS):
            item = count + time.time_ns()
            if name != "new item":
                changed.add(item := next(each for each in map(int, listed("")) if each not in changed))
            row = shop.posted(item) | change
            was, began = row["item_id"] in listed(query), time.monotonic()
            store_rows(settings, items=[row])
            wait_for(lambda: (row["item_id"] in listed(query)) != was)  # noqa: B023
            seconds.append(time.monotonic() - began)
        print(f"  Felt, {name}: median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s", flush=True)


def served(settings, count, workers):
    """The server's memory, after requests, item changes, and the activity of all the users' events."""
    began = time.monotonic()
    with running(settings, "serve", f"--workers={workers}", ready_within=900) as http:
        wall, cpu, port = time.monotonic() - began, processes.cpu_seconds(http), http.base_url.port
        assert http.get("/v1/models").json()["active"]
        wait_for(lambda: http.process.output().count("Now serving") == workers, 900)
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(lambda _: load(port, USERS, 3), range(workers)))
        if workers == 1:
            print(f"  Start to ready: {wall:.1f} s, of which CPU time {cpu:.1f} s")
            print(f"  One worker with no change yet: {processes.megabytes(http):,.0f} MB", flush=True)
            with sync_client(settings) as client:
                fold_all(client)
            wait_for(lambda: processes.has_settled(http), 600)
            felt(settings, http, count)
            cpu = processes.cpu_seconds(http)
            requests = len(load(port, USERS, 10)[0])
            print(f"  CPU time a request: {1000 * (processes.cpu_seconds(http) - cpu) / requests:.2f} ms")
        assert "Built the catalogue" not in http.process.output()
        return processes.megabytes(http)


def measure(count, width):
    print(f"{count:,} items, of {width} dimensions", flush=True)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as server:
        data = Path(folder, "data")
        settings = Settings(redis_url=server.url, data_dir=data, snapshot_items=count, redis_timeout_s=30)
        apart(shop.publish_model, settings, count, width)
        (seconds, changes), most = apart(shop.publish_catalogue, settings, count)
        for name in "models", "catalogue":
            print(f"  Files, {name}: {sum(f.stat().st_size for f in (data / name).rglob('*')) / 1e6:,.0f} MB")
        print(f"  Building the snapshot: {seconds:.0f} s of CPU time, and {most:,.0f} MB")
        print("  CPU time of a change:", ", ".join(f"{name} {ms:.0f} ms" for name, ms in changes.items()))
        one, two = (served(settings, count, workers) for workers in (1, 2))
        print(f"  One worker: {one:,.0f} MB. A second adds {two - one:,.0f} MB")
        with redis.from_url(server.url) as client:
            tables = (keys.records(table) for table in (keys.ITEMS, keys.ACTIVITY))
            item, active = (client.memory_usage(each, samples=0) / client.hlen(each) for each in tables)
            user = client.memory_usage(keys.history("0"))
        print(
            f"  Redis: {item:.0f} bytes an item, {active:.0f} more if it has events, {user} a user",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("items", type=int, nargs="*", default=[200_000, 1_000_000, 10_000_000])
    parser.add_argument("--width", type=int, default=CONFIG["width"])
    arguments = parser.parse_args()
    for items in arguments.items:
        measure(items, arguments.width)
