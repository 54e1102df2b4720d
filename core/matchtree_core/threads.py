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
_BURST_S = 0.0002
_REST = 2
OBJECTS_OF_LARGE_WORK = 1_000_000
_usual_thresholds: list[int] = []
"""One for each `few_collections` that is under way. The first is that from before them all."""
_thresholds_lock = threading.Lock()
_is_behind = ContextVar("is_behind", default=False)

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")
Row = TypeVar("Row")


async def off_loop(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Does work on `size` bytes in a thread, unless they are so few that the hop would cost more."""
    return work(*arguments) if size <= SMALL_BYTES else await in_thread(work, *arguments)


def free_singly(rows: list[Row]) -> None:
    """Empties a list of large rows. Freeing them all at once would keep the GIL until the last had gone."""
    while rows:
        rows.pop()


@contextmanager
def behind_requests(applies: bool = True) -> Iterator[None]:
    """Has `in_thread` give way to requests, for which its work takes three times as long or more."""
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
    """Lowers this thread's priority, and has it rest between calls, since the GIL knows no priority."""
    if sys.platform == "linux":  # Only there has a thread a priority of its own.
        os.nice(10)
    rested_at = time.thread_time()

    def rest_if_due(*_: object) -> None:
        nonlocal rested_at
        if (worked := time.thread_time() - rested_at) > _BURST_S:
            time.sleep(_REST * worked)
            rested_at = time.thread_time()

    sys.setprofile(rest_if_due)
