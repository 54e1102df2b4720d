from matchtree.retrieval.arrays import Floats, Ints
from matchtree.retrieval.search import ScoreNodes


def inner_products(levels: list[Floats], query: Floats) -> ScoreNodes:
    """Scores by one vector a node, such as `Tree.means` gives, with the items' own vectors last."""

    def score(level: int, nodes: Ints) -> Floats:
        scores: Floats = levels[level].take(nodes, axis=0) @ query
        return scores

    return score
