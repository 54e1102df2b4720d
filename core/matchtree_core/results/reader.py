"""Makes reports from all that has been acknowledged. A server has long ones made by another process.

They read the log and keep no counters, so they follow merges and erasures, and survive the loss of Redis.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from matchtree_core.schema.errors import MatchtreeError, UnavailableError
from matchtree_core.schema.experiments import Experiment
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.eventlog.manifests import LogFolder

ROWS_FOR_A_THREAD = 100_000
"""A report on fewer takes less time than starting a process."""

Question = int | Experiment
"""The revenue of so many days, or what an experiment has shown."""


def make_report(settings: Settings, question: Question) -> str:
    """Returns the report as JSON."""
    # These bring in Polars, which a replica has no other use for.
    from matchtree_core.results.experiments import experiment_report
    from matchtree_core.results.revenue import revenue_report
    from matchtree_core.storage.eventlog.archive import catch_up

    with suppress(UnavailableError):  # Without Redis, the log still has all but the last seconds.
        catch_up(settings)
    if isinstance(question, int):
        return revenue_report(settings, question).model_dump_json()
    return experiment_report(settings, question).model_dump_json()


class ReportReader:
    """Makes one report at a time. Those who ask the same question while it waits share its answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._turn = asyncio.Lock()
        self._waiting: dict[str, asyncio.Task[str]] = {}

    async def read(self, question: Question) -> str:
        if repr(question) not in self._waiting:
            self._waiting[repr(question)] = asyncio.create_task(self._in_turn(question))
        return await asyncio.shield(self._waiting[repr(question)])

    async def _in_turn(self, question: Question) -> str:
        async with self._turn:
            del self._waiting[repr(question)]
            manifest = await asyncio.to_thread(LogFolder(self._settings).manifest)
            is_small = sum(segment.rows for segment in manifest.segments) <= ROWS_FOR_A_THREAD
            return await asyncio.to_thread(make_report if is_small else _in_child, self._settings, question)


def _in_child(settings: Settings, question: Question) -> str:
    """Keeps the memory and the GIL apart from the lists, which also come first for the CPU."""
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(
        command, input=pickle.dumps((settings, question)), stdout=subprocess.PIPE, check=False
    )
    if child.returncode:
        raise UnavailableError(
            f"The report's process ended with status {child.returncode}, perhaps for lack of memory."
        )
    if not child.stdout.startswith(b"{"):
        raise UnavailableError(child.stdout.decode())
    return child.stdout.decode()


if __name__ == "__main__":
    os.nice(10)
    with suppress(OSError):  # Short of memory, Linux then ends this process and not the server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        sys.stdout.write(make_report(*pickle.load(sys.stdin.buffer)))
    except MatchtreeError as error:
        sys.stdout.write(f"The report failed. {error}")
