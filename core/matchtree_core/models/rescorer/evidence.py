"""What training counts of each item for the re-scorer."""

from typing import NamedTuple, Self

from matchtree_core.models.arrays import Arrays, Floats, Ints, prefixed, read_only, under


class Neighbours(NamedTuple):
    """For each item, the items that users had around it, the commonest first."""

    offsets: Ints  # (N + 1,)
    items: Ints
    shares: Floats
    """Of the item's own events."""


class Evidence(NamedTuple):
    following: Neighbours
    """Within a few events after it, and mostly right after."""
    nearby: Neighbours
    """Some way before or after it."""
    stats: Floats
    """(N, 2): the log of an item's events, and the share of its users who came back to it."""
    centre: Floats
    """(D,): the mean vector of the scorer's items, by their events. Only differences of scores count."""

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        arrays = {name: read_only(array) for name, array in arrays.items()}
        following, nearby = (Neighbours(**under(name, arrays)) for name in ("following.", "nearby."))
        return cls(following, nearby, arrays["stats"], arrays["centre"])

    def arrays(self) -> Arrays:
        return (
            prefixed("following.", self.following._asdict())
            | prefixed("nearby.", self.nearby._asdict())
            | {"stats": self.stats, "centre": self.centre}
        )
