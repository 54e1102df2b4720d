from collections.abc import Sequence

import numpy as np

from matchtree.retrieval.arrays import Digits, Floats, Ints
from matchtree.retrieval.search import ScoreNodes

_ROWS_AT_ONCE = 512


def inner_products(levels: Sequence[Floats | Digits], query: Floats) -> ScoreNodes:
    """Scores by one vector a node, such as `Tree.means` gives, with the items' own vectors last."""

    def score(level: int, nodes: Ints) -> Floats:
        vectors, scores = levels[level], np.empty(len(nodes), np.float32)
        if 2 * len(nodes) > len(vectors):
            # Reading a whole level in order is cheaper than gathering most of it.
            return np.take(vectors @ query, nodes, out=scores)
        # In pieces, so that what is gathered stays in the cache.
        for start in range(0, len(nodes), _ROWS_AT_ONCE):
            piece = slice(start, start + _ROWS_AT_ONCE)
            scores[piece] = vectors.take(nodes[piece], axis=0) @ query
        return scores

    return score
