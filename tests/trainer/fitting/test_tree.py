"""What the default scorer and the signals learn from logs with a planted answer."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.signals.activity import Activity
from matchtree_core.pipeline.queries import Query
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import DAY_MS, ItemActivity
from matchtree_core.schema.settings import Settings
from matchtree_trainer.data import holdout
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import earlier_periods
from matchtree_trainer.evaluation.validation import Outcome
from matchtree_trainer.fitting import rescorer, signals
from matchtree_trainer.fitting.tree import fit_tree
from tests.support.models import START, ids_in, log_of, pipeline_of, user_of


def served(rows, **settings):
    settings = Settings(**settings)
    dataset = Dataset.of(log_of(rows), [], settings.type_weights)
    return pipeline_of(fit_tree(dataset, settings).model, dataset.catalogue_after(dataset.timeline))


def top(shop, user, k=1, **query):
    return ids_in(shop.run(Query(k=k, **query), user))


def event(user, item, time, **more):
    return {"user_id": str(user), "item_id": str(item), "timestamp": START + int(time), **more}


@pytest.fixture(scope="module")
def cues():
    """Three groups of users, in each of which one input alone decides the last item."""
    rows = []
    for n in range(30):
        device, kind, gap = [("phone", "view", 1000), ("desk", "cart", 9 * DAY_MS)][n % 2]
        rows += [event(f"c{n}", "home", 0), event(f"c{n}", f"on {device}", 1, context={"device": device})]
        rows += [event(f"t{n}", "sale", 0, type=kind), event(f"t{n}", f"after {kind}", 1)]
        rows += [event(f"g{n}", "a", 0), event(f"g{n}", "b", gap), event(f"g{n}", f"gap {gap}", gap + 1000)]
    return served(rows)


def test_a_requests_context_changes_the_list(cues):
    for device in ("phone", "desk"):
        assert top(cues, user_of("home"), context={"device": device, "page": "unknown"}) == [f"on {device}"]


def test_event_types_are_an_input(cues):
    for kind in ("view", "cart"):
        assert top(cues, user_of("sale", types=[kind])) == [f"after {kind}"]


def test_time_gaps_are_an_input(cues):
    for gap in (1000, 9 * DAY_MS):
        assert top(cues, user_of("a", "b", step=gap)) == [f"gap {gap}"]


def test_type_weights_aim_the_model():
    rows = []
    for n in range(40):
        rows += [
            event(n, "home", 0),
            event(n, "viewed", 1) if n % 4 else event(n, "bought", 1, type="purchase"),
        ]
    assert top(served(rows, epochs=40), user_of("home")) == ["viewed"]
    assert top(served(rows, epochs=40, type_weights={"purchase": 12}), user_of("home")) == ["bought"]


def grocery_rows(days=42, users=450, items=150):
    """Some items are in fashion for ten days, and each user has a staple of their own."""
    rng = np.random.default_rng(0)
    staples = rng.integers(items, size=users)
    rows = []
    starts = rng.integers(-6, days, items)
    for day in range(days):
        appeal = 1 + 12 * ((starts <= day) & (day < starts + 10) & (np.arange(items) % 3 == 0))
        for user in np.flatnonzero(rng.random(users) < 0.12):
            basket = {staples[user], *rng.choice(items, 2, p=appeal / appeal.sum())}
            rows += [event(user, item, day * DAY_MS) for item in sorted(basket)]
    return rows


@pytest.fixture(scope="module", params=["next-event", "next-period"])
def grocer(request):
    rows = grocery_rows()
    np.random.default_rng(0).shuffle(rows)
    # With all its steps the re-scorer takes ten seconds here, and overfits these few periods.
    with mock.patch.object(rescorer, "_MAX_STEPS", rescorer._MIN_STEPS):
        return served(rows, objective=request.param, epochs=3)


def with_days(shop, days_by_item):
    """The same model, once the items have had these further users."""
    catalogue = shop.indexes.catalogue

    def summed(item_id, more):
        return ItemActivity(
            item_id, dict(catalogue.activity.rows[catalogue.known([item_id])[0]].tolist()) | more
        )

    later = catalogue.with_activity([summed(*each) for each in days_by_item.items()])
    return shop.following(PopularIndex.of(later))


def test_a_burst_rises_without_retraining_and_fades(grocer):
    today = grocer.indexes.catalogue.activity.today
    user = user_of("7", "8", start=today * DAY_MS)
    quiet = top(grocer, user, k=150)[-20]
    burst = with_days(grocer, {quiet: {today + 1: 60}})
    assert quiet in top(burst, user, k=5)

    month = dict.fromkeys(range(today + 2, today + 32), 1)
    later = with_days(burst, {each: month for each in grocer.indexes.catalogue.items.ids if each != quiet})
    assert quiet not in top(later, user, k=20)


def test_a_staple_is_offered_again_and_the_parts_add_up(grocer):
    today = grocer.indexes.catalogue.activity.today
    # The last basket lacks the staple so far: no basket holds an item twice.
    days = [(today - back) * DAY_MS for back in (20, 20, 11, 11, 7, 7, 3)]
    user = replace(user_of("100", "4", "100", "5", "100", "6", "7"), times=days)
    answer = grocer.run(Query(k=5, exclude_seen=False, explain=True), user)
    explanations = answer.explanations
    parts_of = dict(zip(ids_in(answer), explanations, strict=True))
    assert parts_of["100"]["repeat"] > 1
    assert np.allclose([sum(parts.values()) for parts in explanations], answer.scores, atol=1e-4)


@pytest.mark.parametrize("minutes", [None, 1e-6], ids=["no budget", "a spent budget"])
def test_a_shop_with_few_buyers_a_week_learns_repeats_from_its_earlier_weeks(minutes):
    shop = served(grocery_rows(days=98, users=60), objective="next-period", epochs=3, minutes=minutes)
    today = shop.indexes.catalogue.activity.today
    days = [(today - back) * DAY_MS for back in (20, 20, 11, 11, 3, 3)]
    user = replace(user_of("100", "4", "100", "5", "100", "7"), times=days)
    assert shop.indexes.tree.model.signals
    assert "100" in top(shop, user, k=3, exclude_seen=False)


@pytest.mark.parametrize(("lead", "keeps_trend"), [(0.01, True), (0.2, False)])
def test_trend_is_dropped_only_if_it_loses_beyond_doubt(lead, keeps_trend):
    noise = np.tile([-0.2, 0.2], 50)
    choices = [None, mock.Mock(trend_fade_days=0), mock.Mock(trend_fade_days=None)]
    outcomes = [Outcome(mock.Mock(), np.ones(100)) for _ in choices]
    for outcome, gains in zip(outcomes, [noise, noise + lead, 0 * noise], strict=True):
        outcome.hits.ndcg.return_value = 0.5 + gains
    assert signals._best_of(choices, outcomes) is choices[2 if keeps_trend else 1]


@pytest.mark.parametrize("is_harmful", [True, False])
def test_the_rescorer_stops_after_a_pilot_that_is_far_behind(is_harmful, monkeypatch):
    for name, value in {"_PILOT_CASES": 100, "_PILOT_CHECKS": 20, "_MIN_EXAMPLES": 20}.items():
        monkeypatch.setattr(rescorer, name, value)
    monkeypatch.setattr(rescorer, "_MIN_STEPS", 1)
    monkeypatch.setattr(rescorer, "_MAX_STEPS", 1)
    monkeypatch.setattr(rescorer, "_earlier_examples", made := mock.Mock(wraps=rescorer._earlier_examples))
    fit_network = rescorer.fit_network

    def planted(*arguments):
        network = fit_network(*arguments)
        linear = np.zeros_like(network.linear)
        linear[0] = -2 * is_harmful  # Its first input is the search's score.
        return network._replace(linear=linear, output=0 * network.output)

    monkeypatch.setattr(rescorer, "fit_network", planted)
    served(grocery_rows(), objective="next-period", epochs=1)
    assert made.call_count == (1 if is_harmful else 2)


def test_a_warm_start_puts_a_new_item_that_sells_before_one_that_does_not():
    rows = grocery_rows()
    settings = Settings(objective="next-event", epochs=3, rescorer=False)
    start = fit_tree(Dataset.of(log_of(rows), [], {}), settings).model
    rows += [
        event(f"new {n}", f"guitar {(n + step) % 3}", 41 * DAY_MS + step)
        for n in range(60)
        for step in (0, 1)
    ]
    items = [ItemRecord(each, ["music"]) for each in ("guitar 0", "guitar 1", "guitar 2", "unsold")]
    dataset = Dataset.of(log_of(rows).with_columns(fresh=False), items, {})
    model = fit_tree(dataset, settings, start).model
    shop = pipeline_of(model, dataset.catalogue_after(dataset.timeline))
    assert model.signals and set(top(shop, user_of("guitar 0"), k=2, category=["music"])) == {
        "guitar 1",
        "guitar 2",
    }


def test_the_rescorer_learns_that_visitors_go_back_and_forth():
    """Each looks at an item, its neighbour, any other, and the second again. Signals know no neighbours."""
    rng = np.random.default_rng(0)

    def visit():
        first, distance = rng.integers([0, 2], 60)
        return [str((first + step) % 60) for step in (0, 1, distance)]

    rows = []
    for visitor in range(400):
        first, second, third = visit()
        clicks = enumerate([first, second, third, second])
        rows += [event(visitor, item, visitor * 600_000 + step * 20_000) for step, item in clicks]
    shop = served(rows, epochs=2)
    assert shop.indexes.tree.model.rescorer
    visits = [visit() for _ in range(20)]
    assert [top(shop, user_of(), history=visit, exclude_seen=False) for visit in visits] == [
        visit[1:2] for visit in visits
    ]


def test_signals_that_do_not_help_do_no_harm():
    """Each item is always followed by the next one, whatever is popular."""
    rng = np.random.default_rng(0)
    starts = rng.integers(30, size=400)
    rows = [
        event(user, (start + step) % 30, rng.integers(DAY_MS) + (user % 20 + step) * DAY_MS)
        for user, start in enumerate(starts)
        for step in range(4)
    ]
    shop = served(rows, rescorer=False)
    for item in range(30):
        user = user_of(str((item - 1) % 30), str(item), start=START + 20 * DAY_MS, step=DAY_MS)
        assert top(shop, user) == [str((item + 1) % 30)]


@pytest.mark.parametrize("objective", ["next-event", "next-period"])
def test_no_training_signal_sees_its_own_targets_future(objective):
    # The context tells whose each case is.
    rows = [row | {"context": {"user": row["user_id"]}} for row in grocery_rows(days=70, users=100)]
    dataset = Dataset.of(log_of(rows), [], {})
    rng = np.random.default_rng(0)
    if objective == "next-event":
        held = holdout.last_events(dataset, rng)
        groups = holdout.grouped_by_time(held.train, dataset.item_count, held.cases)
        cutoffs = [
            (activity, [held.cases[each] for each in places], held.train) for activity, places in groups
        ]
    else:
        held = holdout.last_period(dataset, 7, rng)
        periods = earlier_periods(dataset, held.train, 7, rng)
        cutoffs = [(period.activity, period.cases, periods[-1].known) for period in periods]
    assert len(cutoffs) >= 3

    train = held.train
    for activity, cases, scored in cutoffs:
        first_target = min(case.time for case in cases)
        past = train.take(train.times < first_target)
        as_it_was = Activity.of_events(past.users, past.items, past.times, dataset.item_count)
        assert np.array_equal(activity.rows.values, as_it_was.rows.values)
        assert all(max(case.user.times) <= case.time for case in cases)
        # The scorer whose scores are used was not trained on the answers.
        trained_on = set(
            zip(dataset.user_ids[scored.users], scored.items.tolist(), scored.times.tolist(), strict=True)
        )
        answers = {(case.context["user"], int(item), case.time) for case in cases for item in case.targets}
        assert answers.isdisjoint(trained_on)
