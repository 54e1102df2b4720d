"""Warnings that a file is being misread, each with the flag that mends it, quoted for a shell."""

import asyncio
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
from pydantic import ValidationError

from matchtree.files.cells import NESTED, ROUNDED_FLOAT, flags
from matchtree.files.column_names import IDS, plain
from matchtree.files.mapping import CELLS_TRIED, are_days, fits, hold_clocks, unused
from matchtree.files.options import UTF8
from matchtree.files.posted_events import COUNTED_ID, posted_events
from matchtree.files.source import Source
from matchtree.files.table import SAMPLE_ROWS, FileColumn
from matchtree.files.times import Times, look_like_times
from matchtree_core.schema.events import Event
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online.keys import ITEMS
from matchtree_core.storage.online.store import LiveStore

_ODD_IDS = {
    r"(?i)null|none|nan|n/a|#n/a|undefined": "a missing value. To leave it out, give --missing {}",
    r"(?i)\d[.,]\d+e\+\d\d": "a number that a spreadsheet has rounded.",
    NESTED: "a list or a map, which --each or a path in --map would take apart.",
}
_UTF8_MISREAD = "[\xc2\xc3][\x80-\xbf]"
_STOCK = re.compile("stock(?!code|id|no|number|keeping)|inventory|^(qty|quantity)|onhand|availab")
_STATUS = re.compile(
    "status|^(order)?state$|^(is)?(active|enabled|visible|published|cancell?ed)$|discontinued"
)
_PAYMENT = re.compile("amount|sales|revenue|paid|spent")
_IF_SALES = "If they are sales, give --type purchase"
_NEGATED = re.compile("cancel|discontinued|outof|unavailab")
_UNDONE = r"(?i)cancel|void|refunded|returned|fail|declin|reject|hidden|private|trash|unpublished"
_VALUES_SHOWN = 5
_USERS_COMPARED = 100
_DOUBLES = {
    "under another type": 0.5,
    "with other tags": 0.5,
    "under user ids that end in .0": 0.5,
    # People buy the same things again, so other times prove less.
    "at another time": 0.9,
}
"""Each way in which an event may be stored already, and the share of the rows that makes it likely."""


def on_columns(source: Source) -> Iterator[str]:
    """Yields what the file's first cells suggest."""
    if source.holds_events:
        yield from _on_times(source)
        yield from _on_type(source)
    if source.kind != "users":
        yield from _on_stock_and_status(source)
    yield from _on_ids(source)
    if "group" in source.chosen and "group" not in source.layout.map and "group" not in source.given:
        yield (
            f"Items with the same {source.chosen['group'][0].name!r} are variants, and a list shows one of "
            "them. If that is wrong, give --map group="
        )
    encoding = source.layout.encoding
    if encoding != UTF8 and not plain(encoding).startswith("utf"):
        is_misread = pl.any_horizontal(pl.exclude("line", "problem").str.contains(_UTF8_MISREAD))
        if source.table.first(pl.when(is_misread).then(True)):
            yield f"Warning: the text is read as {encoding}, but looks like UTF-8. Give --encoding utf-8"


def _named(column: FileColumn) -> str:
    """Names a column in a flag: by its number, if its name would be taken apart."""
    if column.path or column.whole is not None or not re.search(r"[,|{}=<>!]| and | or |^-", column.name):
        return column.name
    return str(column.places[0] + 1)


def _looks_like(column: FileColumn, meaning: str, remedy: str) -> str:
    return f"Warning: the column {column.name!r} looks like {meaning}, and is not used. {remedy}"


def _map_time(*columns: FileColumn) -> str:
    return f"--map {shlex.quote('timestamp=' + ','.join(map(_named, columns)))}"


def _on_times(source: Source) -> Iterator[str]:
    table = source.table
    if "timestamp" in source.given and "timestamp" not in source.chosen:
        return
    others = {column: table.sample(column)[:CELLS_TRIED] for column in unused(table, source.chosen)}
    dates = source.chosen.get("timestamp")
    if not dates:
        likely = [column for column, cells in others.items() if look_like_times(cells)]
        # A long number is more often an id than a time, so written dates come first.
        likely.sort(key=lambda column: others[column][0].isdecimal())
        yield "No column was taken as the time, so events get the time of the import, in the file's order."
        if likely:
            yield _looks_like(likely[0], "the time", f"If so, give {_map_time(likely[0])}")
        return
    only_days = all(are_days(table.sample(column)) for column in dates)
    for column, cells in others.items():
        if only_days and hold_clocks(cells):
            yield _looks_like(column, "the time of day", f"If so, give {_map_time(*dates, column)}")
        elif only_days and _is_more_exact(column, source):
            yield _looks_like(column, "a more exact time", f"If so, give {_map_time(column)}")
        elif cells and plain(column.name) in ("timezone", "tz", "utcoffset"):
            yield _looks_like(column, "the time's zone", f"If so, give {_map_time(*dates, column)}")


def _is_more_exact(column: FileColumn, source: Source) -> bool:
    """Says whether a column holds times of day that fall on the rows' own dates."""
    cells = source.table.sample(column)[:CELLS_TRIED]
    if are_days(cells) or not look_like_times(cells):
        return False
    exact = source.table.batches.scan().head(CELLS_TRIED).select(Times().read(column.cells)).collect()
    days = source.rows.head(CELLS_TRIED).select("timestamp").collect()
    hours_apart = (exact.to_series() - days.to_series()).dt.total_hours()
    return 2 * hours_apart.is_between(-12, 36).sum() > len(cells)


