"""The compiled search against the plain one."""

import gc
import signal
from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchtree_core.models.node_vectors import Codes
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.queries import Query
from matchtree_core.search import compiled, plain, selection
from matchtree_core.search.scoring import Affinity, Terms, TermTable
from matchtree_core.search.top_k import Search, top_k
from matchtree_service.model_loader import warm_up
from tests.support.models import user_of
from tests.support.noisy_shops import assert_same_searches, changed, noisy_scorer, random_query, random_shop
from tests.support.strategies import generators, quickly, uneven_tree


def shop_of(rng, tree, **options):
    return replace(random_shop(rng, "sequence", tree, "cpu", **options), batched=None)


def keep_best(slots, scores, wanted):
    keys = np.empty(len(scores) + selection.PADDING, np.int32)
    return selection.keep_best(slots, scores.view(np.int32), wanted, keys)


def run_plainly(pipeline, *asked):
    with patch.object(Search, "_descend_compiled", return_value=None):
        return pipeline.run(*asked)


def run_compiled(pipeline, *asked):
    """The plain search would hide a compiled one that runs short, so here it is an error."""
    with patch.object(plain, "search", side_effect=AssertionError("The compiled search ran short.")):
        return pipeline.run(*asked)


@settings(quickly, max_examples=15)
@given(generators, st.booleans())
def test_a_beam_that_prunes_nothing_gives_the_plain_list(rng, signals):
    first = shop_of(rng, uneven_tree(rng, 150), signals=signals, beam=1000)
    for pipeline in (first, changed(rng, first)):
        for _ in range(6):
            asked = random_query(rng, pipeline.indexes.catalogue.items.ids)
            assert_same_searches(run_compiled(pipeline, *asked), run_plainly(pipeline, *asked))


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    return shop_of(rng, Tree.balanced(rng.permutation(3000), 6), taper=0.5, beam=40)


def test_a_beam_that_runs_short_is_widened_within_the_compiled_search(large):
    search = large.run(Query(), user_of("i1")).passes[0].search
    assert len(top_k(search.scoring, search.eligibility, 5, 200).items) == 200


def test_a_beam_that_exclusions_empty_is_left_to_the_plain_search(large):
    search = large.run(Query(), user_of("i1")).passes[0].search
    tree = search.eligibility.tree
    *_, beams = search.scoring.compiled.best(search.eligibility, plain.beam_widths(search.eligibility, 1), 1)
    scoring = replace(search.scoring, terms=None)
    eligibility = replace(search.eligibility, excluded=np.sort(tree.children[-1].take(beams[-1]).values))
    assert not len(scoring.compiled.best(eligibility, plain.beam_widths(eligibility, 1), 1)[0].items)
    (item,) = top_k(scoring, eligibility, 1, 1).items
    assert item not in eligibility.excluded


def test_excluding_the_best_items_brings_the_next_ones(large):
    search = large.run(Query(), user_of("i1")).passes[0].search
    best = top_k(search.scoring, search.eligibility, 3000, 350).items
    with patch.object(plain, "search", side_effect=AssertionError("The compiled search ran short.")):
        rest = top_k(search.scoring, search.eligibility.without(best[:300]), 3000, 50).items
    assert rest.tolist() == best[300:].tolist()


def test_a_narrow_beam_differs_from_the_plain_one_only_by_rounding(large):
    overlaps = []
    for item_id in large.indexes.catalogue.items.ids[:40]:
        asked = Query(k=20), user_of(item_id)
        answers = run_compiled(large, *asked), run_plainly(large, *asked)
        beams = [[*answer.passes[0].search.beams, answer.items] for answer in answers]
        assert list(map(len, beams[0])) == list(map(len, beams[1]))
        overlaps.append([np.isin(ours, theirs).mean() for ours, theirs in zip(*beams, strict=True)])
    assert np.mean(overlaps, axis=0).min() > 0.97
    # Saved, loaded or changed, every index of one width must use the code that the warm-up compiled.
    widths = [layout[2].dtype.size for layout, *_ in compiled.descend.__wrapped__.signatures]
    assert len(widths) == len(set(widths))


