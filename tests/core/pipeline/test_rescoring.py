"""The re-scorer, with weights of noise: what it may not change, and its features against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models import rescorer_features
from matchtree_core.models.arrays import Ragged, unit
from matchtree_core.models.repeats import Repeats
from matchtree_core.models.rescorer import Neighbours
from matchtree_core.models.rescorer_features import COLUMNS
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.encoding import encode
from matchtree_core.pipeline.queries import AgainQuery, Query, RankQuery
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS, ItemActivity
from matchtree_core.search.plain import Found
from tests.support.models import ids_in, user_of
from tests.support.noisy_shops import assert_same_list, changed, random_query, random_shop
from tests.support.strategies import generators, quickly, uneven_tree

USER = user_of("i1", "i2", "i3", start=9 * DAY_MS)


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    return changed(rng, random_shop(rng, "sequence", Tree.balanced(np.arange(1500), 8), "cpu", rescored=True))


def scores_in(answer):
    return dict(zip(ids_in(answer), answer.scores.tolist(), strict=True))


def test_an_items_score_is_the_same_in_every_list(shop):
    whole = scores_in(shop.run(Query(k=100), USER))
    assert ids_in(shop.run(Query(k=5), USER)) == list(whole)[:5]
    ranked = scores_in(shop.run(RankQuery(item_id=list(whole)[::7]), USER))
    assert ranked == pytest.approx({each: whole[each] for each in list(whole)[::7]}, abs=1e-4)


def test_a_new_item_gets_the_usual_correction_as_it_gains_users(shop):
    def corrections(users):
        catalogue = shop.indexes.catalogue.with_items([ItemRecord("launched")])
        catalogue = catalogue.with_activity([ItemActivity("launched", {9: users})])
        later = shop.following(PopularIndex.of(catalogue))
        query = Query(allow=["launched", "i7"], available=False, explain=True)
        rows = later.run(query, USER).rows()
        return {row["item_id"]: row["explain"]["rescorer"] for row in rows}

    assert corrections(1)["launched"] != pytest.approx(corrections(1)["i7"], abs=0.05)
    assert corrections(50_000)["launched"] == pytest.approx(corrections(50_000)["i7"], abs=0.01)


def test_a_boost_still_multiplies_the_rate(shop):
    item_id, score = list(scores_in(shop.run(Query(k=20), USER)).items())[-1]
    boosted = scores_in(shop.run(Query(k=20, boost=[{"item_id": item_id, "by": 5}]), USER))
    assert boosted[item_id] == pytest.approx(score + np.log(5), abs=1e-4)


def test_a_habit_has_half_the_say_among_what_is_due_and_none_when_all_repeats_are_asked_for(shop):
    index = shop.indexes.tree
    count = len(index.model.vocabularies.items) + 1
    repeats = Repeats(True, np.ones(count, bool), np.full(count, 0.2, np.float32))
    index = replace(index, model=replace(index.model, repeats=repeats))
    regular = replace(shop, indexes=replace(shop.indexes, tree=index))
    user = user_of("i1", "i1", "i2", types=["purchase"] * 3, step=DAY_MS)

    def lead(pipeline, kind, **parameters):
        scores = scores_in(
            pipeline.run(kind(user_id="u", allow=["i1", "i2"], available=False, **parameters), user)
        )
        return scores["i1"] - scores["i2"]

    learnt = lead(shop, Query, exclude_seen=False)
    counted = -np.diff(regular.look_up(Query(), user).trades().due(index.catalogue.activity, index).scores)[0]
    assert counted > 0
    assert lead(regular, Query, exclude_seen=False) == pytest.approx(learnt)
    assert [lead(regular, Query), lead(regular, AgainQuery)] == pytest.approx(
        [(learnt + counted) / 2] * 2, abs=1e-3
    )


def test_its_part_is_explained_and_weights_turn_it_off(shop):
    rows = shop.run(Query(k=5, explain=True, weights={"trend": 1}), USER).rows()
    assert all(row["explain"]["rescorer"] for row in rows)
    assert [sum(row["explain"].values()) for row in rows] == pytest.approx(
        [row["score"] for row in rows], abs=1e-3
    )
    (row,) = shop.run(Query(k=1, explain=True, weights={"trend": 0}), USER).rows()
    assert "rescorer" not in row["explain"]


@quickly
@given(generators)
def test_it_keeps_to_the_filters_alone_and_in_a_batch(rng):
    shop = changed(rng, random_shop(rng, "sequence", uneven_tree(rng, 30), "cpu", rescored=True))
    queries = [random_query(rng, shop.indexes.catalogue.items.ids) for _ in range(4)]
    for asked, batched in zip(queries, shop.run_many(queries), strict=True):
        answer = replace(shop, batched=None).run(*asked)
        assert shop.indexes.tree.filters.eligibility(answer.request.filters).admits(answer.items).all()
        assert_same_list(batched, answer)


def test_a_neighbour_that_the_search_missed_is_added_unless_it_is_ruled_out(shop):
    index = shop.indexes.tree
    offsets, items, _ = index.model.rescorer.evidence.nearby
    neighbours = [f"i{each}" for each in items[offsets[3] : offsets[4]]]
    for excluded in ([], neighbours):
        (first,) = shop.run(Query(exclude=excluded, available=False), user_of("i3")).passes
        first.search.found = Found(np.array([0]), np.zeros(1, "f"))
        found = first.encoded.rescoring.apply(first.search)
        assert set(index.catalogue.items.ids_of(found.items)) == {"i0", *neighbours} - {*excluded}


def test_a_repeats_rhythm_and_quantity_are_read(shop):
    days = [-21, -21, -11, -1]
    user = replace(
        user_of("i1", "i2", "i1", "i1"), times=[(9 + day) * DAY_MS for day in days], quantities=[2, 1, 4, 6]
    )
    (encoded,) = encode(shop.look_up(Query(exclude_seen=False), user), shop.indexes)
    found = encoded.scoring.of_items(shop.indexes.tree.searchable.tree.leaf_level, np.array([1, 2, 3]))
    regular, once, never = encoded.rescoring.features(found, encoded.scoring)[:, COLUMNS["repeats"]][:, 4:]
    assert np.exp(regular[[3, 5, 9, 11, 13]]) == pytest.approx([3, 3, 1 + 2, 4, 1 + 10], rel=1e-4)
    assert (once[0], once[13]) == (1, 0)
    assert not never.any()


@quickly
@given(generators)
def test_likeness_by_names_and_by_neighbours_follows_the_formulas(rng):
    events, count = rng.integers(1, 9), 30
    idf = rng.random(count).astype("f")
    table = (rng.random((count, count)) < 0.2) * idf
    rows, views = Ragged.of([row.nonzero()[0] for row in table]), rescorer_features.views_of(events)
    out = np.zeros((count - events, rescorer_features.VIEWS), "f")
    rescorer_features.by_names(rescorer_features.Names(*rows.spans(np.arange(count)), idf), out)
    np.testing.assert_allclose(out, unit(table[events:]) @ unit(table[:events]).T @ views, atol=1e-3)

    history, items = rng.integers(count, size=events), rng.permutation(count)[:20]
    out = np.zeros((len(items), rescorer_features.NEIGHBOUR_FEATURES), "f")
    rescorer_features.by_neighbours(
        Neighbours(rows.offsets, rows.values, table[table > 0]), history, items, out
    )
    shares = table[history][:, items].T
    expected = np.column_stack([shares @ views / rescorer_features.SMALL_SHARE, (shares > 0).sum(axis=1)])
    np.testing.assert_allclose(out, np.log1p(expected), atol=1e-4)


def test_a_new_item_needs_two_users_for_a_trend():
    users = np.array([0, 1, 2, 1], np.float32)
    shop = np.full(4, 1000, np.float32)
    trend = rescorer_features.Trend(users[:, None].repeat(4, axis=1), users, np.full(4, 9), shop, 9, 1.0)
    out = np.zeros((4, 6), np.float32)
    rescorer_features.by_trend(trend, np.arange(4), np.array([-1, -1, -1, 0]), out)
    none, one, two, trained = out.tolist()
    assert none == one != two and trained != none
