"""The search for many users at once, in torch on any device. Its shapes add W for the nodes of a beam.

Each part takes all that it needs to the device when it is built. `Descent.run` then only queues work there:
every shape is settled beforehand, so nothing is read back until the lists are complete.

The lists are the plain search's, up to rounding and ties. The compiled search steers by int8, so its lists
can differ from these at the beam's edge.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matchtree_core.models.arrays import NO_INDICES, Ragged
from matchtree_core.models.scorers.base import BatchScorer, ScoreBatch, in_blocks, products_with
from matchtree_core.models.tensors import mirrored, padded
from matchtree_core.models.tree import Tree
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.plain import Found, beam_widths
from matchtree_core.search.scoring import TABLES, Terms
from matchtree_core.search.searchable import Searchable
from matchtree_core.search.top_k import Search

SLACK = 1.25
"""Slots for each child that a beam is expected to have. Fan-outs vary, and a row that overflows is rerun."""
_NOTHING = -math.inf
"""The score of a slot that holds no eligible node."""
# Slots in one pass: its tensors then fit a CPU's cache, or take some hundreds of megabytes of a GPU.
_SLOTS_ON_CPU = 2**17
_SLOTS_ON_GPU = 2**22


class _PackedChildren(NamedTuple):
    """Each row's children, packed to the left."""

    nodes: Tensor  # (B, M)
    parents: Tensor  # (B, M) places in the beam
    filled: Tensor  # (B, M)
    overflowed: Tensor  # (B,) whether some children found no slot


class _Children:
    """One level's nodes, by parent."""

    def __init__(self, children: Ragged, device: str) -> None:
        self._offsets = mirrored(children.offsets, device)
        self._values = mirrored(children.values, device)
        counts = np.sort(children.lengths)[::-1].astype(np.int64)
        self._most = counts.cumsum()
        """`_most[n - 1]` is how many children the n widest parents have."""
        self._usual = float(counts @ counts / counts.sum())
        """The mean number of children, weighted by that number: a beam is likelier to hold a wide parent."""

    def slots_for(self, width: int, *, full_width: bool) -> int:
        most = int(self._most[min(width, len(self._most)) - 1])
        return most if full_width else min(most, math.ceil(SLACK * self._usual * width))

    def under(self, beam: Tensor, kept: Tensor, slot_count: int) -> _PackedChildren:
        """Returns the children of those nodes of `beam` (B, W) that are `kept` (B, W)."""
        stops = self._offsets.take(beam + 1)
        ends = ((stops - self._offsets.take(beam)) * kept).cumsum(dim=1)
        slots = torch.arange(slot_count, device=beam.device).repeat(len(beam), 1)
        parents = torch.searchsorted(ends, slots, right=True).clamp(max=beam.shape[1] - 1)
        filled = slots < ends[:, -1:]
        places = ((stops - ends).gather(1, parents) + slots) * filled
        return _PackedChildren(self._values.take(places).long(), parents, filled, ends[:, -1] > slot_count)


class _ArrayByRow:
    """An array (S,) for each row of a batch. Rows share these, and none is copied for a batch."""

    def __init__(self, arrays: Sequence[NDArray[Any]], device: str) -> None:
        runs = [list(run) for _, run in groupby(arrays, key=id)]
        self._run_lengths = [len(run) for run in runs]
        self._tensors = [mirrored(run[0], device) for run in runs]

    def take(self, slots: Tensor) -> Tensor:
        """Returns each row's values at its `slots` (B, M)."""
        runs = zip(self._tensors, torch.split(slots, self._run_lengths), strict=True)
        return torch.cat([tensor.take(run) for tensor, run in runs])


class _BatchEligibility:
    """`Eligibility.keep`, with a filter for each row."""

    def __init__(self, rows: Sequence[Eligibility], device: str) -> None:
        self._open = _ArrayByRow([row.open_slots for row in rows], device)
        self._closed: list[Tensor | None] = []  # By level, (B, longest) ascending
        for level, size in enumerate(rows[0].tree.sizes):
            closed = [row.closed.get(level, NO_INDICES) for row in rows]
            self._closed.append(padded(closed, size, device).long() if any(map(len, closed)) else None)

    def admits(self, level: int, nodes: Tensor, slots: Tensor) -> Tensor:
        """Returns which of each row's `nodes` (B, M) hold an eligible item."""
        admitted = self._open.take(slots)
        closed = self._closed[level]
        if closed is None:
            return admitted
        places = torch.searchsorted(closed, nodes).clamp(max=closed.shape[1] - 1)
        return admitted & (closed.gather(1, places) != nodes)


