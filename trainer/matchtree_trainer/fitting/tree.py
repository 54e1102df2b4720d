"""Fits the tree model: the rounds, then the signals and the re-scorer, and a last fit on all events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.errors import NotEnoughDataError
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_trainer import parallel
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import Case
from matchtree_trainer.evaluation.judging import MIN_COMPARED
from matchtree_trainer.evaluation.metrics import SHORT_HISTORY
from matchtree_trainer.evaluation.validation import Validation
from matchtree_trainer.fitting.held_out import MIN_CASES, HeldOut
from matchtree_trainer.fitting.rescorer import fit_rescorer, inherited_network, with_rescorer
from matchtree_trainer.fitting.rounds import Run
from matchtree_trainer.fitting.signals import fit_signals, with_signals
from matchtree_trainer.learners import LEARNERS
from matchtree_trainer.reporting import Progress

MAX_UNJUDGED_STARTS = 5
"""Each warm start fits the old events once more, and with few new users the gate cannot see it overfit."""
_PROBES = 100
_HELD_OUT_BOOST = 3
"""In the short refit, the newest events make up for the passes that they missed."""


@dataclass(frozen=True)
class TreeFit:
    model: TreeModel
    before_refit: TreeModel
    """Owes nothing to `validation`'s answers."""
    validation: Validation
    """The held-out users who chose nothing."""
    probes: list[UserRecord]
    """Some users of the log, on whom to try the model even when nothing was held out."""
    facts: dict[str, Any]
    """Of the run, such as its size and its learning curve."""

    @cached_property
    def metrics(self) -> dict[str, Any]:
        def summary(cases: Sequence[Case], model: TreeModel | None) -> dict[str, float] | None:
            return replace(self.validation, cases=cases).outcome(model).summary() if cases else None

        cases = self.validation.cases
        short = [case for case in cases if len(case.user.times) <= SHORT_HISTORY]
        return self.facts | {
            "validation_users": len(cases),
            "model": summary(cases, self.before_refit),
            "short_histories": summary(short, self.before_refit) if len(short) >= MIN_CASES else None,
            "popular": summary(cases, None),
        }


def optional_parts(settings: Settings) -> tuple[bool, bool]:
    """Whether the model may get live signals, and whether a re-scorer. That takes inner products."""
    default = settings.scorer == "sequence"
    live = settings.live_signals and (default or settings.preset != "paper")
    return live, live and default and settings.rescorer


def fit_tree(
    dataset: Dataset, settings: Settings, start: TreeModel | None = None, progress: Progress = lambda *_: None
) -> TreeFit:
    """Trains from nothing, or on from `start` where that fits the settings and is not bound to drift."""
    if not any(dataset.timeline.target_counts):
        raise NotEnoughDataError(
            "There is nothing to learn a tree from yet: it takes a user with two events, the later one of a "
            "type that counts as a target."
        )
    dataset = replace(dataset, history_events=settings.history_events)
    torch.manual_seed(settings.seed)
    rng = np.random.default_rng(settings.seed)
    learner = LEARNERS[settings.scorer](dataset, settings, rng)
    warm = bool(start and start.scorer_name == settings.scorer and learner.start_from(start))
    held = HeldOut.of(dataset, settings, learner.plan.checked_cases, rng, warm)
    unjudged_starts = start.unjudged_starts + (len(held.judges.cases) < MIN_COMPARED) if warm and start else 0
    if unjudged_starts > MAX_UNJUDGED_STARTS:
        return fit_tree(dataset, settings, None, progress)

    (live, rescored), train = optional_parts(settings), held.holdout.train
    run = Run(learner, train, held.checks, progress)
    from_periods = rescored and held.periods and held.examples.cases and not warm
    run.all_rounds(warm, held.periods[-1].known if from_periods else None)
    model = run.model()
    signals = start.signals if start and warm and live else None
    network = inherited_network(start, model) if start and warm and rescored else None
    if live and (held.examples.cases or (held.periods and not signals)):
        progress("Weighing live signals", 0)
        signals = parallel.from_rank_0(partial(fit_signals, model, held, settings, signals))
    before_refit = with_signals(model, signals, held.judges.catalogue.activity)
    if rescored and held.examples.cases:
        progress("Training the re-scorer", 0)
        network = parallel.from_rank_0(
            partial(fit_rescorer, before_refit, run.early_model, held, settings, network)
        )
    if held.holdout.held.any() or dataset.timeline.rest:
        run.refit(held.holdout.boosted(dataset.timeline, _HELD_OUT_BOOST))
    final = with_signals(run.model(), signals, dataset.timeline.activity(dataset.item_count))
    if network:
        before_refit = with_rescorer(before_refit, network, train, settings)
        final = with_rescorer(final, network, dataset.timeline, settings)
    facts = {
        "events": dataset.timeline.event_count,
        "shards": len(dataset.timeline.rest) + 1,
        "processes": parallel.world.size,
        "machines": parallel.world.machines,
        "items": dataset.item_count,
        "objective": "next-event" if settings.objective == "auto" else settings.objective,
        "warm_start": warm,
        "live_signals": signals is not None,
        "rescorer": network is not None,
        "held_out": len(held.holdout.cases),
        "curve": run.curve,
    }
    probes = dataset.histories(dataset.timeline, rng.permutation(len(dataset.user_ids))[:_PROBES])
    return TreeFit(replace(final, unjudged_starts=unjudged_starts), before_refit, held.judges, probes, facts)
