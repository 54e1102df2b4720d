"""What impressions do to a list."""

import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.signals.rates import Rates, SignalWeights
from matchtree_core.models.tree import Tree
from matchtree_core.pipeline.queries import Query, TogetherQuery
from matchtree_core.pipeline.rules.impressions import generator
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS, ItemActivity
from tests.core.pipeline.test_rules import PLACEMENTS, large, shop_of  # noqa: F401
from tests.support.models import ids_in, model_of, pipeline_of, user_of

TODAY = 3 * DAY_MS


@pytest.fixture(scope="module")
def pipeline():
    return shop_of(np.random.default_rng(0), 60, grouped=False)[0]


def shown(*item_ids, start=TODAY, kind="impression"):
    return user_of("i2", *item_ids, types=["view"] + [kind] * len(item_ids), start=start)


@pytest.mark.parametrize(("kind", "arguments", "temperature"), PLACEMENTS)
def test_an_impression_lowers_its_item_in_every_list(pipeline, kind, arguments, temperature):
    query = kind(**arguments, k=60, explain=True)
    before = {row["item_id"]: row["score"] for row in pipeline.run(query, shown()).rows()}
    rows = pipeline.run(query, shown("i7", "i7", "unknown")).rows()
    before["i7"] += 2 * temperature * math.log(0.8)
    assert {row["item_id"]: row["score"] for row in rows} == pytest.approx(before, abs=1e-3)
    assert [row["item_id"] for row in rows if abs(row["explain"]["passed_over"]) > 1e-3] == ["i7"]


def test_pages_change_and_stay_full_and_items_return(pipeline):
    pages = []
    for _ in range(34):
        user = shown(*(item_id for page in pages for item_id in page))
        pages.append(ids_in(pipeline.run(Query(k=6), user)))
    assert {len(page) for page in pages} == {6}
    assert len({item_id for page in pages for item_id in page}) > 12
    gone = set(pages[0]) - set.intersection(*map(set, pages))
    assert gone and gone & {item_id for page in pages[-10:] for item_id in page}


def test_the_item_recovers_with_time_or_when_it_is_chosen(pipeline):
    def lowered(user):
        (row,) = pipeline.run(Query(allow=["i7"], exclude_seen=False, explain=True), user).rows()
        return row["explain"].get("passed_over", 0) / math.log(0.8)

    assert lowered(shown("i7", start=0)) == pytest.approx(0.5, abs=0.01)
    assert lowered(user_of("i7", "i7", types=["impression", "view"], start=TODAY)) == 0
    assert lowered(user_of("i7", "i7", types=["view", "impression"], start=TODAY)) == pytest.approx(1, 1e-3)
    # This shop's other events stopped long ago, so the wall clock counts.
    assert lowered(shown("i7", start=now_ms())) == pytest.approx(1, 1e-3)
    assert lowered(shown("i7", start=now_ms() - 30 * DAY_MS)) == 0


def test_why_not_names_the_impressions_and_seen_types_can_still_hide_them(pipeline):
    pipeline = replace(pipeline, impression_types=("impression", "banner"))
    (first,) = ids_in(pipeline.run(Query(k=1), shown()))
    user = shown(*[first] * 30, kind="banner")
    (reason,) = pipeline.run(Query(k=1, why_not=first), user).why_not
    assert (reason.stage, reason.rule) == ("rescore", "passed_over")
    assert first in ids_in(pipeline.run(Query(k=60), user))
    assert first not in ids_in(pipeline.run(Query(k=60, seen_types=["banner"]), user))


def with_trials(pipeline, trials):
    """`trials` gives items' (band, impressions, clicks). Items i30 to i49 set the usual rates."""
    usual = {f"i{n}": [(0, 1000, 100), (7, 1000, 10)] for n in range(30, 50)}
    catalogue = pipeline.indexes.catalogue
    changes = [
        ItemActivity(
            item_id, dict(catalogue.activity.rows[item].tolist()), trials=[(0, *each) for each in cells]
        )
        for item_id, cells in (usual | trials).items()
        for item in catalogue.known([item_id])
    ]
    return pipeline.following(pipeline.indexes.popular.following(catalogue.with_activity(changes)))


