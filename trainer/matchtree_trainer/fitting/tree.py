"""Fits the tree model: the rounds, then the signals and the re-scorer, and a last fit on all events."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.errors import NotEnoughDataError
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import ServingSettings, Settings, TrainingSettings
from matchtree_trainer import parallel
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import known_cases
from matchtree_trainer.data.timeline import shared_shards
from matchtree_trainer.evaluation.metrics import SHORT_HISTORY
from matchtree_trainer.evaluation.validation import MIN_CASES, MIN_COMPARED, HeldOut, Outcome, Validation
from matchtree_trainer.fitting.pace import fit_pace
from matchtree_trainer.fitting.repeats import count_repeats
from matchtree_trainer.fitting.rescorer import fit_rescorer, inherited_network, with_rescorer
from matchtree_trainer.fitting.rounds import Rounds
from matchtree_trainer.fitting.signals import fit_signals, with_signals
from matchtree_trainer.learners import LEARNERS
from matchtree_trainer.timetable import EVENT_S, Timetable

RESCORER = "Training the re-scorer"
MAX_UNJUDGED_STARTS = 5
"""Each warm start fits the old events once more, and with few new users the gate cannot see it overfit."""
_PROBES = 100
_COST_OF_LIVE_COUNTS = 2
_SIGNALS = "Weighing live signals"
_SHARE_FOR_CASES = 0.3
_HELD_OUT_BOOST = 3
"""In the short refit, the newest events make up for the passes that they missed."""
_SENT_SETTINGS = {*TrainingSettings.model_fields, *ServingSettings.model_fields, "history_events"}
"""Rank 0 decides how to train. Paths stay each machine's own, and no password travels."""


@dataclass(frozen=True)
class TreeFit:
    model: TreeModel
    before_refit: TreeModel
    """Owes nothing to `validation`'s answers."""
    validation: Validation
    """The held-out users who chose nothing."""
    known: Validation
    """Cases that both `model` and the serving model were trained on."""
    probes: list[UserRecord]
    """Some users of the log, on whom to try the model even when nothing was held out."""
    facts: dict[str, Any]
    """Of the run, such as its size and its learning curve."""

    @cached_property
    def judged(self) -> Outcome:
        return self.validation.outcome(self.before_refit)

    @cached_property
    def popular(self) -> Outcome:
        """What "most popular" gives the same users."""
        return self.validation.outcome(None)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        cases = self.validation.cases
        short = np.array([len(case.user.times) <= SHORT_HISTORY for case in cases])
        return self.facts | {
            "validation_users": len(cases),
            "model": self.judged.summary() if cases else None,
            "short_histories": self.judged.summary(short) if short.sum() >= MIN_CASES else None,
            "popular": self.popular.summary() if cases else None,
        }


def allows_signals(settings: Settings) -> bool:
    return settings.live_signals and (settings.scorer == "sequence" or settings.preset != "paper")


def allows_rescorer(settings: Settings) -> bool:
    return settings.rescorer and settings.live_signals and settings.scorer == "sequence"


