"""Rounds of: train, validate, relearn the tree. Then the signals, and a last fit on all events."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, islice
from typing import Any

import numpy as np
import torch

from matchtree_core.models.tree import Tree
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.errors import NotEnoughDataError
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_trainer import parallel
from matchtree_trainer.data import holdout
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import Case
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.evaluation.judging import MIN_COMPARED, judging
from matchtree_trainer.evaluation.validation import Validation
from matchtree_trainer.fitting.signals import fit_signals, with_signals
from matchtree_trainer.learners import LEARNERS
from matchtree_trainer.learners.base import Learner, Round
from matchtree_trainer.reporting import Progress
from matchtree_trainer.trees.balanced import category_tree, random_tree

MIN_CASES = 50
"""With fewer held-out cases, what they chose would be mostly noise."""
MAX_UNJUDGED_STARTS = 5
"""Each warm start fits the old events once more, and with few new users the gate cannot see it overfit."""
_MOST_JUDGES = 1000
_PATIENCE = 2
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
        validation = self.validation
        return self.facts | {
            "validation_users": len(validation.cases),
            "model": validation.outcome(self.before_refit).summary() if validation.cases else None,
            "popular": validation.outcome(None).summary() if validation.cases else None,
        }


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
    held = _hold_out(dataset, settings, rng, only_fresh=warm)
    judges, choosers = _split(held.cases, learner.plan.checked_cases, warm)
    unjudged_starts = start.unjudged_starts + (len(judges) < MIN_COMPARED) if warm and start else 0
    if unjudged_starts > MAX_UNJUDGED_STARTS:
        return fit_tree(dataset, settings, None, progress)

    past = held.train if settings.objective == "next-event" else None
    catalogue = dataset.catalogue_after(held.train)
    validation = Validation(catalogue, judges, held.exclude_seen, settings.beam, past)
    can_weigh = bool(choosers) and len(held.cases) >= 4 * MIN_CASES
    checked = min(learner.plan.checked_cases, len(choosers) // 2 if can_weigh else len(choosers))
    checks = replace(validation, cases=choosers[:checked])
    run = _Run(learner, held.train, checks, progress)
    run.all_rounds(warm)
    model, signals = run.model(), start.signals if warm and start else None
    if not settings.live_signals or (settings.preset == "paper" and settings.scorer != "sequence"):
        signals = None
    elif can_weigh:
        progress("Weighing live signals", 0)
        signals = parallel.from_rank_0(
            partial(fit_signals, model, dataset, held, choosers[checked:], checks, settings, signals)
        )
    before_refit = with_signals(model, signals, catalogue.activity)
    if held.held.any() or dataset.timeline.rest:
        run.refit(held.boosted(dataset.timeline, _HELD_OUT_BOOST))
    final = with_signals(run.model(), signals, dataset.timeline.activity(dataset.item_count))
    facts = {
        "events": dataset.timeline.event_count,
        "shards": len(dataset.timeline.rest) + 1,
        "processes": parallel.world.size,
        "machines": parallel.world.machines,
        "items": dataset.item_count,
        "warm_start": warm,
        "live_signals": signals is not None,
        "curve": run.curve,
    }
    probes = dataset.histories(dataset.timeline, rng.permutation(len(dataset.user_ids))[:_PROBES])
    return TreeFit(replace(final, unjudged_starts=unjudged_starts), before_refit, validation, probes, facts)


def _split(cases: Sequence[Case], most_judges: int, warm: bool) -> tuple[list[Case], list[Case]]:
    """Those who judge the model, and those who choose its checkpoint and its signals."""
    # A warm start has little to choose, so it is better judged.
    if len(cases) < (3 * MIN_COMPARED if warm else MIN_CASES):
        return list(cases), []
    count = min(len(cases) // 3, _MOST_JUDGES, most_judges)
    # From the end, so that the number of judges has no bearing on who chooses the checkpoint.
    picked = judging(np.array([case.fresh for case in reversed(cases)]), count)[::-1]
    return list(compress(cases, picked)), list(compress(cases, ~picked))


def _hold_out(
    dataset: Dataset, settings: Settings, rng: np.random.Generator, only_fresh: bool
) -> holdout.Holdout:
    """A warm start has seen the older events, so only fresh ones can judge it."""
    if settings.objective == "next-period":
        held = holdout.last_period(dataset, settings.period_days, rng, only_fresh=only_fresh)
    else:
        held = holdout.last_events(dataset, rng, only_fresh=only_fresh)
    if any(held.train.target_counts):
        return held
    return replace(held, train=dataset.timeline, held=np.zeros_like(held.held), cases=[])


class _Run:
    def __init__(
        self, learner: Learner[Any], train: Timeline, checks: Validation, progress: Progress
    ) -> None:
        self.learner, self.train, self.checks, self.progress = learner, train, checks, progress
        self.dataset, self.settings, self.plan = learner.dataset, learner.settings, learner.plan
        self.branching = self.settings.branching or self.plan.branching
        self.steps_per_epoch = self.plan.steps_for(train.target_counts)
        most = max(self.plan.max_steps, self.steps_per_epoch)
        planned = np.clip(self.plan.epochs * self.steps_per_epoch, self.plan.min_steps, most)
        self.steps = self.settings.epochs * self.steps_per_epoch if self.settings.epochs else float(planned)
        self.steps_taken = 0
        self.curve: list[dict[str, float]] = []
        self.best: tuple[float, Learner[Any]] | None = None

    def model(self) -> TreeModel:
        scorer, content = self.learner.scorer(), self.learner.content()
        return TreeModel(self.dataset.vocabularies, self.settings.scorer, scorer, content=content)

    def all_rounds(self, warm: bool) -> None:
        """Ends with the learner in the state that validated best."""
        rounds = self.plan.warm_rounds if warm else self.plan.rounds
        for number, stretch in enumerate(rounds, 1):
            if number == 1 or self.settings.tree == "learnt":
                tree = self._tree(trained=warm or number > 1)
                # Every process made one, and a difference in rounding must not part them.
                self.learner.use_tree(parallel.broadcast(tree), self.train)
            self._round(stretch, number, f"Round {number} of {len(rounds)}")
        if self.best:
            self.learner = self.best[1]

    def refit(self, timeline: Timeline) -> None:
        # At least one whole pass, or some of the newest events would go unseen.
        steps = max(round(self.plan.refit.share * self.steps), self.plan.steps_for(timeline.target_counts))
        for _ in self._losses(timeline, self.plan.refit, steps, "Fitting the held-out events"):
            pass

    def _tree(self, trained: bool) -> Tree:
        rng, kind = self.learner.rng, self.settings.tree
        if kind == "learnt" and trained:
            return self.learner.learnt_tree(self.branching, self.train)
        if not trained:
            self.progress("Preparing", 0)
            proposed = self.learner.prepare(self.train)
            if proposed and kind == "learnt":
                return proposed
        if kind == "random":
            return random_tree(self.dataset.item_count, self.branching, rng)
        return category_tree(self.dataset.catalogue.categories.rows, self.branching, rng)

    def _round(self, stretch: Round, number: int, stage: str) -> None:
        between_checks = max(round(stretch.share * self.steps / stretch.checks), 1)
        losses = self._losses(self.train, stretch, between_checks * stretch.checks, stage)
        qualities: list[float] = []
        for _ in range(stretch.checks):
            loss = float(np.mean(list(islice(losses, between_checks))))
            if not self.checks.cases:
                continue
            quality = parallel.from_rank_0(lambda: self.checks.outcome(self.model()).quality)
            qualities.append(quality)
            epochs = round(self.steps_taken / self.steps_per_epoch, 2)
            self.curve.append({"round": number, "epochs": epochs, "loss": loss, "ndcg@200": quality})
            if not self.best or quality >= self.best[0]:
                self.best = quality, deepcopy(self.learner, {id(self.dataset): self.dataset})
            if len(qualities) - 1 - int(np.argmax(qualities)) >= _PATIENCE:
                break

    def _losses(self, timeline: Timeline, stretch: Round, steps: int, stage: str) -> Iterator[float]:
        for step, batch in enumerate(islice(self.learner.endless_batches(timeline), steps)):
            self.steps_taken += 1
            self.progress(stage, (step + 1) / steps)
            yield self.learner.step(batch, stretch.start + (stretch.end - stretch.start) * step / steps)
