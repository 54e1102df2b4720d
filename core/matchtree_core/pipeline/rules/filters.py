"""The rules that choose items by what the catalogue says of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from operator import and_
from typing import TYPE_CHECKING, Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field

from matchtree_core.pipeline.rules.base import MAX_RULES, Few, Filter, Pairs, ShortText
from matchtree_core.schema.fields import Id

if TYPE_CHECKING:
    from matchtree_core.catalogue.catalogue import Catalogue
    from matchtree_core.catalogue.columns import Facet, Numbers
    from matchtree_core.indexes.filters import CatalogueFilter
    from matchtree_core.models.arrays import Ints, Mask
    from matchtree_core.pipeline.lookup import Request
    from matchtree_core.pipeline.page import Page

Categories = Annotated[tuple[Id, ...], Few]


class Available(Filter[bool]):
    name = "available"
    parameter = Annotated[bool, Field(default=True, description="Leave out unavailable items.")]

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        return catalogue.available if items is None else catalogue.available[items]

    def added_to(self, filters: CatalogueFilter) -> CatalogueFilter:
        """Sets the flag that the indexes keep a summary ready for."""
        return filters._replace(only_available=True)

    def why_not(self, request: Request, item: Ints) -> str:
        return "It is marked as not available."


class Category(Filter[tuple[str, ...]]):
    name = "category"
    parameter = Annotated[Categories, Field(default=(), description="Only items in any of these categories.")]

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        return catalogue.categories.carrying(self.value, items)

    def why_not(self, request: Request, item: Ints) -> str:
        return f"It is not in {_any_of(self.value)}."

    def unknown_names(self, catalogue: Catalogue) -> Iterable[str]:
        return _lacking(catalogue.categories, "category", self.value)


class ExcludeCategory(Filter[tuple[str, ...]]):
    name = "exclude_category"
    parameter = Annotated[Categories, Field(default=(), description="No items in these categories.")]

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        return ~catalogue.categories.carrying(self.value, items)

    def why_not(self, request: Request, item: Ints) -> str:
        category = next(each for each in self.value if request.catalogue.categories.carrying([each], item))
        return f"It is in {category!r}, which is left out."


class Label(Filter[tuple[str, ...]]):
    name = "label"
    parameter = Annotated[
        Pairs, Field(default=(), description="Such as `brand:acme`: any value within a key, and every key.")
    ]

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        return reduce(and_, (catalogue.labels.carrying(labels, items) for labels in self._by_key()))

    def why_not(self, request: Request, item: Ints) -> str:
        lacked = next(each for each in self._by_key() if not request.catalogue.labels.carrying(each, item))
        return f"It lacks the label {_any_of(lacked)}."

    def unknown_names(self, catalogue: Catalogue) -> Iterable[str]:
        return _lacking(catalogue.labels, "label", self.value)

    def _by_key(self) -> list[list[str]]:
        groups = groupby(sorted(set(self.value)), key=lambda label: label.partition(":")[0])
        return [list(labels) for _, labels in groups]


class Range(NamedTuple):
    name: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, ends = text.partition(":")
        try:
            low, high = ends.split("..")
            bounds = float(low or "-inf"), float(high or "inf")
        except ValueError:
            bounds = math.nan, math.nan
        if not name or "..." in ends or any(map(math.isnan, bounds)):
            raise ValueError("write it as name:low..high, such as price:10..50 or price:..20")
        if bounds[0] > bounds[1]:
            raise ValueError("its lower end is above its upper end")
        return cls(name, *bounds)

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        values = catalogue.numbers.column(self.name, items)
        return (values >= self.low) & (values <= self.high)


def _is_a_range(text: str) -> str:
    Range.parse(text)
    return text


Ranges = Annotated[tuple[Annotated[ShortText, AfterValidator(_is_a_range)], ...], Field(max_length=MAX_RULES)]


class InRange(Filter[tuple[str, ...]]):
    name = "range"
    parameter = Annotated[
        Ranges, Field(default=(), description="On `numbers`, ends included: `price:10..50` or `price:..20`.")
    ]

    def passing(self, catalogue: Catalogue, items: Ints | None = None) -> Mask:
        return reduce(and_, (each.passing(catalogue, items) for each in self._ranges()))

    def added_to(self, filters: CatalogueFilter) -> CatalogueFilter:
        """Hands over the ranges themselves, which narrow the other filters' summary in one compiled pass."""
        return filters._replace(ranges=self._ranges())

    def why_not(self, request: Request, item: Ints) -> str:
        text = next(each for each in self.value if not Range.parse(each).passing(request.catalogue, item))
        name = Range.parse(text).name
        (value,) = request.catalogue.numbers.column(name, item)
        has = f"no {name!r}" if math.isnan(value) else f"a {name!r} of {value:.10g}"
        return f"It has {has}, and the range is {text!r}."

    def unknown_names(self, catalogue: Catalogue) -> Iterable[str]:
        return _lacking(catalogue.numbers, "number", [each.name for each in self._ranges()])

    def notes(self, page: Page) -> Iterable[str]:
        if page.request.query.explain:
            ranges = ", ".join(self.value)
            yield f"Items that pass the filters, {ranges} among them: {page.eligibility.count}."

    def _ranges(self) -> tuple[Range, ...]:
        return tuple(map(Range.parse, self.value))


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))


def _lacking(column: Facet | Numbers, kind: str, names: Iterable[str]) -> list[str]:
    return [f"No item has the {kind} {name!r}." for name in sorted(names) if not column.has(name)]
