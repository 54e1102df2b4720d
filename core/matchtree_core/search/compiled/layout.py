"""What the kernel reads. Each type must stay exactly as it is here, or Numba compiles again."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matchtree_core.models.arrays import Floats, Ints, read_only
from matchtree_core.models.scorers.base import InnerProducts, Scorer
from matchtree_core.models.tree import Tree
from matchtree_core.search.new_vectors import NO_NEW_VECTORS, NewVectors

NODE = np.dtype([("row", np.int32), ("step", np.float32), ("bias", np.float32), ("index", np.int32)])
"""A slot: its row of the codes and that row's step, and its node's bias and index within the level."""


class Layout(NamedTuple):
    """The two large arrays are the model's own, which workers share."""

    nodes: NDArray[Any]  # (S,) of NODE
    child_ranges: Ints  # (inner slots + 1, 2) the children's first slot, and their end; the root's come last
    digits: NDArray[Any]  # (rows,) each a record of D digits, so that the kernel is compiled for that width
    item_vectors: Floats
    proxies: Ints  # (N,) rows of `item_vectors`
    new_rows: Floats  # (R, D + 1) as in `NewVectors`
    new_places: Ints  # (S,) a leaf's place in `new_rows`, or -1; empty if no leaf has one


class SlotTerms(NamedTuple):
    """`UserTerms` without the repeat term, and the boosts. An empty array adds nothing."""

    scale: np.float32
    trend_share: np.float32
    trend: Floats  # (S,)
    affinity: Floats  # (C + 1,)
    categories: Ints  # (S, width) padded with -1
    boosts: Floats  # (S,)


def lay_out(
    scorer: Scorer,
    products: InnerProducts,
    tree: Tree,
    proxies: Ints,
    penalties: Floats,
    new: NewVectors = NO_NEW_VECTORS,
) -> Layout:
    """For a `tree` with the scorer's inner nodes, whose leaves score as their proxies unless `new`."""
    inner, codes, biases = sum(tree.sizes[:-1]), products.codes, products.biases
    item_rows = np.empty(scorer.tree.item_count, np.int32)
    item_rows[scorer.tree.children[-1].values] = np.arange(inner, inner + len(item_rows))
    nodes = np.empty(sum(tree.sizes), NODE)
    nodes["index"] = np.concatenate([children.values for children in tree.children])
    nodes["row"] = np.concatenate([np.arange(inner), item_rows[proxies[nodes["index"][inner:]]]])
    nodes["step"] = codes.steps[nodes["row"]]
    nodes["bias"] = tree.by_slot([*biases[:-1], biases[-1][proxies] - penalties])
    digits = read_only(codes.digits).view([("digits", np.int8, codes.digits.shape[1:])])[:, 0]
    new_places = np.full(len(nodes) if len(new.items) else 0, -1, np.int32)
    new_places[tree.slots[-1][new.items]] = np.arange(len(new.items))
    vectors = read_only(scorer.item_vectors)
    return Layout(nodes, tree.child_ranges, digits, vectors, proxies, read_only(new.rows), new_places)
