"""The default recipe for the paper's networks: a `sequence` model gives their tree, vectors and labels.

That teacher affords a thousand negatives for each target where they afford a few, so it learns far more from
a log. It is not kept in the model version, so a warm start trains a new one. The network approaches its
teacher and does not pass it. Ancestor histories (JTM) and negatives from the beam (OTM) add nothing here,
since the teacher already supplies hard nodes.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from matchtree_core.models.arrays import Floats, Ints
from matchtree_core.models.tree import Tree
from matchtree_core.schema.settings import Settings
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.learners.base import Plan, Round
from matchtree_trainer.learners.examples import Examples
from matchtree_trainer.learners.paper import NETWORK_LIST_S, NetworkLearner, NodeLabels, against_siblings
from matchtree_trainer.learners.sequence import SequenceLearner
from matchtree_trainer.timetable import Timetable

_LIKELY_NODES = 16
_RANDOM_NODES = 16
_PATHS = 2
"""Of likely items, for each example of a hierarchical softmax."""
_EVEN_ODDS = 16
"""A label is one half for a node this many times likelier than its level's mean."""
_BEAM_SIZED = 512
"""Smaller levels mostly fit in the beam, and are sampled less often."""
_LEAF_EMPHASIS = 3
_TEACHER_EPOCHS = 8
"""For each of `settings.epochs`, and at most."""
_POOL = 2048
"""Predictions look at this many random items, whatever the catalogue's size. Measured only on 12,101."""
_EVENTS_READ = 24