def fit_tree(
    dataset: Dataset, settings: Settings, start: TreeModel | None = None, timetable: Timetable | None = None
) -> TreeFit:
    """Trains from nothing, or on from `start` where that fits the settings and is not bound to drift."""
    if not any(dataset.timeline.target_counts):
        raise NotEnoughDataError(
            "There is nothing to learn a tree from yet: it takes a user with two events, the later one of a "
            "type that counts as a target."
        )
    timetable = timetable or Timetable(minutes=settings.minutes)
    dataset = replace(dataset, history_events=settings.history_events)
    torch.manual_seed(settings.seed)
    rng = np.random.default_rng(settings.seed)
    learner = LEARNERS[settings.scorer](dataset, settings, rng)
    if start and not (start.scorer_name == settings.scorer and learner.start_from(start)):
        start = None
    pace = fit_pace(dataset.timeline) if allows_signals(settings) else None
    held = HeldOut.of(dataset, settings, learner.plan.checked_cases, rng, bool(start), bool(pace))
    unjudged_starts = start.unjudged_starts + (len(held.judges.cases) < MIN_COMPARED) if start else 0
    if unjudged_starts > MAX_UNJUDGED_STARTS:
        return fit_tree(dataset, settings, None, timetable)

    list_s = learner.plan.list_s * (_COST_OF_LIVE_COUNTS if pace else 1)
    held = _within_budget(held, list_s, timetable)
    rounds = Rounds(learner, held.holdout.train, held.checks, timetable, bool(start))
    signals = start.signals if start and allows_signals(settings) else None
    learns_signals = allows_signals(settings) and bool(held.examples.cases or (held.periods and not signals))
    learns_rescorer = allows_rescorer(settings) and bool(held.examples.cases)
    if learns_signals:  # No budget skips them: where users buy again, they are most of a list's worth.
        timetable.expect(_SIGNALS, seconds=_expected_seconds(held, list_s)[_SIGNALS])
    if learns_rescorer:
        timetable.expect(RESCORER, seconds=_expected_seconds(held, list_s)[RESCORER], optional=True)
    early = held.periods[-1].known if learns_rescorer and held.periods and not start else None
    early_model = rounds.train(early)
    model = rounds.model()

    if learns_signals:
        timetable.begin(_SIGNALS)
        signals = parallel.from_rank_0(partial(fit_signals, model, held, settings, signals))
    model = replace(with_signals(model, signals, held.judges.catalogue.activity), pace=pace)

    network = inherited_network(start, model) if start and allows_rescorer(settings) else None
    if learns_rescorer and parallel.broadcast(timetable.begin_if_in_time(RESCORER)):
        network = parallel.from_rank_0(partial(fit_rescorer, model, early_model, held, settings, network))

    if held.holdout.held.any() or dataset.timeline.rest:
        rounds.refit(held.holdout.boosted(dataset.timeline, _HELD_OUT_BOOST))
    refitted = with_signals(rounds.model(), signals, dataset.timeline.activity(dataset.item_count))
    if network:
        model = with_rescorer(model, network, held.holdout.train, settings)
        refitted = with_rescorer(refitted, network, dataset.timeline, settings)
    facts = {
        "events": dataset.timeline.event_count,
        "shards": len(dataset.timeline.rest) + 1,
        "processes": parallel.world.size,
        "machines": parallel.world.machines,
        "items": dataset.item_count,
        "objective": "next-event" if settings.objective == "auto" else settings.objective,
        "warm_start": bool(start),
        "live_signals": signals is not None,
        "rescorer": network is not None,
        "held_out": len(held.holdout.cases),
        "curve": rounds.curve,
    }
    probes = dataset.histories(dataset.timeline, rng.permutation(len(dataset.user_ids))[:_PROBES])
    by_periods = settings.objective == "next-period"
    cases = known_cases(dataset, by_periods, rng)
    known = replace(held.judges, cases=cases, past=dataset.timeline, replay=None)
    model = replace(model, repeats=count_repeats(dataset, held.holdout.train, by_periods))
    repeats = count_repeats(dataset, dataset.timeline, by_periods)
    refitted = replace(refitted, unjudged_starts=unjudged_starts, repeats=repeats, pace=pace)
    return TreeFit(refitted, model, held.judges, known, probes, facts)


def _expected_seconds(held: HeldOut, list_s: float) -> dict[str, float]:
    """Gives the nominal seconds of the signals and of the re-scorer."""
    checks = len(held.checks.cases)
    examples = len(held.examples.cases) + sum(len(period.cases) for period in held.periods)
    counts_s = held.holdout.train.event_count * EVENT_S
    return {
        _SIGNALS: 1 + (7 * checks + 2 * examples) * list_s + counts_s,
        RESCORER: 1 + (8 * checks + 7 * examples) * list_s + 2 * counts_s,
    }


def _within_budget(held: HeldOut, list_s: float, timetable: Timetable) -> HeldOut:
    """Keeps only as many cases as leave most of the time for the steps."""
    seconds = sum(_expected_seconds(held, list_s).values())
    return held.thinned(parallel.broadcast(timetable.share_that_fits(seconds, _SHARE_FOR_CASES)))


@contextmanager
def assisted(dataset: Dataset, settings: Settings, start: TreeModel | None) -> Iterator[None]:
    """Sends the job to the other processes. Rank 0 must call `fit_tree` with the same arguments meanwhile."""
    with ExitStack() as stack:
        shards = None
        if parallel.world.machines > 1:  # Else they all read the scratch folder.
            shards = stack.enter_context(shared_shards(dataset.timeline, settings))
        sent = {name: getattr(settings, name) for name in _SENT_SETTINGS - {"device"}}
        parallel.broadcast((dataset, shards, sent, start and (start.config(), start.arrays())))
        yield
        parallel.barrier()  # Until now a worker may be reading a shard.


def assist(own: Settings) -> None:
    """Takes this process's part of each step of the tree model, which is all that a rank above 0 does."""
    job = parallel.broadcast(None)
    if not job:
        return
    dataset, shards, sent, start = job
    if shards:
        timeline = replace(dataset.timeline, rest=[partial(shard.read, own) for shard in shards])
        dataset = replace(dataset, timeline=timeline)
    with suppress(NotEnoughDataError):  # Rank 0 says so.
        fit_tree(dataset, own.model_copy(update=sent), start and TreeModel.restore(*start))
        parallel.barrier()
