"""A user's events of one kind, in time order, as fields of the user's hash.

The newest few are rows, in the one field `recent`. The older ones are columns, with a field each. So most
posts read and write only a few rows, and a request decodes only the columns that it uses. When `recent` has
grown, its rows move into the columns, and the oldest events leave. All values are JSON.
A sorted set with a member for each event took over twice the memory, and was slower to read.

A return whose purchase has left the history is matched with it only in training. Lists take such a return
off any later purchase of the item.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import orjson

from matchtree_core.schema.interest import (
    NO_INTEREST,
    disliked_items,
    meaning_of,
    quantities_left,
    spellings_in,
)
from matchtree_core.schema.records import DAY_MS, DISLIKES_KEPT, RETURN, UserRecord
from matchtree_core.storage.online.activity import Step
from matchtree_core.storage.online.stored_events import StoredEvent

COLUMNS = ("key", "timestamp", "item_id", "type", "context", "quantity", "order_id", "details")
EVERY_COLUMN = range(len(COLUMNS))
KEY, TIME, ITEM, TYPE, CONTEXT, QUANTITY, ORDER, DETAILS = EVERY_COLUMN

RECENT_ROWS = 64
RECENT_BYTES = 32_000
ROWS_LEFT_RECENT = 8
"""So that an event which comes a little late still needs no columns."""
BYTES_AN_EVENT = 1000
"""A history may take this much for each event that it may hold, and no less than for 1,000 events."""

Row = Sequence[Any]
"""An event's value in each of `COLUMNS`. `details` is a map of its other fields."""
Table = dict[int, list[Any]]
"""Events as columns, by their place in `COLUMNS`. One that holds only None may be left out."""
Fields = Mapping[str, bytes | None]
"""Some fields of a user's hash, as they were read."""

time_of = itemgetter(TIME)


class OlderEventsNeededError(Exception):
    """The work must start again, once all the user's fields have been read."""


def row_of(event: StoredEvent) -> Row:
    _, key, timestamp, item_id, kind, details, _, _ = event
    if not details:
        return (key, timestamp, item_id, kind, None, None, None, None)
    others = details.copy()
    own_columns = (others.pop("context", None), others.pop("quantity", None), others.pop("order_id", None))
    return (key, timestamp, item_id, kind, *own_columns, others or None)


def event_of(user_id: str, row: Row) -> StoredEvent:
    details = {COLUMNS[column]: row[column] for column in (CONTEXT, QUANTITY, ORDER) if row[column]}
    return StoredEvent(user_id, row[KEY], row[TIME], row[ITEM], row[TYPE], details | (row[DETAILS] or {}))