class _BatchTerms:
    """`add_terms` on the device. The rows are of one model, so they share the scale and the categories."""

    def __init__(self, rows: Sequence[Terms], device: str) -> None:
        self._scale = rows[0].scale
        self._tables: list[tuple[Tensor, _ArrayByRow]] = []
        for name in TABLES:
            tables = [row.tables.get(name) for row in rows]
            if first := next(filter(None, tables), None):
                # A row without this term reads another row's table, and weighs it by zero.
                weights = np.array([[table.weight if table else 0] for table in tables], np.float32)
                values = _ArrayByRow([(table or first).values for table in tables], device)
                self._tables.append((torch.as_tensor(weights, device=device), values))
        self._affinities: Tensor | None = None
        if affinities := [row.affinity for row in rows if row.affinity]:
            self._categories = mirrored(affinities[0].categories, device)
            # Only the few categories that a user has met are sent.
            own = [np.flatnonzero(each.values) for each in affinities]
            values_of_own = [each.values[columns] for each, columns in zip(affinities, own, strict=True)]
            # (B, 1 + C). The padding index -1 reads the zero in the first column.
            self._affinities = torch.zeros(len(rows), len(affinities[0].values), device=device)
            self._affinities.scatter_(1, padded(own, -1, device) + 1, padded(values_of_own, 0, device))

    def added_to(self, scores: Tensor, slots: Tensor, leaves: bool) -> Tensor:
        """Returns the totals (B, M) of some slots of one level."""
        totals = self._scale * scores
        for weights, values in self._tables:
            totals = totals + weights * values.take(slots)
        if self._affinities is None:
            return totals
        categories = self._categories[slots].long()  # (B, M, width)
        affinities = self._affinities.gather(1, categories.flatten(1) + 1).view(categories.shape)
        if leaves:
            return totals + affinities.sum(dim=2) / (categories >= 0).sum(dim=2).clamp(min=1)
        return totals + affinities.amax(dim=2)


class _LevelStep(NamedTuple):
    """From one inner level to the next."""

    widths: Tensor  # (B, 1) how many nodes each row keeps
    widest: int
    children: _Children
    slot_count: int


