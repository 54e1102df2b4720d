from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchtree_core.models.tree import Tree
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.pipeline.queries import Query, SimilarQuery
from matchtree_core.schema.settings import Settings
from matchtree_trainer import trees as regrouping
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.fitting import search
from matchtree_trainer.fitting.search import tuned_for_search
from tests.support.models import START, log_of, model_of, pipeline_of, user_of
from tests.support.strategies import generators, quickly, uneven_tree

ITEMS = 5000
USERS = 400


@pytest.fixture(scope="module")
def shop():
    """A model on a random tree. Only the first items have users, so the others make new ones."""
    rng = np.random.default_rng(0)
    ids = [f"{item:04}" for item in range(ITEMS)]
    log = log_of({"user_id": each, "item_id": each, "timestamp": START} for each in ids[:USERS])
    vectors = rng.normal(size=(ITEMS, 8)).astype(np.float32)
    return model_of(ids, vectors, Tree.balanced(rng.permutation(ITEMS), 6)), Dataset.of(log, [], {}, ids)


@pytest.fixture(scope="module")
def tuning(shop):
    return tuned_for_search(*shop, Settings(beam_overlap=0.98))


def served(model, dataset, beam=None):
    return pipeline_of(model, dataset.catalogue_after(dataset.timeline), beam=beam)


def width(pipeline, **query):
    return len(pipeline.run(Query(**query), user_of("4000")).passes[0].search.beams[-1])


def test_a_far_narrower_beam_finds_the_overlap_asked_for_with_the_same_scores(shop, tuning):
    model, dataset = shop
    stored = TreeModel.restore(tuning.model.config(), tuning.model.arrays())
    assert 2 * stored.beam < tuning.untuned_beam
    tuned = served(stored, dataset)
    exhaustive = served(model, dataset, ITEMS)
    shares = []
    for item in range(ITEMS - 40, ITEMS):
        found, exact = (each.run(Query(k=200), user_of(str(item))) for each in (tuned, exhaustive))
        _, ours, theirs = np.intersect1d(found.items, exact.items, return_indices=True)
        np.testing.assert_allclose(found.scores[ours], exact.scores[theirs], atol=1e-4)
        shares.append(len(ours) / 200)
    assert 0.97 < np.mean(shares) < 0.999


@pytest.mark.parametrize("count", [1, 3])
def test_similar_items_get_the_beam_that_they_need(shop, tuning, count):
    stored = TreeModel.restore(tuning.model.config(), tuning.model.arrays())
    tuned, exhaustive = (served(stored, shop[1], beam) for beam in (None, ITEMS))
    shares = []
    for item_ids in np.arange(1000, 1000 + 20 * count).astype(str).reshape(-1, count).tolist():
        found, exact = (each.run(SimilarQuery(item_id=item_ids, k=200)) for each in (tuned, exhaustive))
        assert found.passes[0].search.beam == stored.similar_beams[count > 1]
        shares.append(np.isin(exact.items, found.items).mean())
    assert 0.96 < np.mean(shares) < 0.999


def test_a_given_beam_overrides_the_measured_one_and_a_model_without_one_gets_400(shop, tuning):
    model = replace(tuning.model, beam=60)
    dataset = shop[1]
    assert [width(served(model, dataset), k=k) for k in (10, 200, 600)] == [60, 60, 180]
    assert [width(served(model, dataset, 90), k=k) for k in (10, 200)] == [90, 200]
    assert width(served(replace(model, beam=None), dataset), k=10) == 400


def test_a_measured_beam_that_reaches_too_few_items_still_fills_the_list(shop, tuning):
    answer = served(replace(tuning.model, beam=5), shop[1]).run(Query(k=200), user_of("4000"))
    assert len(set(answer.items.tolist())) == 200


def test_a_tree_that_is_fixed_or_better_than_the_relearnt_one_stays(shop, tuning, monkeypatch):
    model, dataset = shop
    monkeypatch.setattr(search, "_MOST_MEASURED", 50)
    fixed = tuned_for_search(model, dataset, Settings(tree="random")).model
    assert fixed.scorer is model.scorer and fixed.beam > 400
    monkeypatch.setattr(search, "regrouped", lambda *_: model.scorer)
    assert tuned_for_search(tuning.model, dataset, Settings()).model.scorer is tuning.model.scorer


@settings(quickly, max_examples=20)
@given(generators, st.integers(1, 200), st.integers(2, 300), st.booleans())
def test_regrouping_keeps_every_item_and_the_depth(rng, items, region, all_alike):
    vectors = rng.normal(size=(items, 4)).astype(np.float32) * (not all_alike)
    scorer = model_of([], vectors, uneven_tree(rng, items)).scorer
    users = rng.normal(size=(5, 4)).astype(np.float32)
    lists = np.argsort(-users @ vectors.T)[:, :3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regrouping, "_REGION", region)
        relearnt = regrouping.regrouped(scorer, scorer.inner_products(), users, lists, rng)
    nodes = np.zeros(1, int)
    for children, biases in zip(relearnt.tree.children, relearnt.biases, strict=True):
        nodes = children.take(nodes).values
        assert np.isfinite(biases[nodes]).all()
    assert sorted(nodes) == list(range(items)) and relearnt.tree.leaf_level == scorer.tree.leaf_level
    assert relearnt.item_vectors is scorer.item_vectors
