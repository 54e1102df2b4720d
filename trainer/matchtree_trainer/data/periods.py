"""The periods before the held-out one. Weights that were fitted to a single period would overfit it."""

from dataclasses import dataclass

import numpy as np

from matchtree_core.models.signals.activity import Activity
from matchtree_core.schema.records import DAY_MS
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import Case, cases_of
from matchtree_trainer.data.timeline import Timeline

_MOST_PERIODS, _CASES = 40, 20_000
_MOST_BACK = 12
"""In lengths of a period."""
_LEAST_KNOWN = 0.6
"""The share of the events that lies before the earliest."""


@dataclass(frozen=True)
class Period:
    train: Timeline
    start: int
    activity: Activity
    """At its start."""
    cases: list[Case]

    @property
    def known(self) -> Timeline:
        return self.train.before(self.start)


def earlier_periods(dataset: Dataset, train: Timeline, days: int, rng: np.random.Generator) -> list[Period]:
    """Newest first. They start on any day and overlap, so that a promotion is met at each of its stages."""
    last = int(train.times.max()) // DAY_MS + 1 - days
    first = max(-(-int(np.quantile(train.times, _LEAST_KNOWN)) // DAY_MS), last - _MOST_BACK * days)
    starts = range(last, first - 1, -max(-(-(last - first + 1) // _MOST_PERIODS), 1))
    periods = []
    for start in (day * DAY_MS for day in starts):
        known = train.times < start
        future = train.take(~known & (train.times < start + days * DAY_MS))
        if cases := cases_of(dataset, train.take(known), future, rng, _CASES // len(starts)):
            periods.append(Period(train, start, train.activity(dataset.item_count, start), cases))
    return periods
