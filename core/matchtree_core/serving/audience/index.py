"""Every user as one model reads them. It lives in memory only, since erasure could not reach a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from matchtree_core.models.arrays import NO_INDICES, Floats, Int8s, Ints, Ragged, distinct, quantised
from matchtree_core.models.codes import LANES
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.schema.errors import NotFoundError, UnavailableError
from matchtree_core.schema.queries import AudienceQuery, Query
from matchtree_core.schema.records import DAY_MS, DISLIKE, UserRecord
from matchtree_core.serving.audience.kernel import scores_of
from matchtree_core.serving.audience.ranking import NO_MODEL, TEXT, ScoredUsers
from matchtree_core.serving.audience.softmax import Softmax
from matchtree_core.serving.indexes.tree import TreeIndex
from matchtree_core.serving.lookup import look_up
from matchtree_core.serving.pipeline import Pipeline

_USUAL, _WITH_REPEATS = Query(), Query(exclude_seen=False)
_ROW_BITS = 32
_HALVED_AT_DAYS = 30


class _Columns(NamedTuple):
    user_ids: NDArray[Any]  # (U,) of TEXT
    digits: Int8s  # (U, D) padded with zeros to whole lanes
    steps: Floats  # (U,) a user's vector is about their digits times their step
    activity: Floats  # (U,) its logarithm
    offsets: Floats  # (U,) the activity less the normaliser


@dataclass(frozen=True)
class UserIndex:
    """A score is log P(item | user) plus the log of the user's activity."""

    softmax: Softmax
    columns: _Columns
    seen_by: Ragged
    """By item of the catalogue, the rows of users whose lists leave it out."""
    disliked_by: Ragged

    @classmethod
    def of(
        cls, pipeline: Pipeline, pages: Iterable[Mapping[str, UserRecord]], softmax: Softmax | None = None
    ) -> Self:
        """Leaves out each user of whose history the model knows no item. `softmax` is the pipeline's own."""
        if not pipeline.indexes.tree:
            raise NotFoundError(NO_MODEL)
        softmax = softmax or Softmax(pipeline.indexes.tree)
        parts, count = [_read_page({}, 0, pipeline, softmax)], 0
        for page in pages:
            parts.append(_read_page(page, count, pipeline, softmax))
            count += len(parts[-1][0].user_ids)
        columns, seen, disliked = zip(*parts, strict=True)
        size, joined = softmax.index.catalogue.size, map(np.concatenate, zip(*columns, strict=True))
        return cls(softmax, _Columns(*joined), _by_item(seen, size), _by_item(disliked, size))

    def __len__(self) -> int:
        return len(self.columns.user_ids)

    def compile(self) -> None:
        """So that no request has to."""
        _, digits, steps, _, offsets = self.columns
        scores_of(digits[:1], steps[:1], offsets[:1], np.ones(self.softmax.width, np.float32), 0)

    def scored(self, query: AudienceQuery, latest: TreeIndex | None = None) -> ScoredUsers:
        """`latest` knows the items that came since, and is used if its model is the same."""
        index, notes = self.softmax.index, list[str]()
        index = latest if latest and latest.model is index.model else index
        (item,) = index.catalogue.indices([query.item_id])
        if item < 0:
            raise UnavailableError("The item is newer than the index of users, which is being built again.")
        user_ids, digits, steps, activity, offsets = self.columns
        if index.item_map.readable[item] < 0:
            scores = activity.copy()
            notes.append("No trained item is like this one yet, so these are the most active users.")
        else:
            (vector,), (bias,) = self.softmax.items(index.item_map.readable[[item]])
            for row in index.item_map.new.among(np.array([item]))[1]:
                vector, bias = row[:-1], row[-1]
            scores = scores_of(digits, steps, offsets, vector, bias)
        barred = self.seen_by if query.exclude_seen else self.disliked_by
        # The latest catalogue may number its items otherwise.
        scores[barred.take(self.softmax.index.catalogue.known([query.item_id])).values] = -np.inf
        return ScoredUsers(user_ids, scores, notes)


def activity_of(stats: UserStats) -> float:
    """The user's events, each weighed by its age."""
    ages = np.maximum(stats.calendar.ages(stats.times / DAY_MS) + 1, 0)
    return float((_HALVED_AT_DAYS / (_HALVED_AT_DAYS + ages)).sum())


def _read_page(
    users: Mapping[str, UserRecord], first_row: int, pipeline: Pipeline, softmax: Softmax
) -> tuple[_Columns, Ints, Ints]:
    """With the pairs of an item and a user's row that are seen, and those that are disliked."""
    index, user_ids = softmax.index, list[str]()
    vectors, activity = np.empty((len(users), softmax.width), np.float32), np.empty(len(users), np.float32)
    seen, disliked = list[Ints](), list[Ints]()
    for user_id, user in users.items():
        asked = user, index.catalogue, pipeline.beam, pipeline.impression_types
        request = look_up(_USUAL, *asked)
        if inputs := request.inputs_for(index):
            vectors[len(user_ids)] = softmax.user(inputs.history)
            activity[len(user_ids)] = activity_of(inputs.stats)
            user_ids.append(user_id)
            seen.append(request.filters.excluded)
            dislikes = DISLIKE in user.types
            disliked.append(look_up(_WITH_REPEATS, *asked).filters.excluded if dislikes else NO_INDICES)
    vectors, activity = vectors[: len(user_ids)], np.log(activity[: len(user_ids)])
    digits, steps = quantised(np.pad(vectors, ((0, 0), (0, -softmax.width % LANES))))
    offsets = activity - softmax.normalisers(vectors)
    columns = _Columns(np.array(user_ids, TEXT), digits, steps, activity, offsets)
    return columns, _pairs(seen, first_row), _pairs(disliked, first_row)


def _pairs(items: Sequence[Ints], first_row: int) -> Ints:
    """From each user's items, one number a pair, with the item in its high bits."""
    rows = np.arange(first_row, first_row + len(items)).repeat([len(own) for own in items])
    return distinct(np.concatenate([NO_INDICES, *items]) << _ROW_BITS | rows)


def _by_item(pages: Sequence[Ints], item_count: int) -> Ragged:
    pairs = np.concatenate(pages)
    pairs.sort()
    return Ragged(pairs.searchsorted(np.arange(item_count + 1) << _ROW_BITS), pairs.astype(np.int32))
