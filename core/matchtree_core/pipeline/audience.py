"""Whom to tell about an item: every user as a short vector, and one pass over them all."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from matchtree_core.indexes.tree import TreeIndex
from matchtree_core.models.arrays import (
    NO_INDICES,
    Floats,
    Int8s,
    Ints,
    Ragged,
    distinct,
    is_among,
    padded_to,
    quantised,
    ranked,
    unit,
)
from matchtree_core.models.history import History
from matchtree_core.models.jit import BLOCK, LANES, compiled, dots
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.pipeline.encoding import COSINE_TEMPERATURE
from matchtree_core.pipeline.lookup import look_up
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import AudienceQuery, Query
from matchtree_core.schema.errors import NotFoundError, UnavailableError
from matchtree_core.schema.interest import disliked_items
from matchtree_core.schema.records import DAY_MS, UserRecord

_ITEM_STEPS = 4095
"""Fine enough to add no error that counts, and coarse enough that no sum overflows 32 bits."""
SAMPLED_ITEMS = 2048
_PARTS = 4
"""The scorer predicts the very next event. Its mean after each quarter of a history predicts weeks better."""
TEXT = np.dtypes.StringDType()
NO_MODEL = "No tree model is trained yet, so no user can be scored."

Member = tuple[str, float]
"""A user's id and score."""

_USUAL = Query()
_WITH_REPEATS = Query(exclude_seen=False)
_ROW_BITS = 32
_HALVED_AT_DAYS = 30


def scores_of(digits: Int8s, steps: Floats, offsets: Floats, item: Floats, bias: float) -> Floats:
    """Returns `digits @ item * steps + offsets + bias`, for `digits` (U, D) padded to whole lanes."""
    step = max(float(np.abs(item).max()), 1e-30) / _ITEM_STEPS
    width = digits.shape[1]
    query = padded_to(np.rint(item / step).astype(np.int16), width, 0)
    # As records, so that the kernel is compiled for their width.
    rows = digits.view([("digits", np.int8, (width,))])[:, 0]
    return _scores(rows, steps, offsets, query, np.float32(step), np.float32(bias))


@compiled
def _scores(
    rows: Int8s, steps: Floats, offsets: Floats, query: Ints, step: np.float32, bias: np.float32
) -> Floats:
    scores = np.empty(len(rows), np.float32)
    products = np.empty(len(rows) + BLOCK, np.int32)
    picks = np.empty_like(products)
    for row in range(len(picks)):
        picks[row] = min(row, len(rows) - 1)
    for start in range(0, len(rows), BLOCK):
        dots(rows, picks, query, products, start)
    for row in range(len(rows)):
        scores[row] = np.float32(products[row]) * step * steps[row] + offsets[row] + bias
    return scores


