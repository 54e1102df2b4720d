"""Keeps long work off the event loop, where it would hold up every other request."""

import asyncio
import gc
import hashlib
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar, TypeVarTuple

SMALL_BYTES = 4096
PIECE_BYTES = 2**20
"""Long work goes in pieces of this size, between which a thread behind requests can rest."""
_QUIET_AFTER_S = 0.05
OBJECTS_OF_LARGE_WORK = 1_000_000
_usual_thresholds: list[int] = []
"""One for each `few_collections` that is under way. The first is that from before them all."""
_thresholds_lock = threading.Lock()

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Row = TypeVar("Row")


class Turns(NamedTuple):
    """While requests keep coming, a thread works, rests, and then waits for those under way."""

    work_s: float
    rest_s: float
    longest_wait_s: float


KEEPING_UP = Turns(0.0005, 0.0002, 0.001)
"""For work that keeps arriving. It gets over a quarter of the time, however busy the server is."""
UNHURRIED = Turns(0.0002, 0.001, 0.005)
"""For a swap, which would otherwise take all the time that a busy server has to spare."""
_turns: ContextVar[Turns | None] = ContextVar("turns", default=None)


class _Requests:
    """The event loop enters it for each request, so that threads know when they are in the way."""

    def __init__(self) -> None:
        self.count = 0
        self.are_answered = threading.Event()
        self._quiet_at = 0.0

    @property
    def keep_coming(self) -> bool:
        return self.count > 0 or time.perf_counter() < self._quiet_at

    def __enter__(self) -> None:
        self.count += 1
        self.are_answered.clear()

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if not self.count:
            self._quiet_at = time.perf_counter() + _QUIET_AFTER_S
            self.are_answered.set()


requests_under_way = _Requests()


async def off_loop(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Does work on `size` bytes in a thread, unless they are so few that the hop would cost more."""
    return work(*arguments) if size <= SMALL_BYTES else await in_thread(work, *arguments)


def free_singly(rows: list[Row]) -> None:
    """Empties a list of large rows. Freeing them all at once would keep the GIL until the last had gone."""
    while rows:
        rows.pop()


@contextmanager
def behind_requests(turns: Turns | None) -> Iterator[None]:
    """Has `in_thread` give way to requests, or with None work at full speed."""
    token = _turns.set(turns)
    try:
        yield
    finally:
        _turns.reset(token)


async def in_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    if not (turns := _turns.get()):
        return await asyncio.to_thread(work, *arguments)
    pool = ThreadPoolExecutor(1, initializer=_give_way, initargs=(turns,))
    try:
        return await asyncio.wrap_future(pool.submit(work, *arguments))
    finally:
        pool.shutdown(wait=False)


@contextmanager
def few_collections() -> Iterator[None]:
    """Is for work whose many objects form no cycles, and go when it ends. Walking them stops every thread."""
    with _thresholds_lock:
        _usual_thresholds.append(gc.get_threshold()[0])
        gc.set_threshold(OBJECTS_OF_LARGE_WORK)
    try:
        yield
    finally:
        with _thresholds_lock:
            gc.set_threshold(_usual_thresholds.pop())


def stop_with_parent() -> None:
    """Has a child process get SIGTERM when its parent ends, however that ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def sha256_of(content: mmap.mmap) -> str:
    digest = hashlib.sha256()
    with memoryview(content) as view:
        for start in range(0, len(view), PIECE_BYTES):
            digest.update(view[start : start + PIECE_BYTES])
    return digest.hexdigest()


def _give_way(turns: Turns) -> None:
    """Has this thread pause between its calls, since the GIL knows no priority.

    A lower priority would do harm: the thread could lose its core while it holds the GIL.
    """
    turn_ends = 0.0

    def pause_if_due(*_: object) -> None:
        nonlocal turn_ends
        if time.perf_counter() > turn_ends and requests_under_way.keep_coming:
            time.sleep(turns.rest_s)
            requests_under_way.are_answered.wait(turns.longest_wait_s)
            turn_ends = time.perf_counter() + turns.work_s

    sys.setprofile(pause_if_due)
