"""A Redis and a data folder on loopback, driven through the `matchtree` command and HTTP."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psutil
import typer

from matchtree_core.schema.settings import Settings
from tests.support.redis_server import RedisServer, free_port
from tests.support.servers import MATCHTREE, client_of, environment, started, wait_for

PATIENCE_S = 3600
BATCH = 5000
_LONGEST_BACKLOG_S = 120
"""Posts are refused while the log is far behind."""

Keep = Annotated[
    Path | None,
    typer.Option(help="A new folder gets the prepared data, from which later runs start without preparing."),
]


@dataclass
class Deployment:
    redis: RedisServer
    settings: Settings
    program: list

    @contextmanager
    def running(self, command, *flags, **settings):
        """Runs `up`, `serve` or `features`, and yields a client for it."""
        port = free_port()
        words = [*self.program, command, f"--port={port}", *flags]
        variables = environment(self.settings.model_copy(update=settings))
        with started(words, variables) as process, client_of(process, port, PATIENCE_S) as http:
            yield http

    def run(self, *words):
        """Runs a command to its end, and gives its cost."""
        return cost_of([*self.program, *words], env=environment(self.settings), stdout=sys.stderr)

    def stock(self, items=None, events=None):
        """Posts the rows, and waits until the log and the items' activity hold them."""
        with self.running("features") as http:
            post_rows(http, "/v1/items", items)
            post_rows(http, "/v1/events", events)
            wait_until_settled(http)


@contextmanager
def deployed(prepare=None, keep=None, program=MATCHTREE, redis_flags=(), **settings):
    """Yields a new deployment after `prepare(deployment)`, or a copy of the one in the folder `keep`."""
    is_kept = keep is not None and keep.exists()
    with tempfile.TemporaryDirectory() as folder:
        if is_kept:
            shutil.copytree(keep, folder, dirs_exist_ok=True)
            os.sync()  # Or the disk would be busy with it during the first measurements.
        with RedisServer(Path(folder, "redis"), *redis_flags) as redis:
            settings = Settings(redis_url=redis.url, data_dir=Path(folder, "data"), **settings)
            deployment = Deployment(redis, settings, program)
            if prepare and not is_kept:
                prepare(deployment)
                if keep:
                    redis.ask("SAVE")
                    shutil.copytree(folder, keep)
            yield deployment


def post_rows(http, route, table, batch=BATCH):
    for rows in () if table is None else table.iter_slices(batch):
        deadline = time.monotonic() + _LONGEST_BACKLOG_S
        while (reply := http.post(route, content=rows.write_json())).status_code == 503:
            assert time.monotonic() < deadline, reply.text
            time.sleep(1)
        receipt = reply.raise_for_status().json()
        assert not receipt["rejected"], receipt["rejected"][:3]


def wait_until_settled(http):
    """Until no record waits for the log, and the server has been idle for three seconds."""

    def has_settled():
        before = cpu_seconds(http.process)
        time.sleep(3)
        if cpu_seconds(http.process) - before > 0.3:
            return False
        return not re.search(r"^matchtree_log_lag_records [1-9]", http.get("/metrics").text, re.MULTILINE)

    wait_for(has_settled, PATIENCE_S)


def wait_until_serving(http, workers=1):
    wait_for(lambda: http.process.output().count("Now serving") >= workers, PATIENCE_S)


@dataclass
class Cost:
    seconds: float
    peak_megabytes: float
    """Of the process alone, without its children."""


def cost_of(command, stdout=subprocess.DEVNULL, **options):
    began = time.perf_counter()
    peak = 0
    with subprocess.Popen(command, stdout=stdout, **options) as process:
        while process.poll() is None:
            peak = max(peak, _megabytes_in(process.pid, "status", "VmHWM"))
            time.sleep(0.02)
    assert process.returncode == 0, f"{command} failed"
    return Cost(time.perf_counter() - began, peak)


def cpu_seconds(process):
    """Of a process and its descendants, those that have ended too."""
    seconds = 0
    for each in _family_of(process):
        with suppress(psutil.NoSuchProcess):
            used = each.cpu_times()
            seconds += used.user + used.system + used.children_user + used.children_system
    return seconds


def own_megabytes(process):
    """What a process and its descendants hold beside mapped files, whose pages a machine holds once."""
    return sum(
        _megabytes_in(each.pid, "smaps_rollup", "Pss_Anon") + _megabytes_in(each.pid, "status", "VmPTE")
        for each in _family_of(process)
    )


def _family_of(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def _megabytes_in(pid, file, field):
    """Zero once the process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0
