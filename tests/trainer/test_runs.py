"""Whole runs, from Redis to the registry."""

import pytest

from matchtree_core.models.version import load_version
from matchtree_core.registry.model_files import Verdict
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.errors import LeaseHeldError, NotEnoughDataError
from matchtree_core.schema.records import context_key
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online.lease import hold_lease
from matchtree_trainer import gate
from matchtree_trainer.run import LEASE_NAME, serving_recipe, train_once
from matchtree_trainer.schedule import Schedule
from tests.support.posting import store_rows, taste_rows
from tests.support.stored import erase_user, upsert_users


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"epochs": 2.0})


def active(settings):
    registry = Registry(settings)
    return load_version(registry, registry.routing().active, "cpu")


def views(*pairs, **more):
    return [{"user_id": user, "item_id": item, **more} for user, item in pairs]


@pytest.mark.parametrize("rows", [[], views("ax", "by"), views("ax", "ay", type="dislike")])
def test_too_little_data_gets_a_sentence(settings, rows):
    store_rows(settings, rows)
    with pytest.raises(NotEnoughDataError, match=r"no events yet|two events"):
        train_once(settings)
    assert not Registry(settings).manifests()


@pytest.mark.parametrize("objective", ["next-event", "next-period"])
@pytest.mark.parametrize("pairs", [("ax", "ax"), ("ax", "ay", "az"), ("ax", "ay", "by", "bz", "cx")])
def test_one_user_or_three_items_give_a_model(settings, objective, pairs):
    store_rows(settings, views(*pairs))
    assert train_once(settings.model_copy(update={"objective": objective})).activated
    assert list(active(settings).tree.vocabularies.items.ids) == sorted({item for _, item in pairs})


def test_tags_alone_give_a_tag_model(settings):
    store_rows(settings, items=[{"item_id": "x", "tags": ["red"]}])
    assert train_once(settings).manifest.parts == ["tags", "cooccurrence"]


def test_a_run_is_seeded_and_ends_beside_most_popular(settings, capsys):
    store_rows(settings, taste_rows(range(60)))
    first, second = (train_once(settings).manifest for _ in range(2))
    assert first.files == second.files
    printed = capsys.readouterr().out
    assert "most popular" in printed
    assert "The objective is next-event: " in printed


def test_a_log_of_orders_gets_its_objective_with_no_flag(settings, capsys):
    orders = [
        row | {"type": "purchase", "timestamp": day}
        for day in (10**9, 11 * 10**8)
        for row in taste_rows(range(5))
    ]
    store_rows(settings, orders)
    assert train_once(settings).manifest.metrics["tree"]["objective"] == "next-period"
    assert "The objective is next-period: 100% of the events come in baskets" in capsys.readouterr().out


def test_the_schedule_skips_when_nothing_is_new_and_goes_on_from_the_serving_model(settings):
    store_rows(settings, taste_rows(range(120)))
    train_once(settings.model_copy(update={"branching": 3, "epochs": 6.0}))
    schedule = Schedule(settings.model_copy(update={"train_every_s": 1e-9, "versions_kept": 1}))
    assert not schedule.train_if_due()

    store_rows(settings, taste_rows(range(120, 150)), items=[{"item_id": "adopted"}])
    with hold_lease(settings, LEASE_NAME), pytest.raises(LeaseHeldError):
        schedule.train_if_due()
    assert schedule.train_if_due()
    manifest = Registry(settings).manifests()[-1]
    assert manifest.metrics["tree"]["warm_start"]
    assert manifest.metrics["tree"]["validation_users"] == 30 * 5  # Each new visitor, after each click.
    assert manifest.metrics["tree"]["model"]["recall@10"] > 0.9
    assert manifest.settings["branching"] == 3
    assert "adopted" in active(settings).tree.vocabularies.items


def test_a_warm_start_keeps_the_serving_flags_and_notes_say_what_was_not_used(settings, capsys):
    store_rows(settings, taste_rows(range(10)))
    train_once(settings.model_copy(update={"objective": "next-period", "type_weights": {"purchse": 5}}))
    manifest = train_once(settings, warm=True).manifest
    assert (manifest.settings["objective"], manifest.metrics["tree"]["warm_start"]) == ("next-period", True)
    printed = capsys.readouterr().out
    assert "No event has the type 'purchse'" in printed
    assert "no live signals. That takes 200" in printed


def test_training_reads_a_bounded_window(settings):
    store_rows(settings, taste_rows(range(20)))
    assert (
        train_once(settings.model_copy(update={"train_window": 50})).manifest.metrics["tree"]["events"] == 50
    )


def test_a_refused_part_gives_way_to_the_serving_one(settings, monkeypatch):
    store_rows(settings, views("ax", "ay", "bx", tags=["red"]))
    train_once(settings)
    before = active(settings)
    store_rows(settings, views("az", "bz", tags=["blue"]))
    monkeypatch.setattr(gate, "judge_tree", lambda *_, **__: Verdict("tree", False, "No."))
    assert train_once(settings).activated
    after = active(settings)
    assert "z" in after.tags.items
    assert "z" not in after.tree.vocabularies.items
    assert after.watermarks["tree"] == before.watermarks["tree"] != after.watermarks["tags"]


def stored_files(settings, manifest):
    return b"".join(path.read_bytes() for path in settings.data_dir.glob(f"**/{manifest.version}/*"))


def test_no_part_keeps_a_tag_a_context_or_a_label_that_one_user_alone_gave(settings):
    def given(user, value):
        pairs = [(user, item) for item in "stuvwxyz"]
        return views(*pairs, tags=[value.upper() if user == "c" else value], context={"from": value})

    store_rows(settings, [*given("a", "ann@example.org"), *given("b", "shared"), *given("c", "shared")])
    upsert_users(settings, [{"user_id": "b", "labels": {"mail": ["bob@example.org"]}}])
    manifest = train_once(settings).manifest
    assert manifest.parts == ["tree", "tags", "cooccurrence"]

    def traces(name, value):
        forms = (value.encode(), context_key(name, value).to_bytes(8, "little", signed=True))
        return [form in stored_files(settings, manifest) for form in forms]

    assert traces("from", "shared") == [True, True]
    assert traces("from", "ann@example.org") == traces("mail", "bob@example.org") == [False, False]

    erase_user(settings, "c")
    manifest = train_once(settings, warm=True).manifest
    assert traces("from", "shared") == [False, False]


def test_a_spent_budget_cuts_endless_training_short_and_the_model_is_whole_and_gated(settings, capsys):
    store_rows(settings, [row | {"tags": ["red"]} for row in taste_rows(range(60))])
    hurried = settings.model_copy(update={"epochs": 10_000.0, "minutes": 0.01})
    manifest = train_once(hurried, force=True, spent_s=60).manifest
    assert manifest.parts == ["tree", "tags", "cooccurrence"]
    assert "for most popular" in manifest.verdicts[0].reason
    printed = capsys.readouterr()
    assert "To keep to --minutes 0.01, training took fewer steps" in printed.out
    assert "s over --minutes" in printed.out
    assert "Checking and publishing" in printed.err

    later = serving_recipe(Settings(data_dir=settings.data_dir))
    assert (later.epochs, later.minutes) == (10_000, None)
