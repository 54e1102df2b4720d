"""Relearns the lower levels of a finished scorer's tree, so that a narrower beam finds its best items.

Training groups items by direction. The beam needs siblings that *score* alike for the users who reach them.
So each region of some thousand items is clustered by that distance, and a node is fitted to its best item.
Items keep their vectors, and so their scores.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from matchtree_core.models.arrays import Floats, Ints, Ragged, best, unit
from matchtree_core.models.codes import inner_slots
from matchtree_core.models.scorers.base import InnerProducts, Scorer
from matchtree_core.models.tree import Tree
from matchtree_trainer.trees.kmeans import clusters_of, directions_of, means_of

_REGION = 2048
"""Regions are the nodes of the lowest level that has this many items a node."""
_PRIOR_USERS = 5
"""What all users together count for beside a region's own."""
_USERS_A_REGION, _USERS_IN_ALL = 128, 8192
"""A region's nodes are fitted on the first, or on its share of the second if that is more."""
_RANDOM_USERS = 32


def regrouped(
    scorer: Scorer, products: InnerProducts, users: Floats, lists: Ints, rng: np.random.Generator
) -> Scorer:
    """`users` (U, D) are user vectors, and `lists` (U, k) their best items, best first."""
    tree, vectors, biases = scorer.tree, scorer.item_vectors, products.biases[-1]
    kept = sum(size * _REGION <= tree.item_count for size in tree.sizes)
    if not (depth := tree.leaf_level - kept):
        return scorer
    items = np.arange(tree.item_count)
    region_of = tree.ancestors(items)[kept - 1] if kept else np.zeros_like(items)
    regions = Ragged.grouping(region_of, region_of.max() + 1)
    branching = (tree.item_count / len(regions)) ** (1 / (depth + 1))

    cuts = np.einsum("ud,ud->u", vectors[lists[:, -1]], users) + biases[lists[:, -1]]
    users = np.hstack([users, np.ones((len(users), 1), np.float32)])
    askers, moments = np.arange(len(users)).repeat(lists.shape[1]), users.T @ users / len(users)
    hits = csr_array(
        (np.ones(lists.size, np.float32), (region_of[lists.ravel()], askers)), (len(regions), len(users))
    )

    parents: list[list[Ints]] = [[] for _ in range(depth)]
    nodes: list[list[Floats]] = [[] for _ in range(depth)]
    counts, leaves = np.zeros(depth, np.int64), np.empty_like(items)
    for region in np.flatnonzero(regions.lengths).tolist():
        members, own = regions[region], slice(*hits.indptr[region : region + 2])
        rows = np.hstack([vectors[members], biases[members, None]])
        reaching, weights = hits.indices[own], hits.data[own] / hits.data[own].max(initial=1)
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
    """Points whose distance is the root mean square of two rows' difference in score for these users."""
    own = ((users.T * weights) @ users + _PRIOR_USERS * moments) / (weights.sum() + _PRIOR_USERS)
    variances, axes = np.linalg.eigh(own)
    points: Floats = (rows - rows.mean(axis=0)) @ (axes * np.sqrt(np.maximum(variances, 0)))
    return points


def _nested_clusters(
    points: Floats, branching: float, depth: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Each point's cluster on every level, from the lowest up."""
    size = max(round(branching), 2)
    # Far from the centre most points would stay alone, so lengths are evened out by half.
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    yield (clusters := clusters_of(points / np.sqrt(lengths + 1e-12), size, rng, means_of))
    for _ in range(depth - 1):
        # By direction, which the search for similar items follows too.
        yield (clusters := clusters_of(unit(means_of(points, clusters)), size, rng, directions_of)[clusters])


def _fitted_to_best(rows: Floats, clusters: Ints, margins: Floats, users: Floats, cuts: Floats) -> Floats:
    """(M, D + 1): for each cluster, a row that scores about as its best one does.

    `margins` (rows, U) are scores less the users' `cuts`, their lists' lowest. A user counts for a cluster
    the more, the nearer its best row is to the cut, since that is where the beam must decide.
    """
    members = Ragged.grouping(clusters, clusters.max() + 1)
    rows, margins, starts = rows[members.values], margins[members.values], members.offsets[:-1]
    highest = np.maximum.reduceat(margins, starts)
    distances = np.abs(highest)
    weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
    weights /= weights.sum(axis=1, keepdims=True)
    wins = ((margins == highest[members.owners]) * weights[members.owners]).sum(axis=1)
    nodes: Floats = np.add.reduceat(rows * wins[:, None], starts) / np.add.reduceat(wins, starts)[:, None]
    nodes[:, -1] += (weights * (highest + cuts - nodes @ users.T)).sum(axis=1)
    return nodes