class DistilledLearner(NetworkLearner):
    config: ClassVar[dict[str, Any]] = {"width": 32, "windows": [1, 1, 1, 1, 2, 2, 2, 4, 4, 6]}
    plan = Plan(
        branching=2,
        batch_size=128,
        epochs=1,
        min_steps=200,
        max_steps=12_000,
        rounds=(Round(1.0, 1.0, 0.0),),
        warm_rounds=(Round(0.5, 0.5, 0.0),),
        refit=Round(0.1, 0.3, 0.0),
        checked_cases=600,
        list_s=NETWORK_LIST_S,
    )

    def __init__(self, dataset: Dataset, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__(dataset, settings, rng)
        self.teacher = Teacher(dataset, settings, rng)

    def prepare(self, timeline: Timeline) -> Tree:
        self.teacher.learn(timeline, self.timetable)
        self.set_nodes(self.teacher.item_vectors(self.config["width"]))
        return self.learnt_tree(self.branching, timeline)

    def use_tree(self, tree: Tree, timeline: Timeline) -> None:
        super().use_tree(tree, timeline)
        paths = np.stack(tree.ancestors(np.arange(tree.item_count))) + tree.starts[:, None]
        self.paths = paths.astype(np.int32)  # (levels, N)
        sizes = np.array(tree.sizes)
        weights = np.sqrt(np.minimum(sizes, _BEAM_SIZED))
        weights[-1] *= _LEAF_EMPHASIS
        self.level_probabilities = weights / weights.sum()
        self.level_shifts = np.log(np.maximum(sizes / _EVEN_ODDS, 1)).astype(np.float32)

    def batches(self, timeline: Timeline) -> Iterator[Examples]:
        self.teacher.learn(timeline, self.timetable)
        self.teacher.use_tree(self.tree)
        return super().batches(timeline)

    def node_labels(self, batch: Examples) -> NodeLabels:
        predictions = self.teacher.predict(batch)
        if self.hierarchical:
            return against_siblings(self.tree, predictions.likely_items(_PATHS))
        rows = len(batch.targets)
        random_items: Ints = self.step_rng.integers(self.tree.item_count, size=(rows, _RANDOM_NODES))
        items = np.hstack([predictions.likely_items(_LIKELY_NODES), random_items])
        items[:, 0] = batch.timeline.items[batch.targets]
        levels = self.step_rng.choice(len(self.paths), items.shape, p=self.level_probabilities)
        nodes = self.paths[levels, items]
        labels = expit(predictions.log_probabilities(nodes) + self.level_shifts[levels])
        return NodeLabels(nodes, labels, np.ones_like(labels))


class Predictions:
    """The teacher's next-item distribution for some users. Each vector's last column is the bias."""

    def __init__(self, users: Tensor, nodes: Tensor, item_count: int, rng: np.random.Generator) -> None:
        self._users = users
        self._nodes = nodes
        self._pool = rng.choice(item_count, min(_POOL, item_count), replace=False)
        logits = users @ self._rows(self._pool + len(nodes) - item_count).T
        peaks = logits.amax(dim=1, keepdim=True)
        self._cumulative = logits.sub_(peaks).exp_().cumsum(dim=1)
        self._log_totals = (self._cumulative[:, -1:] * item_count / len(self._pool)).log() + peaks

    def likely_items(self, count: int) -> Ints:
        """Draws items (B, count) by their probability of being next."""
        draws = torch.rand(len(self._users), count, device=self._users.device) * self._cumulative[:, -1:]
        items: Ints = self._pool[torch.searchsorted(self._cumulative, draws).cpu().numpy()]
        return items

    def log_probabilities(self, nodes: Ints) -> Floats:
        """Says how likely the next item is to lie under each of `nodes` (B, M), rows of the table."""
        vectors = self._rows(nodes.ravel()).view(*nodes.shape, -1)
        return ((vectors * self._users[:, None]).sum(dim=2) - self._log_totals).cpu().numpy()

    def _rows(self, nodes: Ints) -> Tensor:
        return self._nodes.index_select(0, torch.as_tensor(nodes, device=self._nodes.device))


class Teacher:
    def __init__(self, dataset: Dataset, settings: Settings, rng: np.random.Generator) -> None:
        self._learner = SequenceLearner(dataset, settings, rng)
        self._dataset = dataset
        self._settings = settings
        self._rng = self._learner.step_rng
        self._events_learnt = 0

    def learn(self, timeline: Timeline, timetable: Timetable) -> None:
        """Trains in full at first, and after that takes one more pass whenever the timeline has grown."""
        if timeline.event_count <= self._events_learnt:
            return
        learner = self._learner
        plan = self._learner.plan
        item_count = self._dataset.item_count
        steps = -(-timeline.event_count // plan.batch_size)
        peak = plan.refit.start
        if not self._events_learnt:
            planned = int(np.clip(_TEACHER_EPOCHS * steps, plan.min_steps, plan.max_steps))
            max_epochs = _TEACHER_EPOCHS * (self._settings.epochs or np.inf)
            steps = ceil(min(planned, max_epochs * steps))
            peak = 1.0
            # Only its items' scores are used, so its own tree has one level.
            learner.use_tree(Tree([np.zeros(item_count, np.int64)]), timeline)
        batches = learner.endless_batches(timeline)
        for done in timetable.steps(steps, unlisted=True):
            learner.step(next(batches), peak * (1 - done))
        scorer = learner.scorer()
        self._events_learnt = timeline.event_count
        self._encoder = scorer.encoder.to(self._settings.device)
        self._items = np.hstack([scorer.item_vectors, scorer.arrays["biases.0"][:, None]])
        self._uses = timeline.uses(item_count) + 1.0

    def item_vectors(self, width: int) -> Floats:
        """Returns its items' principal components, their bias, and a constant (N, width).

        Through the constant, a network can read the attention weights, or shift all of a user's scores.
        """
        rows = self._items - self._items.mean(axis=0)
        vectors = rows[:, :-1]
        biases = rows[:, -1:]
        axes = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1][:, : width - 2]
        rows = np.hstack([vectors @ axes, biases])
        return np.hstack([rows / max(rows.std(), 1e-9), np.ones_like(biases)])

    def use_tree(self, tree: Tree) -> None:
        """Scores each node by Jensen's lower bound on the log-sum-exp of its items' scores."""
        rows = self._items.copy()
        rows[:, -1] -= np.log(self._uses)
        levels = [*tree.means(rows, self._uses), rows]
        for means, nodes in zip(levels, tree.ancestors(np.arange(tree.item_count)), strict=True):
            means[:, -1] += np.log(np.bincount(nodes, self._uses))
        self._nodes = self._learner.tensor(np.vstack(levels))

    def predict(self, batch: Examples) -> Predictions:
        timeline = batch.timeline
        item_count = self._dataset.item_count
        events, present = (part[:, ::-1].copy() for part in batch.newest(_EVENTS_READ))
        items = self._nodes[-item_count:][self._learner.tensor(timeline.items[events]), :-1]
        types = timeline.types[events]
        times = timeline.times[events]
        contexts = timeline.context_tokens[timeline.contexts[events]]
        positions = np.maximum(present.cumsum(axis=1) - 1, 0)
        states = self._encoder.attend(items, types, times, contexts, positions, queries=1)
        users = self._encoder.user_vectors(states[:, 0], self._learner.tensor(contexts[:, 0, :0]))
        return Predictions(functional.pad(users, (0, 1), value=1.0), self._nodes, item_count, self._rng)
