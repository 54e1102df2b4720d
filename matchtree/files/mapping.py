"""Which columns each field is read from: as `--map` says, else as the layout says, else by their names."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from matchtree.files.cells import flags, number_of
from matchtree.files.column_names import (
    DATE_PARTS,
    JOINED,
    MAPS,
    NAMES,
    RATINGS,
    REQUIRED,
    TIMES,
    holds_numbers,
    plain,
)
from matchtree.files.layout import shipped_layouts
from matchtree.files.options import Kind
from matchtree.files.table import IS_READ, FileColumn, FileTable
from matchtree.files.times import look_like_times
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.fields import MAX_MAP_KEYS, MAX_NAME_LENGTH
from matchtree_core.schema.interest import meaning_of
from matchtree_core.schema.records import RETURN

Chosen = dict[str, list[FileColumn]]

CELLS_TRIED = 50
_NUMBERS = re.compile(r"\d[\d, ]*")
_PERSONAL = re.compile(
    "mail|phone|mobile|address|street|zip|postal|postcode|birth|password|token|note"
    "|^((first|last|full|user|customer|display|sur)?name|line|reason)$"
)
"""The columns that say who a person is, or why a row was rejected, which are no labels."""
_UNIT_COLUMNS = re.compile("^(unit|unity|uom|per)$|measure|priceunit|priceper")
_MEASURE = re.compile(r"(?i)(per |/)?[\d.,]* ?(k?g|kilo|lb|oz|[mc]?l|lit(er|re)|m[23²³]?)")
_MOST_VARIANTS = 25
_TIME_WORDS = re.compile("time|date|datum|zeit|fecha|stamp|epoch|unix|ts$|at$")
_OTHER_TIMES = re.compile(
    "birth|born|dob|geburt|naissance|nacimiento|releas|publi|launch|expir|valid|regist|signup|join|since|first|"
    "last|export|version"
)
"""The names of times that are a user's, an item's or the file's."""
_LEAST_TIMED = 0.9
"""Of the rows. One with no time is rejected."""


