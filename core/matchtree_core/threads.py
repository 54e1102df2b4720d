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
from typing import TypeVar, TypeVarTuple

SMALL_BYTES = 4096
PIECE_BYTES = 2**19
"""Long work goes in pieces of this size, between which a thread behind requests can rest."""
_LONGEST_WAIT_S = 0.002
_TURN_S = 0.001
"""While requests keep coming, a thread behind them waits that long, and then works this long."""
OBJECTS_OF_LARGE_WORK = 1_000_000
_usual_thresholds: list[int] = []
"""One for each `few_collections` that is under way. The first is that from before them all."""
_thresholds_lock = threading.Lock()
_is_behind = ContextVar("is_behind", default=False)

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Row = TypeVar("Row")


class _Requests:
    """The event loop enters it for each request, so that threads know when they are in the way."""

    def __init__(self) -> None:
        self.count = 0
        self.are_answered = threading.Event()

    def __enter__(self) -> None:
        self.count += 1
        self.are_answered.clear()

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if not self.count:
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
def behind_requests(applies: bool = True) -> Iterator[None]:
    """Has `in_thread` give way to requests. On a busy server its work then takes three times as long."""
    token = _is_behind.set(applies)
    try:
        yield
    finally:
        _is_behind.reset(token)


async def in_thread(work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    if not _is_behind.get():
        return await asyncio.to_thread(work, *arguments)
    pool = ThreadPoolExecutor(1, initializer=_give_way)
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


def _give_way() -> None:
    """Has this thread wait between its calls while there are requests, since the GIL knows no priority."""
    if sys.platform == "linux":  # Only there has a thread a priority of its own.
        os.nice(10)
    turn_ends = 0.0

    def wait_if_due(*_: object) -> None:
        nonlocal turn_ends
        is_due = requests_under_way.count and time.perf_counter() > turn_ends
        if is_due and not requests_under_way.are_answered.wait(_LONGEST_WAIT_S):
            turn_ends = time.perf_counter() + _TURN_S

    sys.setprofile(wait_if_due)