@quickly
@given(generators)
def test_the_terms_add_up_as_their_formula_says(rng):
    tree = uneven_tree(rng, 30)
    trend, boost = rng.normal(size=(2, sum(tree.sizes))).astype("f")
    categories = rng.integers(-1, 4, size=(len(trend), 3), dtype=np.int32)
    affinity = Affinity(np.append(rng.normal(size=4), 0).astype("f"), categories)
    terms = Terms(tree, 1.5, {"trend": TermTable(trend, 0.25), "boost": TermTable(boost)}, affinity)
    for level, slots in enumerate(tree.slots):
        scores = rng.normal(size=len(slots))
        liking = affinity.values[categories[slots]]
        mean = liking.sum(axis=1) / np.maximum((categories[slots] >= 0).sum(axis=1), 1)
        category = mean if level == tree.leaf_level else liking.max(axis=1)
        expected = 1.5 * scores + 0.25 * trend[slots] + boost[slots] + category
        np.testing.assert_allclose(terms.added_to(scores, level, np.arange(len(slots))), expected, atol=1e-5)


@quickly
@given(
    st.lists(st.floats(-1e6, 1e6, width=32) | st.sampled_from([0.0, 1.0]), max_size=60), st.integers(1, 70)
)
def test_the_cut_keeps_the_best(scores, wanted):
    scores, slots = np.array(scores, np.float32), np.arange(len(scores), dtype=np.int32)
    kept = slots[: keep_best(slots, scores, wanted)]
    assert len(set(kept.tolist())) == min(wanted, len(scores))
    np.testing.assert_allclose(np.sort(scores[kept]), np.sort(scores)[-wanted:], atol=1e-20)


@quickly
@given(st.lists(st.sampled_from([-2.0, 0.5, 1.0, np.inf, -np.inf]), max_size=140), st.integers(1, 150))
def test_ranking_gives_each_item_once_with_its_score_however_many_tie(scores, wanted):
    scores = np.array(scores, np.float32)
    items, ranked = selection.ranked(np.arange(len(scores)), scores, wanted)
    assert ranked.tolist() == scores[items].tolist() == sorted(scores, reverse=True)[:wanted]
    assert len(set(items.tolist())) == len(items)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 50])
def test_scores_that_are_not_finite_still_give_distinct_slots(fault, place):
    scores, slots = np.linspace(0, 1, 100, dtype=np.float32), np.arange(100, dtype=np.int32)
    scores[place] = fault
    assert len(set(slots[: keep_best(slots, scores, 10)].tolist()) & set(range(100))) == 10


@quickly
@given(generators, st.integers(1, 70))
def test_codes_are_within_half_a_step(rng, width):
    tree = uneven_tree(rng, 40)
    levels = [
        rng.normal(size=(size, width)).astype("f") * rng.integers(3, size=(size, 1)) for size in tree.sizes
    ]
    digits, steps = Codes.of(tree, levels)
    errors = np.abs(digits[:, :width] * steps[:, None] - tree.by_slot(levels))
    assert (errors <= 0.501 * steps[:, None]).all() and not digits[:, width:].any()


def test_the_warm_up_compiles_the_kernel_for_a_catalogue_that_does_not_need_it_yet(monkeypatch):
    monkeypatch.setattr("matchtree_core.search.eligibility.EXHAUSTIVE_UP_TO", 1024)
    monkeypatch.setattr("matchtree_core.search.compiled.descend", spy := Mock(wraps=compiled.descend))
    warm_up(random_shop(np.random.default_rng(0), "sequence", Tree.balanced(np.arange(20), 4), "cpu"))
    spy.assert_called_once()


@pytest.mark.parametrize("branching", [2, 3, 8, 32])
def test_the_beam_tapers_more_slowly_than_the_tree_narrows(branching):
    """Otherwise the narrow beam near the root would decide everything."""
    scorer = noisy_scorer(np.random.default_rng(0), "sequence", Tree.balanced(np.arange(2**15), branching), 0)
    assert 1.5 / branching < scorer.taper < 1


def test_an_interrupt_during_a_search_stays_an_interrupt(large):
    query = Query(k=20)
    user = user_of(*large.indexes.catalogue.items.ids[:30])
    large.run(query, user)
    gc.collect()  # Python drops an interrupt that lands in the finaliser of another test's garbage.
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                for _ in range(10_000):
                    large.run(query, user)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
