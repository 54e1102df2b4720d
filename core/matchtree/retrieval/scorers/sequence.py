from typing import Any

import numpy as np
import torch

from matchtree.retrieval.arrays import Arrays, Floats, Ints, prefixed, under
from matchtree.retrieval.compiled.codes import Codes
from matchtree.retrieval.compiled.encoder import CompiledEncoder
from matchtree.retrieval.compiled.layout import Products
from matchtree.retrieval.history import History
from matchtree.retrieval.inner_products import inner_products
from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.scorers.encoder import Events, HistoryEncoder, Pairs, gap_buckets, gaps_before
from matchtree.retrieval.search import ScoreNodes
from matchtree.retrieval.tree import Tree
from matchtree.retrieval.weights import frozen_with

_FIRST = np.zeros(1, np.int64)


class SequenceScorer(Scorer):
    """Encodes the history once; a node's score is the user vector times the node's vector, plus its bias."""

    quick = True
    taper = 0.5

    def __init__(self, config: dict[str, Any], arrays: Arrays, tree: Tree, device: str = "cpu") -> None:
        super().__init__(config, arrays, tree, device)
        weights = under("encoder.", arrays)
        self.encoder = frozen_with(HistoryEncoder(**config), weights, device)
        self._vectors = [arrays[f"vectors.{level}"] for level in tree.levels]
        self._biases = [arrays[f"biases.{level}"] for level in tree.levels]
        self._compiled = CompiledEncoder(weights, self._vectors[-1])
        if not under("codes.", arrays):
            # Stored with the version, so that workers share them.
            self.arrays = arrays | prefixed("codes.", Codes.of(tree, self._vectors)._asdict())
        self.products = Products(tree, Codes(**under("codes.", self.arrays)), self._biases, self._vectors[-1])
        self._levels = [
            tuple(map(self._tensor, level)) for level in zip(self._vectors, self._biases, strict=True)
        ]

    @property
    def history_length(self) -> int:
        return self.encoder.length

    @property
    def item_vectors(self) -> Floats:
        return self._vectors[-1]

    def for_user(self, history: History) -> ScoreNodes:
        if self.device != "cpu":
            return self.in_torch(history)
        return self.for_vector(self.user_vector(history))

    def user_vector(self, history: History) -> Floats:
        return self._compiled.user_vector(history)

    def for_vector(self, user: Floats) -> ScoreNodes:
        products = inner_products(self._vectors, user)
        return lambda level, nodes: products(level, nodes) + self._biases[level][nodes]

    def in_torch(self, history: History) -> ScoreNodes:
        """The plain path, on any device."""
        user = self._encoded(history)

        def score(level: int, nodes: Ints) -> Floats:
            (vectors, biases), rows = self._levels[level], self._tensor(nodes)
            return torch.addmv(biases[rows], vectors[rows], user).cpu().numpy()

        return score

    @torch.inference_mode()
    def _encoded(self, history: History) -> torch.Tensor:
        times = history.times
        events = Events(
            self._tensor(history.types[None]),
            self._tensor(gaps_before(times, _FIRST)[None]),
            self._tensor(history.contexts[None]),
        )
        pairs = Pairs(
            self._tensor(np.arange(len(times) - 1, -1, -1)[None, None]),
            self._tensor(gap_buckets(times[-1] - times)[None, None]),
        )
        items = self._levels[-1][0][self._tensor(history.items)]
        state = self.encoder.attend(items[None], events, pairs)[0]
        return self.encoder.user_vectors(state, self._tensor(history.request_context[None]))[0]

    def _tensor(self, array: Ints | Floats) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)
