"""A file that is ready to load: all of it read, its columns chosen, and its rows turned into fields."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from matchtree.files import events
from matchtree.files.column_names import REQUIRED
from matchtree.files.conditions import condition
from matchtree.files.fields import NO_TEXT, FieldReader, rejected_if
from matchtree.files.formats.delimited import Dialect
from matchtree.files.formats.readers import read_sheet, start_of
from matchtree.files.items import Record, merged_records
from matchtree.files.layout import DerivedColumn, FileLayout, named_layout, shipped_layouts
from matchtree.files.mapping import Mapper
from matchtree.files.options import ImportOptions, Kind
from matchtree.files.ratings import RatingScale
from matchtree.files.scratch import Batches, Scratch
from matchtree.files.stored_rows import as_stored, stored_spellings
from matchtree.files.table import IS_READ, FileColumn, FileTable, a_row_for_each, filled_down, first_filled
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.settings import Settings

_ABOVE_ANY_HEADER = 4
_ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\t": "\t", "\\r": "\r"}


class Source:
    def __init__(self, kind: Kind, path: Path, options: ImportOptions, scratch: Scratch) -> None:
        """Reads the whole file, so that whatever would stop the import does so before anything is loaded."""
        self.kind = kind
        self.path = path
        self.holds_events = kind in ("events", "tags")
        self.notes: list[str] = []
        self._scratch = scratch
        self._mapper = Mapper(kind, options.map)
        self.given = self._mapper.given
        self.table = self._read_table(options)
        self.layout = self.table.layout
        _reshape(self.table, options, scratch)
        self._reader = FieldReader(self.table, self._mapper.choose(self.table), kind, options)
        self.chosen = self._reader.chosen
        self.notes += self._mapper.notes + self._reader.notes
        self._rating_scale = self._scale(self._reader) if self.holds_events else None
        self.rows: pl.LazyFrame
        """The fields of each row, as `fields.py` describes them."""
        self.events: Batches
        self._read_fields()

    def records(self) -> Iterator[Record]:
        """Yields each item or user."""
        return merged_records(self._batches, REQUIRED[self.kind][0], self._scratch.new_folder())

    def match_stored(self, settings: Settings) -> None:
        """Reads the rows that the log has with other ids, types or times so, and they are known again."""
        if stored_ids := stored_spellings(self._reader, self.table, settings):
            self._reader.stored_ids = stored_ids
            self._read_fields()
        if self.holds_events and (frames := as_stored(self.events, settings)):
            self.events = self._scratch.keep(frames)

    def as_layout(self) -> FileLayout:
        """Gives the layout, the flags and the columns that were recognised, all in one."""
        names = {field: [column.name for column in found] for field, found in self.chosen.items()}
        flags = {field: names.get(field, []) for field in self.given}
        return self.layout.model_copy(update={"map": names | self.layout.map | flags})

    def _read_fields(self) -> None:
        scratch = self._scratch
        frames = self._reader.batches()
        if self.holds_events:
            rows = scratch.keep(events.event_rows(frames, self.kind, self.layout, self._rating_scale))
            self.rows = events.without_placeholder_times(rows)
            self.events = events.merged_events(self.rows, rows.height, scratch)
        else:
            [key] = REQUIRED[self.kind]
            is_empty = rejected_if(pl.col(key).is_null(), f"{key}: is empty")
            self._batches = scratch.keep(frame.with_columns(is_empty) for frame in frames)
            self.rows = self._batches.scan()

    def _read_table(self, options: ImportOptions) -> FileTable:
        start = start_of(self.path)
        known = shipped_layouts(self.kind) if options.layout is None else []
        # Their headers count too, so that the wrong kind of file is refused with its real columns.
        of_other_kinds = shipped_layouts("items" if self.holds_events else "events") if known else []
        layout = FileLayout() if options.layout is None else named_layout(options.layout, self.kind)
        for each in known:
            if each.starts and re.search(each.starts, start) and not (each.columns and options.columns):
                layout = each
                break

        def score(cells: Sequence[str]) -> int:
            is_known = any(each.fits(cells) for each in (layout, *known, *of_other_kinds))
            return _ABOVE_ANY_HEADER if is_known else self._mapper.header_score(cells, layout.map)

        flags = layout.under(options)
        dialect = Dialect(flags.encoding, flags.separator, flags.columns)
        sheet = read_sheet(self.path, dialect, flags.sheet, score, self._scratch.new_folder())
        self.notes += sheet.notes
        batches = self._scratch.keep(sheet.frames)
        layout = next((each for each in known if each.fits(sheet.names)), layout)
        return FileTable(sheet.names, batches, layout.under(options))

    def _scale(self, reader: FieldReader) -> RatingScale | None:
        if self.layout.min_value is not None and "value" not in self.chosen:
            raise InvalidInputError("--min-value needs a rating column. Choose it with --map value=COLUMN")
        if self.layout.min_value is not None or "value" not in self.chosen:
            return None
        name = self.chosen["value"][0].name
        counts = self.table.batches.scan().group_by(reader.number("value")).len().drop_nulls().collect()
        scale = RatingScale.of(dict(counts.rows()))
        # A line of an order and a tag stay what they are, however they were rated.
        if scale is None or self.kind == "tags" or self.chosen.keys() & {"order_id", "quantity"}:
            self.notes.append(f"The column {name!r} is not read as a rating, but --min-value can use it.")
            return None
        self.notes.append(scale.describe(name))
        return scale


@contextmanager
def open_source(
    kind: Kind, path: Path, options: ImportOptions, on_batch: Callable[[int], None] = lambda rows: None
) -> Iterator[Source]:
    with tempfile.TemporaryDirectory(prefix="matchtree-") as folder:
        yield Source(kind, path, options, Scratch(Path(folder), on_batch))


def _reshape(table: FileTable, options: ImportOptions, scratch: Scratch) -> None:
    """Makes a row for each event or item, with all its cells. A flag's columns must be there."""
    layout = table.layout

    def rewrite(cells: pl.Expr) -> None:
        table.replace_rows(scratch.keep(frame.with_columns(cells) for frame in table.batches))

    def look_up(key: str, names: str | None) -> FileColumn | None:
        if names and getattr(options, key, None) is not None:
            return table.require(f"--{key.replace('_', '-')}", names)
        return table.find(names) if names else None

    if layout.escapes:
        rewrite(pl.exclude("line", "problem").str.replace_many(_ESCAPES))
    if listed := look_up("each", layout.each):
        table.replace_rows(scratch.keep(a_row_for_each(table.batches, listed)))
    for name, derived in layout.derive.items():
        rewrite(_derived_cells(derived, table).alias(str(len(table.names))))
        table.names.append(name)

    filled = {}
    for key in ("fill_down", "from_first_row"):
        for column in filter(None, (look_up(key, names) for names in getattr(layout, key))):
            own = table.at(column.places[0]).cells
            cells = own.forward_fill() if key == "fill_down" else pl.coalesce(own.first(), own)
            filled[column.places[0]] = cells.alias(str(column.places[0]))
    run: pl.Expr | None
    if layout.first_row:
        is_first = condition(layout.first_row, table, {})
        run = None if is_first is None else pl.when(IS_READ).then(is_first.cum_sum())
    elif layout.within:
        within = look_up("within", layout.within)
        run = within.cells if within else None
    else:  # A row that cannot be read may have begun another order.
        run = pl.when(IS_READ).then((~IS_READ).cum_sum())
    if filled and run is not None:
        table.replace_rows(scratch.keep(filled_down(table.batches, run, list(filled.values()))))


def _derived_cells(derived: DerivedColumn, table: FileTable) -> pl.Expr:
    columns = table.filled(derived.column)
    if not columns:
        return NO_TEXT
    table.consulted.update(*(column.places for column in columns))
    cells = first_filled(columns)
    if derived.pattern:
        cells = cells.str.replace_all(derived.pattern, derived.replacement)
    is_empty = condition(derived.unless, table, {}) if derived.unless else None
    return cells if is_empty is None else pl.when(~is_empty).then(cells)
