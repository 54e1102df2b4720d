"""Data-parallel training under `torchrun`. In a process on its own, everything here does nothing.

Every process holds the same weights, and takes a part of each step's targets. Rank 0 also does all that is
done once: it cuts the log into shards, validates, and publishes.
"""

import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed

from matchtree_core.models.version import require_device
from matchtree_core.schema.errors import InvalidInputError, UnavailableError
from matchtree_core.schema.settings import Settings

Value = TypeVar("Value")

_JOINING = timedelta(minutes=10)
"""All processes must start within this time."""
_WORKING = timedelta(days=7)
"""Rank 0 may wait long for another run. The heartbeat is what notices a loss."""
_BEAT_EVERY_S = 0.5
_UNWIND_S = 3


@dataclass
class _World:
    """Not torch's own state, which may belong to a program that trains a model of its own."""

    rank: int = 0
    size: int = 1
    machines: int = 1
    group: Any = None


world = _World()


def barrier() -> None:
    if world.size > 1:
        _collective(distributed.all_reduce, torch.zeros(1))


def broadcast(value: Value) -> Value:
    """Returns the value that rank 0 gave, in every process."""
    box = [value]
    if world.size > 1:
        _collective(distributed.broadcast_object_list, box, 0, device=torch.device("cpu"))
    return box[0] if world.rank else value


def from_rank_0(compute: Callable[[], Value]) -> Value:
    """Computes a value in rank 0 alone, and returns it in every process."""
    return cast(Value, broadcast(None if world.rank else compute()))


def own_share(batches: Iterator[Value]) -> Iterator[Value]:
    """Takes one batch of every `world.size`. All processes draw them all, and so stay in step."""
    return (drawn[world.rank] for drawn in zip(*[batches] * world.size, strict=False))


def average_gradients(parameters: Iterable[Tensor]) -> None:
    if world.size == 1:
        return
    gradients = [each.grad for each in parameters if each.grad is not None]
    flat = torch.cat([each.flatten() for each in gradients]) / world.size
    _collective(distributed.all_reduce, flat)
    means = torch.split(flat, [each.numel() for each in gradients])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view_as(gradient))


def average_rows(rows: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Joins each process's distinct rows (R,), and averages their gradient (R, D).

    Only the rows travel, so the cost does not depend on the size of their table.
    """
    if world.size == 1:
        return rows, gradient
    counts = torch.cat(_gathered(torch.tensor([len(rows)]), [1] * world.size)).tolist()
    union, places = torch.unique(torch.cat(_gathered(rows, counts)), return_inverse=True)
    total = gradient.new_zeros(len(union), gradient.shape[1])
    # One process at a time, so that the sums round alike in all of them, also on a GPU.
    for own_places, part in zip(torch.split(places, counts), _gathered(gradient, counts), strict=True):
        total.index_add_(0, own_places, part, alpha=1 / world.size)
    return union, total


def _gathered(values: Tensor, counts: list[int]) -> list[Tensor]:
    """Returns every process's `values`, whose lengths are `counts`."""
    padded = values.new_zeros(max(1, *counts), *values.shape[1:])
    padded[: len(values)] = values
    parts = [torch.empty_like(padded) for _ in counts]
    _collective(distributed.all_gather, parts, padded)
    return [part[:count] for part, count in zip(parts, counts, strict=True)]


def lost_touch(cause: object) -> UnavailableError:
    return UnavailableError(
        f"Training process {world.rank} stops, because it has lost touch with another. "
        f"Nothing is published, and the serving model stays. ({cause})"
    )


def _collective(exchange: Callable[..., object], *arguments: Any, **options: Any) -> None:
    try:
        exchange(*arguments, **options, group=world.group)
    except RuntimeError as error:
        raise lost_touch(error) from error


@contextmanager
def joined(settings: Settings) -> Iterator[None]:
    """Joins the processes that `torchrun` started with this one. `cuda` then names a GPU of its own."""
    if not distributed.is_torchelastic_launched() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    machines = int(os.environ["GROUP_WORLD_SIZE"])
    device = settings.device
    _take_device(device)
    if machines == 1:
        for backend in ("GLOO", "NCCL"):  # Otherwise they listen on the machine's outside address.
            os.environ.setdefault(f"{backend}_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    try:
        distributed.init_process_group("gloo", timeout=_JOINING)
        _require_alike(device)
    except RuntimeError as error:
        raise UnavailableError(
            "The training processes cannot reach each other. Set GLOO_SOCKET_IFNAME to the network interface "
            f"between the machines, and let them connect on any port. ({error})"
        ) from error
    world.rank = distributed.get_rank()
    world.size = distributed.get_world_size()
    world.machines = machines
    leaving = threading.Event()
    heart = threading.Thread(target=_beat, args=(leaving, settings.worker_timeout_s), daemon=True)
    heart.start()
    try:
        backends = "gloo" if device == "cpu" else "cpu:gloo,cuda:nccl"
        world.group = distributed.new_group(backend=backends, timeout=_WORKING)
        yield
    finally:
        leaving.set()
        heart.join()
        world.rank = 0
        world.size = 1
        world.machines = 1
        world.group = None
    # After a failure the sockets stay open until the process ends, so that its reason is printed first.
    distributed.destroy_process_group()


def _take_device(device: str) -> None:
    if device == "cpu":
        return
    processes = int(os.environ["LOCAL_WORLD_SIZE"])
    if device != "cuda" or torch.cuda.device_count() < processes:
        require_device(device)
        raise InvalidInputError(
            f"Each of this machine's {processes} processes takes a GPU of its own, which needs "
            f"MATCHTREE_DEVICE=cuda. It is {device}, and the GPUs number {torch.cuda.device_count()}."
        )
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def _require_alike(device: str) -> None:
    """Refuses unlike processes, which would wait for each other for ever, or mix up their gradients."""
    own = f"matchtree {version('matchtree')} on {device}"
    everyone = [("", "")] * distributed.get_world_size()
    distributed.all_gather_object(everyone, (own, socket.gethostname()))
    if len(kinds := dict(everyone)) > 1:
        found = ", ".join(f"{host} runs {kind}" for kind, host in kinds.items())
        raise InvalidInputError(f"All machines must have the same release and device, but {found}.")


def _beat(leaving: threading.Event, timeout_s: float) -> None:
    """Exchanges heartbeats until a process leaves, since a machine that loses power closes no socket."""
    left = torch.zeros(1)
    try:
        while not left.item():
            left.fill_(leaving.wait(_BEAT_EVERY_S))
            distributed.all_reduce(left, async_op=True).wait(timedelta(seconds=timeout_s))
    except RuntimeError as error:
        # The main thread says it, unless it is in a long task, or in an exchange that nothing can interrupt.
        is_silence = "timed out" in str(error).lower()
        if is_silence or not leaving.wait(_UNWIND_S):
            cause = f"No answer in {timeout_s:g} seconds: MATCHTREE_WORKER_TIMEOUT_S" if is_silence else error
            print(f"Error: {lost_touch(cause)}", file=sys.stderr, flush=True)
            os._exit(1)
