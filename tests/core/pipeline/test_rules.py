"""Every rule on every placement, against scoring all items and applying the rules one by one."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.signals.rates import Rates, SignalWeights
from matchtree_core.pipeline.queries import (
    NewQuery,
    Query,
    RankQuery,
    SimilarQuery,
    TogetherQuery,
    TrendingQuery,
)
from matchtree_core.schema import cursors
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import ItemActivity
from matchtree_core.schema.validation import checked
from matchtree_trainer.trees import kmeans_tree
from tests.support.models import ids_in, model_of, pipeline_of, user_of
from tests.support.strategies import generators, quickly, uneven_tree

PLACEMENTS = [
    (Query, {}, 1),
    (SimilarQuery, {"item_id": ["i0", "i1"]}, 0.1),
    (TogetherQuery, {"item_id": "i0"}, 10),
    (TrendingQuery, {}, 1),
    (NewQuery, {}, 1),
]
"""Each with the score that stands for e times the rate."""


def shop_of(rng, count, *, grouped=True, tree=None, width=4, beam=10_000):
    records = [
        ItemRecord(
            f"i{n}",
            [f"c{rng.integers(4)}"],
            labels={"brand": [f"b{rng.integers(20)}"]},
            numbers={"price": float(rng.integers(1000)) / 10} if rng.random() < 0.9 else None,
            group=f"g{rng.integers(count // 2)}" if grouped and rng.random() < 0.5 else None,
            published=int(rng.integers(10**12)),
        )
        for n in range(count)
    ]
    days = [dict(enumerate(rng.integers(1, 1000, 4).tolist())) for _ in records]
    catalogue = Catalogue().with_items(records)
    catalogue = catalogue.with_activity(
        [ItemActivity(each.item_id, own) for each, own in zip(records, days, strict=True)]
    )
    vectors = rng.normal(size=(count, width)).astype(np.float32)
    model = model_of(catalogue.items.ids, vectors, tree(vectors) if tree else uneven_tree(rng, count))
    rates = Rates().requires_grad_(False)
    rates.category += 0.3
    rates.trend.linear[0] += 1
    rates.repeat.bias += 5
    model = replace(model, signals=SignalWeights.of(rates, catalogue.activity))
    return pipeline_of(model, catalogue, beam=beam), {each.item_id: each for each in records}


def scores_of_all(pipeline, kind, arguments, user):
    """With no rule, and no groups."""
    catalogue = pipeline.indexes.catalogue
    ungrouped = replace(catalogue, groups=Catalogue().with_ids(catalogue.items.ids).groups)
    plain = replace(pipeline.following(PopularIndex.of(ungrouped)), beam=catalogue.size)
    query = kind(**arguments, exclude_seen=False).model_copy(update={"k": catalogue.size})
    found = plain.run(query, user)
    return dict(zip(catalogue.items.ids_of(found.items), found.scores.tolist(), strict=True))


def price_in(item, low, high):
    return item.numbers is not None and low <= item.numbers["price"] <= high


@settings(quickly, max_examples=60)
@given(generators, st.integers(6, 80), st.sampled_from(PLACEMENTS))
def test_the_pages_are_what_the_rules_make_of_all_scores(rng, count, placement):
    (pipeline, items), (kind, arguments, temperature) = shop_of(rng, count), placement
    user = user_of(*rng.choice(list(items), 5).tolist())
    (low, high), by, k = (
        sorted(rng.integers(100, size=2).tolist()),
        rng.choice([0.213, 3.07, 51.3]),
        int(rng.integers(1, 9)),
    )
    low, cap, share = low // 4, rng.choice([None, 2]), rng.choice([None, 0, 0.4])
    by_brand = rng.random() < 0.5
    query = kind(
        **arguments,
        k=k,
        exclude_seen=False,
        range=[f"price:{low}..{high}"],
        boost=[{"category": "c1", "range": "price:..50", "by": by}],
        repeat_share=share,
        max_per_category=cap,
        max_per_label=["brand:1"] if by_brand else [],
        explain=True,
    )
    scores = scores_of_all(pipeline, kind, arguments, user)
    for item_id in scores:
        boosted = items[item_id].categories == ["c1"] and price_in(items[item_id], 0, 50)
        scores[item_id] += temperature * math.log(by) * boosted
    left = [each for each in sorted(scores, key=scores.get, reverse=True) if price_in(items[each], low, high)]
    left = [each for each in left if share is None or int(share * k) or each not in user.item_ids]
    groups = {items[each].group for each in query.given_items} - {None}
    while True:
        expected, categories = [], Counter()
        for item in map(items.get, left):
            repeats = sum(each in user.item_ids for each in [*expected, item.item_id])
            fits = categories[item.categories[0]] != cap and (share is None or repeats <= share * k)
            fits &= not by_brand or all(items[each].labels != item.labels for each in expected)
            if len(expected) < k and fits and item.group not in groups:
                expected.append(item.item_id)
                categories.update(item.categories)
                groups |= {item.group} - {None}
        left = [each for each in left if each not in expected and items[each].group not in groups]

        reply = pipeline.run(query, user).reply()
        assert [row["score"] for row in reply["items"]] == pytest.approx(
            [scores[each] for each in expected], abs=2e-3
        )
        assert {row["item_id"] for row in reply["items"]} == set(expected)
        for row in reply["items"]:
            assert sum(row["explain"].values()) == pytest.approx(row["score"], abs=1e-3)
            assert "boost" in row["explain"]
        assert bool(reply["next"]) == bool(left)
        if not left:
            break
        query = query.model_copy(update={"cursor": reply["next"]})


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)

    def tree(vectors):
        return kmeans_tree(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 8, rng)

    return shop_of(rng, 6000, grouped=False, tree=tree, width=8, beam=60)


@pytest.mark.parametrize(
    "rules",
    [
        {"range": ["price:20..80"]},
        {"range": ["price:50..51"]},
        {"boost": [{"label": "brand:b1", "by": 30}]},
        {"boost": [{"category": "c1", "by": 0.1}]},
        {"boost": [{"number": "price"}]},
    ],
    ids=str,
)
@pytest.mark.parametrize("placement", PLACEMENTS, ids=lambda each: each[0].__name__)
def test_a_narrow_beam_fills_k_with_nearly_the_exhaustive_list(large, placement, rules):
    (pipeline, _), query = large, placement[0](**placement[1], **rules, k=20)
    shares = []
    for user in (user_of(f"i{n}") for n in range(2, 8)):
        found, exact = (ids_in(each.run(query, user)) for each in (pipeline, replace(pipeline, beam=6000)))
        assert len(found) == 20
        shares.append(len(set(found) & set(exact)) / 20)
    assert np.mean(shares) >= (1 if placement[0] in (TrendingQuery, NewQuery) else 0.85)


def test_a_boost_brings_in_the_users_worst_item(large):
    pipeline, user = replace(large[0], beam=1), user_of("i2")
    scores = scores_of_all(pipeline, Query, {}, user)
    worst, near = min(scores, key=scores.get), math.exp(max(scores.values()) - min(scores.values()))
    boosts = [{"item_id": worst, "by": near**0.25}] * 4 + [{"item_id": worst, "by": 2}]
    assert ids_in(pipeline.run(Query(k=1, boost=boosts), user)) == [worst]


def test_weights_scale_the_signals_that_they_name(large):
    def parts(**weights):
        query = Query(allow=["i2"], exclude_seen=False, explain=True, weights=weights)
        return large[0].run(query, user_of("i2", "i3")).rows()[0]["explain"]

    usual = parts()
    assert all(usual.values())
    assert parts(trend=0) == pytest.approx(usual | {"trend": 0}, abs=1e-4)
    assert parts(category=2, repeat=0.5) == pytest.approx(
        usual | {"category": 2 * usual["category"], "repeat": usual["repeat"] / 2}, abs=1e-4
    )


def small_shop(*records):
    return pipeline_of(
        None, Catalogue().with_items([replace(each, published=-n) for n, each in enumerate(records)])
    )


def pages(pipeline, query):
    while True:
        reply = pipeline.run(query).reply()
        scores = [row["score"] for row in reply["items"]]
        assert scores == sorted(scores, reverse=True)
        yield "".join(row["item_id"] for row in reply["items"])
        if not reply["next"]:
            return
        query = query.model_copy(update={"cursor": reply["next"]})


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"e": 1}, ["eab", "cd"]),
        ({"a": 3, "e": 2}, ["bea", "cd"]),
        ({"a": 4}, ["bcd", "ae"]),
        ({"a": 50}, ["bcd", "ea"]),
        ({"v": 2}, ["avc", "de"]),
        ({"v": 2, "b": 3}, ["avc", "de"]),
        ({"x": 1, "unknown": 2}, ["abc", "de"]),
        ({"c": 1, "d": 2, "e": 3}, ["cde", "ab"]),
    ],
    ids=str,
)
def test_pins_take_their_places_over_the_pages(pins, expected):
    records = [
        ItemRecord(each, group="g" if each in "bv" else None, available=each != "x") for each in "abcdevx"
    ]
    query = NewQuery(k=3, pin=[{"item_id": item_id, "position": place} for item_id, place in pins.items()])
    assert list(pages(small_shop(*records), query)) == expected


def test_a_pin_that_a_filter_rules_out_is_noted():
    answer = small_shop(*map(ItemRecord, "ab")).run(
        NewQuery(exclude=["b"], pin=[{"item_id": "b", "position": 1}])
    )
    assert ids_in(answer) == ["a"]
    assert "'b'" in answer.notes[0]


def test_a_cursor_works_on_a_catalogue_that_has_changed_and_has_other_indices():
    cursor = small_shop(*map(ItemRecord, "abcd")).run(NewQuery(k=2)).reply()["next"]
    assert list(pages(small_shop(*map(ItemRecord, "ebdac")), NewQuery(k=2, cursor=cursor))) == ["ed", "c"]


@given(st.data())
def test_any_damage_to_a_cursor_is_refused(data):
    cursor = cursors.make_cursor(bytes(range(8)))
    place, text = data.draw(st.integers(0, len(cursor))), data.draw(st.text(max_size=2))
    if (damaged := cursor[:place] + text + cursor[place + 1 :]) != cursor:
        with pytest.raises(InvalidInputError, match="damaged"):
            cursors.read_cursor(damaged)


def test_a_cursor_expires_and_paging_ends(monkeypatch, large):
    shown = bytes(cursors.KEY_BYTES * (cursors.MAX_DEPTH - 1))
    reply = large[0].run(NewQuery(k=1, cursor=cursors.make_cursor(shown))).reply()
    last = large[0].run(NewQuery(k=1, cursor=reply["next"])).reply()
    assert (len(last["items"]), last["next"], last["notes"]) == (1, None, ["Paging ends after 10,000 items."])
    tomorrow = cursors.now_ms() + (60 * cursors.LIFETIME_HOURS + 1) * 60_000
    monkeypatch.setattr(cursors, "now_ms", lambda: tomorrow)
    with pytest.raises(InvalidInputError, match="expired"):
        cursors.read_cursor(reply["next"])


def test_rank_gives_each_item_once_and_drops_none():
    pipeline, items = shop_of(np.random.default_rng(0), 40)
    catalogue = pipeline.indexes.catalogue.with_items([replace(items["i5"], available=False)])
    pipeline, user = (
        pipeline.following(PopularIndex.of(catalogue)),
        user_of("i1", "i2", types=["view", "dislike"]),
    )
    scores = scores_of_all(pipeline, Query, {}, user)
    rows = pipeline.run(RankQuery(item_id=["nothing", *items, "i1"], k=3), user).rows()
    *scored, disliked, sold_out, unknown = (row["item_id"] for row in rows)
    assert sorted(scored) == sorted(scores) and (disliked, sold_out, unknown) == ("i2", "i5", "nothing")
    assert [scores[each] for each in scored] == pytest.approx(sorted(scores.values(), reverse=True), abs=1e-5)
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert pipeline.run(RankQuery(item_id=[]), user).rows() == []


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        *(
            ({"range": [text]}, "name:low..high")
            for text in ("price", "price:5", ":1..2", "p:a..b", "p:1...2", "p:nan..")
        ),
        ({"range": ["price:5..1"]}, "lower end"),
        ({"boost": [{"by": 2}]}, "needs an item_id"),
        ({"boost": [{"label": "a:b", "by": 0}]}, "boost.0.by"),
        ({"pin": [{"item_id": "a", "position": 1}, {"item_id": "b", "position": 1}]}, "twice"),
        ({"weights": {"trends": 0}}, "'trend', 'category' or 'repeat'"),
        ({"repeat_share": 30}, "less than or equal to 1"),
        ({"context": ["country:DE", "country:FR"]}, "one value"),
    ],
    ids=str,
)
def test_a_bad_rule_is_refused_with_its_cause(rule, cause):
    with pytest.raises(InvalidInputError, match=cause):
        checked(Query, rule)
