"""A tree whose nodes are k-means clusters, and so take their sizes from the data.

An even tree must cut through clusters to fill its nodes, and a search then needs a wider beam to find the
pieces. Splitting from the root does the same, so one wide level is clustered first, and the rest from it.
"""

import numpy as np

from matchtree.retrieval.arrays import Floats, Ints, Ragged, unit
from matchtree.retrieval.tree import Tree

_WIDEST = 4096
_ITERATIONS = 8
_FITTED_PER_CLUSTER = 48
_ROWS_AT_ONCE = 2048
_OVERSIZE = 4
"""A cluster of more than this many times the intended size is cut up: equal vectors cannot be told apart."""


def kmeans_tree(vectors: Floats, branching: int, rng: np.random.Generator) -> Tree:
    """Clusters unit vectors (N, D) by direction. Nodes have about `branching` children on average."""
    if len(vectors) <= branching:
        return Tree([np.zeros(len(vectors), np.int64)])
    span = branching
    while len(vectors) > span * _WIDEST:
        span *= branching
    clusters = _clusters(vectors, span, rng)
    parents = [*kmeans_tree(_centres(vectors, clusters), branching, rng).parents, clusters]
    while (span := span // branching) > 1:
        groups, finer, counts = Ragged.grouping(clusters, len(parents[-2])), np.empty_like(clusters), []
        total = 0
        for group in range(len(groups)):
            split = _clusters(vectors[groups[group]], span, rng)
            finer[groups[group]] = total + split
            counts.append(int(split.max()) + 1)
            total += counts[-1]
        parents[-1:] = [np.repeat(np.arange(len(groups)), counts), clusters := finer]
    return Tree(parents)


def _clusters(vectors: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Each row's cluster, of about `size` rows. They are numbered from 0, and none is empty."""
    count = -(-len(vectors) // size)
    if count == 1:
        return np.zeros(len(vectors), np.int64)
    sample = vectors[rng.choice(len(vectors), min(count * _FITTED_PER_CLUSTER, len(vectors)), replace=False)]
    centres = sample[:count]
    for _ in range(_ITERATIONS):
        earlier, centres = centres, _centres(sample, _nearest(sample, centres))
        if np.array_equal(earlier, centres):
            break
    nearest = _nearest(vectors, centres)
    order = np.argsort(nearest, kind="stable")
    places = np.arange(len(order)) - nearest[order].searchsorted(nearest[order])
    nearest[order] = np.cumsum(places % (_OVERSIZE * size) == 0) - 1
    return nearest


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    pieces = range(0, len(vectors), _ROWS_AT_ONCE)
    return np.concatenate([(vectors[at : at + _ROWS_AT_ONCE] @ centres.T).argmax(axis=1) for at in pieces])


def _centres(vectors: Floats, clusters: Ints) -> Floats:
    """The direction of each cluster that has a row."""
    sizes = np.bincount(clusters)
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    return unit(np.add.reduceat(vectors[np.argsort(clusters, kind="stable")], starts))
