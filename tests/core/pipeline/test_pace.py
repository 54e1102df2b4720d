"""The live counts of a shop that turns over within hours, and what they do to a list."""

from dataclasses import replace

import numpy as np
import orjson
import pytest
from hypothesis import given

from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.arrays import Ragged
from matchtree_core.models.cooccurrence import Lines
from matchtree_core.models.signals import pace
from matchtree_core.models.signals.followers import Followers
from matchtree_core.models.signals.pace import LastHours, Pace
from matchtree_core.pipeline.queries import Query, TrendingQuery
from matchtree_core.schema.records import DAY_MS, ORDER_BITS, TICK_MS, ItemActivity
from matchtree_core.storage.eventlog.baskets import basket_lines
from tests.core.pipeline.test_rules import shop_of
from tests.support.models import ids_in, log_of, pipeline_of, user_of
from tests.support.strategies import generators, quickly

NOW = 1000


def visits_of(*paths):
    """Each path is one user's items, all of one moment."""
    users = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    zeros = np.zeros_like(users)
    return Lines(users << ORDER_BITS, np.concatenate(paths), zeros, Ragged.of([()] * len(users)), zeros)


def test_a_followers_rate_is_its_share_of_the_steps_and_takes_two_users():
    followers = Followers.of(visits_of([1, 2, 3], [1, 2, 3], [1, 4] * 50, [4, 1], [1, 5]))
    items, rates = followers.rates(np.array([1]))
    assert items.tolist() == [2, 3]
    assert rates == pytest.approx(0.4 * np.array([2, 1]) / (5 + 5))
    assert not len(followers.rates(np.array([5, 99]))[0])


@quickly
@given(generators)
def test_followers_do_not_depend_on_the_order_of_arrival(rng):
    lines = visits_of(*rng.integers(12, size=(rng.integers(1, 20), 5)))
    lines = lines._replace(times=rng.choice(DAY_MS, len(lines.items), replace=False))
    asked = rng.integers(14, size=3), np.arange(14)
    shuffled = Followers.of(lines.take(rng.permutation(len(lines.items))))
    assert np.allclose(shuffled.features(*asked), Followers.of(lines).features(*asked))


@quickly
@given(generators)
def test_the_last_hours_are_the_same_over_any_base(rng):
    items = rng.integers(30, size=600)
    times = np.sort(rng.integers(150 * TICK_MS, size=600))
    whole = LastHours.of_choices(items, times, 30)
    cut = rng.integers(600)
    base = LastHours.of_choices(items[:cut], times[:cut], 30)
    changed = base.with_rows(np.arange(30), whole.rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pace, "_MOST_ITEMS", 4)
        assert np.allclose(changed.shares(20), whole.shares(20))
    asked = np.arange(30), np.bincount(items, minlength=30), 10 * TICK_MS
    assert np.allclose(changed.features(*asked), whole.features(*asked))


def test_what_follows_a_users_item_leads_their_list_though_the_model_knows_neither():
    slow, _ = shop_of(np.random.default_rng(0), 60, grouped=False)
    quick = pipeline_of(replace(slow.indexes.tree.model, pace=Pace(20, 0.95)), slow.indexes.catalogue)
    paths = [["story", "sequel"]] * 9 + [["story", "spam"]]
    rows = [
        {"user_id": str(user), "item_id": item_id, "timestamp": NOW * TICK_MS + step}
        for user, path in enumerate(paths)
        for step, item_id in enumerate(path)
    ]
    entry = orjson.dumps(basket_lines(log_of(rows), 100)["visits"].to_dict(as_series=False))
    users = {"hit": 12, "story": 10, "sequel": 9, "spam": 1}
    changes = [ItemActivity(each, {3: count}, last_hours=[(NOW, count)]) for each, count in users.items()]
    catalogue = quick.indexes.catalogue.with_activity(changes).with_recent("visits", [entry], anew=False)
    quick = quick.following(quick.indexes.popular.following(catalogue))

    assert ids_in(quick.run(Query(k=1), user_of("i2"))) == ["hit"]
    answer = quick.run(Query(k=2, explain=True, why_not=["spam"]), user_of("i2", "story"))
    sequel, hit = answer.rows()
    assert [sequel["item_id"], hit["item_id"]] == ["sequel", "hit"]
    assert sequel["explain"]["followers"] > 0 == hit["explain"]["followers"]
    assert "No two users lately chose it after" in answer.why_not[0].reason


