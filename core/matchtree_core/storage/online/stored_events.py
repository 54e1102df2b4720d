"""An event as it is stored, with the key by which a retry or a correction is known."""

import os
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import orjson

from matchtree_core.schema.events import EVENT_FIELDS, Event
from matchtree_core.schema.fields import to_stored
from matchtree_core.schema.interest import meaning_of
from matchtree_core.schema.records import DAY_MS, PURCHASE, RETURN

DETAILS = [name for name in EVENT_FIELDS if name not in ("user_id", "item_id", "type", "timestamp")]
KEY_DETAILS = ("event_id", "order_id", "tags")
"""Those that `key_of` reads."""
_ROUNDINGS = ((1000, 1000), (60_000, 60_000), (900_000, DAY_MS))
"""In every time zone, a day begins on a quarter of an hour."""
_EMPTY_HASH = blake2b(digest_size=8)
_URL_SAFE = bytes.maketrans(b"+/", b"-_")


class StoredEvent(NamedTuple):
    user_id: str
    key: str
    timestamp: int
    item_id: str
    type: str
    details: dict[str, Any]
    """Whichever other fields are set."""
    untimed: bool = False
    """Whether it was posted with no time, so that `timestamp` is that of its arrival."""
    rows: int = 1
    """How many posted rows were added up into it."""

    @property
    def is_order_line(self) -> bool:
        return is_order_line(self.type, self.details)

    @property
    def event_id(self) -> str | None:
        """The id that it is known by, if any."""
        return None if self.is_order_line else self.details.get("event_id")

    def moved(self) -> Self:
        """Gives it as a merge stores it. An `event_id` is unique only within a user, so it needs more."""
        if self.event_id is None:
            return self
        return self._replace(key=moved_key(self.event_id, self.item_id, self.type))

    def corrected_by(self, copy: Self) -> Self:
        """Gives an order's line after a later copy of it, which leaves what it does not give."""
        timed = self if copy.untimed else copy
        details = self.details | copy.details
        return copy._replace(timestamp=timed.timestamp, untimed=timed.untimed, details=details)

    def as_posted(self) -> dict[str, Any]:
        return {"item_id": self.item_id, "type": self.type, "timestamp": self.timestamp, **self.details}

    def as_logged(self) -> dict[str, Any]:
        user_id, key, timestamp, item_id, kind, details, untimed, _ = self
        row = {"user_id": user_id, "key": key, "timestamp": timestamp, "item_id": item_id, "type": kind}
        if details:
            row |= {name: to_stored(value) for name, value in details.items()}
            if untimed and self.is_order_line:
                row["untimed"] = True
        return row


def without_repeats(events: Iterable[StoredEvent], *, add_up: bool = True) -> list[StoredEvent]:
    """Gives each event of a batch once. Lines of one item in one order add up, or else are corrections."""
    stored: dict[tuple[str, str], StoredEvent] = {}
    repeated: dict[tuple[str, str], list[StoredEvent]] = {}
    for event in events:
        first = stored.setdefault((event.user_id, event.key), event)
        if first is not event and event.is_order_line:
            repeated.setdefault((event.user_id, event.key), [first]).append(event)
    for identity, lines in repeated.items():
        stored[identity] = added_up(lines) if add_up else corrected(lines)
    return list(stored.values())


def rounds_down(rough: int, exact: int) -> bool:
    """Says whether a time is another one given only to the second, the minute or the day, as exports do."""
    return any(rough % step == 0 != exact % step and 0 < exact - rough < span for step, span in _ROUNDINGS)


def corrected(copies: Sequence[StoredEvent]) -> StoredEvent:
    """Gives an order's line after all its copies."""
    line, *later = copies
    for copy in later:
        line = line.corrected_by(copy)
    return line


def added_up(lines: Sequence[StoredEvent]) -> StoredEvent:
    """Makes one line of several for one item of one order."""
    distinct = [lines[place] for place in _places_without_retries([line.details for line in lines])]
    first = corrected(distinct[::-1])  # The first line has the last word.
    details = first.details | total_of([line.details for line in distinct])
    return first._replace(details=details, rows=len(distinct))


def total_of(lines: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Gives what adding up these lines changes. The price is their mean, so the revenue stays."""
    distinct = [lines[place] for place in _places_without_retries(lines)]
    if len(distinct) == 1:
        return {}
    total = {"quantity": round(sum(each.get("quantity", 1.0) for each in distinct), 9)}
    priced = [(each["price"], each.get("quantity", 1.0)) for each in distinct if "price" in each]
    if len({price for price, _ in priced}) > 1:
        units = sum(quantity for _, quantity in priced)
        total["price"] = sum(price * (quantity / units) for price, quantity in priced)
    elif priced:
        total["price"] = priced[0][0]
    return total


def _places_without_retries(lines: Sequence[Mapping[str, Any]]) -> list[int]:
    first: dict[str | int, int] = {}
    for place, line in enumerate(lines):
        first.setdefault(line.get("event_id", place), place)
    return list(first.values())


def stored_event(event: Event, now: int) -> StoredEvent:
    details = {} if event.model_fields_set.isdisjoint(DETAILS) else details_of(vars(event))
    key = key_of(event.item_id, event.type, event.timestamp, details)
    untimed = event.timestamp is None
    timestamp = now if event.timestamp is None else event.timestamp
    return StoredEvent(event.user_id, key, timestamp, event.item_id, event.type, details, untimed)


def details_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name in DETAILS if (value := fields.get(name)) or value == 0}


def is_order_line(kind: str, details: Mapping[str, Any]) -> bool:
    return "order_id" in details and meaning_of(kind) in (PURCHASE, RETURN)


def key_of(item_id: str, kind: str, timestamp: int | None, details: Mapping[str, Any]) -> str:
    """Gives the key that tells an event from its user's others. What it covers is part of the format."""
    if details and is_order_line(kind, details):
        return digest({"type": meaning_of(kind), "order_id": details["order_id"], "item_id": item_id})
    if "event_id" in details:
        return digest(details["event_id"])
    if timestamp is None:
        return random_key()
    return digest((item_id, kind, timestamp, {"tags": details["tags"]} if "tags" in details else None))


def moved_key(event_id: str, item_id: str, kind: str) -> str:
    return digest((event_id, item_id, kind))


def digest(identity: object) -> str:
    return digest_bytes(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS))


def digest_bytes(content: bytes) -> str:
    hashed = _EMPTY_HASH.copy()  # It is quicker than a new one.
    hashed.update(content)
    return _as_key(hashed.digest())


def random_key() -> str:
    return _as_key(os.urandom(8))


def _as_key(eight_bytes: bytes) -> str:
    return b2a_base64(eight_bytes)[:11].translate(_URL_SAFE).decode()
