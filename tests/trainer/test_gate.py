import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from matchtree_core.registry.versions import Registry
from matchtree_core.schema.records import DAY_MS
from matchtree_core.schema.settings import Settings
from matchtree_trainer import gate
from matchtree_trainer.run import train_once
from matchtree_trainer.tags.fitting import fit_tags
from tests.drills import gate as gate_drill
from tests.support.planted_tags import planted_events
from tests.support.posting import store_rows, taste_rows
from tests.support.redis_server import RedisServer
from tests.support.stored import START, changed


def test_the_gate_allows_for_noise():
    rng = np.random.default_rng(0)

    def refusals(rate):
        draws = (rng.random((2, 300)) < [[rate], [0.3]] for _ in range(200))
        return sum(gate.clearly_worse(*draw.astype(float)) for draw in draws)

    assert refusals(0.3) <= 6
    assert refusals(0.15) >= 190


def test_a_model_with_one_list_for_all_or_with_a_nan_is_unsound_even_when_forced():
    fit = gate_drill.fit_on(taste_rows(range(60)), epochs=0.1)
    scorer = fit.model.scorer
    flat = {name: array * 0 if name.startswith("vectors") else array for name, array in scorer.arrays.items()}
    collapsed = replace(fit.model, scorer=type(scorer)(scorer.config, flat, scorer.tree))
    verdict = gate.judge_tree(replace(fit, model=collapsed), None, force=True)
    assert not verdict.passed
    assert "same list" in verdict.reason

    assert gate.judge_tree(fit, None, force=True).passed
    scorer.item_vectors[3, 3] = np.nan
    verdict = gate.judge_tree(fit, None, force=True)
    assert not verdict.passed
    assert "finite" in verdict.reason


def walks(users):
    """Each user goes along one of ten shelves, over several days."""
    rng = np.random.default_rng(users[0])
    return [
        {
            "user_id": f"u{user}",
            "item_id": f"{user % 10}-{place % 20}",
            "timestamp": START + (user % 9 + step) * DAY_MS,
        }
        for user in users
        for step, place in enumerate(rng.integers(20) + rng.integers(1, 3, 5).cumsum())
    ]


@pytest.fixture(scope="module")
def trained_shop(tmp_path_factory):
    """A serving model, and three users who came since."""
    folder = tmp_path_factory.mktemp("shop")
    with RedisServer(folder / "redis") as redis:
        settings = Settings(redis_url=redis.url, data_dir=folder / "data", epochs=6, live_signals=False)
        store_rows(settings, walks(range(240)))
        version = train_once(settings).manifest.version
        store_rows(settings, walks(range(240, 243)))
        yield settings, version


@pytest.fixture
def shop(trained_shop):
    settings, version = trained_shop
    Registry(settings).activate(version)
    return settings


def test_with_few_new_events_an_equal_model_passes_and_a_worse_one_takes_force(shop):
    for warm in (False, True):
        manifest, activated = train_once(changed(shop, seed=1), warm=warm)
        assert activated
        assert "for the serving model" in manifest.verdicts[0].reason

    worse = changed(shop, scorer="product-dnn", preset="paper", epochs=3)
    manifest, activated = train_once(worse)
    assert not activated
    assert re.match("Clearly worse than.* the serving model", manifest.verdicts[0].reason)
    assert train_once(worse, force=True).activated


def test_a_model_is_held_to_the_figure_that_the_serving_one_had_for_the_same_task(shop, monkeypatch):
    for name in ("KNOWN_TOLERANCE", "SIMILAR_TOLERANCE"):  # As if it remembered its events well.
        monkeypatch.setattr(gate, name, 1)
    assert train_once(shop, warm=True).activated  # It has no figure of its own.
    assert not train_once(changed(shop, epochs=1)).activated
    manifest, _ = train_once(changed(shop, epochs=1, type_weights={"view": 2.0}))
    assert "when the serving model was trained" not in manifest.verdicts[0].reason


def test_a_model_that_one_user_has_poisoned_is_refused_and_so_are_its_counts(shop):
    """It changes the shop's log, and so comes after the others that use it."""
    rng = np.random.default_rng(0)
    storm = [
        {"user_id": "bot", "item_id": f"{item // 20}-{item % 20}", "timestamp": START + number}
        for number, item in enumerate(rng.integers(200, size=8000))
    ]
    store_rows(shop, storm, [{"item_id": "0-0", "tags": ["new"]}])
    before = Registry(shop).active_manifest()
    manifest, _ = train_once(changed(shop, epochs=3))
    assert [(each.part, each.passed) for each in manifest.verdicts] == [("tree", False), ("tags", True)]
    assert before.files.items() <= manifest.files.items()


def test_with_few_new_events_a_tag_model_is_held_to_the_serving_ones_figure():
    events = planted_events(240).with_columns(fresh=False, context=pl.lit([]), quantity=pl.lit(1.0))
    fit = fit_tags(events, [], Settings())
    equal = gate.Recorded(fit.metrics["mrr"], fit.metrics["validation_users"])
    assert gate.judge_tags(fit, fit.bundle, None, equal).passed
    verdict = gate.judge_tags(fit, fit.bundle, None, replace(equal, mean=3 * equal.mean))
    assert verdict.reason.startswith("Clearly worse than the serving model.")
