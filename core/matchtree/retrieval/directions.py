from dataclasses import dataclass
from typing import Self

import numpy as np

from matchtree.retrieval.arrays import Arrays, Floats, Ints
from matchtree.retrieval.inner_products import inner_products
from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.search import ScoreNodes


@dataclass(frozen=True)
class Directions:
    """For cosine search: every inner node's mean unit vector, and what makes each item's a unit one."""

    nodes: list[Floats]
    scales: Floats

    @classmethod
    def of(cls, scorer: Scorer) -> Self:
        vectors = scorer.item_vectors
        scales = 1 / np.maximum(np.sqrt(np.einsum("nd,nd->n", vectors, vectors)), 1e-12)
        return cls(scorer.tree.means(vectors * scales[:, None], np.ones(len(vectors))), scales)

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls([arrays[str(level)] for level in range(len(arrays) - 1)], arrays["scales"])

    def arrays(self) -> Arrays:
        return {str(level): nodes for level, nodes in enumerate(self.nodes)} | {"scales": self.scales}

    def cosines(self, vectors: Floats, item: int) -> ScoreNodes:
        """With one of the items, whose `vectors` (N, D) these directions were made of."""
        products = inner_products([*self.nodes, vectors], vectors[item] * self.scales[item])

        def cosine(level: int, nodes: Ints) -> Floats:
            return products(level, nodes) * (self.scales[nodes] if level == len(self.nodes) else 1)

        return cosine
