"""The rule that raises or lowers the items that pass a filter, or all by one of their numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from matchtree_core.pipeline.rules.base import MAX_RULES, Factor, Few, Filter, Pairs
from matchtree_core.pipeline.rules.exclusions import unknown_items
from matchtree_core.pipeline.rules.filters import (
    Categories,
    Category,
    ExcludeCategory,
    InRange,
    Label,
    Ranges,
)
from matchtree_core.schema.fields import Id, Name, Number, as_list

if TYPE_CHECKING:
    from matchtree_core.catalogue.catalogue import Catalogue
    from matchtree_core.models.arrays import Floats

_OneOrMore = BeforeValidator(as_list)


class Boost(BaseModel):
    """A filter, as a list has them, and a factor for the items that pass it. One value will do for a list."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    by: Number = Field(
        default=1, ge=1e-6, le=1e6, description="Multiplies the estimated rate. Below 1, it lowers it."
    )
    number: Name | None = Field(default=None, description="Multiplies it by this one of an item's `numbers`.")
    power: Number = Field(default=1, ge=-10, le=10, description="Of that number.")
    item_id: Annotated[tuple[Id, ...], Few, _OneOrMore] = ()
    category: Annotated[Categories, _OneOrMore] = ()
    exclude_category: Annotated[Categories, _OneOrMore] = ()
    label: Annotated[Pairs, _OneOrMore] = ()
    range: Annotated[Ranges, _OneOrMore] = ()

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.number:
            return self
        if "by" not in self.model_fields_set or "power" in self.model_fields_set:
            raise ValueError("a boost needs `by` or `number`, and `power` goes with `number`")
        if not (self.item_id or self.filters):
            raise ValueError("a boost needs an item_id, category, exclude_category, label or range")
        return self

    @property
    def filters(self) -> list[Filter[tuple[str, ...]]]:
        kinds = Category, ExcludeCategory, Label, InRange
        return [kind(value) for kind in kinds if (value := getattr(self, kind.name))]

    def log_factors(self, catalogue: Catalogue) -> Floats:
        """Returns the log of the factor (N,) that each item would get if it passed the filter."""
        import numpy as np

        logs: Floats = np.full(catalogue.size, np.log(self.by), np.float32)
        if self.number:
            values = catalogue.numbers.column(self.number)
            positive = np.log(values[values > 0])
            if len(positive):
                # A number has a unit, so a factor of 1 would be neutral for no item that lacks it.
                own = np.where(np.isnan(values), np.median(positive), positive.min() - np.log(2))
                own[values > 0] = positive
                logs += self.power * own
        return logs


class Boosting(Factor[tuple[Boost, ...]]):
    """The factors of an item that passes several boosts multiply.

    Similar and new items have no rate. There a factor of e adds 0.1 to a similarity, or divides a place by e.
    """

    name = "boost"
    parameter = Annotated[
        tuple[Boost, ...],
        Field(
            default=(), max_length=MAX_RULES, description="Filters, each with a factor on the estimated rate."
        ),
    ]

    def log_factors(self, catalogue: Catalogue) -> Floats:
        import numpy as np

        logs = np.zeros(catalogue.size, np.float32)
        for boost in self.value:
            passing = ~catalogue.deleted
            for each in boost.filters:
                passing &= each.passing(catalogue)
            items = np.unique(catalogue.known(boost.item_id)) if boost.item_id else slice(None)
            logs[items] += passing[items] * boost.log_factors(catalogue)[items]
        return logs

    def unknown_names(self, catalogue: Catalogue) -> Iterable[str]:
        for boost in self.value:
            if boost.number and not catalogue.numbers.has(boost.number):
                yield f"No item has the number {boost.number!r}."
            for each in boost.filters:
                yield from each.unknown_names(catalogue)
        yield from unknown_items(catalogue, [item_id for boost in self.value for item_id in boost.item_id])
