"""A scenario is a named set of defaults for a list's parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from matchtree_core.schema.errors import InvalidInputError, NotFoundError
from matchtree_core.schema.queries import Query
from matchtree_core.schema.validation import checked, dotted

MAX_SCENARIOS = 200
MAX_BYTES = 16_384
OF_ONE_REQUEST = ("user_id", "history", "cursor", "scenario", "why_not", "item_id", "tag", "q")


@dataclass(frozen=True)
class Scenarios:
    by_name: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each one's parameters, as they were put."""

    def named(self, name: str) -> dict[str, Any]:
        if name not in self.by_name:
            raise NotFoundError(f"There is no scenario {name!r}.")
        return self.by_name[name]

    def with_one(self, name: str, parameters: dict[str, Any]) -> "Scenarios":
        checked(Query, {"scenario": name}, lambda _: "The scenario's name is not valid")
        _validated(name, parameters)
        try:
            size = len(orjson.dumps(parameters))
        except orjson.JSONEncodeError as error:
            raise InvalidInputError(f"The scenario cannot be stored: {error}. Give ids as text.") from None
        if size > MAX_BYTES:
            raise InvalidInputError(
                f"The scenario has {size:,} bytes of JSON, and may have {MAX_BYTES:,}. "
                "In place of a long list of items, give them a label."
            )
        if name not in self.by_name and len(self.by_name) >= MAX_SCENARIOS:
            raise InvalidInputError(f"There may be {MAX_SCENARIOS} scenarios at most. Delete one first.")
        return Scenarios(dict(sorted((self.by_name | {name: parameters}).items())))

    def without(self, name: str) -> "Scenarios":
        self.named(name)
        return Scenarios({other: each for other, each in self.by_name.items() if other != name})

    def apply(self, query: Query) -> tuple[Query, Sequence[str]]:
        """The query with what it does not give taken from its scenario, and the notes for its reply."""
        if (name := query.scenario) is None:
            return query, ()
        if name not in self._values:
            self._values[name] = _validated(name, self.named(name))
        own = query.model_fields_set
        taken = {key: value for key, value in self._values[name].items() if key not in own}
        query = query.with_values(taken)
        if not query.explain:
            return query, ()
        return query, [f"The scenario {name!r} gave {', '.join(taken) or 'no parameter'}."]

    @cached_property
    def _values(self) -> dict[str, dict[str, object]]:
        """Each is validated on first use, so one with a later release's parameter fails alone."""
        return {}


def _validated(name: str, parameters: Mapping[str, Any]) -> dict[str, object]:
    def place(path: Sequence[Any]) -> str:
        return dotted(["scenarios", name, *path])

    for key in OF_ONE_REQUEST:
        if key in parameters:
            raise InvalidInputError(f"{place([key])}: it belongs to one request, so give it with each")
    query = checked(Query, parameters, place)
    return {key: getattr(query, key) for key in parameters}
