"""The log as dense arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from matchtree.records import DISLIKE, ItemRecord, UserRecord
from matchtree.retrieval.arrays import Floats, Ints, Mask
from matchtree.retrieval.history import Context, context_table, context_token
from matchtree.retrieval.live.catalogue import Catalogue
from matchtree.retrieval.model import Vocabularies
from matchtree.retrieval.signals.activity import Activity
from matchtree.retrieval.vocabulary import Vocabulary

_TYPES_KEPT = 64
_CONTEXT_TOKENS_KEPT = 1024
_MIN_CONTEXT_USES = 5


@dataclass(frozen=True)
class Timeline:
    """Events as columns, sorted by user, then time, then arrival. Dislikes are left out."""

    users: Ints
    items: Ints
    types: Ints
    times: Ints
    contexts: Ints
    """Rows of `Dataset.contexts`."""
    weights: Floats
    """As targets."""
    fresh: Mask
    """Whether it arrived after the serving model was trained."""

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Ints | Mask) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.__dataclass_fields__})

    @cached_property
    def starts(self) -> Ints:
        """For each event, the position of its user's first."""
        return self.users.searchsorted(self.users)

    def activity(self, item_count: int, before: int | None = None) -> Activity:
        rows = slice(None) if before is None else self.times < before
        return Activity.of_events(self.users[rows], self.items[rows], self.times[rows], item_count)


@dataclass(frozen=True)
class Dataset:
    timeline: Timeline
    user_ids: pl.Series
    vocabularies: Vocabularies
    catalogue: Catalogue
    """Without activity. Its items have the vocabulary's indices."""
    contexts: Sequence[Context]
    context_tokens: Ints
    """(contexts, width)"""

    @classmethod
    def of(cls, events: pl.DataFrame, items: Sequence[ItemRecord], type_weights: Mapping[str, float]) -> Self:
        """From the log's events in order of arrival. A boolean column `fresh` is optional."""
        events = events.filter(pl.col("type") != DISLIKE)
        listed = (item.item_id for item in items if not item.deleted)
        item_ids = Vocabulary(sorted({*events["item_id"].unique(), *listed}))
        type_counts = events.group_by("type").len().sort("len", "type", descending=[True, False])
        types = Vocabulary(type_counts["type"][:_TYPES_KEPT])
        contexts, context_rows, tokens = _contexts(events)
        timeline = Timeline(
            users=events["user_id"].rank("dense").to_numpy().astype(np.int64) - 1,
            items=_indices(events["item_id"], item_ids),
            types=_indices(events["type"], types),
            times=events["timestamp"].to_numpy(),
            contexts=context_rows,
            weights=events["type"].replace_strict(type_weights, default=1.0).cast(pl.Float32).to_numpy(),
            fresh=events["fresh"].to_numpy() if "fresh" in events.columns else np.ones(len(events), bool),
        )
        return cls(
            timeline.take(np.lexsort((timeline.times, timeline.users))),
            events["user_id"].unique().sort(),
            Vocabularies(item_ids, types, tokens),
            Catalogue()
            .with_ids(item_ids.ids)
            .with_items([item for item in items if item.item_id in item_ids]),
            contexts,
            context_table(tokens, contexts),
        )

    @property
    def item_count(self) -> int:
        return len(self.vocabularies.items)

    def catalogue_after(self, timeline: Timeline) -> Catalogue:
        """The catalogue that serving would hold after just these events."""
        return replace(self.catalogue, activity=timeline.activity(self.item_count))

    def sample_users(self, count: int, rng: np.random.Generator) -> list[UserRecord]:
        users = rng.permutation(len(self.user_ids))[:count]
        rows = (slice(*self.timeline.users.searchsorted([user, user + 1])) for user in users)
        return [self.user_record(self.timeline, each) for each in rows]

    def user_record(self, timeline: Timeline, rows: slice) -> UserRecord:
        """Some of one user's events, as Redis would return them."""
        type_names = [*self.vocabularies.types.ids, ""]
        return UserRecord(
            self.vocabularies.items.ids_of(timeline.items[rows]),
            [type_names[index] for index in timeline.types[rows].tolist()],
            timeline.times[rows].tolist(),
            [self.contexts[row] for row in timeline.contexts[rows].tolist()],
        )


def _indices(ids: pl.Series, vocabulary: Vocabulary) -> Ints:
    known = pl.Series(vocabulary.ids, dtype=pl.String)
    return ids.replace_strict(known, np.arange(len(known)), default=-1, return_dtype=pl.Int64).to_numpy()


def _contexts(events: pl.DataFrame) -> tuple[list[Context], Ints, Vocabulary]:
    """The distinct contexts, each event's row among them, and the entries common enough to learn from."""
    groups = events.select("context").with_row_index().group_by("context", maintain_order=True).agg("index")
    contexts: list[Context] = [
        {entry["key"]: entry["value"] for entry in entries} for entries in groups["context"].to_list()
    ]
    sizes = groups["index"].list.len().to_numpy()
    rows = np.zeros(len(events), np.int64)
    rows[groups["index"].explode().to_numpy()] = np.repeat(np.arange(len(groups)), sizes)
    uses: dict[str, int] = {}
    for context, size in zip(contexts, sizes.tolist(), strict=True):
        for token in (context_token(*entry) for entry in context.items()):
            uses[token] = uses.get(token, 0) + size
    common = sorted(
        (token for token in uses if uses[token] >= _MIN_CONTEXT_USES), key=lambda token: -uses[token]
    )
    return contexts, rows, Vocabulary(common[:_CONTEXT_TOKENS_KEPT])