class Softmax:
    """log P(item | user) is the user's vector times the item's, plus its bias, less the user's normaliser.

    A scorer with no inner products goes by cosines instead, with the mean of the user's recent items.
    """

    def __init__(self, index: TreeIndex) -> None:
        self.index = index
        self._scorer = scorer = index.model.scorer
        self._products = scorer.inner_products()
        self.width: int = scorer.item_vectors.shape[1]
        uses = np.bincount(index.item_map.proxies, index.catalogue.activity.totals, scorer.tree.item_count)
        # In the tree's order, so that the sample is spread evenly over all tastes.
        order = scorer.tree.children[-1].values
        places, chances = systematic_sample(uses[order] + 1.0, SAMPLED_ITEMS)
        self._sampled, biases = self.items(order[places])
        self._sampled_biases = biases - np.log(chances, dtype=np.float32)

    def user(self, history: History) -> Floats:
        if self._products:
            ends = {max(len(history.items) * part // _PARTS, 1) for part in range(1, _PARTS + 1)}
            vectors = [self._products.user_vector(_until(history, end)) for end in sorted(ends)]
            return sum(vectors[1:], vectors[0]) / len(vectors)
        return unit(self.items(history.items)[0].mean(axis=0)) / COSINE_TEMPERATURE

    def items(self, items: Ints) -> tuple[Floats, Floats]:
        """Returns the vectors (M, D) and biases (M,) of some of the model's items."""
        vectors = self._scorer.item_vectors[items]
        if self._products:
            return vectors, self._products.biases[-1][items]
        return unit(vectors), np.zeros(len(items), np.float32)

    def normalisers(self, users: Floats) -> Floats:
        """Returns (B,) for vectors (B, D). A sampled item counts as one over its chance."""
        logits = users @ self._sampled.T
        logits += self._sampled_biases
        highest = logits.max(axis=1)
        logits -= highest[:, None]
        normalisers: Floats = highest + np.log(np.exp(logits, out=logits).sum(axis=1))
        return normalisers


def _until(history: History, end: int) -> History:
    events = history.items, history.types, history.times, history.contexts
    items, types, times, contexts = (column[:end] for column in events)
    return History(items, types, times, contexts, history.request_context)


def systematic_sample(weights: Floats, count: int) -> tuple[Ints, Floats]:
    """Returns up to `count` places, at even steps along the summed weights, and the chance that each had."""
    if len(weights) <= count:
        return np.arange(len(weights)), np.ones(len(weights))
    edges = weights.cumsum()
    step = edges[-1] / count
    places = np.unique(edges.searchsorted((np.arange(count) + 0.5) * step))
    return places, np.minimum(weights[places] / step, 1)


@dataclass(frozen=True)
class ScoredUsers:
    user_ids: NDArray[Any]  # (U,) of TEXT
    scores: Floats
    """(U,) minus infinity for a user who is left out, or has been taken."""
    notes: Sequence[str] = ()

    def take(self, count: int) -> list[Member]:
        """Returns the best that have not been taken yet, best first."""
        rows = ranked(self.scores, count)
        rows = rows[self.scores[rows] > -np.inf]
        members = list(zip(self.user_ids[rows].tolist(), self.scores[rows].tolist(), strict=True))
        self.scores[rows] = -np.inf
        return members

    @classmethod
    def best_of(cls, parts: Sequence[Self], count: int) -> Self:
        scores = np.concatenate([part.scores for part in parts])
        rows = ranked(scores, count)
        return cls(np.concatenate([part.user_ids for part in parts])[rows], scores[rows], parts[0].notes)

    def notes_for(self, members: Sequence[Member], k: int) -> list[str]:
        if len(members) == k or NO_MODEL in self.notes:
            return list(self.notes)
        return [*self.notes, f"Only {len(members):,} of the {k:,} users asked for are eligible."]

    def reply(self, version: str | None, members: Sequence[Member], k: int) -> dict[str, Any]:
        """Returns them in the shape of `replies.Audience`."""
        users = [{"user_id": user_id, "score": score} for user_id, score in members]
        return {"model_version": version, "users": users, "notes": self.notes_for(members, k)}


NOBODY = ScoredUsers(np.empty(0, TEXT), np.empty(0, np.float32), [NO_MODEL])


class _UserColumns(NamedTuple):
    user_ids: NDArray[Any]  # (U,) of TEXT
    digits: Int8s  # (U, D) padded with zeros to whole lanes
    steps: Floats  # (U,) a user's vector is about their digits times their step
    activity: Floats  # (U,) its logarithm
    offsets: Floats  # (U,) the activity less the normaliser
    habits: Floats  # (U,) the score of an item that the user has had, by repeats alone


@dataclass(frozen=True)
class UserIndex:
    """A score is log P(item | user), with repeats, plus the log of the user's activity."""

    softmax: Softmax
    columns: _UserColumns
    chosen_by: Ragged
    """By item of the catalogue, the rows of users who have shown interest in it."""
    otherwise_seen_by: Ragged
    """The other users whose lists leave it out, as for a return or a variant."""
    disliked_by: Ragged

    @classmethod
    def of(
        cls, pipeline: Pipeline, pages: Iterable[Mapping[str, UserRecord]], softmax: Softmax | None = None
    ) -> Self:
        """Leaves out each user of whose history the model knows no item. `softmax` is the pipeline's own."""
        if not pipeline.indexes.tree:
            raise NotFoundError(NO_MODEL)
        softmax = softmax or Softmax(pipeline.indexes.tree)
        parts = [_read_page({}, 0, pipeline, softmax)]
        count = 0
        for page in pages:
            parts.append(_read_page(page, count, pipeline, softmax))
            count += len(parts[-1][0].user_ids)
        columns, *pairs = zip(*parts, strict=True)
        size = softmax.index.catalogue.size
        joined = map(np.concatenate, zip(*columns, strict=True))
        return cls(softmax, _UserColumns(*joined), *(_by_item(each, size) for each in pairs))

    def __len__(self) -> int:
        return len(self.columns.user_ids)

    def compile(self) -> None:
        """Compiles the kernel, so that no request has to."""
        _, digits, steps, _, offsets, _ = self.columns
        scores_of(digits[:1], steps[:1], offsets[:1], np.ones(self.softmax.width, np.float32), 0)

    def scored(self, query: AudienceQuery, latest: TreeIndex | None = None) -> ScoredUsers:
        """Scores every user. `latest` knows the items that came since, and is used if its model is ours."""
        notes = []
        index = self.softmax.index
        index = latest if latest and latest.model is index.model else index
        (item,) = index.catalogue.indices([query.item_id])
        if item < 0:
            raise UnavailableError("The item is newer than the index of users, which is being built again.")
        user_ids, digits, steps, activity, offsets, habits = self.columns
        if index.item_map.readable[item] < 0:
            scores = activity.copy()
            notes.append("No trained item is like this one yet, so these are the most active users.")
        else:
            (vector,), (bias,) = self.softmax.items(index.item_map.readable[[item]])
            for row in index.item_map.new.among(np.array([item]))[1]:
                vector = row[:-1]
                bias = row[-1]
            scores = scores_of(digits, steps, offsets, vector, bias)
        # The latest catalogue may number its items otherwise.
        known = self.softmax.index.catalogue.known([query.item_id])
        owners = self.chosen_by.take(known).values
        scores[owners] = -np.inf if query.exclude_seen else np.logaddexp(scores[owners], habits[owners])
        barred = self.otherwise_seen_by if query.exclude_seen else self.disliked_by
        scores[barred.take(known).values] = -np.inf
        return ScoredUsers(user_ids, scores, notes)


def activity_of(stats: UserStats) -> float:
    """Counts the user's events, each weighed by its age."""
    ages = np.maximum(stats.calendar.ages(stats.times / DAY_MS) + 1, 0)
    return float((_HALVED_AT_DAYS / (_HALVED_AT_DAYS + ages)).sum())


def _repeat_odds(events: int, items: int) -> float:
    """Returns the log of the user's odds of a repeat, shared evenly among their items."""
    return math.log((events - items) / items**2) if events > items else -math.inf


def _read_page(
    users: Mapping[str, UserRecord], first_row: int, pipeline: Pipeline, softmax: Softmax
) -> tuple[_UserColumns, Ints, Ints, Ints]:
    """Returns the users' columns, and pairs of an item and a row: chosen, otherwise seen, and disliked."""
    index = softmax.index
    vectors = np.empty((len(users), softmax.width), np.float32)
    activity = np.empty(len(users), np.float32)
    repeat_odds = np.empty(len(users), np.float32)
    user_ids: list[str] = []
    chosen = []
    seen = []
    disliked = []
    for user_id, user in users.items():
        asked = user, index.catalogue, pipeline.beam, pipeline.impression_types
        request = look_up(_USUAL, *asked)
        if inputs := request.inputs_for(index):
            vectors[len(user_ids)] = softmax.user(inputs.history)
            activity[len(user_ids)] = activity_of(inputs.stats)
            own = request.own_items
            repeat_odds[len(user_ids)] = _repeat_odds(len(inputs.stats.items), len(own))
            user_ids.append(user_id)
            chosen.append(own)
            seen.append(request.filters.excluded[~is_among(request.filters.excluded, own)])
            dislikes = disliked_items(user)
            disliked.append(look_up(_WITH_REPEATS, *asked).filters.excluded if dislikes else NO_INDICES)
    vectors = vectors[: len(user_ids)]
    activity = np.log(activity[: len(user_ids)])
    digits, steps = quantised(np.pad(vectors, ((0, 0), (0, -softmax.width % LANES))))
    offsets = activity - softmax.normalisers(vectors)
    habits = activity + repeat_odds[: len(user_ids)]
    columns = _UserColumns(np.array(user_ids, TEXT), digits, steps, activity, offsets, habits)
    return columns, _pairs(chosen, first_row), _pairs(seen, first_row), _pairs(disliked, first_row)


def _pairs(items: Sequence[Ints], first_row: int) -> Ints:
    """Packs each user's items as one number a pair, with the item in its high bits."""
    rows = np.arange(first_row, first_row + len(items)).repeat([len(own) for own in items])
    return distinct(np.concatenate([NO_INDICES, *items]) << _ROW_BITS | rows)


def _by_item(pages: Sequence[Ints], item_count: int) -> Ragged:
    pairs = np.concatenate(pages)
    pairs.sort()
    return Ragged(pairs.searchsorted(np.arange(item_count + 1) << _ROW_BITS), pairs.astype(np.int32))
