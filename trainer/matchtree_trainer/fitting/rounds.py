"""Rounds of: train, validate, relearn the tree."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np

from matchtree_core.models.tree import Tree
from matchtree_core.models.tree_model import TreeModel
from matchtree_trainer import parallel
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.evaluation.validation import Validation
from matchtree_trainer.learners.base import Learner, Round
from matchtree_trainer.reporting import Progress
from matchtree_trainer.trees.balanced import category_tree, random_tree

_PATIENCE = 2


class Run:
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
        self.early_model: TreeModel | None = None

    def model(self) -> TreeModel:
        scorer, content = self.learner.scorer(), self.learner.content()
        return TreeModel(
            self.dataset.vocabularies,
            self.settings.scorer,
            scorer,
            content=content,
            usual_gap_ms=self.train.usual_gap_ms,
        )

    def all_rounds(self, warm: bool, early: Timeline | None = None) -> None:
        """Ends with the learner in the state that validated best. The first round reads only `early`."""
        rounds = self.plan.warm_rounds if warm else self.plan.rounds
        for number, stretch in enumerate(rounds, 1):
            if number == 1 or self.settings.tree == "learnt":
                tree = self._tree(trained=warm or number > 1)
                # Every process made one, and a difference in rounding must not part them.
                self.learner.use_tree(parallel.broadcast(tree), self.train)
            timeline = early if early and number == 1 else self.train
            self._round(timeline, stretch, number, f"Round {number} of {len(rounds)}")
            if timeline is early:
                self.early_model = self.model()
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

    def _round(self, timeline: Timeline, stretch: Round, number: int, stage: str) -> None:
        between_checks = max(round(stretch.share * self.steps / stretch.checks), 1)
        losses = self._losses(timeline, stretch, between_checks * stretch.checks, stage)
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
