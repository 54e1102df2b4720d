"""Gives memory back to the system after a model or a state of the catalogue is dropped."""

import ctypes
import multiprocessing

from matchtree_core.threads import in_thread


def is_lone_process() -> bool:
    """Workers share mapped files, and are started again if one is cut short. A lone process needs copies."""
    return multiprocessing.parent_process() is None


def return_free_memory() -> None:
    """Trims the heap, since glibc keeps the hundreds of megabytes that a large rebuild frees."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


async def release(retired: list[object]) -> None:
    """Empties the list on a thread. Whoever drops a mapped file last unmaps it, which takes long."""
    await in_thread(retired.clear)
    await in_thread(return_free_memory)
