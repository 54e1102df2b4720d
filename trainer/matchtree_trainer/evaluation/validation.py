"""Divides the held-out cases by their use, and asks them of a model through the very pipeline that serves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby
from operator import itemgetter
from typing import Self, TypeVar

import numpy as np

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes import Indexes
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.models.arrays import Floats, Ints, Mask
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.models.version import Version
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query, SimilarQuery
from matchtree_core.schema.settings import Settings
from matchtree_trainer.cores import in_parts
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import (
    Case,
    Holdout,
    Period,
    earlier_periods,
    grouped_by_time,
    hold_out,
    mostly_visitors,
)
from matchtree_trainer.data.replay import Replay
from matchtree_trainer.data.timeline import Timeline
from matchtree_trainer.evaluation.metrics import Hits

Result = TypeVar("Result")

K = 200
MIN_CASES = 50
"""With fewer held-out cases, what they chose would be mostly noise."""
MIN_TO_LEARN = 200
"""For the signals' weights and the re-scorer."""
MIN_COMPARED = 100
"""Judges with fresh events. With fewer, the gate also goes by what the serving model has seen."""
MIN_FOR_WARM_START = 3 * MIN_COMPARED
"""It has little to choose, so with fewer it is better judged."""
_MOST_JUDGES = 1000
_FRESH_FIRST = 300
_CASES_A_PROCESS = 300
"""Fewer would not repay a fork."""


@dataclass(frozen=True)
class Outcome:
    hits: Hits
    weights: Floats

    @property
    def per_case(self) -> Floats:
        """Returns NDCG over the whole list, which rewards reach and order. Training goes by its mean."""
        return self.hits.ndcg(K) * self.weights

    @property
    def quality(self) -> float:
        return float(self.per_case.mean())

    def most_gained_on(self, other: "Outcome") -> float:
        """Returns its lead in quality on the same cases, plus two standard errors."""
        gains = self.per_case - other.per_case
        return float(gains.mean() + 2 * gains.std() / np.sqrt(len(gains)))

    def summary(self, among: Mask | None = None) -> dict[str, float]:
        hits = self.hits
        columns = {"recall@10": hits.recall(10), "ndcg@10": hits.ndcg(10), f"recall@{K}": hits.recall(K)}
        columns[f"ndcg@{K}"] = hits.ndcg(K)
        weights = self.weights if among is None else self.weights * among
        return {name: float(np.average(values, weights=weights)) for name, values in columns.items()}


@dataclass(frozen=True)
class Validation:
    catalogue: Catalogue
    cases: Sequence[Case]
    exclude_seen: bool
    beam: int | None
    past: Timeline | None = None
    """With it, each case meets the popularity of its own time, and not that of the log's end."""
    as_served: bool = False
    """Whether a model is asked with no parameters. Training itself chooses with no limit on repeats."""
    replay: Replay | None = None
    """With it, each case meets all the live counts of its time, and a model knows no later item."""

    @cached_property
    def query(self) -> Query:
        return Query(k=K, exclude_seen=self.exclude_seen)

    def pipelines(self, model: TreeModel | None) -> Iterator[tuple[Pipeline, Sequence[int]]]:
        """Yields the pipeline of each moment, with the places of the cases that it answers."""
        pipeline = self._first_pipeline(model)
        for popular, places in self.moments:
            pipeline = pipeline.following(popular)
            yield pipeline, places

    def each(self, model: TreeModel | None, ask: Callable[[Pipeline, int], Result]) -> list[Result]:
        """Calls `ask` with each case's pipeline and place, on all cores. Results are in the cases' order."""
        first = self._first_pipeline(model)
        order = [(moment, place) for moment, (_, places) in enumerate(self.moments) for place in places]

        def work(part: range) -> list[tuple[int, Result]]:
            pipeline = first
            results = []
            for moment, group in groupby(order[part.start : part.stop], itemgetter(0)):
                pipeline = pipeline.following(self.moments[moment][0])
                results += [(place, ask(pipeline, place)) for _, place in group]
            return results

        results = in_parts(work, len(order), _CASES_A_PROCESS)
        return [result for _, result in sorted(results, key=itemgetter(0))]

    def _first_pipeline(self, model: TreeModel | None) -> Pipeline:
        if model and self.replay:
            model = self.replay.at_start(model)
        return Pipeline(Indexes.of(self.moments[0][0], Version(model)), self.beam)

    def outcome(self, model: TreeModel | None, *, similar: bool = False) -> Outcome:
        """Asks for each user's list, or for what is like their last item. None is "most popular"."""
        query = Query(k=K) if model and self.as_served else self.query

        def list_for(pipeline: Pipeline, place: int) -> Ints:
            case = self.cases[place]
            if similar:
                return pipeline.run(SimilarQuery(item_id=case.user.item_ids[-1], k=K)).items
            return pipeline.run(*case.asking(query)).items

        lists = self.each(model, list_for)
        hits = Hits.of(lists, [case.targets for case in self.cases], K)
        weights = np.array([case.weight for case in self.cases])
        return Outcome(hits, weights / weights.mean())

    @cached_property
    def moments(self) -> list[tuple[PopularIndex, Sequence[int]]]:
        """Groups the cases' places by the popularity that they meet."""
        popular = PopularIndex.of(self.catalogue)
        if self.replay and self.cases:
            times = np.array([case.time for case in self.cases])
            return [
                (
                    PopularIndex.of(self.replay.catalogue_at(time), popular),
                    np.flatnonzero(times == time).tolist(),
                )
                for time in np.unique(times).tolist()
            ]
        if self.past is None:
            return [(popular, range(len(self.cases)))]
        return [
            (PopularIndex.of(replace(self.catalogue, activity=activity), popular), positions)
            for activity, positions in grouped_by_time(self.past, self.catalogue.size, self.cases)
        ]


