"""Lists under load on one worker, beside a bare route, and while events arrive. The re-scorer must be on.

The shop and model are those of `placements`, or else a `--task` that `matchtree train` learns. With a task,
`--other` names another installation's `matchtree` command, which trains the model and serves it as one more
side. `--peak-only` ends after the first table.
"""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.support import large_shop, tasks
from benchmarks.support.deployment import (
    Keep,
    cpu_seconds,
    deployed,
    own_megabytes,
    wait_until_serving,
    wait_until_settled,
)
from benchmarks.support.tables import print_heading, print_row
from benchmarks.support.traffic import after, lists_for, load, median_and_p99, post
from benchmarks.versus import both_deployed
from matchtree_core.live.snapshot_builder import build_snapshot
from matchtree_core.registry.snapshot_files import SnapshotFiles
from tests.support.servers import client_of, environment, free_port, started

USERS = 2000
ROUNDS = 5
EVENTS_A_SECOND = 5000
EVENTS_A_POST = 250
POSTS_A_SECOND = EVENTS_A_SECOND / EVENTS_A_POST
LEAD_S = 2
"""Events begin this long before a turn, so that the worker follows them throughout it."""


@contextmanager
def bare_route(settings):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.support.bare_route:app", f"--port={port}"]
    with started([*command, "--no-access-log"], environment(settings)) as process:  # noqa: SIM117
        with client_of(process, port) as http:
            yield http


def peak(http, calls, seconds):
    """Requests a second, and the server's CPU time for each in ms, which other work disturbs less."""
    before = cpu_seconds(http.process)
    began = time.monotonic()
    count = len(load(http, calls, after(seconds)))
    return count / (time.monotonic() - began), 1000 * (cpu_seconds(http.process) - before) / count


def compare_peaks(servers, calls, seconds):
    """Prints a row for each server, and gives the last one's peak."""
    turns = [[peak(http, calls, seconds) for http in servers.values()] for _ in range(ROUNDS)]
    peaks = np.median(turns, axis=0)
    print_heading("", "Peak a second", "Of the bare route's", "CPU, ms", "At half: median, ms", "p99, ms")
    for (name, http), (rate, cpu_ms) in zip(servers.items(), peaks, strict=True):
        at_half = load(http, calls, after(4 * seconds), rate / 2)
        share = rate / peaks[0, 0]
        print_row(name, f"{rate:,.0f}", f"{share:.0%}", f"{cpu_ms:.2f}", *median_and_p99(at_half))
    return rate


def megabytes_of(deployment, workers, calls, seconds):
    with deployment.running("serve", f"--workers={workers}") as http:
        wait_until_serving(http, workers)
        load(http, calls, after(seconds))
        return own_megabytes(http.process)


def compare_with_events(deployment, data, calls, rate, seconds):
    """The task's own events are posted again, as of now. The API's CPU time includes following them."""
    batches = data.events.select("user_id", "item_id").head(200_000).iter_slices(EVENTS_A_POST)
    posts = [post("/v1/events", rows.to_dicts()) for rows in batches]
    turns = {"No events": [], f"{EVENTS_A_SECOND:,} events a second": []}
    quiet, busy = turns.values()

    def measure():
        before = cpu_seconds(http.process)
        times = load(http, calls, after(seconds), rate)
        return cpu_seconds(http.process) - before, times

    if SnapshotFiles(deployment.settings).names():  # A kept one is due for renewal, which `swaps` measures.
        asyncio.run(build_snapshot(deployment.settings, []))
        os.sync()
    with deployment.running("serve") as http, deployment.running("features") as features:
        wait_until_serving(http)
        for number in range(ROUNDS):
            wait_until_settled(http)
            quiet.append(measure())
            with ThreadPoolExecutor(1) as pool:
                own = posts[number * len(posts) // ROUNDS :]
                posting = pool.submit(load, features, own, after(LEAD_S + seconds), POSTS_A_SECOND)
                time.sleep(LEAD_S)
                busy.append(measure())
                posting.result()
    print_heading("At a quarter of the peak", "CPU, ms", "Median, ms", "p99, ms")
    for name, measured in turns.items():
        cpu, times = zip(*measured, strict=True)
        times = np.hstack(times)
        print_row(name, f"{1000 * sum(cpu) / len(times):.2f}", *median_and_p99(times))


def is_rescored(http, user_id):
    reply = http.get("/v1/candidates", params={"user_id": user_id, "k": 1, "explain": True})
    return "rescorer" in reply.raise_for_status().json()["items"][0]["explain"]


def main(
    items: int = 1_000_000,
    task: tuple[tasks.TaskName, Path] | None = None,
    epochs: float | None = None,
    untrained: bool = False,
    other: Path | None = None,
    peak_only: bool = False,
    seconds: float = 5,
    keep: Keep = None,
):
    data = tasks.TASKS[task[0]](task[1]) if task else tasks.generated(items)

    def prepare(deployment):
        if task:
            deployment.stock(data.items, data.events)
            deployment.run("train", "--force")
        else:
            large_shop.prepare(items, untrained, deployment)

    users = data.some("user_id", USERS)
    calls = lists_for(users)
    with ExitStack() as stack:
        sides = {}
        if other:
            deployment, sides["The other"] = stack.enter_context(both_deployed(other, data, keep, epochs))
        else:
            deployment = stack.enter_context(deployed(prepare, keep, epochs=epochs))
        sides["`/v1/candidates`"] = deployment
        with ExitStack() as running:
            servers = {"Bare route": running.enter_context(bare_route(deployment.settings))}
            for name, side in sides.items():
                servers[name] = http = running.enter_context(side.running("serve"))
                wait_until_serving(http)
                wait_until_settled(http)
                if not is_rescored(http, users[0]):
                    sys.exit("The model's re-scorer is off. Choose a --task on which training keeps it.")
            psutil.cpu_times_percent()
            rate = compare_peaks(servers, calls, seconds)
            print(f"\nA virtual machine's host took {psutil.cpu_times_percent().steal:.0f}% of the CPU time.")
        if peak_only:
            return
        one = megabytes_of(deployment, 1, calls, seconds)
        two = megabytes_of(deployment, 2, calls, seconds)
        compare_with_events(deployment, data, calls, rate / 4, seconds)
    print(f"\nBeside the mapped files, one worker takes {one:,.0f} MB, and a second {two - one:,.0f} more.")
