"""The periods before the held-out one. Weights that were fitted to a single period would overfit it."""

from dataclasses import dataclass

import numpy as np

from matchtree_core.models.signals.activity import Activity
from matchtree_core.schema.records import DAY_MS
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import Case, cases_of
from matchtree_trainer.data.timeline import Timeline

_MOST_PERIODS, _CASES_EACH = 12, 3000
_LEAST_KNOWN = 0.55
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
    """The last periods of `train`, newest first."""
    periods, end = [], int(train.times.max()) // DAY_MS * DAY_MS + DAY_MS
    for start in range(end - days * DAY_MS, 0, -days * DAY_MS)[:_MOST_PERIODS]:
        if (known := train.times < start).mean() < _LEAST_KNOWN:
            break
        future = train.take(~known & (train.times < start + days * DAY_MS))
        if cases := cases_of(dataset, train.take(known), future, rng, _CASES_EACH):
            periods.append(Period(train, start, train.activity(dataset.item_count, start), cases))
    return periods
