from typing import Any

from matchtree.retrieval.arrays import Arrays, Floats, prefixed, under
from matchtree.retrieval.compiled.codes import Codes
from matchtree.retrieval.compiled.encoder import CompiledEncoder
from matchtree.retrieval.compiled.layout import Products
from matchtree.retrieval.history import History
from matchtree.retrieval.inner_products import inner_products
from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.scorers.encoder import HistoryEncoder
from matchtree.retrieval.search import ScoreNodes, taper_for
from matchtree.retrieval.tree import Tree
from matchtree.retrieval.weights import frozen_with


class SequenceScorer(Scorer):
    """Encodes the history once; a node's score is the user vector times the node's vector, plus its bias.

    One user is always the CPU's work. The batched search takes `encoder` to a card.
    """

    quick = True

    def __init__(self, config: dict[str, Any], arrays: Arrays, tree: Tree, device: str = "cpu") -> None:
        super().__init__(config, arrays, tree, device)
        self.taper = taper_for(tree)
        self._vectors = [arrays[f"vectors.{level}"] for level in tree.levels]
        self._biases = [arrays[f"biases.{level}"] for level in tree.levels]
        if not under("codes.", arrays):
            # Stored with the version, so that workers share them.
            self.arrays = arrays | prefixed("codes.", Codes.of(tree, self._vectors)._asdict())
        self.products = Products(tree, Codes(**under("codes.", self.arrays)), self._biases, self.item_vectors)
        weights = under("encoder.", arrays)
        self.encoder = frozen_with(HistoryEncoder(**config), weights)
        self._compiled = CompiledEncoder(weights, self.item_vectors)

    @property
    def history_length(self) -> int:
        return self.encoder.length

    @property
    def item_vectors(self) -> Floats:
        return self._vectors[-1]

    def for_user(self, history: History) -> ScoreNodes:
        return self.for_vector(self.user_vector(history))

    def user_vector(self, history: History) -> Floats:
        return self._compiled.user_vector(history)

    def for_vector(self, user: Floats) -> ScoreNodes:
        products = inner_products(self._vectors, user)
        return lambda level, nodes: products(level, nodes) + self._biases[level][nodes]
