"""Fits the signals' weights by likelihood, and keeps those that help the search for other users.

An example's features come from before a cutoff in time, and its labels from after it.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import Floats, Ints, is_among
from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.rates import Rates, SignalWeights
from matchtree_core.models.signals.user_stats import CATEGORY_FEATURES
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.schema.records import DAY_MS
from matchtree_core.schema.settings import Settings
from matchtree_core.search.searchable import UserInputs
from matchtree_trainer.data.holdout import Case
from matchtree_trainer.evaluation.validation import HeldOut, Outcome, Validation

TREND_FADE_DAYS = 30.0
"""In a log of years, what is in fashion at its end says little about those who left long before."""
_BATCH_SIZE = 48
_SAMPLED_ITEMS = 512
_PASSES = 6
_MIN_STEPS = 400
_PEAK_RATE = 0.01


@dataclass(frozen=True)
class Cutoff:
    index: TreeIndex
    activity: Activity
    cases: Sequence[Case]
    usage: Floats | None
    """As in `SignalWeights`. None if the scorer was trained on these targets, and would give them away."""


class SignalBatch(NamedTuple):
    """B users at one cutoff, a sample of M items that they share, and the R items of their own histories."""

    unseen: bool
    features: Tensor  # (M + R, F) each item's popularity
    scores: Tensor  # (B, M)
    categories: Tensor  # (B, M, F)
    offsets: Tensor  # (B, M) the logQ correction; -inf masks a user's own items
    labels: Tensor  # (B, M) with `own_labels`, each user's add up to that user's weight
    owners: Tensor  # (R,)
    own_features: Tensor  # (R, F)
    own_scores: Tensor  # (R,)
    own_centred_scores: Tensor  # (R,)
    own_categories: Tensor  # (R, F)
    own_labels: Tensor  # (R,)


def fit_signals(
    model: TreeModel, held: HeldOut, settings: Settings, earlier: SignalWeights | None
) -> SignalWeights | None:
    """Returns the best of the new weights, the `earlier` ones, and None."""
    rng = np.random.default_rng(settings.seed)
    checks = held.checks
    activity = checks.catalogue.activity
    examples = [batch for cutoff in _cutoffs(model, held) for batch in _batches(cutoff, rng)]

    def outcome(signals: SignalWeights | None, validation: Validation = checks) -> Outcome:
        return validation.outcome(with_signals(model, signals, activity))

    choices = [None, earlier] if earlier else [None]
    if examples:
        fitted = SignalWeights.of(_fit(examples, rng), activity)
        if not checks.cases:
            return fitted
        faded = replace(fitted, trend_fade_days=TREND_FADE_DAYS)
        at_the_end = replace(checks, past=None)
        fitted = max([fitted, faded], key=lambda each: outcome(each, at_the_end).quality)
        without_category = deepcopy(fitted)
        without_category.rates.category.zero_()
        choices += [replace(fitted, trend_fade_days=0), without_category, fitted]
    return _best_of(choices, [*map(outcome, choices)])


def _best_of(choices: Sequence[SignalWeights | None], outcomes: Sequence[Outcome]) -> SignalWeights | None:
    """One with no trend must win beyond doubt, since a shop may change although its log never did."""
    ranked = sorted(zip(choices, outcomes, strict=True), key=lambda pair: -pair[1].quality)
    best, winning = ranked[0]
    for choice, outcome in ranked:
        if choice and choice.trend_fade_days != 0 and outcome.most_gained_on(winning) >= 0:
            return choice
    return best


def with_signals(model: TreeModel, signals: SignalWeights | None, trained_on: Activity) -> TreeModel:
    """Gives the model these weights, and tells them which popularity its scorer has learnt."""
    if signals:
        signals = SignalWeights.of(signals.rates, trained_on, signals.trend_fade_days)
    return replace(model, signals=signals)


def _cutoffs(model: TreeModel, held: HeldOut) -> Iterator[Cutoff]:
    index = TreeIndex.of(model, held.checks.catalogue)
    yield from (Cutoff(index, period.activity, period.cases, None) for period in held.periods)
    usage = np.log1p(index.catalogue.activity.totals)
    for pipeline, places in held.examples.pipelines(model):
        assert pipeline.indexes.tree
        index = pipeline.indexes.tree
        cases = [held.examples.cases[place] for place in places]
        readable = [case for case in cases if _inputs_of(case, index)]
        yield Cutoff(index, index.catalogue.activity, readable, usage)


def _inputs_of(case: Case, index: TreeIndex) -> UserInputs | None:
    return index.inputs(case.user, index.catalogue.indices(case.user.item_ids), case.context)


def _batches(cutoff: Cutoff, rng: np.random.Generator) -> Iterator[SignalBatch]:
    index = cutoff.index
    categories = index.catalogue.categories.specific
    features = cutoff.activity.features(categories, cutoff.activity.by_category(categories))
    named = categories >= 0
    shares = (named / np.maximum(named.sum(axis=1, keepdims=True), 1)).astype(np.float32)
    # An item that nobody had seen by the cutoff would leak the future, so it is left out.
    active = (cutoff.activity.totals > 0) & (index.item_map.readable >= 0)
    popularity = active * np.sqrt(cutoff.activity.decayed[:, 2] + 0.1 * cutoff.activity.totals)
    if not active.any():
        return
    probabilities = np.minimum(_SAMPLED_ITEMS * popularity / popularity.sum(), 1)
    for start in range(0, len(cutoff.cases), _BATCH_SIZE):
        cases = cutoff.cases[start : start + _BATCH_SIZE]
        targets = np.unique(np.concatenate([case.targets for case in cases]))
        drawn = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
        sample = np.union1d(targets[active[targets]], drawn)
        offsets = np.where(is_among(sample, targets), 0, -np.log(probabilities[sample]))
        users = [_CaseColumns(case, cutoff, sample, categories, shares) for case in cases]
        own = np.concatenate([user.own for user in users])
        width = len(sample)
        columns = (
            features[np.concatenate([sample, own])],
            np.stack([user.scores[:width] for user in users]),
            np.stack([user.categories[:width] for user in users]),
            np.stack([np.where(user.masked, -np.inf, offsets) for user in users]).astype(np.float32),
            np.stack([user.labels[:width] for user in users]),
            np.repeat(np.arange(len(users)), [len(user.own) for user in users]),
            np.concatenate([user.own_features for user in users]),
            np.concatenate([user.scores[width:] for user in users]),
            np.concatenate([user.scores[width:] - user.scores[width:].mean() for user in users]),
            np.concatenate([user.categories[width:] for user in users]),
            np.concatenate([user.labels[width:] for user in users]),
        )
        yield SignalBatch(cutoff.usage is not None, *map(torch.from_numpy, columns))


class _CaseColumns:
    """One case's columns, over the shared sample and then the user's own items."""

    def __init__(self, case: Case, cutoff: Cutoff, sample: Ints, categories: Ints, shares: Floats) -> None:
        index = cutoff.index
        inputs = _inputs_of(case, index)
        assert inputs
        score = index.searchable.scoring(inputs).score
        seen = inputs.stats
        today = max(cutoff.activity.today, int(seen.times[-1]) // DAY_MS)
        stats = replace(seen, calendar=replace(cutoff.activity.calendar, today=today))
        self.own, self.own_features = stats.by_item()
        self.masked = is_among(sample, self.own)
        items = np.concatenate([sample, self.own])
        self.scores: Floats = np.zeros(len(items), np.float32)
        if cutoff.usage is not None:
            # The scorer's idea of popularity comes from the whole log, this cutoff's future included.
            popularity = index.item_map.usage(cutoff.usage, items)
            self.scores = score(index.searchable.tree.leaf_level, items) - popularity

        own_categories, counts = stats.by_category(categories)
        affinity = np.zeros((len(index.catalogue.categories.names) + 1, CATEGORY_FEATURES), np.float32)
        affinity[own_categories] = counts
        self.categories = np.einsum("mcf,mc->mf", affinity[categories[items]], shares[items])

        self.labels = case.labels_of(items)
        self.labels[: len(sample)] *= ~self.masked
        self.labels *= case.weight / max(self.labels.sum(), 1e-9)


class _Likelihood(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rates = Rates()
        # Cutoffs without scores lean harder on the user's stats. These unserved weights take that up.
        self.category_for_scorer = nn.Parameter(torch.zeros(CATEGORY_FEATURES))
        self.repeat_for_scorer = nn.Parameter(torch.zeros(()))

    def forward(self, batch: SignalBatch) -> Tensor:
        rates = self.rates
        users, shared = batch.scores.shape
        category: Tensor = rates.category
        trend = rates.trend(batch.features)
        repeat = torch.zeros(())
        if not batch.unseen:
            category = category + self.category_for_scorer
            repeat = self.repeat_for_scorer
        explore = rates.scale * batch.scores + trend[:shared] + batch.categories @ category
        lift = rates.repeat_lift(
            batch.own_features,
            batch.features[shared:],
            batch.own_categories @ rates.category,
            batch.own_centred_scores,
        )
        own = rates.scale * batch.own_scores + trend[shared:] + batch.own_categories @ category
        own = own + lift + repeat

        sampled = explore + batch.offsets
        peak = sampled.detach().amax(dim=1).scatter_reduce(0, batch.owners, own.detach(), "amax")
        mass = (sampled - peak[:, None]).exp().sum(dim=1)
        mass = mass.index_add(0, batch.owners, (own - peak[batch.owners]).exp())
        weights = batch.labels.sum(dim=1).index_add(0, batch.owners, batch.own_labels)
        chosen = (explore * batch.labels).sum() + own @ batch.own_labels
        loss: Tensor = (weights @ (mass.log() + peak) - chosen) / users
        return loss


def _fit(examples: Sequence[SignalBatch], rng: np.random.Generator) -> Rates:
    likelihood = _Likelihood()
    optimiser = torch.optim.AdamW(likelihood.parameters(), weight_decay=0.01, fused=True)
    passes = max(_PASSES, -(-_MIN_STEPS // len(examples)))
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(passes)]).tolist()
    for step, position in enumerate(order):
        optimiser.param_groups[0]["lr"] = _PEAK_RATE * (1 - step / len(order))
        optimiser.zero_grad()
        likelihood(examples[position]).backward()
        optimiser.step()
    return likelihood.rates.requires_grad_(False)
