"""One search as the console draws it: each level's counts, and a few of its nodes by name."""

from typing import Any

import numpy as np

from matchtree_core.models.arrays import Ints
from matchtree_core.models.tree import Tree
from matchtree_core.schema.queries import Query
from matchtree_core.schema.records import UserRecord
from matchtree_core.serving.indexes.catalogue import Catalogue
from matchtree_core.serving.pipeline import Pipeline
from matchtree_core.serving.trace import Trace

SHOWN = {"kept": 5, "pruned": 2, "filtered": 1}
"""How many nodes of each outcome a level shows."""
ITEMS_SHOWN = 8
_ITEMS_SAMPLED = 64
_NAMES = 2
_NAMED_SHARE = 0.2


def draw_search(pipeline: Pipeline, query: Query, stored: UserRecord) -> dict[str, Any] | None:
    """None when the tree does not answer. Under `max_per_category`, this is the first pass."""
    trace = Trace()
    answer = pipeline.run(
        query.model_copy(update={"max_per_category": None, "explain": False}), stored, trace
    )
    (source, found, _), index = answer.sections[0], pipeline.indexes.tree
    if source != "tree" or not index:
        return None
    tree, catalogue, beams = index.searchable.tree, index.catalogue, trace.searches[0].beams
    eligibility = index.filters.eligibility(answer.request.filters)
    whole = None if beams else eligibility.listed
    paths = tree.ancestors(found.items)
    if whole is not None:
        beams = [np.unique(nodes) for nodes in tree.ancestors(whole)[:-1]]

    levels = []
    above = shown_above = np.zeros(1, np.int64)
    for level, beam in enumerate([*beams, found.items]):
        is_leaf = level == tree.leaf_level
        offered = tree.children[level].take(above).values
        # The compiled search meets a request's own exclusions only among the items.
        kept = eligibility.keep(level, beam)
        eligible = eligibility.keep(level, offered) if whole is None else whole if is_leaf else kept
        outcomes = {
            "kept": kept,
            "pruned": np.setdiff1d(eligible, kept),
            "filtered": np.setdiff1d(offered, eligible),
        }
        if is_leaf:
            shown = {"kept": kept[:ITEMS_SHOWN]}
        else:
            shown = {
                outcome: _worth_showing(nodes, tree.parents[level], shown_above, paths[level])[
                    : SHOWN[outcome]
                ]
                for outcome, nodes in outcomes.items()
            }
        nodes = [
            {
                "node": node,
                # A live signal can lift an item of the user's own that the beam did not reach.
                "parent": int(tree.parents[level][node]) if node in offered else None,
                "outcome": outcome,
                "candidates": int((paths[level] == node).sum()),
                **_name(catalogue, _sample_items(tree, level, node)),
            }
            for outcome, chosen in shown.items()
            for node in chosen.tolist()
        ]
        levels.append({"size": tree.sizes[level], "nodes": nodes} | {f: len(n) for f, n in outcomes.items()})
        above, shown_above = kept, shown["kept"]
    return {"levels": levels, "eligible": eligibility.count, "scored_whole": whole is not None}


def _worth_showing(nodes: Ints, parents: Ints, shown_above: Ints, path: Ints) -> Ints:
    """First the nodes above the best candidates, then those whose parent is drawn."""
    best_rank = {node: rank for rank, node in reversed(list(enumerate(path.tolist())))}
    ranks = [best_rank.get(node, len(path)) for node in nodes.tolist()]
    return nodes[np.lexsort((~np.isin(parents[nodes], shown_above), ranks))]


def _sample_items(tree: Tree, level: int, node: int) -> Ints:
    """Spread evenly under the node, so that the cost does not grow with its subtree."""
    nodes = np.array([node])
    for below in tree.children[level + 1 :]:
        nodes = below.take(nodes).values
        if len(nodes) > _ITEMS_SAMPLED:
            nodes = nodes[np.arange(_ITEMS_SAMPLED) * len(nodes) // _ITEMS_SAMPLED]
    return nodes


def _name(catalogue: Catalogue, items: Ints) -> dict[str, Any]:
    """The categories that set these items apart from the rest, and the most popular of them.

    `mixed` says that many of the items are in none of those categories.
    """
    categories = catalogue.categories
    names: list[str] = []
    unnamed = items
    while len(names) < _NAMES:
        rows = categories.rows.take(unnamed)
        each, counts = np.unique(rows.values, return_counts=True)
        members = categories.members.lengths_of(each)
        tf_idf = counts * np.log(catalogue.size / members) * (counts >= _NAMED_SHARE * len(items))
        if tf_idf.max(initial=0) <= 0:
            break
        best = each[tf_idf.argmax()]
        names.append(categories.names.ids[best])
        unnamed = np.delete(unnamed, rows.owners[rows.values == best])
    example = items[catalogue.activity.popularity[items].argmax()] if len(items) else None
    return {
        "categories": names,
        "mixed": len(unnamed) > _NAMED_SHARE * len(items),
        "item_id": None if example is None else catalogue.items.ids[example],
    }
