"""Ways to arrange the items in a tree: evenly, by k-means, and by how alike they score."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints, Ragged, best, unit
from matchtree_core.models.node_vectors import inner_slots
from matchtree_core.models.scorers.base import InnerProducts, Scorer
from matchtree_core.models.tree import Tree

_ITERATIONS = 8
_FITTED_ROWS = 4096
"""A larger group finds its two centres on a sample."""

_WIDEST = 4096
_FITTED_PER_CLUSTER = 48
_ROWS_AT_ONCE = 256
"""Their scores against every centre stay in the cache."""
_OVERSIZE = 4
"""A cluster of more than this many times the intended size is cut up: equal vectors cannot be told apart."""
_LARGE = 200_000
"""With fewer items the beam finds the popular ones anyway, so clustering goes by direction alone."""
_POPULARITY_ANGLE = 0.25
"""Radians for a standard deviation of popularity. Much more, and it would outweigh direction."""

_REGION = 2048
"""Regions are the nodes of the lowest level that has this many items a node."""
_PRIOR_USERS = 5
"""What all users together count for beside a region's own."""
_USERS_A_REGION = 128
_USERS_IN_ALL = 8192
"""A region's nodes are fitted on the first, or on its share of the second if that is more."""
_RANDOM_USERS = 32


def random_tree(item_count: int, branching: int, rng: np.random.Generator) -> Tree:
    return Tree.balanced(rng.permutation(item_count), branching)


def category_tree(categories: Ragged, branching: int, rng: np.random.Generator) -> Tree:
    """Shuffles the categories, and the items inside each. An item with several takes one at random."""
    lengths = categories.lengths
    picks = categories.offsets[:-1] + (rng.random(len(lengths)) * lengths).astype(np.int64)
    places = rng.permutation(int(categories.values.max(initial=0)) + 1)
    keys = np.full(len(lengths), -1)
    keys[lengths > 0] = places[categories.values[picks[lengths > 0]]]
    return Tree.balanced(np.lexsort((rng.random(len(keys)), keys)), branching)


def clustered_tree(vectors: Floats, branching: int, rng: np.random.Generator) -> Tree:
    """Builds an even tree by recursive 2-means on item vectors (N, D), cutting where the tree needs it."""
    order = np.arange(len(vectors))
    shape = Tree.balanced(order, branching)
    path = shape.ancestors(order)

    for level in range(shape.leaf_level):
        edges = path[level].searchsorted(np.arange(shape.sizes[level] + 1)).tolist()
        siblings = shape.children[level].offsets.tolist()
        pending = list(pairwise(siblings))
        while pending:
            first, last = pending.pop()
            if last - first > 1:
                middle = (first + last) // 2
                items = order[edges[first] : edges[last]]
                items[:] = items[_bisect(vectors[items], edges[middle] - edges[first], rng)]
                pending += [(first, middle), (middle, last)]
    return Tree.balanced(order, branching)


