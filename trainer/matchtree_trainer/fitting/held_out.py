"""Divides the held-out cases among those who teach, those who choose and those who judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from matchtree_core.schema.settings import Settings
from matchtree_trainer.data import holdout
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import Case, mostly_visitors
from matchtree_trainer.data.periods import Period, earlier_periods
from matchtree_trainer.evaluation.judging import MIN_COMPARED, judging
from matchtree_trainer.evaluation.validation import Validation

MIN_CASES = 50
"""With fewer held-out cases, what they chose would be mostly noise."""
MIN_TO_LEARN = 200
"""For the signals' weights and the re-scorer."""
MIN_FOR_WARM_START = 3 * MIN_COMPARED
"""It has little to choose, so with fewer it is better judged."""
_MOST_JUDGES = 1000


@dataclass(frozen=True)
class HeldOut:
    holdout: holdout.Holdout
    examples: Validation
    """The signals and the re-scorer learn from these. It has no cases where too few were held out."""
    periods: Sequence[Period]
    """For `next-period`, they learn from these too. In a small shop, the signals learn from these alone."""
    checks: Validation
    """These choose the checkpoint, and whether the signals and the re-scorer stay."""
    judges: Validation
    """These choose nothing."""

    @classmethod
    def of(
        cls, dataset: Dataset, settings: Settings, most_checks: int, rng: np.random.Generator, warm: bool
    ) -> Self:
        held, by_periods = (
            _hold_out(dataset, settings, rng, only_fresh=warm),
            settings.objective == "next-period",
        )
        judges, choosers = _split(held.cases, most_checks, warm)
        past = None if by_periods or mostly_visitors(dataset.timeline) else held.train
        validation = Validation(
            dataset.catalogue_after(held.train), judges, held.exclude_seen, settings.beam, past
        )
        enough = len(held.cases) >= MIN_TO_LEARN
        checks = choosers[: min(most_checks, len(choosers) // 2 if enough else len(choosers))]
        examples = choosers[len(checks) :] if enough else []
        periods = (
            earlier_periods(dataset, held.train, settings.period_days, rng)
            if by_periods and settings.live_signals
            else []
        )
        if not examples and sum(len(period.cases) for period in periods) < MIN_TO_LEARN:
            periods = []
        return cls(
            held, replace(validation, cases=examples), periods, replace(validation, cases=checks), validation
        )


def _split(cases: Sequence[Case], most_judges: int, warm: bool) -> tuple[list[Case], list[Case]]:
    """Those who judge the model, and those who choose its checkpoint and its signals."""
    if len(cases) < (MIN_FOR_WARM_START if warm else MIN_CASES):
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
    elif mostly_visitors(dataset.timeline):
        held = holdout.newest_visitors(dataset, rng, only_fresh=only_fresh)
    else:
        held = holdout.last_events(dataset, rng, only_fresh=only_fresh)
    if any(held.train.target_counts):
        return held
    return replace(held, train=dataset.timeline, held=np.zeros_like(held.held), cases=[])