def test_the_last_minutes_lead_the_list_unless_the_shop_is_slow():
    slow, _ = shop_of(np.random.default_rng(0), 60, grouped=False)
    quick = pipeline_of(replace(slow.indexes.tree.model, pace=Pace(20, 0.95)), slow.indexes.catalogue)
    user = user_of("i2")
    worst = ids_in(slow.run(Query(k=60), user))[-1]
    ticks = {"unseen": (NOW, 200), worst: (NOW - 4, 300), "earlier": (NOW - 80, 9000), "i2": (NOW, 500)}
    ticks["one user's"] = (NOW + 10**6, 1)
    changes = [ItemActivity(item_id, {3: 1}, last_hours=[own]) for item_id, own in ticks.items()]

    def after(pipeline):
        popular = pipeline.indexes.popular
        return pipeline.following(popular.following(popular.catalogue.with_activity(changes)))

    quick = after(quick)
    for pipeline in (quick, quick.following(PopularIndex.of(quick.indexes.catalogue))):
        for query in (Query(k=60, explain=True), TrendingQuery(k=60, explain=True)):
            rows = pipeline.run(query, user).rows()
            assert {row["item_id"] for row in rows[:2]} == {"unseen", worst}
            assert {row["item_id"] for row in rows if row["explain"]["now"]} <= {"unseen", worst, "earlier"}
            assert sum(rows[0]["explain"].values()) == pytest.approx(rows[0]["score"], abs=1e-3)
    assert ids_in(quick.run(Query(k=3))) == ["i2", "unseen", worst]
    assert worst not in ids_in(quick.run(Query(k=10, weights={"trend": 0}), user))
    assert worst not in ids_in(after(slow).run(Query(k=10), user))


@pytest.mark.parametrize(
    ("usual", "lately", "clicks", "is_burst"),
    [(1, 60, 0, True), (1, 4, 0, False), (50_000, 60, 0, False), (1, 60, 55, False)],
    ids=["a flash sale", "a few users", "a best seller's usual hour", "clicks on our own lists"],
)
def test_in_a_slow_shop_a_burst_raises_its_item_alike_for_all_until_it_has_passed(
    usual, lately, clicks, is_burst
):
    trained, _ = shop_of(np.random.default_rng(0), 60, grouped=False)
    untrained = replace(trained, indexes=replace(trained.indexes, tree=None))

    def raised(pipeline, tick, user):
        sale = ItemActivity(
            "i7", {2: usual, 3: lately}, trials=[(0, 0, 99, clicks)], last_hours=[(NOW, lately)]
        )
        other = ItemActivity("i2", {2: 5000, 3: 30}, last_hours=[(tick, 30)])
        popular = PopularIndex.of(pipeline.indexes.catalogue.with_activity([sale, other]))
        (row,) = pipeline.following(popular).run(Query(allow=["i7"], explain=True), user).rows()
        return row["explain"].get("now", 0)

    for pipeline in (trained, untrained):
        assert (raised(pipeline, NOW, user_of("i2")) > 4) == is_burst
        assert raised(pipeline, NOW, user_of("i2")) == raised(pipeline, NOW, user_of("i9"))
        assert raised(pipeline, NOW + 24, user_of("i2")) == 0


def test_a_sale_of_many_items_raises_each_by_degrees():
    pipeline, _ = shop_of(np.random.default_rng(0), 60, grouped=False)
    buyers = {f"i{n}": count for n, count in enumerate([4, 7, 9, 12, 40])}
    sales = [ItemActivity(each, {2: 3, 3: n}, last_hours=[(NOW, n)]) for each, n in buyers.items()]
    catalogue = pipeline.indexes.catalogue.with_activity([*sales, ItemActivity("i50", {2: 5000})])
    query = Query(allow=[*buyers], explain=True)
    rows = pipeline.following(PopularIndex.of(catalogue)).run(query, user_of("i9")).rows()
    rises = {row["item_id"]: row["explain"]["now"] for row in rows}
    assert 0 == rises["i0"] < rises["i1"] < rises["i2"] < rises["i3"] < rises["i4"]
