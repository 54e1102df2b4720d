"""Data-parallel training under `torchrun`. In a process on its own, everything here does nothing.

Every process holds the same weights, and takes a part of each step's targets. Rank 0 also does all that is
done once: it cuts the log into shards, validates, and publishes.
"""

from matchtree_trainer.parallel.exchange import (
    average_gradients,
    average_rows,
    barrier,
    broadcast,
    from_rank_0,
    own_share,
    world,
)
from matchtree_trainer.parallel.joining import joined

__all__ = [
    "average_gradients",
    "average_rows",
    "barrier",
    "broadcast",
    "from_rank_0",
    "joined",
    "own_share",
    "world",
]
