"""The one training function, which the command, the schedule, `evaluate` and `fit` all call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from matchtree_core.catalogue.event_table import indices_of
from matchtree_core.models.arrays import Ragged
from matchtree_core.models.cooccurrence import Cooccurrence, CooccurrenceModel, Lines
from matchtree_core.models.tree_model import TreeModel
from matchtree_core.models.version import Version
from matchtree_core.models.vocabulary import Vocabulary
from matchtree_core.schema.errors import NotEnoughDataError
from matchtree_core.schema.interest import meaning_of, shows_interest
from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.records import BASKET_KINDS, Watermark
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.eventlog.baskets import basket_lines
from matchtree_core.storage.eventlog.log import arrived_after
from matchtree_trainer import parallel
from matchtree_trainer.data.dataset import Dataset
from matchtree_trainer.data.holdout import choose_objective
from matchtree_trainer.data.shards import (
    computed,
    distinct_values,
    has_tags,
    prepared,
    row_count,
    tag_sample,
    taggers_first,
)
from matchtree_trainer.evaluation.validation import MIN_FOR_WARM_START, MIN_TO_LEARN
from matchtree_trainer.fitting.search import tuned_for_search
from matchtree_trainer.fitting.tree import (
    MAX_UNJUDGED_STARTS,
    RESCORER,
    TreeFit,
    allows_rescorer,
    allows_signals,
    assisted,
    fit_tree,
)
from matchtree_trainer.reporting import Reporter
from matchtree_trainer.tags.fitting import TagFit, fit_tags
from matchtree_trainer.timetable import EVENT_S, ITEM_S, LIST_S, Timetable

_PREPARING = "Preparing"
_TUNING = "Tuning the search"
_TAGGING = "Training the tag model"
_PREPARING_PASSES = 4
_TUNING_USERS = 6000
_TAGS_S = 2e-4
_TAG_PROFILES_S = 3e-5
"""Nominal seconds an event: for the whole tag model, and for its profiles, which cannot be cut short."""
_SHARE_FOR_TAGS = 0.25
_FEWEST_TAG_EVENTS = 10_000


@dataclass(frozen=True)
class TrainingData:
    shards: Sequence[pl.LazyFrame]
    """Events as the log gives them. No user is in two shards."""
    items: Sequence[ItemRecord]
    scratch: Path | None = None
    """Where all shards but the first wait, if there are several."""
    watermarks: dict[str, Watermark] = field(default_factory=dict)
    """How far into the log each part of the serving model was trained."""
    users: pl.DataFrame | None = None
    """`user_id` and `labels`, as the log gives them."""

    def prepared(self, settings: Settings) -> Self:
        """Also sorts users and items by id, so that the order of their arrival has no bearing on a model."""
        shards = [each.sort("user_id", maintain_order=True) for each in self.shards]
        shards = [prepared(each, self.users, settings.impression_types) for each in shards]
        scratch = self.scratch if len(shards) > 1 else None
        items = sorted(self.items, key=attrgetter("item_id"))
        return replace(self, shards=[computed(each, scratch) for each in shards], items=items)

    def shards_for(self, part: str) -> Sequence[pl.LazyFrame]:
        """Adds the column `fresh`, for the events that this part of the serving model has not seen."""
        fresh = arrived_after(self.watermarks[part]) if part in self.watermarks else True
        return [shard.with_columns(fresh=fresh) for shard in self.shards]


@dataclass(frozen=True)
class Trained:
    """Whichever models the data allowed."""

    tree: TreeFit | None
    tags: TagFit | None
    cooccurrence: CooccurrenceModel

    def version(self) -> Version:
        watermarks: dict[str, Watermark] = {part: {} for part in vars(self) if getattr(self, part)}
        tree = self.tree.model if self.tree else None
        tags = self.tags.bundle if self.tags else None
        return Version(tree, tags, watermarks, self.cooccurrence)

    def metrics(self) -> dict[str, dict[str, Any]]:
        return {part: fit.metrics for part, fit in (("tree", self.tree), ("tags", self.tags)) if fit}


def train_models(
    data: TrainingData,
    settings: Settings,
    reporter: Reporter | None = None,
    start: TreeModel | None = None,
    timetable: Timetable | None = None,
) -> Trained:
    """Trains each model that the data allows. The tree model goes on from `start`, if that suits."""
    reporter = reporter or Reporter()
    timetable = timetable or Timetable(reporter.progress, settings.minutes)
    events = sum(map(row_count, data.shards))
    timetable.expect(_PREPARING, seconds=_PREPARING_PASSES * events * EVENT_S + 5 * len(data.items) * ITEM_S)
    timetable.begin(_PREPARING)
    data = data.prepared(settings)
    # First, since it cannot be cut short, and the steps can.
    liked = [shard.filter(shows_interest()) for shard in data.shards]
    cooccurrence = count_cooccurrence(liked, settings.shard_events)
    is_tagged = any(item.tags for item in data.items) or any(map(has_tags, data.shards))
    if is_tagged:
        seconds = 3 + min(events, settings.shard_events) * _TAGS_S
        timetable.expect(_TAGGING, seconds=seconds * timetable.share_that_fits(seconds, _SHARE_FOR_TAGS))

    tree = lacking = None
    try:
        tree = _train_tree(data, settings, reporter, start, timetable)
    except NotEnoughDataError as error:
        lacking = error
    tags = _train_tags(data, settings, timetable) if is_tagged else None
    if lacking and not tags:
        raise lacking
    if lacking:
        reporter.note(str(lacking))
    if timetable.was_hurried or timetable.left_out:
        skipped = f" It skipped: {', '.join(timetable.left_out).lower()}." if timetable.left_out else ""
        reporter.note(f"To keep to --minutes {settings.minutes:g}, training took fewer steps.{skipped}")
    return Trained(tree, tags, cooccurrence)


def _train_tags(data: TrainingData, settings: Settings, timetable: Timetable) -> TagFit | None:
    timetable.begin(_TAGGING)
    sample = tag_sample(data.shards_for("tags"), settings.shard_events)
    share = timetable.share_that_fits(len(sample) * _TAG_PROFILES_S, 0.5)
    if (size := max(round(share * len(sample)), _FEWEST_TAG_EVENTS)) < len(sample):
        sample = taggers_first([sample.lazy()], size)
    return fit_tags(sample, data.items, settings, timetable)


def _train_tree(
    data: TrainingData, settings: Settings, reporter: Reporter, start: TreeModel | None, timetable: Timetable
) -> TreeFit:
    sample = next(filter(row_count, data.shards), None)
    if sample is None:
        parallel.broadcast(None)  # Stops the other workers.
        raise NotEnoughDataError(
            "There are no events yet that show interest. Import a file of them, or post some to /v1/events."
        )
    if settings.objective == "auto":
        objective, reason = choose_objective(sample)
        settings = settings.model_copy(update={"objective": objective})
        reporter.note(f"The objective is {objective}: {reason}.")
    meanings = set(map(meaning_of, distinct_values(data.shards, "type")))
    for name in sorted(name for name in settings.type_weights if meaning_of(name) not in meanings):
        reporter.note(f"No event has the type {name!r}, so its weight does nothing.")
    dataset = Dataset.of_shards(data.shards_for("tree"), data.items, settings.type_weights, data.scratch)
    timetable.advance(1)  # Holding out costs so differently by shop that it says nothing of the machine.
    users = min(len(dataset.user_ids), _TUNING_USERS)
    timetable.expect(_TUNING, seconds=users * LIST_S + 5 * dataset.item_count * ITEM_S, optional=True)
    with assisted(dataset, settings, start):
        fit = fit_tree(dataset, settings, start, timetable)

    tuned, untuned_beam = fit.model, None
    if timetable.begin_if_in_time(_TUNING):
        tuned, untuned_beam = tuned_for_search(fit.model, dataset, settings)
    if pace := tuned.pace:
        reporter.note(
            f"Interest turns over within hours: {pace.share:.0%} of a list's weight goes to the latest "
            f"choices, halved every {pace.half_life_minutes} minutes."
        )
    # The gate sets it beside the serving model, so it must find as much of its own best items.
    fit = replace(fit, model=tuned, before_refit=replace(fit.before_refit, beam=untuned_beam))

    if start and not fit.facts["warm_start"]:
        reporter.note(
            "Trained from nothing: the serving model is of another kind, or has had "
            f"{MAX_UNJUDGED_STARTS} warm starts with too few new users to judge them."
        )
    least = MIN_FOR_WARM_START if fit.facts["warm_start"] else MIN_TO_LEARN
    held = fit.facts["held_out"]
    why = f"That takes {least} held-out users, and it has {held}" if held < least else "No gain was seen"
    if allows_signals(settings) and not fit.model.signals:
        reporter.note(f"This model has no live signals. {why}.")
    if allows_rescorer(settings) and not fit.model.rescorer and RESCORER not in timetable.left_out:
        reporter.note(f"This model has no re-scorer. {why}.")
    return fit


def count_cooccurrence(shards: Sequence[pl.LazyFrame], most_lines: int) -> CooccurrenceModel:
    """Counts what is bought together and chosen in each context. Each shard gives its share of lines."""
    parts = [basket_lines(shard.collect(), most_lines // len(shards)) for shard in shards]
    tables = [pl.concat(part[kind] for part in parts) for kind in BASKET_KINDS]
    items = Vocabulary(pl.concat(table["item_id"] for table in tables).unique().sort())
    orders, visits = (_lines(table, items) for table in tables)
    return CooccurrenceModel(items, Cooccurrence.of(orders, visits, len(items)))


def _lines(table: pl.DataFrame, items: Vocabulary) -> Lines:
    baskets, times, arrivals = (table[name].to_numpy() for name in ("basket", "time", "arrived_at"))
    lengths = table["contexts"].list.len().to_numpy()
    keys = table["contexts"].explode().drop_nulls().to_numpy()
    contexts = Ragged.of_lengths(lengths.astype(np.int64), keys)
    return Lines(baskets, indices_of(table["item_id"], items), times, contexts, arrivals)
