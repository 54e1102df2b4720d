"""Level-by-level top-k down the tree, for any scorer. The faster searches are tested against this one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from matchtree_core.models.arrays import NO_INDICES, Floats, Ints, Mask, best, is_among, ranked, read_only
from matchtree_core.models.jit import compiled, interruptible
from matchtree_core.models.tree import ScoreNodes
from matchtree_core.search.eligibility import Eligibility

WIDENING = 0.2
"""With a share s of the items eligible the best lie further apart: the beam grows by s ** -WIDENING."""
MEASURED_K = 200
"""The length of the lists on which training measures a model's beam."""
_NARROWEST = 32


class Found(NamedTuple):
    items: Ints
    scores: Floats

    def best(self, count: int) -> "Found":
        """Returns the best `count`, best first."""
        top = ranked(self.scores, count)
        return self.take(top)

    def take(self, places: Ints | Mask | slice) -> "Found":
        return Found(self.items[places], self.scores[places])

    def joined(self, *others: "Found") -> "Found":
        return Found(*(np.concatenate(column) for column in zip(self, *others, strict=True)))

    def scores_of(self, items: Ints) -> Floats:
        """Returns these items' scores, with zero for those that are not among its own, which must ascend."""
        scores = np.zeros(len(items), np.float32)
        own = is_among(items, self.items)
        scores[own] = self.scores[self.items.searchsorted(items[own])]
        return scores


NOTHING_FOUND = Found(NO_INDICES, np.empty(0, np.float32))


def summed(parts: Sequence[Found]) -> Found:
    """Returns each item once, ascending, with the sum of its scores."""
    items, scores = NOTHING_FOUND.joined(*parts)
    keys = np.sort(items << 32 | np.arange(len(items)))  # It is several times faster than `argsort`.
    return Found(*_sums_of_runs(keys, scores.astype(np.float64)))


@interruptible
@compiled
def _sums_of_runs(keys: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Each of the sorted `keys` has an item in its upper half, and the place of its score in the lower."""
    items = np.empty(len(keys), np.int64)
    sums = np.zeros(len(keys))
    last = -1
    for at, key in enumerate(keys):
        last += (at == 0) | (key >> 32 != keys[at - 1] >> 32)
        items[last] = key >> 32
        sums[last] += scores[np.uint32(key)]
    return items[: last + 1], sums[: last + 1].astype(np.float32)


def beam_widths(eligibility: Eligibility, beam: int, taper: float = 1.0) -> Ints:
    """Returns how many nodes each inner level keeps: `beam` on the last, and `taper` times as many above.

    Under a filter the beam is wider, and tapers less.
    """
    tree = eligibility.tree
    return _widths((eligibility.count or 1) / (tree.item_count or 1), tree.leaf_level, beam, taper)


@lru_cache(1024)
def _widths(share: float, levels: int, beam: int, taper: float) -> Ints:
    width = beam * share**-WIDENING
    taper **= share
    narrowest = min(width, _NARROWEST)
    widths = [round(max(width * taper**height, narrowest)) for height in reversed(range(levels))]
    return read_only(np.array(widths, np.int64))


def search(
    score: ScoreNodes,
    eligibility: Eligibility,
    beam: int,
    trace: list[Ints] | None = None,
    taper: float = 1.0,
) -> Found:
    """Scores the leaves that the beam reaches: at least `beam` eligible items, or all that there are.

    `trace` receives the beam of each inner level.
    """
    items = eligibility.listed
    if items is None:
        items, beams = _descend(score, eligibility, beam_widths(eligibility, beam, taper))
        if len(items) < min(beam, eligibility.count):
            items, beams = _descend(score, eligibility, beam_widths(eligibility, beam))
        if trace is not None:
            trace += beams
    return Found(items, score(eligibility.tree.leaf_level, items) if len(items) else np.empty(0, np.float32))


def _descend(score: ScoreNodes, eligibility: Eligibility, widths: Ints) -> tuple[Ints, list[Ints]]:
    """Returns the leaves reached, and the beam of each inner level."""
    tree = eligibility.tree
    beams = []
    nodes = eligibility.keep(0, np.arange(tree.sizes[0]))
    for level, width in enumerate(widths.tolist()):
        if len(nodes) > width:
            nodes = nodes[best(score(level, nodes), width)]
        beams.append(nodes)
        nodes = eligibility.keep(level + 1, tree.children[level + 1].take(nodes).values)
    return nodes, beams
