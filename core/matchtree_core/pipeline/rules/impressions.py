"""The rules that learn from what was shown, and the one that shows items in order to learn."""

from __future__ import annotations

import random
from functools import cache
from statistics import median
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from matchtree_core.pipeline.rules.base import Rule
from matchtree_core.schema.fields import Number

if TYPE_CHECKING:
    from numpy.random import Generator

    from matchtree_core.models.arrays import Floats, Ints
    from matchtree_core.models.signals.trials import Clicks
    from matchtree_core.pipeline.lookup import Request
    from matchtree_core.pipeline.page import Page
    from matchtree_core.pipeline.queries import Query
    from matchtree_core.search.plain import Found

_MOST_SPARE = 300
_EXPLORED_AMONG = 32
_CLICKS_REORDER = 64
_CLICKS_POWER = 2
"""An item that rises meets places that expect more, so its ratio understates how far its score was off."""
_DRAWS_POWER = 3
_MOST_MOVED = 3
_BEST_COMPARED = 16
_TASTE_MARGIN = 0.8


class PassedOver(Rule[None]):
    name = "passed_over"
    cost = "low"

    @classmethod
    def of(cls, query: Query) -> Self:
        return cls(None)

    def acts_on(self, request: Request) -> bool:
        return bool(len(request.passed_over.items))

    def spare_items(self, request: Request) -> int:
        return min(len(request.passed_over.items), _MOST_SPARE)

    def reorder(self, page: Page, found: Found) -> Found:
        return _multiplied(page, found, page.request.passed_over.scores_of(found.items))


class ClickRate(Rule[None]):
    """It leaves the newest items in their order, and an exploring search has the clicks in it already."""

    name = "click_rate"
    cost = "low"

    @classmethod
    def of(cls, query: Query) -> Self | None:
        return None if query.path.endswith("/new") else cls(None)

    def acts_on(self, request: Request) -> bool:
        return not request.catalogue.trials.rows.is_empty

    def spare_items(self, request: Request) -> int:
        return _CLICKS_REORDER

    def raised(self, page: Page) -> Found | None:
        if page.is_exploring or _is_about_something(page.request.query):
            return None
        proven = page.indexes.popular.proven
        return proven._replace(scores=page.temperature * (proven.scores + _MOST_MOVED))

    def reorder(self, page: Page, found: Found) -> Found:
        if page.is_exploring:
            return found
        logs = _evidence(page, found).log_factors
        if _is_about_something(page.request.query):
            return _multiplied(page, found, logs.clip(-_MOST_MOVED, _MOST_MOVED))
        logs = (_CLICKS_POWER * logs).clip(-_MOST_MOVED, _MOST_MOVED)
        logs += page.indexes.popular.proven.scores_of(found.items)
        # An item was shown to users whom it suits, so its clicks say little of what others would do.
        rises = logs > 0
        misfits = _misfits(page, found.items[rises], found.items[:_BEST_COMPARED])
        logs[rises] = (logs[rises] - _CLICKS_POWER * misfits).clip(min=0)
        return _multiplied(page, found, logs)


class Explore(Rule[float]):
    """`Retrieval` makes its search. Among what that finds, each item's factor is drawn at random."""

    name = "explore"
    cost = "first use"
    parameter = Annotated[
        Number,
        Field(default=0, ge=0, le=1, description="This share of the places goes to items worth trying."),
    ]

    @classmethod
    def of(cls, query: Query) -> Self | None:
        share = getattr(query, cls.name)
        return cls(share) if share else None

    def spare_items(self, request: Request) -> int:
        return _EXPLORED_AMONG

    def places(self, page: Page) -> list[int]:
        """Returns the last of each equal stretch of the free places. A part of a place is won by lot."""
        pinned = {each.place for each in page.reservations}
        free = [place for place in range(page.request.query.k) if place not in pinned]
        count = min(int(self.value * page.request.query.k + random.random()), len(free))
        if page.request.query.path.endswith("/search"):  # What it draws may match fewer of the words.
            return free[len(free) - count :]
        return [free[stretch * len(free) // count - 1] for stretch in range(1, count + 1)]

    def reorder(self, page: Page, found: Found) -> Found:
        if not page.is_exploring:
            return found
        evidence = _evidence(page, found)
        draws = _DRAWS_POWER * evidence.log_draws(generator()) - evidence.log_hopes
        # A trial with a user whom an item does not suit would count against it with all others.
        misfits = _misfits(page, found.items, page.held[:_BEST_COMPARED])
        return _multiplied(page, found, draws - _DRAWS_POWER * misfits)


@cache
def generator() -> Generator:
    """Returns the one that draws for every request. Making one costs more than its draws."""
    from numpy.random import default_rng

    return default_rng(random.getrandbits(64))


def _is_about_something(query: Query) -> bool:
    """Popularity has little say in such a list, so clicks have less too."""
    return bool(query.given_items) or query.path.endswith("/search")


def _misfits(page: Page, items: Ints, best: Ints) -> Floats | float:
    """Returns how much less each item suits the user than their `best` ones do, beyond a margin."""
    if not (page.tastes and len(items) and len(best)):
        return 0
    usual = median(page.tastes(best).tolist())
    misfits: Floats = (usual - _TASTE_MARGIN - page.tastes(items)).clip(min=0)
    return misfits


def _evidence(page: Page, found: Found) -> Clicks:
    catalogue = page.request.catalogue
    return catalogue.trials.evidence(found.items, catalogue.activity)


def _multiplied(page: Page, found: Found, log_factors: Floats) -> Found:
    if not log_factors.any():
        return found
    return found._replace(scores=found.scores + page.temperature * log_factors).best(len(log_factors))
