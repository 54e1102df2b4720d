from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from matchtree_core.models.arrays import Arrays, Floats, Ints, padded_to, prefixed, under
from matchtree_core.models.codes import Codes, inner_slots
from matchtree_core.models.device import mirrored
from matchtree_core.models.history import History
from matchtree_core.models.inner_products import products_of
from matchtree_core.models.scorers.base import BatchScorer, InnerProducts, Scorer
from matchtree_core.models.scorers.blocks import Logits, in_blocks, products_with
from matchtree_core.models.scorers.sequence.compiled_encoder import CompiledEncoder
from matchtree_core.models.scorers.sequence.encoder import HistoryEncoder
from matchtree_core.models.tree import ScoreNodes, Tree
from matchtree_core.models.weights import frozen_with


class SequenceScorer(Scorer):
    """Encodes the history once; a node's score is the user vector times the node's vector, plus its bias.

    A single user is always encoded on the CPU. Only the batched search uses a GPU.
    """

    quick = True

    def __init__(self, config: dict[str, Any], arrays: Arrays, tree: Tree, device: str = "cpu") -> None:
        super().__init__(config, arrays, tree, device)
        # A half where nodes have eight children, and nearer to one with fewer.
        self.taper = float((tree.sizes[0] / tree.item_count) ** (1 / (3 * max(tree.leaf_level, 1))))
        if not under("codes.", arrays):
            names = [f"vectors.{level}" for level in tree.levels]
            codes = Codes.of(tree, [arrays[name] for name in names])
            # Inner nodes only steer the beam, so their codes are all that is kept of them.
            kept = {name: array for name, array in arrays.items() if name not in names[:-1]}
            self.arrays = kept | prefixed("codes.", codes._asdict())
        self.codes, self.inner_slots = Codes(**under("codes.", self.arrays)), inner_slots(tree)
        self.biases = [arrays[f"biases.{level}"] for level in tree.levels]
        weights = under("encoder.", arrays)
        self.encoder = frozen_with(HistoryEncoder(**config), weights)
        self.user_vector = CompiledEncoder(weights, self.item_vectors).user_vector

    @property
    def history_length(self) -> int:
        return self.encoder.length

    @property
    def item_vectors(self) -> Floats:
        return self.arrays[f"vectors.{self.tree.leaf_level}"]

    def for_user(self, history: History) -> ScoreNodes:
        return self.for_vector(self.user_vector(history))

    def inner_products(self) -> InnerProducts:
        return InnerProducts(self.user_vector, self.for_vector, self.codes, self.biases, self.with_nodes)

    def with_nodes(self, tree: Tree, levels: Sequence[Floats]) -> "SequenceScorer":
        arrays = {name: array for name, array in self.arrays.items() if not name.startswith("codes.")}
        for level, rows in enumerate(levels):
            arrays[f"vectors.{level}"], arrays[f"biases.{level}"] = rows[:, :-1], rows[:, -1].copy()
        return SequenceScorer(self.config, arrays, tree, self.device)

    def batched(self, device: str) -> BatchScorer:
        encoder, items = deepcopy(self.encoder).to(device), mirrored(self.item_vectors, device)
        biases = [mirrored(level, device) for level in self.biases]
        inner_slots = [torch.as_tensor(level, device=device) for level in self.inner_slots]
        inner, width = self.tree.starts[-1], items.shape[1]
        digits = torch.as_tensor(self.codes.digits[:inner, :width], device=device)
        steps = torch.as_tensor(self.codes.steps[:inner], device=device)

        def score(logits: Logits, level: int, nodes: Tensor, _: Tensor | None) -> Tensor:
            if level == self.tree.leaf_level:
                products = in_blocks(logits, items, nodes, width)
            else:
                slots = inner_slots[level].take(nodes)
                products = in_blocks(logits, digits, slots, width) * steps.take(slots)
            return products + biases[level].take(nodes)

        return lambda histories: partial(score, products_with(encoder.encode(histories, items)))

    def for_vector(self, user: Floats) -> ScoreNodes:
        def score(level: int, nodes: Ints) -> Floats:
            if level == self.tree.leaf_level:
                return products_of(self.item_vectors, nodes, user) + self.biases[level][nodes]
            slots, (digits, steps) = self.inner_slots[level][nodes], self.codes
            padded = padded_to(user, digits.shape[1], 0)
            return products_of(digits, slots, padded) * steps[slots] + self.biases[level][nodes]

        return score