@dataclass(frozen=True)
class Descent:
    """One pass of a batch down the tree. It neither waits for the device, nor sends it anything but work."""

    score: ScoreBatch
    terms: _BatchTerms
    eligibility: _BatchEligibility
    slots: list[Tensor]
    """By level, each node's slot."""
    first_nodes: Tensor  # (B, M)
    steps: list[_LevelStep]

    def run(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the leaves reached (B, M), their totals, and the rows (B,) that had too few slots."""
        level = len(self.slots) - 1 - len(self.steps)
        nodes = self.first_nodes
        filled = torch.ones_like(nodes, dtype=torch.bool)
        overflowed = torch.zeros_like(filled[:, 0])
        above = None
        for step in self.steps:
            scores, totals = self._scored(level, nodes, filled, above)
            totals, best = totals.topk(min(step.widest, nodes.shape[1]))
            kept = (totals != _NOTHING) & (torch.arange(best.shape[1], device=best.device) < step.widths)
            children = step.children.under(nodes.gather(1, best), kept, step.slot_count)
            above = scores.gather(1, best).gather(1, children.parents)
            nodes = children.nodes
            filled = children.filled
            overflowed |= children.overflowed
            level += 1
        return nodes, self._scored(level, nodes, filled, above)[1], overflowed

    def _scored(
        self, level: int, nodes: Tensor, filled: Tensor, above: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the scorer's own scores, and the totals that the nodes are ranked by."""
        slots = self.slots[level].take(nodes).long()
        scores = self.score(level, nodes, above)
        totals = self.terms.added_to(scores, slots, level == len(self.slots) - 1)
        return scores, totals.where(filled & self.eligibility.admits(level, nodes, slots), _NOTHING)


class BatchRow:
    """One search as a row of a batch."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.widths: list[int] = beam_widths(search.eligibility, search.beam, search.scoring.taper).tolist()
        self.full_width = False
        """Whether its beam gets slots for the widest nodes, and not only for the usual ones."""

    def widen(self, reached: int, overflowed: bool) -> bool:
        """Widens a search that ran out of slots, or whose taper left too few items. Says whether it did."""
        search = self.search
        if overflowed:
            self.full_width = True
            return True
        if reached >= min(search.beam, search.eligibility.count):
            return False
        tapered = self.widths
        untapered: list[int] = beam_widths(search.eligibility, search.beam).tolist()
        self.widths = untapered
        return self.widths != tapered


class BatchedSearch:
    """One model on one device. It outlasts any one state of the catalogue."""

    def __init__(self, scorer: BatchScorer, device: str) -> None:
        self._scorer = scorer
        self._device = device
        self._children: WeakKeyDictionary[Tree, list[_Children]] = WeakKeyDictionary()
        self.is_sound = True
        """Whether the last pass on the device came to its end."""

    @torch.inference_mode()
    def run(self, model: Searchable, searches: Sequence[Search]) -> None:
        """Does what each search's own `run` would. The descents for users' scores are made together."""
        waiting = []
        for search in searches:
            if search.scoring.history and search.eligibility.listed is None and not search.needs_beams:
                waiting.append(BatchRow(search))
            else:
                search.run()
        while waiting:
            passes = list(self._passes(model.tree, waiting))
            waiting = []
            for rows in passes:
                self.is_sound = False
                leaves, totals, overflows = self._descent(model, rows).run()
                counts = (totals != _NOTHING).sum(dim=1)
                totals, places = totals.topk(min(max(row.search.wanted for row in rows), totals.shape[1]))
                arrays = (
                    each.cpu().numpy() for each in (leaves.gather(1, places), totals, counts, overflows)
                )
                for row, items, scores, count, overflowed in zip(rows, *arrays, strict=True):
                    if row.widen(count, overflowed):
                        waiting.append(row)
                    else:
                        row.search.complete(Found(items, scores).take(slice(min(count, row.search.wanted))))
                self.is_sound = True

    def _passes(self, tree: Tree, rows: list[BatchRow]) -> Iterator[list[BatchRow]]:
        """Yields groups of rows that fit in memory."""
        budget = _SLOTS_ON_CPU if self._device == "cpu" else _SLOTS_ON_GPU
        sizes = {row: max(self._slot_counts(tree, row)) for row in rows}
        rows = sorted(rows, key=sizes.__getitem__, reverse=True)
        while rows:
            count = max(budget // sizes[rows[0]], 1)
            yield rows[:count]
            del rows[:count]

    def _descent(self, model: Searchable, rows: list[BatchRow]) -> Descent:
        tree = model.tree
        device = self._device
        searches = [row.search for row in rows]
        widths = np.array([row.widths for row in rows], np.int64)  # (B, inner levels)
        row_widths = torch.as_tensor(widths, device=device)
        slot_counts = np.max([self._slot_counts(tree, row) for row in rows], axis=0).tolist()
        children = self._children_in(tree)
        # Levels that fit in every beam whole need neither scores nor a walk.
        first = int(np.argmax([*(widths.min(axis=0) < tree.sizes[:-1]), True]))
        steps = [
            _LevelStep(
                row_widths[:, level, None],
                int(widths[:, level].max()),
                children[level + 1],
                slot_counts[level + 1],
            )
            for level in range(first, tree.leaf_level)
        ]
        return Descent(
            self._over_leaves(model, searches),
            _BatchTerms([each.scoring.terms or Terms(tree) for each in searches], device),
            _BatchEligibility([each.eligibility for each in searches], device),
            [mirrored(level, device) for level in tree.slots],
            torch.arange(tree.sizes[first], device=device).repeat(len(rows), 1),
            steps,
        )

    def _slot_counts(self, tree: Tree, row: BatchRow) -> list[int]:
        """Returns, by level, how many nodes the row has room to score."""
        levels = zip(self._children_in(tree), [1, *row.widths], strict=True)
        return [children.slots_for(width, full_width=row.full_width) for children, width in levels]

    def _children_in(self, tree: Tree) -> list[_Children]:
        if tree not in self._children:
            self._children[tree] = [_Children(level, self._device) for level in tree.children]
        return self._children[tree]

    def _over_leaves(self, model: Searchable, searches: list[Search]) -> ScoreBatch:
        """Does for a batch what `Searchable.over_leaves` does."""
        score = self._scorer([each.scoring.history for each in searches if each.scoring.history])
        score_new = self._scores_of_new(model, searches)
        proxies = mirrored(model.proxies, self._device)
        penalties = mirrored(model.penalties, self._device)

        def placed(level: int, nodes: Tensor, above: Tensor | None) -> Tensor:
            if level < model.tree.leaf_level:
                return score(level, nodes, above)
            return score_new(nodes, score(level, proxies.take(nodes).long(), above) - penalties.take(nodes))

        return placed

    def _scores_of_new(self, model: Searchable, searches: list[Search]) -> Callable[[Tensor, Tensor], Tensor]:
        """Returns what replaces, among some items' scores (B, M), those of items with their own vector."""
        if not (model.compiled and len(model.new.rows)):
            return lambda _, scores: scores
        row_of_item, rows = (mirrored(each, self._device) for each in model.new)
        users = np.stack([each.scoring.compiled.user for each in searches if each.scoring.compiled])
        with_bias = np.pad(users, ((0, 0), (0, 1)), constant_values=1)
        products = products_with(torch.as_tensor(with_bias, device=self._device))

        def score(nodes: Tensor, scores: Tensor) -> Tensor:
            places = row_of_item.take(nodes).long()
            return in_blocks(products, rows, places.clamp(min=0), rows.shape[1]).where(places >= 0, scores)

        return score
