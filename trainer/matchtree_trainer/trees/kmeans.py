"""A tree whose nodes are k-means clusters, and so take their sizes from the data.

An even tree must cut through clusters to fill its nodes, and a search then needs a wider beam to find the
pieces. Splitting from the root does the same, so one wide level is clustered first, and the rest from it.

In a large catalogue the best items are a few popular ones. Among thousands of obscure neighbours, each
would be lost in its node's mean, so items are grouped by popularity as well as by direction.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints, Ragged, unit
from matchtree_core.models.tree import Tree

_WIDEST = 4096
_ITERATIONS = 8
_FITTED_PER_CLUSTER = 48
_ROWS_AT_ONCE = 256
"""Their scores against every centre stay in the cache."""
_OVERSIZE = 4
"""A cluster of more than this many times the intended size is cut up: equal vectors cannot be told apart."""
_LARGE = 200_000
"""With fewer items the beam finds the popular ones anyway, so clustering goes by direction alone."""
_POPULARITY_ANGLE = 0.25
"""Radians for a standard deviation of popularity. Much more, and it would outweigh direction."""


def kmeans_tree(
    directions: Floats, branching: int, rng: np.random.Generator, popularity: Floats | None = None
) -> Tree:
    """Clusters unit vectors (N, D). Nodes have about `branching` children on average.

    `popularity` (N,), on any scale, is high for items that many users' lists hold.
    """
    if len(directions) <= branching:
        return Tree([np.zeros(len(directions), np.int64)])
    vectors, span = directions, branching
    if popularity is not None and len(directions) >= _LARGE:
        vectors = _with_popularity(directions, popularity)
    while len(vectors) > span * _WIDEST:
        span *= branching
    clusters = clusters_of(vectors, span, rng, directions_of)
    # Higher nodes go by direction alone: one of mixed tastes would point nowhere, and be pruned.
    parents = [*kmeans_tree(directions_of(directions, clusters), branching, rng).parents, clusters]
    while (span := span // branching) > 1:
        groups, finer = Ragged.grouping(clusters, len(parents[-2])), np.empty_like(clusters)
        above: list[int] = []
        for group in range(len(groups)):
            split = clusters_of(vectors[groups[group]], span, rng, directions_of)
            finer[groups[group]] = len(above) + split
            above += [group] * (int(split.max()) + 1)
        parents[-1:] = [np.array(above), clusters := finer]
    return Tree(parents)


def _with_popularity(directions: Floats, popularity: Floats) -> Floats:
    """(N, D + 2): a point on a half circle joins each direction, so that rows stay equally long."""
    deviations = (popularity - popularity.mean()) / (popularity.std() + 1e-3)
    angles = np.clip(_POPULARITY_ANGLE * deviations, -np.pi / 2, np.pi / 2)
    return np.hstack([directions, np.cos(angles)[:, None], np.sin(angles)[:, None]], dtype=np.float32)


def clusters_of(
    vectors: Floats, size: int, rng: np.random.Generator, centres_of: Callable[[Floats, Ints], Floats]
) -> Ints:
    """Each row's cluster, of about `size` rows. They are numbered from 0, and none is empty."""
    count = -(-len(vectors) // size)
    if count == 1:
        return np.zeros(len(vectors), np.int64)
    sample = vectors[rng.choice(len(vectors), min(count * _FITTED_PER_CLUSTER, len(vectors)), replace=False)]
    centres, nearest = sample[:count], np.empty(0, np.int64)
    for _ in range(_ITERATIONS):
        earlier, nearest = nearest, _nearest(sample, centres)
        if np.array_equal(earlier, nearest):
            break
        centres = centres_of(sample, nearest)
    nearest = _nearest(vectors, centres)
    order = np.argsort(nearest, kind="stable")
    places = np.arange(len(order)) - nearest[order].searchsorted(nearest[order])
    nearest[order] = np.cumsum(places % (_OVERSIZE * size) == 0) - 1
    return nearest


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    halves, nearest = np.einsum("md,md->m", centres, centres) / 2, []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        products = vectors[start : start + _ROWS_AT_ONCE] @ centres.T
        nearest.append(np.subtract(products, halves, out=products).argmax(axis=1))
    return np.concatenate(nearest)


def means_of(vectors: Floats, clusters: Ints) -> Floats:
    """The mean of each cluster that has a row."""
    sizes = np.bincount(clusters)
    shares = csr_array((1 / sizes[clusters].astype(np.float32), (clusters, np.arange(len(clusters)))))
    means: Floats = (shares @ vectors)[sizes > 0]
    return means


def directions_of(vectors: Floats, clusters: Ints) -> Floats:
    """The direction of each cluster that has a row."""
    sizes = np.bincount(clusters)
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    return unit(np.add.reduceat(vectors[np.argsort(clusters, kind="stable")], starts))