def judging(fresh: Mask, count: int) -> Mask:
    """Picks `count` of some users in random order. Fresh ones go first, as only they can compare models."""
    first = fresh & (fresh.cumsum() <= _FRESH_FIRST)
    picked = np.zeros(len(fresh), bool)
    picked[np.argsort(~first, kind="stable")[:count]] = True
    return picked


@dataclass(frozen=True)
class HeldOut:
    holdout: Holdout
    examples: Validation
    """The signals and the re-scorer learn from these. It has no cases where too few were held out."""
    periods: Sequence[Period]
    """For `next-period`, they learn from these too. In a small shop, the signals learn from these alone."""
    checks: Validation
    """These choose the checkpoint, and whether the signals and the re-scorer stay."""
    judges: Validation
    """These choose nothing, since users who chose a checkpoint or a weight would flatter it."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        settings: Settings,
        most_checks: int,
        rng: np.random.Generator,
        warm: bool,
        is_quick: bool = False,
    ) -> Self:
        """Holds out and divides the cases. A warm start has seen the older events, so it gets fresh ones."""
        holdout = hold_out(dataset, settings, rng, only_fresh=warm, is_quick=is_quick)
        judges, choosers = _split(holdout.cases, most_checks, warm)
        check_count = min(most_checks, len(choosers))
        examples: list[Case] = []
        if len(holdout.cases) >= MIN_TO_LEARN:
            check_count = min(most_checks, len(choosers) // 2)
            examples = choosers[check_count:]

        by_periods = settings.objective == "next-period"
        periods = []
        if by_periods and settings.live_signals and not is_quick:
            periods = earlier_periods(dataset, holdout.train, settings.period_days, rng)
        if not examples and sum(len(period.cases) for period in periods) < MIN_TO_LEARN:
            periods = []

        catalogue = dataset.catalogue_after(holdout.train)
        past = None if by_periods or mostly_visitors(dataset.timeline) else holdout.train

        def asking(cases: Sequence[Case]) -> Validation:
            return Validation(
                catalogue, cases, holdout.exclude_seen, settings.beam, past, replay=holdout.replay
            )

        as_served = replace(asking(judges), as_served=True)
        return cls(holdout, asking(examples), periods, asking(choosers[:check_count]), as_served)

    def thinned(self, share: float) -> Self:
        """Keeps about this share of the cases that choose, but enough to learn from. The judges all stay."""

        def kept(cases: Sequence[Case], fewest: int = MIN_TO_LEARN) -> list[Case]:
            return list(cases[: max(round(share * len(cases)), fewest)])

        fewest = -(-MIN_TO_LEARN // max(len(self.periods), 1))
        return replace(
            self,
            examples=replace(self.examples, cases=kept(self.examples.cases)),
            periods=[replace(period, cases=kept(period.cases, fewest)) for period in self.periods],
            checks=replace(self.checks, cases=kept(self.checks.cases)),
        )


def _split(cases: Sequence[Case], most_judges: int, warm: bool) -> tuple[list[Case], list[Case]]:
    """Returns the cases that judge the model, and those that choose its checkpoint and its signals."""
    if len(cases) < (MIN_FOR_WARM_START if warm else MIN_CASES):
        return list(cases), []
    count = min(len(cases) // 3, _MOST_JUDGES, most_judges)
    # From the end, so that the number of judges has no bearing on who chooses the checkpoint.
    picked = judging(np.array([case.fresh for case in reversed(cases)]), count)[::-1]
    return list(compress(cases, picked)), list(compress(cases, ~picked))
