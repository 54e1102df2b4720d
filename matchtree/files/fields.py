"""From a batch of text cells to a batch of typed fields.

The result has a column for each field, such as `user_id` or `labels.brand`, and these beside them:

- `row` and `line` say where a row came from.
- `left_out` says why it is not wanted, and `problem` why it is rejected.
- `reset` lists the fields that it clears.
- Each column that starts with `REMARK` is something that the report should say, with an example in each row
  that it applies to.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_origin

import orjson
import polars as pl
from pydantic import TypeAdapter, ValidationError

from matchtree.files import cells, implied
from matchtree.files.column_names import DATE_PARTS, IDS, TIMES, holds_numbers, plain
from matchtree.files.conditions import condition
from matchtree.files.mapping import Chosen
from matchtree.files.options import ImportOptions, Kind
from matchtree.files.table import FileColumn, FileTable, first_filled
from matchtree.files.times import Times
from matchtree_core.schema import fields as schema
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.events import EVENT_FIELDS
from matchtree_core.schema.items import ITEM_FIELDS

REMARK = "remark: "
USER_AS_WRITTEN = "user as written"
"""Set where reading an e-mail address in lower case has changed it."""
NO_TEXT = pl.lit(None, pl.String)
IS_VALID = pl.col("problem").is_null() & pl.col("left_out").is_null()

_TYPES = EVENT_FIELDS | ITEM_FIELDS | {"variants": list[str]}
_MAP_FIELDS = {field for field, kind in _TYPES.items() if get_origin(kind) is dict}
_OPTIONAL = ("order_id", "quantity", "price", "total", "numbers", "group", "published", "expires")
"""A row is worth having without these, so a cell of theirs that cannot be read is only left unset."""
_MAY_BE_BLANK = ("title", "image_url", "url", "description")
_NUMBERS: TypeAdapter[dict[str, float]] = TypeAdapter(schema.Numbers)
_LEAST_PUBLISHED = pl.datetime(1970, 1, 2)  # Anything earlier is a year or a flag, read as seconds.


def _is_email(column: FileColumn) -> bool:
    return "email" in plain(column.name)


class FieldReader:
    def __init__(self, table: FileTable, chosen: Chosen, kind: Kind, options: ImportOptions) -> None:
        """Settles what holds for the whole file, and meets whatever would stop the import."""
        self._table = table
        self._layout = table.layout
        self.notes: list[str] = []
        self._times = self._settled_times(chosen)
        self.chosen = {
            field: found for field, found in chosen.items() if field not in TIMES or field in self._times
        }
        self._mark = table.decimal_mark(
            each for field in chosen if holds_numbers(field) for each in chosen[field]
        )
        self.pointed = {field: found for field in chosen if (found := self._with_points(field))}
        """The columns with ids such as `12.0`, by their field."""
        self.tidied = [each for found in self.pointed.values() for each in found if self._is_tidied(each)]
        """Those whose `12.0` is read as `12`."""
        self.notes += [
            f"In the column {name!r}, ids such as 12.0 are read without the decimal point, unless they are "
            "stored with it. --no-tidy-ids keeps it."
            for name in dict.fromkeys(column.name for column in self.tidied)
        ]
        self.notes += [
            f"The addresses in the column {column.name!r} are read in lower case. Your site must do the same."
            for column in chosen.get("user_id", ())
            if _is_email(column) and self._has_capitals(column)
        ]
        self.stored_ids: Mapping[str, dict[str, str]] = {}
        """For each field, how the log spells some of those ids."""
        self._rules = self._conditions(kind, options)

    def batches(self) -> Iterator[pl.DataFrame]:
        texts = {f"{field} cell": self._cell(field) for field in self.chosen}
        values = {field: self._value(field) for field in self.chosen}
        if self.chosen.keys() >= {"user_id", "item_id"}:
            written = first_filled(self.chosen["user_id"])
            lower = written.str.to_lowercase()
            values[USER_AS_WRITTEN] = pl.when(lower != written, lower == pl.col("user_id cell")).then(written)
        problems, remarks = self._findings()
        resets = [
            pl.when(columns[0].raw == cells.NULL).then(pl.lit(field))
            for field, columns in self.chosen.items()
            if len(columns) == 1 and "." not in field
        ]
        start = 0
        for frame in self._table.batches:
            yield (
                frame.lazy()
                .with_row_index("row", start)
                .with_columns(**texts)
                .with_columns(**values)
                .with_columns(
                    **remarks, **self._rules, reset=pl.concat_list(NO_TEXT, *resets).list.drop_nulls()
                )
                .with_columns(problem=pl.coalesce("problem", *problems))
                .select("row", "line", "problem", "reset", *dict.fromkeys([*values, *remarks, *self._rules]))
                .with_columns(pl.col("^description$").str.head(schema.MAX_DESCRIPTION_LENGTH))
                .collect()
            )
            start += frame.height

    def number(self, field: str) -> pl.Expr:
        """Reads a field's numbers straight from the table."""
        return cells.numbers(self._cell(field), self._mark)

    def _with_points(self, field: str) -> list[FileColumn]:
        if field not in IDS or self._layout.tidy_ids is not None:
            return []
        columns = [column for column in self.chosen[field] if column.whole is None]
        return [column for column in columns if self._holds(column, cells.WITH_A_POINT)]

    def _is_tidied(self, column: FileColumn) -> bool:
        """Beside an id such as `12.5`, the point is part of the id."""
        return not self._holds(column, cells.FRACTION)

    def _holds(self, column: FileColumn, pattern: str) -> bool:
        return bool(
            self._table.batches.scan().select(column.cells.str.contains(pattern).any()).collect().item()
        )

    def _settled_times(self, chosen: Chosen) -> dict[str, Times]:
        Times(self._layout.time_format, self._layout.timezone)  # A wrong flag is an error in any file.
        settled = {}
        for field in filter(chosen.__contains__, TIMES):
            try:
                settled[field] = self._table.times(_time_cell(chosen[field]))
            except InvalidInputError as error:
                if field not in _OPTIONAL:
                    raise
                self.notes.append(f"Warning: {field} is left unset. {error}")
        self.notes += [each.reason for each in settled.values() if each.reason]
        return settled

    def _conditions(self, kind: Kind, options: ImportOptions) -> dict[str, pl.Expr]:
        def truths(key: str, texts: list[str]) -> dict[str, pl.Expr]:
            flags = dict.fromkeys(getattr(options, key, ()), f"--{key}")
            found = {text: condition(text, self._table, self.chosen, flags.get(text)) for text in texts}
            return {text: truth for text, truth in found.items() if truth is not None}

        layout = self._layout
        unwanted: list[pl.Expr] = [
            pl.when(pl.col("problem").is_null() & ~truth).then(pl.lit(f"not {text}"))
            for text, truth in truths("where", layout.where).items()
        ]
        for reason, text in layout.leave_out.items():
            unwanted += [
                pl.when(truth).then(pl.lit(reason)) for truth in truths("leave_out", [text]).values()
            ]
        returned = list(truths("returned", layout.returned).values())
        is_mapped = any(pair.startswith("available=") for pair in options.map)
        unavailable = truths("unavailable", list(options.unavailable if is_mapped else layout.unavailable))
        is_plain = options.layout != "none" and not (layout.header or layout.leave_out or layout.returned)
        if is_plain and kind == "events":
            quantity = self.number("quantity") if "quantity" in self.chosen else pl.lit(0)
            reasons, returned = implied.of_events(self._table, self.chosen, quantity)
            unwanted += reasons
        rules = {"left_out": pl.coalesce(*unwanted, NO_TEXT)}
        if returned:
            rules["returned"] = pl.any_horizontal(returned)
        if unavailable and "user_id" not in self.chosen:
            own = pl.col("available").fill_null(True) if "available" in self.chosen else pl.lit(True)
            rules["available"] = own & ~pl.any_horizontal(unavailable.values())
        elif is_plain and kind == "items" and not is_mapped and "available" not in self.chosen | layout.map:
            on_sale = implied.of_items(self._table, self.chosen)
            self.notes += [f"The column {name!r} says which items are available." for name in on_sale]
            if on_sale:
                rules["available"] = pl.min_horizontal(on_sale.values())
        return rules

    def _has_capitals(self, column: FileColumn) -> bool:
        has_capitals = column.cells != column.cells.str.to_lowercase()
        return bool(self._table.batches.scan().select(has_capitals.any()).collect().item())

    def _cell(self, field: str) -> pl.Expr:
        columns = self.chosen[field]
        if field in TIMES:
            return _time_cell(columns)
        if field in IDS:
            return pl.coalesce(self._id_cell(field, column) for column in columns)
        if field in _MAY_BE_BLANK and len(columns) == 1:
            return columns[0].raw.replace(cells.NULL, None)
        return first_filled(columns)

    def _id_cell(self, field: str, column: FileColumn) -> pl.Expr:
        ids = column.cells if column.whole is None else column.whole
        if _is_email(column):
            return ids.str.to_lowercase()
        if column in self.pointed.get(field, ()):
            usual = ids.str.replace(cells.WITH_A_POINT, "$1") if column in self.tidied else ids
            stored = self.stored_ids.get(field)
            return ids.replace_strict(stored, default=usual) if stored else usual
        return cells.tidy_ids(ids) if self._layout.tidy_ids else ids

    def _value(self, field: str) -> pl.Expr:
        cell = pl.col(f"{field} cell")
        kind = get_origin(_TYPES.get(field)) or _TYPES.get(field)
        if field in TIMES:
            times = self._times[field].read(cell)
            return times if field == "timestamp" else pl.when(times >= _LEAST_PUBLISHED).then(times)
        if field in IDS:
            return self._id(field, cell)
        if holds_numbers(field):
            return cells.numbers(cell, self._mark)
        if kind is list or field.startswith("labels."):
            return self._list(field, cell)
        if kind is dict:
            return cells.each_value(cell, self._numbers_in if field == "numbers" else _map_in)
        if kind is bool:
            return cells.flags(cell)
        if self._layout.keep_html:  # Our own export holds these two as they were posted.
            return cell
        if field == "description":
            return cells.without_html(cells.each_value(cell, _joined_paragraphs))
        if field == "image_url":
            is_flag = isinstance(self._layout.split, str)  # --split is for lists.
            separator = "" if is_flag else self._layout.separator_in(field, self.chosen[field][0].name, "")
            return cells.each_value(cell, lambda each: _first_entry(each, separator))
        return cell

    def _id(self, field: str, cell: pl.Expr) -> pl.Expr:
        is_too_long = cell.str.len_chars() > schema.MAX_ID_LENGTH
        ids = pl.when(~is_too_long & ~cell.str.contains(cells.ROUNDED_FLOAT)).then(cell)
        first, *others = self.chosen[field]
        if any(column.path for column in self.chosen[field]):  # A path through a list gives a list.
            ids = pl.when(~cell.str.contains(cells.NESTED)).then(ids)
        if field != "item_id" or not others or "alias" not in self.chosen:
            return ids
        # An item with no SKU goes by its number, unless that is the SKU of another.
        own = self._id_cell(field, first)
        borrowed = pl.when(own.is_null()).then(self._cell(field))
        both = self._table.batches.scan().select(borrowed.filter(borrowed.is_in(own.implode())))
        is_taken = borrowed.is_in(both.collect().to_series().to_list())
        return pl.when(is_taken).then("alias cell").otherwise(ids)

    def _list(self, field: str, cell: pl.Expr) -> pl.Expr:
        def separator(column: FileColumn) -> str:
            usual = " " if column.name.endswith(":token_seq") else "|"
            return self._layout.separator_in(field, column.name, usual)

        columns = self.chosen[field]
        if field not in ("categories", "tags"):
            return cells.lists(cell, separator(columns[0]))
        levels = self._layout.levels if field == "categories" else None
        parts = [cells.lists(column.cells, separator(column), levels).fill_null([]) for column in columns]
        entries = pl.concat_list(parts)
        # Not tags, which are part of an event's key.
        if field == "categories" and (levels or len(columns) > 1):
            entries = entries.list.unique(maintain_order=True)
        return pl.when(cell.is_not_null()).then(entries)

    def _numbers_in(self, cell: str) -> str | None:
        written = cells.map_of(cell)
        if written is not None:
            numbers = {
                name: cells.number_of(str(each), self._mark if type(each) is str else ".")
                for name, each in written.items()
            }
            with suppress(ValidationError):
                return orjson.dumps(_NUMBERS.validate_python(numbers)).decode()
        return None

    def _findings(self) -> tuple[list[pl.Expr], dict[str, pl.Expr]]:
        """Gives the reasons to reject a row, and the remarks."""
        problems: list[pl.Expr] = []
        remarks: dict[str, pl.Expr] = {}
        doubts = []
        for field in self.chosen:
            cell = pl.col(f"{field} cell")
            is_unread = cell.is_not_null() & pl.col(field).is_null()
            if field.partition(".")[0] in _OPTIONAL or (field == "value" and self._layout.min_value is None):
                remarks[f"{REMARK}{field} is left unset ({_demand(field)})"] = pl.when(is_unread).then(cell)
            else:
                problems.append(pl.when(is_unread).then(pl.lit(f"{field}: {_demand(field)}")))
            if holds_numbers(field) and not self._mark:
                doubts.append(pl.when(cell.str.contains(cells.EITHER_MARK)).then(cell))
        if doubts:
            remarks[f"{REMARK}the decimal mark is taken to be the point, as no --decimal says"] = pl.coalesce(
                doubts
            )
        if "description" in self.chosen:
            is_long = pl.col("description").str.len_chars() > schema.MAX_DESCRIPTION_LENGTH
            remark = f"{REMARK}description is cut to {schema.MAX_DESCRIPTION_LENGTH:,} characters"
            remarks[remark] = pl.when(is_long).then(pl.col("description").str.head(40))
        return problems, remarks