class Mapper:
    def __init__(self, kind: Kind, pairs: Sequence[str]) -> None:
        self._kind = kind
        self._names = NAMES[kind]
        self._required = REQUIRED[kind]
        self.given = dict(map(self._parse, pairs))
        self._numbered = {field for field, given in self.given.items() if _NUMBERS.fullmatch(given)}
        self.notes: list[str] = []

    def header_score(self, cells: Sequence[str], laid_out: Mapping[str, Sequence[str]]) -> int:
        present = set(map(plain, cells)) - {""}
        # A column's number says nothing of the header, and a row of data may well hold it.
        wanted = {field: ",".join(names) for field, names in laid_out.items()} | self.given
        names = self._names | {
            field: [*self._names.get(field, ()), *map(plain, [given, *re.split("[,|{}]", given)])]
            for field, given in wanted.items()
            if not _NUMBERS.fullmatch(given)
        }
        found = {field for field, usual in names.items() if not present.isdisjoint(usual)}
        supplied = found | self._numbered | ({"user_id"} if "order_id" in found else set())
        return min(len(found), 3) if supplied.issuperset(self._required) else 0

    def choose(self, table: FileTable) -> Chosen:
        given = {field: _as_given(field, names, table) for field, names in self.given.items()}
        self._refuse_data_as_header(given, table)
        for name, choices in table.layout.map.items():
            field = self._field(name)
            if field is None:
                raise InvalidInputError(f"The layout maps {name!r}, which is no field. {self._fields()}")
            found = table.filled(choices)
            # Where the layout's columns are there but empty, another column is no substitute.
            is_settled = not choices or (field not in self._required and any(map(table.find, choices)))
            if found or is_settled:
                given.setdefault(field, found)
        # A column that only lends its text to a template is still free.
        taken = {each.places[0] for found in given.values() for each in found if each.whole is None}
        free = {place: name for place, name in enumerate(table.names[: table.width]) if place not in taken}
        chosen = {
            field: given[field] if field in given else self._guess(field, free, table)
            for field in self._names
        }
        chosen |= {name: [table.at(place)] for place, name in free.items() if self._is_a_key(name)}
        chosen = {field: found for field, found in (chosen | given).items() if found}
        self._require(chosen, table)
        if "timestamp" in self._names and "timestamp" not in chosen | given:
            chosen |= self._time_by_values(unused(table, chosen), table)
        if self._kind == "users" and len(chosen) == 1:
            free.pop(chosen["user_id"][0].places[0], None)
            chosen |= {key: found for key, found in _labels(free, table).items() if key not in given}
        return chosen

    def _guess(self, field: str, free: Mapping[int, str], table: FileTable) -> list[FileColumn]:
        # A score or a value may be anything, unless --min-value says that it is a rating.
        usual = RATINGS if field == "value" and table.layout.min_value is None else self._names[field]
        places = {place: usual.index(plain(name)) for place, name in free.items() if plain(name) in usual}
        named = [table.at(place) for place in sorted(places, key=places.__getitem__)]
        filled = list(filter(table.is_filled, named))
        if field == "timestamp":
            return _time_columns(filled, free, table)
        if not filled:  # JSON's null resets the field of an item or a user.
            resets = self._kind in ("items", "users") and field not in self._required
            return [column for column in named if resets and table.first(column.raw)][:1]
        fitting = [column for column in filled if fits(field, column, table)]
        if not fitting and field not in TIMES:
            self.notes.append(
                f"Warning: the column {filled[0].name!r} is not used, as its values are no {field}."
            )
        if field == "categories":
            return sorted(fitting, key=lambda column: column.places)
        _refuse_twins(field, fitting, table)
        return fitting[:1]

    def _time_by_values(self, columns: Sequence[FileColumn], table: FileTable) -> Chosen:
        """Takes the first column of times that may be the events', whatever its name."""
        column = next((each for each in columns if _may_time_events(each, table)), None)
        if column is None:
            return {}
        self.notes.append(
            f"The column {column.name!r} is taken as the time. If it is not, give --map timestamp="
        )
        return {"timestamp": [column]}

    def _require(self, chosen: Chosen, table: FileTable) -> None:
        missing = [field for field in self._required if field not in chosen]
        # With no customer, an order is a guest's. But a column that is left over may be the customer.
        may_be_guests = missing == ["user_id"] and "order_id" in chosen
        is_certain = "user_id" in self.given or "user_id" in table.layout.map or not unused(table, chosen)
        if not missing or (may_be_guests and is_certain) or _holds_only_refunds(chosen, table):
            return
        flags = " ".join(f"--map {field}=COLUMN" for field in missing)
        problem = f"No column was recognised as {' or '.join(missing)} among {table.listed()}."
        for field in missing:
            if empty := [name for name in table.names if plain(name) in self._names[field]]:
                problem = f"No row has anything in the column {empty[0]!r}."
        # A known file of orders fits a layout of items too.
        lists_products = not table.layout.name and any(
            each.fits(table.names) for each in shipped_layouts("items")
        )
        if may_be_guests:
            otherwise = " or, if every order is a guest's, give --map user_id="
        elif self._kind == "events" and lists_products:
            otherwise = " or, as the file seems to list products, use `import items`"
        elif len(missing) == len(self._required) and not chosen:
            otherwise = f" or, if the file has no header, {self._naming_columns(table)}"
        else:
            otherwise = ""
        raise InvalidInputError(f"{problem} Choose with {flags}{otherwise}")

    def _refuse_data_as_header(self, given: Chosen, table: FileTable) -> None:
        names = table.names
        numbered = [names[given[field][0].places[0]] for field in self._numbered.intersection(self._required)]
        # pandas heads unnamed columns with 0, 1, 2.
        if any(map(str.isdecimal, numbered)) and names != [*map(str, range(len(names)))]:
            raise InvalidInputError(
                f"The first row, {table.listed()}, looks like data. If the file has no header, "
                f"{self._naming_columns(table)}"
            )

    def _naming_columns(self, table: FileTable) -> str:
        names = [*self._required, *"-" * (table.width - len(self._required))]
        return f"name its columns in order, as in --columns {','.join(names)}"

    def _parse(self, pair: str) -> tuple[str, str]:
        name, equals, columns = pair.partition("=")
        if equals and (field := self._field(name)):
            return field, columns
        raise InvalidInputError(f"--map takes FIELD=COLUMN, not {pair!r}. {self._fields()}")

    def _field(self, name: str) -> str | None:
        found = (field for field, usual in self._names.items() if plain(name) in (plain(field), *usual))
        return name if self._is_a_key(name) else next(found, None)

    def _is_a_key(self, name: str) -> bool:
        return name.startswith(MAPS[self._kind]) and name not in MAPS[self._kind]

    def _fields(self) -> str:
        fields = [field for field in self._names if "." not in field]
        return f"The fields are {', '.join(fields)} and {'NAME, '.join(MAPS[self._kind])}NAME."


def unused(table: FileTable, chosen: Chosen) -> list[FileColumn]:
    used = table.consulted.union(*(column.places for found in chosen.values() for column in found))
    return [
        table.at(place) for place in range(table.width) if place not in used and table.names[place] != "-"
    ]


