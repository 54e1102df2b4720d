"""One training run: catch the log up, train what the data allows, gate it, publish it."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from matchtree_core.live.snapshot_builder import followed_by_snapshot
from matchtree_core.models.version import Version, load_version, require_device
from matchtree_core.registry.model_files import Manifest, Verdict
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.errors import DamagedModelError, LeaseHeldError, NotFoundError
from matchtree_core.schema.records import Watermark
from matchtree_core.schema.settings import RECIPE_FIELDS, Settings
from matchtree_core.storage.eventlog.archive import catch_up, is_behind
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.online.health import BEHIND
from matchtree_core.storage.online.lease import Lease, hold_lease
from matchtree_trainer.data.shards import read_shards, row_count, scratch_folder
from matchtree_trainer.gate import judge
from matchtree_trainer.learners.paper import NETWORK_LIST_S
from matchtree_trainer.reporting import Reporter, TerminalReporter
from matchtree_trainer.timetable import EVENT_S, ITEM_S, LIST_S, Timetable
from matchtree_trainer.training import TrainingData, train_models

LEASE_NAME = "training"
_CHECKING = "Checking and publishing"


class Release(NamedTuple):
    manifest: Manifest
    activated: bool


def train_once(settings: Settings, *, warm: bool = False, force: bool = False, spent_s: float = 0) -> Release:
    """Trains for a person at a terminal. It waits its turn behind a run that is under way.

    `spent_s` of the budget have gone on starting up. The wait does not count.
    """
    with TerminalReporter() as reporter, ExitStack() as held:
        while True:
            try:
                lease = held.enter_context(hold_lease(settings, LEASE_NAME))
                break
            except LeaseHeldError:
                reporter.progress("Waiting for another training run to end", None)
                time.sleep(0.5)
        settings = serving_recipe(settings) if warm else settings
        return train(settings, lease, reporter, warm=warm, force=force, spent_s=spent_s)


def serving_recipe(settings: Settings) -> Settings:
    """Takes over the flags that the serving version was trained with, unless a setting overrides them.

    A time budget holds for one run, or a quick first try would hurry all later ones.
    """
    active = Registry(settings).active_manifest()
    recipe = active.settings if active else {}
    inherited = recipe.keys() & (RECIPE_FIELDS - settings.model_fields_set - {"minutes"})
    return settings.model_copy(update={name: recipe[name] for name in inherited})


def train(
    settings: Settings,
    lease: Lease,
    reporter: Reporter,
    *,
    warm: bool,
    force: bool = False,
    spent_s: float = 0,
) -> Release:
    require_device(settings.device)
    timetable = Timetable(reporter.progress, settings.minutes, spent_s)
    timetable.begin("Reading the log")
    watermark = catch_up(settings)
    log = EventLog(settings)
    if is_behind(settings):
        reporter.note(f"{BEHIND.message} Training reads the log, so it goes on.")
    log_events = log.event_count()
    items = log.items(watermark)
    serving = _serving_version(settings, reporter)
    with scratch_folder(settings) as scratch:
        shards = read_shards(log, watermark, settings, scratch)
        data = TrainingData(shards, items, scratch, serving.watermarks, log.users())
        timetable.expect(_CHECKING, seconds=_checking_seconds(data, serving, settings))
        trained = train_models(data, settings, reporter, serving.tree if warm else None, timetable)
        timetable.begin(_CHECKING)
        verdicts = judge(trained, serving, settings, force=force)
        metrics = {"log_events": log_events, **trained.metrics()}
    with followed_by_snapshot(settings):
        lease.check()
        released = release(trained.version(), verdicts, metrics, serving, watermark, settings)
    if timetable.late_s >= 1:
        reporter.note(
            f"Training ran {timetable.late_s:.0f} s over --minutes. Reading the log, checking the model "
            "and a stage under way cannot be cut short: allow more, or lower MATCHTREE_TRAIN_WINDOW."
        )
    reporter.finished(*released)
    return released


def _checking_seconds(data: TrainingData, serving: Version, settings: Settings) -> float:
    """Gives the nominal seconds for the gate and for publishing."""
    events = sum(map(row_count, data.shards))
    list_s = LIST_S if settings.scorer == "sequence" else NETWORK_LIST_S
    lists = min(events // 10, 1000) * (12 if serving.tree else 4)  # A re-scored list counts as three.
    return 1 + lists * list_s + 2 * events * EVENT_S + 5 * len(data.items) * ITEM_S


def _serving_version(settings: Settings, reporter: Reporter) -> Version:
    registry = Registry(settings)
    if active := registry.routing().active:
        try:
            return load_version(registry, active, settings.device)
        except (DamagedModelError, NotFoundError) as error:
            reporter.note(f"{error} Training goes on without it.")
    return Version()


def release(
    trained: Version,
    verdicts: Sequence[Verdict],
    metrics: dict[str, Any],
    serving: Version,
    watermark: Watermark,
    settings: Settings,
) -> Release:
    """Publishes the parts that passed, beside the serving ones. If none did, it keeps them as refused."""
    passed = [verdict.part for verdict in verdicts if verdict.passed]
    refused = [verdict.part for verdict in verdicts if not verdict.passed]
    new = passed or refused
    if passed and "tree" not in refused:  # The counts come from the same events as the tree model.
        new = [*passed, "cooccurrence"]
    # With no tags left to learn, the serving tag model would keep those of erased users for good.
    kept = serving if trained.tags else replace(serving, tags=None)
    version = replace(
        kept if passed else Version(),
        **{part: getattr(trained, part) for part in new},
        watermarks=serving.watermarks | dict.fromkeys(new, watermark),
    )
    registry = Registry(settings)
    manifest = registry.publish(
        version.parts(),
        watermark=watermark,
        settings=settings.model_dump(mode="json", include=RECIPE_FIELDS),
        metrics=metrics,
        verdicts=verdicts,
        refused=not passed,
    )
    return Release(manifest, bool(passed) and registry.promote(manifest.version))