def test_clicks_count_against_what_the_places_predict(pipeline):
    (first,) = ids_in(pipeline.run(Query(k=1, exclude=[f"i{n}" for n in (3, 4, 5)]), shown()))
    trials = {"i3": [(0, 1000, 40)], "i4": [(7, 1000, 40)], first: [(0, 9000, 0)]}
    tried = with_trials(pipeline, trials)
    rows = tried.run(Query(k=60, explain=True), shown()).rows()
    added = {row["item_id"]: row["explain"]["click_rate"] for row in rows}
    assert added["i3"] < -0.5 and added["i4"] > 0.5 and added["i5"] == pytest.approx(0, abs=1e-4)
    (reason,) = tried.run(Query(k=1, why_not=first), shown()).why_not
    assert (reason.stage, reason.rule) == ("rescore", "click_rate")

    merged = tried.following(PopularIndex.of(tried.indexes.catalogue))
    again = merged.run(Query(k=60, explain=True), shown()).rows()
    assert {row["item_id"]: row["explain"]["click_rate"] for row in again} == pytest.approx(added, abs=1e-4)


@pytest.fixture(scope="module")
def aisles():
    """Items i0 to i29 suit one taste, and i30 to i59 the opposite. `near` and `far` are new to each."""
    vectors = np.repeat(np.float32([[1, -1, 1, -1], [-1, 1, -1, 1]]), 30, axis=0)
    old = [f"i{n}" for n in range(60)]
    catalogue = Catalogue().with_items([*map(ItemRecord, old)])
    catalogue = catalogue.with_activity([ItemActivity(each, {3: 1000}) for each in old])
    rates = Rates().requires_grad_(False)
    rates.trend.linear[0] += 1
    model = model_of(old, vectors, Tree.balanced(np.arange(60), 4))
    model = replace(model, signals=SignalWeights.of(rates, catalogue.activity))
    model.signals.usage[:] = 0
    new = [ItemActivity("near", {}, {}, ["i0"]), ItemActivity("far", {}, {}, ["i30"])]
    return pipeline_of(
        model, catalogue.with_items([ItemRecord("near"), ItemRecord("far")]).with_activity(new)
    )


def test_clicks_raise_an_item_only_for_users_whom_it_suits(aisles):
    tried = with_trials(aisles, {"i5": [(0, 1000, 600)], "i55": [(0, 1000, 600)], "i56": [(0, 1000, 0)]})
    rows = tried.run(Query(k=62, explain=True), shown()).rows()
    added = {row["item_id"]: row["explain"]["click_rate"] for row in rows}
    assert added["i5"] > 2 and added["i55"] == pytest.approx(0, abs=1e-4) and added["i56"] < -1


@pytest.mark.parametrize("query", [Query(k=8, explore=0.25), TogetherQuery(item_id="i1", k=8, explore=0.25)])
def test_a_new_item_is_tried_only_where_it_suits(aisles, query):
    random.seed(0)
    generator.cache_clear()
    lists = [ids_in(aisles.run(query, shown())) for _ in range(30)]
    assert all("near" in each and "far" not in each for each in lists)


def test_a_new_item_that_failed_its_trial_is_worth_less_than_an_old_one_with_thirty_users(pipeline):
    changes = [ItemActivity("i3", trials=[(0, 0, 80, 0)]), ItemActivity("i4", {3: 30})]
    tried = with_trials(pipeline, {}).indexes.catalogue.with_activity(changes)
    index = PopularIndex.of(tried)
    items = tried.known(["i3", "i4"])
    evidence = tried.trials.evidence(items, tried.activity)
    failed, old = index.prospects[items] + np.log1p(evidence.past) + 2 * evidence.log_factors
    assert failed < old - 2


@pytest.mark.parametrize(("kind", "arguments", "_"), PLACEMENTS)
def test_exploring_takes_spread_places_under_every_rule(pipeline, kind, arguments, _):
    rules = {"range": ["price:5.."], "max_per_label": ["brand:1"], "exclude": ["i9"], "explain": True}
    query = kind(**arguments, **rules, k=8, explore=0.25, pin=[{"item_id": "i3", "position": 4}])
    catalogue = pipeline.indexes.catalogue
    for _ in range(5):
        answer = pipeline.run(query, shown())
        rows = answer.rows()
        assert [place for place, row in enumerate(rows) if row["source"] == "explore"] == [2, 7]
        assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
        assert len(set(catalogue.labels.rows.take(answer.items).values)) == 8
        assert (catalogue.numbers.column("price", answer.items) >= 5).all()
        assert not {"i2", "i9"} & set(ids_in(answer))