def rejected_if(truth: pl.Expr, reason: str) -> pl.Expr:
    return pl.coalesce("problem", pl.when(truth).then(pl.lit(reason))).alias("problem")


def left_out_if(truth: pl.Expr, reason: str) -> pl.Expr:
    return pl.coalesce("left_out", pl.when(truth).then(pl.lit(reason))).alias("left_out")


def as_posted(row: Mapping[str, Any]) -> dict[str, Any]:
    """Gives a row of fields as it would be posted over HTTP."""
    posted: dict[str, Any] = {}
    for field, value in row.items():
        if value is None:
            continue
        if field in _MAP_FIELDS:
            posted[field] = orjson.loads(value) | posted.get(field, {})
        elif "." in field:
            name, _, key = field.partition(".")
            posted.setdefault(name, {})[key] = value
        else:
            posted[field] = value
    return posted


def _demand(field: str) -> str:
    """Says what is wrong with a cell that cannot be read."""
    if field in TIMES:
        return "not a date, or one that needs --time-format or the --timezone that it names"
    if field in IDS:
        return f"has over {schema.MAX_ID_LENGTH} characters, is a list, or has lost its last digits"
    if holds_numbers(field):
        return "must be a number"
    if field in _MAP_FIELDS:
        return f"must be a JSON object of {'numbers' if field == 'numbers' else 'texts'}"
    return "must be yes or no"


