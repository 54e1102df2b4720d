from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from matchtree.retrieval.arrays import Floats
from matchtree.retrieval.model import TreeModel
from matchtree.retrieval.scorers.base import Scorer
from matchtree.retrieval.tree import Tree
from matchtree.settings import Settings
from matchtree_trainer.dataset import Dataset, Timeline

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Round:
    """Training on one tree. The learning rate, as a share of its peak, runs from `start` to `end`."""

    share: float
    """Of the plan's epochs."""
    start: float
    end: float
    checks: int = 1
    """How many times it is validated; it stops early when the checks keep falling."""


@dataclass(frozen=True)
class Plan:
    """The tree is relearnt between rounds. `refit` then fits the held-back events too."""

    branching: int
    batch_size: int
    """Targets in a step."""
    epochs: float
    min_steps: int
    max_steps: int
    """The rounds take a number of steps in this range, or one pass over a log that is larger still."""
    rounds: tuple[Round, ...]
    warm_rounds: tuple[Round, ...]
    """In place of `rounds`, when starting from the serving model."""
    refit: Round
    checked_cases: int = 3000
    """Held-back cases asked at each check."""


class Learner(ABC, Generic[Batch]):
    """One scorer's weights and optimiser. `fitting.py` drives it, and keeps its best state by `deepcopy`."""

    plan: Plan

    def __init__(self, dataset: Dataset, settings: Settings, rng: np.random.Generator) -> None:
        self.dataset, self.settings, self.rng = dataset, settings, rng

    @abstractmethod
    def start_from(self, model: TreeModel) -> bool:
        """Takes over what still applies of a model with the same scorer. False if nothing does."""

    def prepare(self, timeline: Timeline) -> Tree | None:
        """Any training that comes before a cold start's first round. It may propose that round's tree."""
        return None

    @abstractmethod
    def use_tree(self, tree: Tree, timeline: Timeline) -> None:
        """Called before each round whose tree is new."""

    @abstractmethod
    def batches(self, timeline: Timeline) -> Iterator[Batch]:
        """One shuffled pass over the targets, with at least one batch."""

    @abstractmethod
    def step(self, batch: Batch, rate: float) -> float:
        """One update at `rate` times the peak learning rate. Returns the loss."""

    @abstractmethod
    def clustering_vectors(self) -> Floats:
        """(N, D), from which the next tree is learnt."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """A copy of the present weights, ready to serve."""