def counted_days(rows: Sequence[Row]) -> set[tuple[str, int]]:
    """Gives each item and day on which these events of one user show interest."""
    if not rows:
        return set()
    if spellings_in([row[TYPE] for row in rows], *NO_INTEREST):
        _, times, item_ids, types, _, quantities, order_ids, _ = zip(*rows, strict=True)
        meanings = [*map(meaning_of, types)]
        left = quantities_left(item_ids, meanings, times, order_ids, quantities)
        judged = zip(rows, meanings, left, strict=True)
        rows = [row for row, meaning, quantity in judged if meaning not in NO_INTEREST and quantity != 0]
    return {(row[ITEM], row[TIME] // DAY_MS) for row in rows}


def lasting_dislikes(rows: Iterable[Row]) -> list[Row]:
    """Picks the dislikes that outlast these events, which are leaving a history."""
    rows = sorted(rows, key=time_of)
    places = disliked_items(UserRecord([row[ITEM] for row in rows], [row[TYPE] for row in rows])).values()
    return [(*rows[place][:CONTEXT], None, None, None, None) for place in sorted(places)[-DISLIKES_KEPT:]]


def field_names(kind: str, columns: Iterable[str]) -> list[str]:
    return [f"{kind}:{name}" for name in ("recent", *columns)]


def read_table(kind: str, fields: Fields, columns: Sequence[int]) -> Table:
    """Reads these columns of a whole history."""
    recent = fields[f"{kind}:recent"]
    if not recent:
        return {}
    newest = table_of(orjson.loads(recent), columns)
    if not fields[f"{kind}:timestamp"]:
        return newest
    stored = {column: fields[f"{kind}:{COLUMNS[column]}"] for column in columns}
    return joined({column: orjson.loads(values) for column, values in stored.items() if values}, newest)


def table_of(rows: Sequence[Row], columns: Iterable[int] = EVERY_COLUMN) -> Table:
    if not rows:
        return {}
    values = list(zip(*rows, strict=True))
    nothing = (None,) * len(rows)
    return {column: list(values[column]) for column in columns if values[column] != nothing}


def rows_in(table: Table) -> list[Row]:
    return list(zip(*(column_of(table, column) for column in EVERY_COLUMN), strict=True))


def column_of(table: Table, column: int) -> list[Any]:
    return table.get(column) or [None] * len(table.get(TIME, ()))


def joined(first: Table, second: Table) -> Table:
    if not (first and second):
        return first or second
    return {column: column_of(first, column) + column_of(second, column) for column in first | second}


class HistoryRows:
    """The rows that a post works on. They are only the recent ones, unless all fields were read."""

    def __init__(self, kind: str, fields: Fields) -> None:
        self.is_changed = False
        self.kind = kind
        self._fields = fields
        self._unread_keys = fields[f"{kind}:key"]
        recent = fields[f"{kind}:recent"]
        self.rows: list[Row]
        if self._unread_keys and f"{kind}:timestamp" in fields:
            self.rows = rows_in(read_table(kind, fields, EVERY_COLUMN))
            self._unread_keys = None
        else:
            self.rows = orjson.loads(recent) if recent else []
        self._by_key = {row[KEY]: row for row in self.rows}

    def has(self, key: str) -> bool:
        return key in self._by_key or bool(self._unread_keys and key.encode() in self._unread_keys)

    def row_with(self, key: str) -> Row:
        if key not in self._by_key:
            raise OlderEventsNeededError
        return self._by_key[key]

    def put_and_count(self, rows: list[Row], trimmed_day: int) -> list[Step]:
        """Inserts the rows, and gives what their items' counts of users change by."""
        item_ids = {row[ITEM] for row in rows}
        own = [row for row in self.rows if row[ITEM] in item_ids]
        if self._unread_keys:
            open_items = orjson.loads(self._fields[f"{self.kind}:open_items"] or b"[]")
            if not item_ids.isdisjoint(open_items) or spellings_in([row[TYPE] for row in own + rows], RETURN):
                raise OlderEventsNeededError
        before = counted_days(own)
        first_of_day: dict[tuple[str, int], tuple[int, Row | None]] = {}
        for row in sorted(rows, key=time_of):
            first_of_day.setdefault((row[ITEM], row[TIME] // DAY_MS), (row[TIME], self.put(row)))
        after = counted_days([row for row in self.rows if row[ITEM] in item_ids])

        # Once part of a day has been trimmed nobody can tell, so the user's count on it stays as it is.
        steps: list[Step] = [
            (item, day * DAY_MS, -1, None, None) for item, day in before - after if day > trimmed_day
        ]
        for item, day in after - before:
            if day > trimmed_day:
                time, previous = first_of_day.get((item, day), (day * DAY_MS, None))
                follows = (
                    previous and previous[ITEM] != item and meaning_of(previous[TYPE]) not in NO_INTEREST
                )
                steps.append((item, time, 1, previous[ITEM] if previous and follows else None, None))
        steps.sort(key=itemgetter(1))
        return steps

    def put(self, row: Row) -> Row | None:
        """Inserts the row after its ties, in place of any with its key. Returns the row before it."""
        if self._unread_keys and row[TIME] < self.rows[0][TIME]:
            raise OlderEventsNeededError
        place = bisect_right(self.rows, row[TIME], key=time_of)
        if replaced := self._by_key.get(row[KEY]):
            old_place = self.rows.index(replaced)
            del self.rows[old_place]
            is_in_place = replaced[TIME] == row[TIME]
            place = old_place if is_in_place else bisect_right(self.rows, row[TIME], key=time_of)
        self.rows.insert(place, row)
        self._by_key[row[KEY]] = row
        self.is_changed = True
        return self.rows[place - 1] if place else None

    def encode(self, most_events: int, most_bytes: int) -> tuple[dict[str, bytes], list[Row]]:
        """Gives the fields to write, and the rows that leave. Readers cut off any others past the cap."""
        kind = self.kind
        has_columns = bool(self._fields[f"{kind}:key"])
        is_only_recent = self._unread_keys or not has_columns
        if is_only_recent and len(self.rows) <= min(RECENT_ROWS, most_events):
            recent = orjson.dumps(self.rows)
            if len(recent) <= RECENT_BYTES:
                return {f"{kind}:recent": recent}, []
        if self._unread_keys:
            raise OlderEventsNeededError
        kept = self.rows[-most_events:]
        fields = _encoded(kept)
        if sum(map(len, fields.values())) > most_bytes:
            sizes = accumulate(len(orjson.dumps(row)) for row in reversed(kept))
            kept = kept[-sum(size <= most_bytes for size in sizes) :]
            fields = _encoded(kept)
        return {f"{kind}:{name}": value for name, value in fields.items()}, self.rows[: -len(kept)]


def _encoded(rows: Sequence[Row]) -> dict[str, bytes]:
    """A column that holds nothing is empty."""
    left_recent = ROWS_LEFT_RECENT
    if len(orjson.dumps(rows[-left_recent:])) > RECENT_BYTES // 2:
        left_recent = 1
    older = rows[:-left_recent]
    fields = dict.fromkeys(COLUMNS, b"")
    fields |= {COLUMNS[column]: orjson.dumps(values) for column, values in table_of(older).items()}
    return fields | {"recent": orjson.dumps(rows[-left_recent:]), "open_items": _open_items(older)}


def _open_items(older: Sequence[Row]) -> bytes:
    """Lists the items whose older events a new one can meet: those of the last day, and the returned."""
    if not older:
        return b""
    last_day = older[-1][TIME] // DAY_MS
    first_of_day = bisect_right(older, last_day * DAY_MS - 1, key=time_of)
    items = {row[ITEM] for row in older[first_of_day:]}
    if returns := spellings_in([row[TYPE] for row in older], RETURN):
        items |= {row[ITEM] for row in older if row[TYPE] in returns}
    return orjson.dumps(sorted(items))
