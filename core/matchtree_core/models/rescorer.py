"""The re-scorer: a small network that corrects the scores of the few hundred items that the search found."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from matchtree_core.models.arrays import Arrays, Floats, Ints, prefixed, read_only, under
from matchtree_core.models.jit import compiled


class Neighbours(NamedTuple):
    """For each item, the items that users had around it, the commonest first."""

    offsets: Ints  # (N + 1,)
    items: Ints
    shares: Floats
    """Of the item's own events."""

    def first_of(self, items: Ints, count: int, known: Ints) -> Ints:
        """Returns the first `count` neighbours of each item, once each, less the `known`. -1 has none."""
        return _first_neighbours(self.offsets, self.items, items, count, known)


class Evidence(NamedTuple):
    """What training counts of each item for the re-scorer."""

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


class Network(NamedTuple):
    """Two hidden layers, and a linear term. H and G are the layers' widths."""

    lowest: Floats  # (F,) features are clipped to the range that training met
    highest: Floats  # (F,)
    linear: Floats  # (F,)
    first: Floats  # (F, H)
    first_bias: Floats  # (H,)
    contexts: Floats  # (context tokens, H)
    second: Floats  # (H, G)
    second_bias: Floats  # (G,)
    output: Floats  # (G,)

    def corrections(self, features: Floats, context: Ints) -> Floats:
        """Returns what to add to each score (M,). It clips the `features` (M, F) in place."""
        _clip(features, self.lowest, self.highest)
        first = features @ self.first
        _rectify(first, sum((self.contexts[at] for at in context.tolist() if at >= 0), self.first_bias))
        second = first @ self.second
        _rectify(second, self.second_bias)
        corrections: Floats = second @ self.output + features @ self.linear
        return corrections


@dataclass(frozen=True)
class Rescorer:
    """The network reads no other item that was found, so filters and `k` leave a correction as it is."""

    evidence: Evidence
    network: Network | None
    """None while it is being trained."""
    trained_day: int
    trend_fade_days: float | None
    """As in `SignalWeights`."""

    @classmethod
    def restore(cls, config: dict[str, Any], arrays: Arrays) -> Self:
        return cls(
            Evidence.restore(under("evidence.", arrays)), Network(**under("network.", arrays)), **config
        )

    def config(self) -> dict[str, Any]:
        return {"trained_day": self.trained_day, "trend_fade_days": self.trend_fade_days}

    def arrays(self) -> Arrays:
        assert self.network
        return prefixed("evidence.", self.evidence.arrays()) | prefixed("network.", self.network._asdict())


@compiled
def _first_neighbours(offsets: Ints, neighbours: Ints, items: Ints, count: int, known: Ints) -> Ints:
    found = np.empty(len(known) + count * len(items), np.int64)
    for place in range(len(known)):
        found[place] = known[place]
    end = len(known)
    for item in items:
        if item >= 0:
            for entry in range(offsets[item], min(offsets[item] + count, offsets[item + 1])):
                neighbour = neighbours[entry]
                copies = 0
                for place in range(end):  # With no way out, the loop is SIMD.
                    copies += found[place] == neighbour
                found[end] = neighbour
                end += copies == 0
    return found[len(known) : end]


@compiled
def _clip(values: Floats, lowest: Floats, highest: Floats) -> None:
    """Clips (M, F) in place. On such short rows, numpy takes longer than for the network's products."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = lowest[column] if values[row, column] < lowest[column] else values[row, column]
            values[row, column] = highest[column] if value > highest[column] else value


@compiled
def _rectify(values: Floats, bias: Floats) -> None:
    """Adds the bias to (M, H), and sets what is below zero to zero, in place."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column] + bias[column]
            values[row, column] = np.float32(0) if value < 0 else value