def hold_clocks(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(re.match(r"\d\d?:\d\d", cell)) for cell in cells) > len(cells)


def are_days(cells: Sequence[str]) -> bool:
    """Says whether a time of day from another column would add to them."""
    return not any(re.search(r":|\d{9}", cell) for cell in cells)


def _as_given(field: str, names: str, table: FileTable) -> list[FileColumn]:
    is_one = (
        names in table.names
        or "{" in names
        or (field not in JOINED and plain(names) in map(plain, table.names))
    )
    return [table.require("--map", name) for name in ([names] if is_one else names.split(",")) if name]


def fits(field: str, column: FileColumn, table: FileTable) -> bool:
    """Says whether a column holds what its name promises."""
    cells = table.sample(column)
    if not cells:
        return True
    if field in TIMES:  # It may as well hold true and false, or a year.
        return look_like_times(cells[:CELLS_TRIED])
    if field == "group":  # It may be a group of products, of which a list would show only one.
        return plain(column.name) != "group" or len(set(cells)) * _MOST_VARIANTS >= len(cells)
    if field == "numbers.price" and plain(column.name) == "unitprice" and _has_measures(table):
        return False
    if holds_numbers(field):
        fit = [number_of(cell) is not None for cell in cells]
    elif field == "available":
        fit = pl.select(flags(pl.lit(pl.Series(cells))).is_not_null()).to_series().to_list()
    elif field in ("url", "image_url") and column.name != field:
        fit = [bool(re.search(r"/|\.[A-Za-z]{3}", cell)) for cell in cells]
    else:
        return True
    return 2 * sum(fit) >= len(fit)


def _holds_only_refunds(chosen: Chosen, table: FileTable) -> bool:
    """A refund needs no more than its order."""
    types = table.sample(chosen["type"][0]) if "type" in chosen else [table.layout.type or ""]
    return "order_id" in chosen and all(meaning_of(each) == RETURN for each in types)


def _has_measures(table: FileTable) -> bool:
    units = (table.at(place) for place, name in enumerate(table.names) if _UNIT_COLUMNS.search(plain(name)))
    return any(_MEASURE.fullmatch(cell) for column in units for cell in table.sample(column))


def _time_columns(named: list[FileColumn], free: Mapping[int, str], table: FileTable) -> list[FileColumn]:
    """Gives one column of exact times, or else a date's columns with any clock."""
    clocks = [column for column in named if hold_clocks(table.sample(column))]
    dates = [column for column in named if column not in clocks]
    places = {plain(name): place for place, name in free.items()}
    if places.keys() >= set(DATE_PARTS[:3]) and all(plain(column.name) == "day" for column in dates):
        parts = [table.at(places[part]) for part in DATE_PARTS if part in places]
        return parts[:3] + clocks[:1] if clocks else parts
    # If none fits, the rejected rows will ask for --time-format, which is better than losing the times.
    dates = [column for column in dates if fits("timestamp", column, table)] or dates
    exact = [column for column in dates if not are_days(table.sample(column))]
    _refuse_twins("timestamp", exact or dates, table)
    return exact[:1] or dates[:1] + clocks[:1]


def _may_time_events(column: FileColumn, table: FileTable) -> bool:
    cells = table.sample(column)[:CELLS_TRIED]
    name = plain(column.name)
    if _OTHER_TIMES.search(name) or not look_like_times(cells, years_ahead=0):
        return False
    if cells[0].isdecimal() and not _TIME_WORDS.search(name):  # A long number is more often an id.
        return False
    filled = table.batches.scan().filter(IS_READ).select(column.cells.is_not_null().mean()).collect().item()
    return bool(filled >= _LEAST_TIMED)


def _refuse_twins(field: str, found: Sequence[FileColumn], table: FileTable) -> None:
    for twin in found[1:]:
        first, second = (column.places[0] for column in (found[0], twin))
        is_named_alike = plain(table.names[first]) == plain(table.names[second])
        if is_named_alike and table.sample(twin) != table.sample(found[0]):
            raise InvalidInputError(
                f"Columns {first + 1} and {second + 1} are both called {table.names[second]!r}. "
                f"Choose one by its number, such as --map {field}={second + 1}"
            )


def _labels(free: Mapping[int, str], table: FileTable) -> Chosen:
    """Makes a label of each filled column that is not personal."""
    labels = {}
    for place, name in free.items():
        if plain(name) and not _PERSONAL.search(plain(name)) and table.is_filled(table.at(place)):
            label = re.sub(r"\W+", "_", name.lower()).strip("_")[:MAX_NAME_LENGTH]
            labels[f"labels.{label}"] = [table.at(place)]
    return dict(list(labels.items())[:MAX_MAP_KEYS])
