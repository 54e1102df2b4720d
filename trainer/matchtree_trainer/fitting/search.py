"""The last step for a tree model: relearn its tree for the search, and measure the beams that it needs."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchtree_core.indexes.filters import Filters
from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.models.version import all_finite
from matchtree_core.pipeline.lookup import look_up
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import DEFAULT_BEAM, Settings
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.plain import MEASURED_K, Found
from matchtree_core.search.searchable import Searchable, UserInputs
from matchtree_core.search.top_k import Scoring, top_k
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.trees import regrouped

BEAMS = [round(50 * 2 ** (step / 4)) for step in range(25)]
"""Those that a model may be given, from 50 to 3,200."""
_EXACT_BEAM = 4 * BEAMS[-1]
"""Reaches every item of up to 100,000 or so, and stands in for that among more."""
_FEWEST_MEASURED = 50
_MOST_MEASURED = 300
_FEWEST_FITTED = 6000
_ITEMS_A_USER = 50
"""The tree is relearnt on that many users, or on one for so many items, if the log has them."""
_SIMILAR_LISTS = 50
_GIVEN_ITEMS = (1, 3)
"""Similar items are measured on that many lists, for each of these numbers of random items."""
_ROUNDING = 1e-5


class Tuning(NamedTuple):
    model: TreeModel
    untuned_beam: int | None
    """What the tree of training needs for the same overlap."""


def tuned_for_search(model: TreeModel, dataset: Dataset, settings: Settings) -> Tuning:
    """Relearns the tree and measures the beams, unless the default beam holds the whole tree.

    No item's score changes.
    """
    measured = min(len(dataset.user_ids) // 2, _MOST_MEASURED)
    rng = np.random.default_rng(settings.seed)
    small = max(model.scorer.tree.sizes[:-1], default=0) <= DEFAULT_BEAM or measured < _FEWEST_MEASURED
    published = settings.preset == "paper" and settings.scorer != "sequence"
    if small or published or not all_finite(model.scorer.arrays):  # The gate reports the last.
        return Tuning(model, None)
    index = TreeIndex.of(model, dataset.catalogue_after(dataset.timeline))
    relearn = bool(index.searchable.compiled) and settings.tree == "learnt"
    fitted = max(_FEWEST_FITTED, dataset.item_count // _ITEMS_A_USER) if relearn else 0
    drawn = rng.permutation(len(dataset.user_ids))[: measured + fitted]
    records = replace(dataset, history_events=settings.history_events).histories(dataset.timeline, drawn)
    requests = (look_up(Query(), each, index.catalogue, None, ()) for each in records)
    users = [inputs for request in requests if (inputs := request.inputs_for(index))]

    def users_beam(searchable: Searchable) -> int:
        scorings = [searchable.scoring(user) for user in users[:measured]]
        return narrowest_beam(searchable, scorings, settings.beam_overlap)

    beam = untuned_beam = users_beam(index.searchable)
    if relearn and users[measured:]:
        relearnt = TreeIndex.of(_relearnt(model, index.searchable, users[measured:], rng), index.catalogue)
        if (relearnt_beam := users_beam(relearnt.searchable)) <= untuned_beam:
            index = relearnt
            beam = relearnt_beam
    beams = similar_beams(index, settings.beam_overlap, rng)
    tuned = replace(index.model, beam=beam, similar_beams=beams, stored_directions=index.model.directions)
    return Tuning(tuned, untuned_beam)


def similar_beams(index: TreeIndex, overlap: float, rng: np.random.Generator) -> list[int]:
    """Measures the beam for the items that are like one item, and like several."""
    items = np.flatnonzero(index.item_map.readable >= 0)
    beams = []
    for count in _GIVEN_ITEMS:
        scorings = [
            index.similarity(given, Filters()) for given in rng.choice(items, (_SIMILAR_LISTS, count))
        ]
        beams.append(narrowest_beam(index.searchable, [*filter(None, scorings)], overlap))
    return beams


def _relearnt(
    model: TreeModel, searchable: Searchable, users: Sequence[UserInputs], rng: np.random.Generator
) -> TreeModel:
    assert searchable.compiled
    products = searchable.compiled[0]
    vectors = np.array([products.user_vector(user.history) for user in users])
    found = best_items(searchable, map(searchable.by_vector, vectors), DEFAULT_BEAM)
    lists = np.array([each.items for each in found])
    scorer = regrouped(model.scorer, products, vectors, searchable.proxies[lists], rng)
    return replace(model, scorer=scorer, stored_directions=None)


def best_items(model: Searchable, scorings: Iterable[Scoring], beam: int) -> list[Found]:
    everything = Eligibility.of(model.tree, np.ones(model.tree.item_count, bool))
    return [top_k(scoring, everything, beam, MEASURED_K) for scoring in scorings]


def narrowest_beam(model: Searchable, scorings: Sequence[Scoring], overlap: float) -> int:
    """Returns the first of `BEAMS` that finds this share of the best items, ties too, or else the last."""
    exact = best_items(model, scorings, _EXACT_BEAM)

    def suffices(beam: int) -> bool:
        pairs = zip(best_items(model, scorings, beam), exact, strict=True)
        shares = [(found.scores >= top.scores[-1] - _ROUNDING).sum() / len(top.items) for found, top in pairs]
        return bool(np.mean(shares) >= overlap)

    return BEAMS[bisect_left(BEAMS, True, hi=len(BEAMS) - 1, key=suffices)]


def beam_recall(pipeline: Pipeline, queries: Sequence[tuple[Query, UserRecord]]) -> list[dict[str, float]]:
    """Measures on each level what share of the exhaustive top k the beam still holds."""
    assert pipeline.indexes.tree
    tree = pipeline.indexes.tree.searchable.tree
    exhaustive = replace(pipeline, beam=tree.item_count)
    shares = []
    for query, user in queries:
        found = pipeline.run(query, user)
        exact = exhaustive.run(query, user)
        if found.source == "tree" and len(exact.items):
            # A small catalogue is scored exhaustively, and has no beam to lose anything.
            beams = [*(found.passes[0].search.beams or map(np.arange, tree.sizes[:-1])), found.items]
            wanted = tree.ancestors(exact.items)
            shares.append([np.isin(nodes, beam).mean() for nodes, beam in zip(wanted, beams, strict=True)])
    means = np.mean(shares, axis=0).tolist() if shares else []
    return [{"level": level, "nodes": tree.sizes[level], "recall": mean} for level, mean in enumerate(means)]
