"""`/v1/candidates` under load, on one worker with default settings, beside a bare route. Then its memory.

python -m benchmarks.load [--items 1000000] [--untrained] [--rescorer]
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from benchmarks.load import processes, shop, trained
from benchmarks.load.traffic import load
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.settings import Settings
from tests.support.redis_server import RedisServer, free_port
from tests.support.servers import client_of, environment, running, started, wait_for

ROUNDS, SECONDS, SWAPS = 5, 5, 6
PATIENCE_S = 900


def peak(http):
    """Requests a second, and the server's CPU time for each in ms, which other work disturbs less."""
    before, count = processes.cpu_seconds(http), len(load(http.base_url.port, shop.USERS, SECONDS)[0])
    return count / SECONDS, 1000 * (processes.cpu_seconds(http) - before) / count


def latencies(seconds):
    median, slow = 1000 * np.percentile(seconds, [50, 99])
    return f"median {median:.2f} ms, p99 {slow:.2f} ms ({slow / median:.1f} times), of {len(seconds):,}"


def swap(http, registry, version):
    """From the activation until the server names the version."""
    time.sleep(1)
    began = time.monotonic()
    registry.activate(version)
    # Not /v1/models: that reads every manifest, which would count against the swap.
    while http.get("/v1/candidates?user_id=0&k=1").json()["model_version"] != version:
        time.sleep(0.5)
    return began, time.monotonic()


def under_load(settings, http, versions):
    psutil.cpu_times_percent()
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.load.bare:app",
        f"--port={port}",
        "--no-access-log",
    ]
    with started(command, environment(settings)) as process, client_of(process, port) as bare:
        peaks = [(peak(http), peak(bare)) for _ in range(ROUNDS)]
        (ours, our_ms), (theirs, their_ms) = np.median(peaks, axis=0)
        floor = load(port, shop.USERS, 4 * SECONDS, theirs / 2)[1]
    print(f"Peak: {ours:,.0f} requests a second; the bare route {theirs:,.0f} ({ours / theirs:.0%})")
    print(f"CPU time a request: {our_ms:.2f} ms; the bare route {their_ms:.2f} ms ({their_ms / our_ms:.0%})")
    print("The bare route at half its peak:", latencies(floor))
    port = http.base_url.port
    print("At half the peak:", latencies(load(port, shop.USERS, 4 * SECONDS, ours / 2)[1]), flush=True)

    during, durations = [], []
    with ThreadPoolExecutor(1) as pool:
        for number in range(1, SWAPS + 1):
            swapping, runs = pool.submit(swap, http, Registry(settings), versions[number % 2]), []
            while not swapping.done():
                runs.append(load(port, shop.USERS, SECONDS, ours / 2))
            (due, seconds), (began, ended) = np.hstack(runs), swapping.result()
            during.append(seconds[(began <= due) & (due <= ended)])
            durations.append(ended - began)
    print(f"While swapping to a version that needs a snapshot ({durations[0]:.1f} s):", latencies(during[0]))
    print(f"And to one that it has ({np.mean(durations[1:]):.1f} s each):", latencies(np.hstack(during[1:])))
    print(f"A virtual machine's host took {psutil.cpu_times_percent().steal:.0f}% of the CPU time meanwhile")


def memory(settings, workers):
    with running(settings, "serve", f"--workers={workers}", ready_within=PATIENCE_S) as http:
        wait_for(lambda: http.process.output().count("Now serving") >= workers, PATIENCE_S)
        load(http.base_url.port, shop.USERS, SECONDS)
        return processes.megabytes(http)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--rescorer", action="store_true", help="give the model one")
    parser.add_argument("--untrained", action="store_true", help="generated vectors, at the default beam")
    parser.add_argument(
        "--folder", type=Path, default=Path("benchmarks/runs/speed"), help="of trained models"
    )
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as redis:
        settings = Settings(redis_url=redis.url, data_dir=Path(folder, "data"))
        if arguments.untrained:
            shop.fill(settings, (model := shop.model(arguments.items, rng)).scorer.tree, rng)
        else:
            model = trained.filled(settings, arguments.items, arguments.folder)
            print(f"The model's measured beam is {model.beam}")
        model = shop.with_rescorer(model, rng) if arguments.rescorer else model
        versions = [shop.publish(settings, model) for _ in range(2)]
        del model
        Registry(settings).activate(versions[0])
        with running(settings, "serve", ready_within=PATIENCE_S) as http:
            under_load(settings, http, versions)
        one, two = memory(settings, 1), memory(settings, 2)
        print(f"Beside the mapped files, one worker takes {one:,.0f} MB, and a second {two - one:,.0f} more")


if __name__ == "__main__":
    main()