def _on_type(source: Source) -> Iterator[str]:
    """Views never count as bought, so a shop's sales must not pass for them."""
    says_what_happened = source.layout.type or source.chosen.keys() & {"type", "order_id", "quantity"}
    if source.kind == "events" and not says_what_happened:
        for name in source.table.names:
            if _PAYMENT.search(plain(name)):
                yield f"The rows are read as views, though they have a column {name!r}. {_IF_SALES}"
                return


def _on_stock_and_status(source: Source) -> Iterator[str]:
    """A layout's own rules have weighed the columns that it leaves out."""
    layout = source.layout
    if layout.unavailable or layout.leave_out or (layout.name and "quantity" in source.chosen):
        return
    for column in filter(source.table.is_filled, unused(source.table, source.chosen)):
        name = plain(column.name)
        is_stock = not source.holds_events and bool(_STOCK.search(name))
        if not is_stock and not _STATUS.search(name):
            continue
        if source.holds_events:
            test = f"{_named(column)}!={_unwanted_values(column, source)}"
            remedy = f"To leave rows out by it, give --where {shlex.quote(test)}"
        else:
            is_count = is_stock and not _NEGATED.search(name) and fits("quantity", column, source.table)
            test = _named(column) + ("<=0" if is_count else f"={_unwanted_values(column, source)}")
            remedy = f"To keep items out of lists by it, give --unavailable {shlex.quote(test)}"
        yield _looks_like(column, "stock" if is_stock else "a status", remedy)


def _unwanted_values(column: FileColumn, source: Source) -> str:
    """Lists the column's values that say cancelled or unavailable, or else gives a placeholder."""
    value = pl.col("value")
    is_negated = bool(_NEGATED.search(plain(column.name)))
    values = source.table.batches.scan().select(value=column.cells).unique(maintain_order=True).collect()
    unwanted = values.filter(value.str.contains(_UNDONE) | (flags(value) == is_negated))
    return ",".join(unwanted["value"][:_VALUES_SHOWN]) or "VALUE"


def _on_ids(source: Source) -> Iterator[str]:
    for field in filter(source.chosen.__contains__, IDS):
        ids = [cell for column in source.chosen[field] for cell in source.table.sample(column)]
        ids = [each for each in ids if not re.match(ROUNDED_FLOAT, each)]  # Their rows are rejected.
        for pattern, meaning in _ODD_IDS.items():
            if odd := next(filter(re.compile(pattern).fullmatch, ids), None):
                likeness = meaning.format(shlex.quote(odd))
                yield f"The {field} {odd!r} is taken as written. It looks like {likeness}"


def on_stored(source: Source, settings: Settings) -> list[str]:
    """Compares a file's first events with what is stored, to warn before a mismatch is loaded."""
    if not source.holds_events:
        return []
    events = []
    for fields in posted_events(source.events.scan().head(SAMPLE_ROWS).collect()):
        with suppress(ValidationError):
            events.append(Event(**fields))

    async def compare() -> list[str | None]:
        async with LiveStore(settings) as store:
            return [
                await _unknown_items(events, store),
                await _doubles(events, bool(source.layout.tidy_ids), store),
            ]

    return [f"Warning: {each}" for each in asyncio.run(compare()) if each] if events else []


async def _unknown_items(events: Sequence[Event], store: LiveStore) -> str | None:
    ids = list(dict.fromkeys(event.item_id for event in events))
    known = await store.read_items(ids)
    if 2 * len(known) >= len(ids) or not await store.count_items([ITEMS]):
        return None
    unknown = next(each for each in ids if each not in known)
    return (
        f"the catalogue has {len(known):,} of the first {len(ids):,} items, and lacks {unknown!r}. "
        "Such items may be in no list. If the catalogue goes by other ids, choose their column with "
        "--map item_id=COLUMN"
    )


async def _doubles(events: Sequence[Event], tidy_ids: bool, store: LiveStore) -> str | None:
    ways: Counter[str | None] = Counter()
    for user in list(dict.fromkeys(event.user_id for event in events))[:_USERS_COMPARED]:
        stored, *_ = await store.describe_user(user)
        untidy = (await store.describe_user(f"{user}.0"))[0] if tidy_ids and not stored else []
        by_item = defaultdict(list)
        for each in stored or untidy:
            by_item[each["item_id"]].append(each)
        for event in (event for event in events if event.user_id == user):
            if untidy and by_item[event.item_id]:
                ways["under user ids that end in .0"] += 1
            else:
                ways[_way_stored(event, by_item[event.item_id])] += 1
    for way, share in _DOUBLES.items():
        if ways[way] >= share * ways.total():
            return (
                f"{ways[way]:,} of the first {ways.total():,} events are stored already {way}, "
                "so loading them would double them."
            )
    return None


def _way_stored(event: Event, stored: Sequence[dict[str, Any]]) -> str | None:
    """Gives None if the event is new, or will be known again."""
    if event.event_id and any(each.get("event_id") == event.event_id for each in stored):
        return None
    if event.order_id and any(
        (each.get("order_id"), each["type"]) == (event.order_id, event.type) for each in stored
    ):
        return None
    at_that_time = [each for each in stored if each["timestamp"] == event.timestamp]
    if alike := [each for each in at_that_time if each["type"] == event.type]:
        return None if any(each.get("tags") == (event.tags or None) for each in alike) else "with other tags"
    untimed = [each for each in stored if each.get("event_id", "").startswith(COUNTED_ID)]
    if at_that_time or (event.timestamp is None and untimed and untimed[0]["type"] != event.type):
        return "under another type"
    if event.timestamp is None:
        return "at another time" if len(stored) > len(untimed) else None
    return "at another time" if untimed or any(each["type"] == event.type for each in stored) else None
