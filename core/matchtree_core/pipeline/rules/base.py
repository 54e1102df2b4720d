"""What a rule is, and the places in the pipeline where it can act.

The Python client imports every rule for its parameter. So a rule's file imports arrays, the catalogue and
the other stages only for its annotations, or inside a method.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, StringConstraints

from matchtree_core.schema.fields import MAX_LIST_LENGTH

if TYPE_CHECKING:
    from matchtree_core.catalogue.catalogue import Catalogue
    from matchtree_core.catalogue.columns import Facet
    from matchtree_core.indexes.filters import CatalogueFilter
    from matchtree_core.models.arrays import Floats, Ints, Mask, Ragged
    from matchtree_core.pipeline.lookup import Request
    from matchtree_core.pipeline.page import Page
    from matchtree_core.pipeline.queries import Query
    from matchtree_core.search.plain import Found

Value = TypeVar("Value")

MAX_RULES = 16
"""Of the entries of one parameter that cost a pass over the catalogue each."""


def _has_a_key(text: str) -> str:
    if text.find(":") < 1:
        raise ValueError("write it as key:value")
    return text


Few = Field(max_length=MAX_LIST_LENGTH, fail_fast=True)
ShortText = Annotated[str, StringConstraints(max_length=512)]
Pairs = Annotated[tuple[Annotated[ShortText, AfterValidator(_has_a_key)], ...], Few]


@dataclass(frozen=True)
class Rule(Generic[Value]):
    """A parameter's value, and what it does to a list. A rule overrides only the methods that it needs."""

    value: Value

    name: ClassVar[str]
    """What its parameter is called, and what "why not" calls the rule."""
    parameter: ClassVar[Any] = None
    """The parameter's type, annotated with its default and description. None if it adds no parameter."""
    cost: ClassVar[Literal["low", "first use", "high"]] = "high"
    """A server gives a request a thread to itself where this is high, or on the first use of a value."""

    @classmethod
    def of(cls, query: Query) -> Self | None:
        """Returns the rule if this query calls for it."""
        value = getattr(query, cls.name)
        return None if value is None or value is False or value == () else cls(value)

    def acts_on(self, request: Request) -> bool:
        """Says whether it has a part in filling this request's page. A cap that has none costs nothing."""
        return True

    def allowed(self, request: Request) -> Ints | None:
        """Returns the only items that the list may hold."""
        return None

    def excluded(self, request: Request) -> Ints | None:
        """Returns items that the list may not hold. An entry of -1 is ignored."""
        return None

    def reserve(self, page: Page) -> None:
        """Gives places to items of its own choosing with `page.reserve`, before the search."""

    def raised(self, page: Page) -> Found | None:
        """Returns a few items that `reorder` may raise from far below, each with the most that it adds."""
        return None

    def reorder(self, page: Page, found: Found) -> Found:
        """Returns what a search found with new scores, best first, before the page takes from it."""
        return found

    def oversampling(self, request: Request) -> float:
        """Returns how many items a search should find for each place, so that it has some to choose from."""
        return 1

    def spare_items(self, request: Request) -> int:
        """Returns how many more a search should find beyond those."""
        return 0

    def why_not(self, request: Request, item: Ints) -> str:
        """Says why it kept this item (1,) out. The pipeline has recorded that it did."""
        raise NotImplementedError

    def unknown_names(self, catalogue: Catalogue) -> Iterable[str]:
        """Returns a note for each name in its value that the catalogue lacks."""
        return ()

    def notes(self, page: Page) -> Iterable[str]:
        """Returns what else the reply should say of it."""
        return ()


class Filter(Rule[Value]):
    """A rule that goes by the catalogue alone. It is summarised up the tree once for each value."""

    cost = "first use"

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        """Returns which of the `items`, or of all, pass it."""
        raise NotImplementedError

    def added_to(self, filters: CatalogueFilter) -> CatalogueFilter:
        return filters._replace(conditions=(*filters.conditions, self))


class Factor(Rule[Value]):
    """A rule that multiplies items' estimated rates inside the search. It goes by the catalogue alone."""

    cost = "first use"

    def log_factors(self, catalogue: Catalogue) -> Floats:
        """Returns the log of each item's factor (N,)."""
        raise NotImplementedError


class Cap(Rule[Value]):
    """A limit on how many of a page's items lie in one set, such as a category. Sets are numbered."""

    binds_pins: ClassVar[bool] = False
    """Whether it holds for pins too, those of later pages included. Any other cap only counts a pin."""

    def facet(self, catalogue: Catalogue) -> Facet:
        """Returns the column whose names are its sets. With none, override `sets_of` and `items_in`."""
        raise NotImplementedError

    def most(self, request: Request, sets: Ints) -> float | Sequence[float]:
        """Returns the limit of each of these sets, or the one limit of them all."""
        raise NotImplementedError

    def why_full(self, page: Page, full_set: int) -> str:
        """Says why the page had no room for another item of this set."""
        raise NotImplementedError

    def sets_of(self, request: Request, items: Ints) -> Ragged:
        return self.facet(request.catalogue).rows.take(items)

    def items_in(self, request: Request, sets: Ints) -> Ints:
        return self.facet(request.catalogue).members.take(sets).values

    def oversampling(self, request: Request) -> float:
        return 4


def unknown_names(rules: Iterable[Rule[Any]], catalogue: Catalogue) -> list[str]:
    """Returns the rules' notes on names that the catalogue lacks, each once."""
    return list(dict.fromkeys(note for rule in rules for note in rule.unknown_names(catalogue)))