def _time_cell(columns: list[FileColumn]) -> pl.Expr:
    """Joins several columns into one text. Year, month, day and so on may be in any order."""
    by_name = {plain(column.name): column for column in columns}
    if not by_name.keys() >= set(DATE_PARTS[:3]):
        parts = [column.cells for column in columns]
    else:
        year, *parts = (by_name.pop(part).cells for part in DATE_PARTS[:3])
        parts.insert(0, year.str.replace(r"^(\d\d)$", "20$1"))
        if clock := [by_name.pop(part).cells.str.zfill(2) for part in DATE_PARTS[3:] if part in by_name]:
            parts.append(pl.concat_str([*clock, pl.lit("00")][:3], separator=":"))
        parts += [column.cells for column in by_name.values()]
    return pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)


def _map_in(cell: str) -> str | None:
    """Keeps a map as JSON, since its keys differ from row to row."""
    written = cells.map_of(cell)
    if written is None:
        return None
    texts = {name: each if type(each) is list else cells.text_of(each) for name, each in written.items()}
    return cells.text_of(texts)


def _joined_paragraphs(cell: str) -> str:
    paragraphs = cells.nested(cell)
    return " ".join(map(str, paragraphs)) if isinstance(paragraphs, list) else cell


def _first_entry(cell: str, separator: str) -> str:
    if separator or isinstance(cells.nested(cell), list):
        return next(iter(cells.entries_of(cell, separator)), "")
    return cell