def test_a_share_of_a_place_is_won_by_lot_and_a_short_list_stays_whole(pipeline):
    random.seed(0)
    sources = [row["source"] for _ in range(300) for row in pipeline.run(Query(k=2, explore=0.1)).rows()]
    assert 40 < sources.count("explore") < 85
    for share in (0.5, 1):
        assert sorted(ids_in(pipeline.run(Query(k=4, explore=share, allow=["i1", "i3", "i4"])))) == [
            "i1",
            "i3",
            "i4",
        ]


def test_why_not_names_exploration(pipeline):
    last = ids_in(pipeline.run(Query(k=4), shown()))[-1]
    for share in (0.25, 1):
        answers = [pipeline.run(Query(k=4, explore=share, why_not=last), shown()) for _ in range(20)]
        assert {each.why_not[0].rule for each in answers} - {None} == {"explore"}


@pytest.mark.parametrize("user", [shown(), user_of()], ids=["by the tree", "by popularity"])
def test_exploring_reaches_new_items_and_gives_up_on_those_that_failed(large, user):  # noqa: F811
    random.seed(0)
    generator.cache_clear()
    liked = ids_in(large[0].run(Query(k=1), shown()))
    catalogue = large[0].indexes.catalogue
    catalogue = catalogue.with_items([ItemRecord(name, published=10**12 + ord(name)) for name in "abcdefgh"])
    trials = dict.fromkeys("abcd", ((0, 0, 5000, 0),)) | {"i30": ((0, 0, 100, 10),)}
    changes = [ItemActivity(name, {}, {}, liked, trials.get(name, ())) for name in [*"abcdefgh", "i30"]]
    pipeline = large[0].following(large[0].indexes.popular.following(catalogue.with_activity(changes)))
    explored = Counter(ids_in(pipeline.run(Query(k=4, explore=0.25), user))[-1] for _ in range(50))
    assert sum(explored[name] for name in "efgh") > 35 and not any(explored[name] for name in "abcd")


def test_an_explored_item_has_the_parts_of_its_search(pipeline):
    rows = pipeline.run(Query(k=4, explore=0.5, explain=True), shown()).rows()
    assert [row["source"] for row in rows] == ["tree", "explore"] * 2
    for row in rows[1::2]:
        assert {"model", "explore"} <= row["explain"].keys()
        assert sum(row["explain"].values()) == pytest.approx(row["score"], abs=1e-3)


def test_exploring_follows_a_requests_weight_for_the_trend(pipeline):
    def trend_explored(weight):
        rows = pipeline.run(Query(k=2, explore=0.5, explain=True, weights={"trend": weight}), shown()).rows()
        assert rows[-1]["source"] == "explore"
        return rows[-1]["explain"].get("trend", 0)

    assert trend_explored(0) == 0 != trend_explored(1)


@pytest.mark.parametrize(("shows", "clicks", "is_listed"), [(8, 6, True), (60, 6, False), (1, 1, False)])
def test_a_little_known_item_that_is_much_clicked_enters_lists_from_far_below(shows, clicks, is_listed):
    pipeline, _ = shop_of(np.random.default_rng(0), 2000, grouped=False)
    (best,) = ids_in(pipeline.run(Query(k=1), shown()))
    tried = ItemActivity(best, {3: clicks}, trials=[(0, 0, shows, clicks)])
    pipeline = with_trials(pipeline, {})
    catalogue = pipeline.indexes.catalogue.with_activity([tried])
    for popular in (pipeline.indexes.popular.following(catalogue), PopularIndex.of(catalogue)):
        answer = pipeline.following(popular).run(Query(k=3), shown())
        assert (best in ids_in(answer)) == is_listed
        assert best not in ids_in(pipeline.following(popular).run(Query(k=3, exclude=[best]), shown()))


def test_exploring_takes_off_the_popularity_that_an_items_own_trial_has_brought(pipeline):
    changes = [ItemActivity("i3"), ItemActivity("i4", {3: 2}, trials=[(0, 0, 20, 2)])]
    tried = with_trials(pipeline, {}).indexes.catalogue.with_activity(changes)
    unknown, clicked = PopularIndex.of(tried).prospects[tried.known(["i3", "i4"])]
    assert clicked < unknown - 0.5


def test_old_clicks_do_not_become_users_who_came_by_themselves(pipeline):
    catalogue = pipeline.indexes.catalogue
    catalogue = catalogue.with_activity([ItemActivity("i3", {3: 40}, trials=[(-4, 0, 99, 32)])])
    counted = catalogue.trials.evidence(catalogue.known(["i3"]), catalogue.activity)
    assert (counted.clicks[0], counted.past[0]) == (8, 8)
