"""Changes over a base are felt at once, and the next base is what a fresh start would build."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes import Indexes, look_alikes
from matchtree_core.indexes.filters import Filters
from matchtree_core.indexes.node_categories import node_categories
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.overlay import OverlaidInverse, OverlaidRows
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.tags import TagBundle, TagInputs, TagModel
from matchtree_core.models.tree import Tree
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.pipeline.lookup import look_up
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import NewQuery, Query, SimilarQuery, TagsQuery, TrendingQuery
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import UserRecord
from matchtree_core.search.eligibility import Eligibility
from matchtree_core.search.signals import Signals
from matchtree_core.search.top_k import Search
from tests.support.changing_shops import CATEGORIES, IDS, TAGS, TRAINED, after, random_changes, random_shop
from tests.support.models import ids_in, pipeline_of, user_of
from tests.support.noisy_shops import assert_same_list, some
from tests.support.strategies import generators, quickly

pytestmark = pytest.mark.usefixtures("small_trees_are_searched_like_large_ones")


def following(pipeline, catalogue):
    return pipeline.following(pipeline.indexes.popular.following(catalogue))


def changed_shop(rng, beam=100):
    """Returns a pipeline with changes over its base, the same catalogue merged, and the models."""
    records, models = random_shop(rng, IDS[:62])
    live = Pipeline.of(after(Catalogue(), records), models, beam)
    catalogue = after(Catalogue(), records)
    for _ in range(3):
        changes = random_changes(rng, [*rng.choice(TRAINED, 3, replace=False), *some(rng, IDS[48:], 0.2)])
        catalogue = after(catalogue, changes).merged()
        live = following(live, after(live.indexes.catalogue, changes))
    assert live.indexes.catalogue.base.size == 62
    return live, catalogue, models


def random_filters(rng):
    return {
        "category": some(rng, CATEGORIES, 0.1),
        "exclude_category": some(rng, CATEGORIES, 0.1),
        "label": some(rng, ["brand:acme"], 0.2),
        "range": some(rng, ["price:2..6"], 0.2),
        "available": rng.random() < 0.8,
        "exclude": some(rng, IDS, 0.1),
    }


def products(pipeline, query, user):
    items = pipeline.run(query, user).items
    groups = pipeline.indexes.catalogue.groups.names_of(items)
    return sorted(str(group or item) for group, item in zip(groups, items.tolist(), strict=True))


@settings(quickly, max_examples=12)
@given(generators)
def test_filters_and_shared_lists_follow_every_change_with_no_pass_over_a_column(rng):
    live, catalogue, models = changed_shop(rng)
    fresh = Pipeline.of(catalogue, models, 100)
    user = user_of(*rng.choice(TRAINED, 3).tolist())
    with pytest.MonkeyPatch.context() as guard:
        for kind in OverlaidRows, OverlaidInverse:
            guard.setattr(kind, "whole", property(lambda _: pytest.fail("an overlay was merged")))
        record = ItemRecord("one more", available=False, deleted=True)
        live = following(live, live.indexes.catalogue.with_items([record]))
        for filters in (random_filters(rng) for _ in range(3)):
            for query in (
                Query(k=100, **filters),
                Query(k=100, **filters, boost=[{"range": ["price:..3"], "by": 2}]),
                SimilarQuery(k=100, item_id=TRAINED[0], **filters),
                TagsQuery(k=100, tag=TAGS[:1], **filters),
                TrendingQuery(k=100, **filters),
            ):
                assert products(live, query, user) == products(fresh, query, user)
            query = NewQuery(k=5, cursor=fresh.run(NewQuery(k=3, **filters)).reply()["next"], **filters)
            assert ids_in(live.run(query)) == ids_in(fresh.run(query))
            assert_same_list(live.run(Query(k=5, **filters)), fresh.run(Query(k=5, **filters)))


@settings(quickly, max_examples=12)
@given(generators)
def test_what_steers_the_beam_over_changes_is_as_if_computed_afresh(rng):
    index = changed_shop(rng)[0].indexes.tree
    catalogue = index.catalogue.merged()
    tree = index.searchable.tree
    wanted = look_up(Query(**random_filters(rng)), UserRecord(), Catalogue(), None, ()).filters.shared
    got = index.filters.eligibility(Filters(wanted))
    afresh = Eligibility.of(tree, wanted.passing(catalogue))
    assert (got.count, got.open_slots.tolist()) == (afresh.count, afresh.open_slots.tolist())

    ours = index.searchable.signals
    base = index.base.searchable
    placed = np.arange(tree.placed_count)
    assert np.array_equal(ours.usage, index.item_map.usage(ours.weights.usage, np.arange(catalogue.size)))
    with patch.object(Activity, "by_category", lambda *_: base.signals.by_category):
        categories = [
            *node_categories(base.tree, index.base.catalogue.categories)[:-1],
            ours.categories[placed],
        ]
        activity = Activity(catalogue.activity.rows.take(placed))
        theirs = Signals.of(ours.weights, base.tree, base.signals.usage, activity, categories)
    slots = len(theirs.slot_trend)
    shift = ours.slot_trend[:slots] - theirs.slot_trend
    shift[tree.slots[-1][placed]] += ours.scale * (ours.usage[placed] - base.signals.usage)
    assert np.ptp(shift) < 1e-4
    assert np.allclose(ours.features_of(placed), theirs.features_of(placed), atol=1e-5)
    assert np.array_equal(ours.slot_categories[:slots], theirs.slot_categories)


@settings(quickly, max_examples=12)
@given(generators)
def test_changes_over_one_base_give_the_same_lists_in_whatever_steps_they_came(rng):
    stepwise, _, models = changed_shop(rng, beam=2)
    catalogue = stepwise.indexes.catalogue
    at_once = Pipeline(Indexes.of(PopularIndex.of(catalogue.base).following(catalogue), models), 2)
    assert places(stepwise) == places(at_once)
    user = user_of(*rng.choice(IDS[:62], 3).tolist())
    for query in Query(k=100), SimilarQuery(k=100, item_id=IDS[50]), NewQuery(k=9):
        assert_same_list(stepwise.run(query, user), at_once.run(query, user))


@settings(quickly, max_examples=12)
@given(generators)
def test_the_compiled_search_scores_added_and_moved_items_as_the_plain_one_does(rng):
    live, *_ = changed_shop(rng)
    query = Query(k=100, exclude=some(rng, IDS, 0.1))
    user = user_of(*rng.choice(IDS[:62], 3).tolist())
    with patch("matchtree_core.search.plain.search", lambda *_: pytest.fail("the compiled search gave up")):
        compiled = live.run(query, user)
    with patch.object(Search, "_descend_compiled", lambda *_: None):
        assert_same_list(compiled, live.run(query, user))


def test_the_batched_search_finds_the_loose_leaves():
    live, *_ = changed_shop(np.random.default_rng(1))
    query = Query(k=40, available=False)
    user = user_of(TRAINED[0])
    (answer,) = live.batched_on("cpu").run_many([(query, user)])
    assert np.isin(answer.items, live.indexes.tree.searchable.tree.loose).any()
    assert_same_list(answer, live.run(query, user))


def served(pipeline, query, user):
    """Returns the scores of a list, and its items but for those that tie with the last."""
    answer = pipeline.run(query, user)
    scores = answer.scores
    pairs = zip(ids_in(answer), scores.tolist(), strict=True)
    return scores.tolist(), {each: score for each, score in pairs if score > scores[-1] + 1e-4}


def places(pipeline):
    """Returns, by id and name, whatever steers a beam: a narrow list would seldom show a difference in it."""
    tree = pipeline.indexes.tree
    tags = pipeline.indexes.tags
    names = [*tree.catalogue.categories.names.ids, None]
    items = tree.catalogue.known(IDS)
    return (
        tree.item_map.proxies[items].tolist(),
        tree.searchable.tree.parents[-1][items].tolist(),
        tree.searchable.vectors_of(items).round(4).tolist(),
        np.take(names, tree.searchable.signals.slot_categories[: tree.searchable.tree.starts[-1]]).tolist(),
        tags.filters.tree.parents[-1][items[tags.leaves.tagged[items]]].tolist(),
        [level.tolist() for level in tags.popularity[:-1]],
    )


@settings(quickly, max_examples=30)
@given(generators, st.sampled_from([4, 1024]))
def test_replicas_agree_once_each_has_merged_its_changes(rng, counted):
    records, models = random_shop(rng, TRAINED[: rng.choice([45, 48, 48])])
    state = {(type(each), each.item_id): each for each in records}
    with patch.object(look_alikes, "_COUNTED", counted):
        running = Pipeline.of(after(Catalogue(), records), models, 1)
        for _ in range(rng.integers(1, 8)):
            changes = random_changes(rng, some(rng, IDS, rng.choice([0.02, 0.2])))
            state |= {(type(each), each.item_id): each for each in changes}
            catalogue = after(running.indexes.catalogue, changes)
            running = following(running, catalogue.merged() if rng.random() < 0.2 else catalogue)
        running = following(running, running.indexes.catalogue.merged())
        fresh = Pipeline.of(after(Catalogue(), rng.permutation(list(state.values())).tolist()), models, 1)

    assert places(running) == places(fresh)
    assert not len(running.indexes.tree.searchable.tree.loose)
    for item_id in rng.choice(running.indexes.catalogue.items.ids, 2).tolist():
        user = user_of(*some(rng, IDS, 0.1), item_id)
        for query in (
            Query(k=4),
            SimilarQuery(k=4, item_id=item_id),
            TagsQuery(k=4, tag=[rng.choice(TAGS)]),
            NewQuery(k=4),
        ):
            for ours, theirs in zip(served(running, query, user), served(fresh, query, user), strict=True):
                assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_category_that_is_newer_than_the_base_does_not_displace_an_items_own():
    base = Catalogue().with_items([ItemRecord(each, ["mugs"]) for each in "abc"])
    _ = base.categories.members
    categories = base.with_items([ItemRecord("a", ["sale", "mugs"])]).categories
    assert categories.names.ids_of(categories.specific[0]) == ["mugs"]


@pytest.mark.parametrize("merged", [False, True])
def test_the_tag_search_finds_an_item_by_its_present_tags(merged):
    ids = [f"{tag}{n}" for tag in TAGS for n in range(6)]
    layer = np.eye(6, dtype=np.float32), np.zeros(6, np.float32)
    model = TagModel(TagInputs({tag: tag for tag in TAGS}, [], None), [layer], 1, 0)
    bundle = TagBundle(model, Vocabulary(ids), Tree.balanced(np.arange(36), 6), [layer[0]])
    base = Catalogue().with_items([ItemRecord(each, tags=[each[0]]) for each in ids])
    later = base.with_items([ItemRecord("u0", tags=["z"]), ItemRecord("new", tags=["z"])])
    shop = following(pipeline_of(None, base, bundle, beam=1), later.merged() if merged else later)
    if merged:
        assert shop.indexes.tags.filters.tree.parents[-1][[0, -1]].tolist() == [5, 5]
    assert set(ids_in(shop.run(TagsQuery(k=8, tag=["z"])))) == {*ids[-6:], "u0", "new"}
