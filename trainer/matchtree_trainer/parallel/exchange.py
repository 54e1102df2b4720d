"""What the processes send each other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed

from matchtree_core.schema.errors import UnavailableError

Value = TypeVar("Value")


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
    """The value that rank 0 gave, in every process."""
    box = [value]
    if world.size > 1:
        _collective(distributed.broadcast_object_list, box, 0, device=torch.device("cpu"))
    return box[0] if world.rank else value


def from_rank_0(compute: Callable[[], Value]) -> Value:
    """Only rank 0 computes it, and every process gets its answer."""
    return cast(Value, broadcast(None if world.rank else compute()))


def own_share(batches: Iterator[Value]) -> Iterator[Value]:
    """One batch of every `world.size`. All processes draw them all, and so stay at the same place."""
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
    """From each process's distinct rows (R,) and their gradient (R, D), all those rows and the mean gradient.

    Only the rows travel, so the cost does not depend on the size of their table.
    """
    counts = torch.cat(_gathered(torch.tensor([len(rows)]), [1] * world.size)).tolist()
    union, places = torch.unique(torch.cat(_gathered(rows, counts)), return_inverse=True)
    total = gradient.new_zeros(len(union), gradient.shape[1])
    # One process at a time, so that the sums round alike in all of them, also on a GPU.
    for own_places, part in zip(torch.split(places, counts), _gathered(gradient, counts), strict=True):
        total.index_add_(0, own_places, part, alpha=1 / world.size)
    return union, total


def _gathered(values: Tensor, counts: list[int]) -> list[Tensor]:
    """Every process's `values`, whose lengths are `counts`."""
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
