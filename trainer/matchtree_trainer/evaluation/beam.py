"""What the beam loses, level by level, against scoring every item."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from matchtree_core.schema.queries import Query
from matchtree_core.schema.records import UserRecord
from matchtree_core.serving.pipeline import Pipeline
from matchtree_core.serving.trace import Trace


def beam_recall(pipeline: Pipeline, queries: Sequence[tuple[Query, UserRecord]]) -> list[dict[str, float]]:
    """By level: the share of the exhaustive top k that lies under the beam, or at last in the list."""
    assert pipeline.indexes.tree
    tree = pipeline.indexes.tree.searchable.tree
    exhaustive, shares = replace(pipeline, beam=tree.item_count), []
    for query, user in queries:
        trace = Trace()
        found, exact = pipeline.run(query, user, trace), exhaustive.run(query, user)
        if found.sections[0].source == "tree" and len(exact.items):
            # A small catalogue is scored exhaustively, and has no beam to lose anything.
            beams = [*(trace.searches[0].beams or map(np.arange, tree.sizes[:-1])), found.items]
            wanted = tree.ancestors(exact.items)
            shares.append([np.isin(nodes, beam).mean() for nodes, beam in zip(wanted, beams, strict=True)])
    means = np.mean(shares, axis=0).tolist() if shares else []
    return [{"level": level, "nodes": tree.sizes[level], "recall": mean} for level, mean in enumerate(means)]
