"""Keeps long work off the event loop, where it would hold up every other request."""

import asyncio
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

SMALL_BYTES = 4096

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


async def off_loop(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Does work on `size` bytes in a thread, unless they are so few that the hop would cost more."""
    return work(*arguments) if size <= SMALL_BYTES else await asyncio.to_thread(work, *arguments)


async def behind_requests(work: Callable[[], Result]) -> Result:
    """In a thread that gives way to all others. It suits long work that holds no GIL, such as a checksum."""
    # Only on Linux has a thread a priority of its own.
    pool = ThreadPoolExecutor(1, initializer=os.nice, initargs=(10 if sys.platform == "linux" else 0,))
    try:
        return await asyncio.wrap_future(pool.submit(work))
    finally:
        pool.shutdown(wait=False)