def _bisect(vectors: Floats, left_count: int, rng: np.random.Generator) -> Ints:
    """Orders the rows so that the first `left_count` form one cluster, and the rest the other."""
    if len(vectors) == 2:
        return np.arange(2)
    sample = vectors[:: -(-len(vectors) // _FITTED_ROWS)]
    sample = sample - sample.mean(axis=0)
    cut = max(left_count * len(sample) // len(vectors), 1)
    # Starting near the first principal component avoids most poor local optima.
    direction = rng.standard_normal(sample.shape[1], np.float32)
    for _ in range(3):
        direction = (sample @ direction) @ sample
        direction /= np.abs(direction).max() + 1e-30
    for _ in range(_ITERATIONS):
        # The sample is centred, so the line between the two centres runs along the left one.
        earlier = direction
        direction = -sample[np.sort(np.argpartition(sample @ direction, cut)[:cut])].sum(axis=0)
        if np.array_equal(earlier, direction):
            break
    return np.argpartition(vectors @ direction, left_count)


def kmeans_tree(
    directions: Floats, branching: int, rng: np.random.Generator, popularity: Floats | None = None
) -> Tree:
    """Clusters unit vectors (N, D) into nodes of uneven size, with `branching` children on average.

    An even tree must cut through clusters, and the search then misses their pieces.
    Splitting from the root would cut through clusters, so one wide level is clustered first. A large
    catalogue also goes by `popularity` (N,), on any scale, or a best seller would be lost in its node's mean.
    """
    if len(directions) <= branching:
        return Tree([np.zeros(len(directions), np.int64)])
    vectors = directions
    span = branching
    if popularity is not None and len(directions) >= _LARGE:
        vectors = _with_popularity(directions, popularity)
    while len(vectors) > span * _WIDEST:
        span *= branching
    clusters = clusters_of(vectors, span, rng, directions_of)
    # Higher nodes go by direction alone: one of mixed tastes would point nowhere, and be pruned.
    parents = [*kmeans_tree(directions_of(directions, clusters), branching, rng).parents, clusters]
    span //= branching
    while span > 1:
        groups = Ragged.grouping(clusters, len(parents[-2]))
        finer = np.empty_like(clusters)
        above: list[int] = []
        for group in range(len(groups)):
            split = clusters_of(vectors[groups[group]], span, rng, directions_of)
            finer[groups[group]] = len(above) + split
            above += [group] * (int(split.max()) + 1)
        parents[-1:] = [np.array(above), finer]
        clusters = finer
        span //= branching
    return Tree(parents)


def _with_popularity(directions: Floats, popularity: Floats) -> Floats:
    """Adds a point on a half circle to each direction (N, D + 2), so that rows stay equally long."""
    deviations = (popularity - popularity.mean()) / (popularity.std() + 1e-3)
    angles = np.clip(_POPULARITY_ANGLE * deviations, -np.pi / 2, np.pi / 2)
    return np.hstack([directions, np.cos(angles)[:, None], np.sin(angles)[:, None]], dtype=np.float32)


def clusters_of(
    vectors: Floats, size: int, rng: np.random.Generator, centres_of: Callable[[Floats, Ints], Floats]
) -> Ints:
    """Returns each row's cluster, of about `size` rows. They are numbered from 0, and none is empty."""
    count = -(-len(vectors) // size)
    if count == 1:
        return np.zeros(len(vectors), np.int64)
    sample = vectors[rng.choice(len(vectors), min(count * _FITTED_PER_CLUSTER, len(vectors)), replace=False)]
    centres = sample[:count]
    nearest = np.empty(0, np.int64)
    for _ in range(_ITERATIONS):
        earlier = nearest
        nearest = _nearest(sample, centres)
        if np.array_equal(earlier, nearest):
            break
        centres = centres_of(sample, nearest)
    nearest = _nearest(vectors, centres)
    order = np.argsort(nearest, kind="stable")
    places = np.arange(len(order)) - nearest[order].searchsorted(nearest[order])
    nearest[order] = np.cumsum(places % (_OVERSIZE * size) == 0) - 1
    return nearest


def _nearest(vectors: Floats, centres: Floats) -> Ints:
    halves = np.einsum("md,md->m", centres, centres) / 2
    nearest = []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        products = vectors[start : start + _ROWS_AT_ONCE] @ centres.T
        nearest.append(np.subtract(products, halves, out=products).argmax(axis=1))
    return np.concatenate(nearest)


def means_of(vectors: Floats, clusters: Ints) -> Floats:
    """Returns the mean of each cluster that has a row."""
    sizes = np.bincount(clusters)
    shares = csr_array((1 / sizes[clusters].astype(np.float32), (clusters, np.arange(len(clusters)))))
    means: Floats = (shares @ vectors)[sizes > 0]
    return means


def directions_of(vectors: Floats, clusters: Ints) -> Floats:
    """Returns the direction of each cluster that has a row."""
    sizes = np.bincount(clusters)
    starts = (sizes.cumsum() - sizes)[sizes > 0]
    return unit(np.add.reduceat(vectors[np.argsort(clusters, kind="stable")], starts))


def regrouped(
    scorer: Scorer, products: InnerProducts, users: Floats, lists: Ints, rng: np.random.Generator
) -> Scorer:
    """Relearns a finished scorer's lower levels, so that a narrower beam finds its best items.

    The beam needs siblings that score alike for the users who reach them. So each region of some thousand
    items is clustered by that distance, and a node is fitted to its best item. Items keep their scores.
    `users` (U, D) are user vectors, and `lists` (U, k) their best items, best first.
    """
    tree = scorer.tree
    vectors = scorer.item_vectors
    biases = products.biases[-1]
    kept = sum(size * _REGION <= tree.item_count for size in tree.sizes)
    depth = tree.leaf_level - kept
    if not depth:
        return scorer
    items = np.arange(tree.item_count)
    region_of = tree.ancestors(items)[kept - 1] if kept else np.zeros_like(items)
    regions = Ragged.grouping(region_of, region_of.max() + 1)
    branching = (tree.item_count / len(regions)) ** (1 / (depth + 1))

    cuts = np.einsum("ud,ud->u", vectors[lists[:, -1]], users) + biases[lists[:, -1]]
    users = np.hstack([users, np.ones((len(users), 1), np.float32)])
    askers = np.arange(len(users)).repeat(lists.shape[1])
    moments = users.T @ users / len(users)
    hits = csr_array(
        (np.ones(lists.size, np.float32), (region_of[lists.ravel()], askers)), (len(regions), len(users))
    )

    parents: list[list[Ints]] = [[] for _ in range(depth)]
    nodes: list[list[Floats]] = [[] for _ in range(depth)]
    counts = np.zeros(depth, np.int64)
    leaves = np.empty_like(items)
    for region in np.flatnonzero(regions.lengths).tolist():
        members = regions[region]
        own = slice(*hits.indptr[region : region + 2])
        rows = np.hstack([vectors[members], biases[members, None]])
        reaching = hits.indices[own]
        weights = hits.data[own] / hits.data[own].max(initial=1)
        points = _in_score_space(rows, users[reaching], weights, moments)
        drawn = best(
            weights * rng.random(len(weights)) ** 2, max(_USERS_A_REGION, _USERS_IN_ALL // len(regions))
        )
        fitted = np.append(reaching[drawn], rng.integers(len(users), size=_RANDOM_USERS))
        margins = rows @ users[fitted].T - cuts[fitted]

        above = np.full(len(members), region)
        for level, clusters in enumerate(reversed([*_nested_clusters(points, branching, depth, rng)])):
            parents[level].append(above[np.unique(clusters, return_index=True)[1]])
            nodes[level].append(_fitted_to_best(rows, clusters, margins, users[fitted], cuts[fitted]))
            above = clusters + counts[level]
            counts[level] += clusters.max() + 1
        leaves[members] = above

    digits, steps = products.codes
    trained = [
        np.hstack([digits[slots, : vectors.shape[1]] * steps[slots, None], level[:, None]])
        for slots, level in zip(inner_slots(tree)[:kept], products.biases, strict=False)
    ]
    tree = Tree([*tree.parents[:kept], *map(np.concatenate, parents), leaves])
    return products.with_nodes(tree, [*trained, *map(np.concatenate, nodes)])


def _in_score_space(rows: Floats, users: Floats, weights: Floats, moments: Floats) -> Floats:
    """Maps rows to points whose distance is the root mean square of their difference in score."""
    own = ((users.T * weights) @ users + _PRIOR_USERS * moments) / (weights.sum() + _PRIOR_USERS)
    variances, axes = np.linalg.eigh(own)
    points: Floats = (rows - rows.mean(axis=0)) @ (axes * np.sqrt(np.maximum(variances, 0)))
    return points


def _nested_clusters(
    points: Floats, branching: float, depth: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Yields each point's cluster on every level, from the lowest up."""
    size = max(round(branching), 2)
    # Far from the centre most points would stay alone, so lengths are evened out by half.
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    clusters = clusters_of(points / np.sqrt(lengths + 1e-12), size, rng, means_of)
    yield clusters
    for _ in range(depth - 1):
        # By direction, which the search for similar items follows too.
        clusters = clusters_of(unit(means_of(points, clusters)), size, rng, directions_of)[clusters]
        yield clusters


def _fitted_to_best(rows: Floats, clusters: Ints, margins: Floats, users: Floats, cuts: Floats) -> Floats:
    """Fits for each cluster a row (D + 1,) that scores about as its best one does.

    `margins` (rows, U) are scores less the users' `cuts`, their lists' lowest. A user counts for a cluster
    the more, the nearer its best row is to the cut, since that is where the beam must decide.
    """
    members = Ragged.grouping(clusters, clusters.max() + 1)
    rows = rows[members.values]
    margins = margins[members.values]
    starts = members.offsets[:-1]
    highest = np.maximum.reduceat(margins, starts)
    distances = np.abs(highest)
    weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
    weights /= weights.sum(axis=1, keepdims=True)
    wins = ((margins == highest[members.owners]) * weights[members.owners]).sum(axis=1)
    nodes: Floats = np.add.reduceat(rows * wins[:, None], starts) / np.add.reduceat(wins, starts)[:, None]
    nodes[:, -1] += (weights * (highest + cuts - nodes @ users.T)).sum(axis=1)
    return nodes
