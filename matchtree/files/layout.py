"""Layouts: how one maker's files are recognised and read. Each shipped one is a TOML file in `layouts/`."""

import json
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import polars as pl
from pydantic import AfterValidator, BaseModel, BeforeValidator, StringConstraints

from matchtree.files.column_names import plain
from matchtree.files.options import UTF8, ImportOptions, Kind
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.fields import MAX_NAME_LENGTH
from matchtree_core.schema.validation import checked, dotted

_SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("layouts").glob("*.toml"))}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _flattened(table: Any) -> Any:
    """TOML reads `labels.brand = "Vendor"` as a table inside a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": each for key, each in value.items()}
        else:
            flat[name] = value
    return flat


def _valid_pattern(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.ComputeError:
        raise ValueError("must be a regular expression") from None
    return pattern


Texts = Annotated[list[str], BeforeValidator(_listed)]
TypeName = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH)]


class DerivedColumn(BaseModel):
    """A column that a layout makes from the file's own.

    It is the first filled of `column`, with `replacement` for each match of `pattern`, and it is empty
    where the condition `unless` holds.
    """

    column: Texts
    unless: str | None = None
    pattern: Annotated[str, AfterValidator(_valid_pattern)] | None = None
    replacement: str = ""


class FileLayout(BaseModel):
    """What a layout can say. A key with no note is the flag of that name.

    Its columns may be missing from a file. A field that `map` lacks goes by its name, and `[]` leaves it out.
    """

    name: str = ""
    about: str = ""
    """What the report calls such a file."""

    # How a file is recognised
    header: Texts = []
    """The columns that identify the file, as `fits` reads them."""
    exact_case: bool = False
    """Whether those must be spelt exactly so."""
    starts: str | None = None
    """A pattern that identifies the file by its start."""
    translations: dict[str, Texts] = {}
    """Each column's other names."""

    # How it becomes rows
    encoding: str = UTF8
    separator: str | None = None
    columns: str | None = None
    sheet: str | None = None
    escapes: bool = False
    """Whether a backslash escapes line ends, tabs and itself."""
    each: str | None = None
    derive: dict[str, DerivedColumn] = {}
    """New columns, by name."""
    within: str | None = None
    first_row: str | None = None
    """A condition for the first of a product's rows, where no column serves as `within`."""
    fill_down: Texts = []
    from_first_row: Texts = []
    """Columns that take the value of the product's first row."""
    where: Texts = []
    leave_out: dict[str, str] = {}
    """Conditions for rows to drop, by the reason that the report gives."""

    # How cells become fields
    map: Annotated[dict[str, Texts], BeforeValidator(_flattened)] = {}
    missing: Texts = []
    tidy_ids: bool | None = None
    split: str | Annotated[dict[str, str], BeforeValidator(_flattened)] = {}
    """As the flag, or a separator for each field or column."""
    levels: str | None = None
    """What separates a category's levels."""
    keep_html: bool = False
    """Whether descriptions and pictures stay as written."""
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    usual_dates: Literal["day-first", "month-first"] | None = None
    """The order of day and month where the dates leave it open."""
    timezone: str = "UTC"
    type: TypeName | None = None
    rename_type: dict[str, TypeName] = {}
    min_value: float | None = None
    unavailable: Texts = []
    returned: Texts = []
    """Conditions for purchases that came back."""

    def fits(self, names: Sequence[str]) -> bool:
        """Each entry of `header` is enough: names with commas between them, and `|` between spellings."""
        spelling = str.strip if self.exact_case else plain
        present = set(map(spelling, names))

        def is_present(choices: str) -> bool:
            spellings = (each for name in choices.split("|") for each in self.spellings(name.strip()))
            return not present.isdisjoint(map(spelling, spellings))

        return any(all(map(is_present, entry.split(","))) for entry in self.header)

    def spellings(self, name: str) -> list[str]:
        return [name, *self.translations.get(name, ())]

    def separator_in(self, field: str, column: str, usual: str) -> str:
        """Gives what stands between the entries of a field's column."""
        if isinstance(self.split, str):
            return self.split
        by_column = (
            each for name, each in self.split.items() if name != field and plain(name) == plain(column)
        )
        return next(by_column, self.split.get(field, usual))

    def under(self, options: ImportOptions) -> Self:
        """Puts the flags' values in place of its own, or adds them. `--map` is left to the caller."""
        if odd := [pair for pair in options.rename_type if "=" not in pair]:
            raise InvalidInputError(f"--rename-type takes OLD=NEW, not {odd[0]!r}.")
        own = self.model_dump()
        flags = {name: value for name, value in vars(options).items() if name in own and value is not None}
        flags |= {name: [*own[name], *flags[name]] for name in ("where", "unavailable", "missing")}
        flags["rename_type"] = self.rename_type | dict(pair.split("=", 1) for pair in options.rename_type)
        flags["map"] = self.map
        if options.fill_down is not None:
            flags["fill_down"] = list(filter(None, options.fill_down.split(",")))
        return checked(type(self), own | flags, lambda path: f"--{path[0].replace('_', '-')}")

    def save(self, kind: Kind, path: Path) -> None:
        if path.exists():
            raise InvalidInputError(f"--save-layout would overwrite {path}. Choose another file.")
        keys = self.model_dump(
            exclude_defaults=True, exclude={"name", "about", "header", "exact_case", "starts"}
        )
        try:
            path.write_text(_toml(kind, keys), "utf-8")
        except OSError as error:
            raise InvalidInputError(f"--save-layout: {path} cannot be written: {error.strerror}.") from None


@cache
def shipped_layouts(kind: Kind) -> list[FileLayout]:
    return [layout for name, path in _SHIPPED.items() if (layout := _read(name, path, kind))]


def named_layout(name: str, kind: Kind) -> FileLayout:
    """Gives the layout that `--layout` asks for."""
    if name == "none":
        return FileLayout()
    path = _SHIPPED.get(name, Path(name))
    if not path.is_file():
        names = ", ".join(layout.name for layout in shipped_layouts(kind))
        raise InvalidInputError(f"--layout {name} is no file, and none of those for {kind}: {names}, none.")
    if layout := _read(name, path, kind):
        return layout
    raise InvalidInputError(f"The layout {name} has no [{kind}] section.")


def _read(name: str, path: Path, kind: Kind) -> FileLayout | None:
    """The keys at the top hold for each section, or for any kind of file if there is none."""
    try:
        keys = tomllib.loads(path.read_text(UTF8))
    except (ValueError, OSError) as error:
        raise InvalidInputError(f"The layout {name} cannot be read as TOML: {error}.") from None
    sections = {each: keys.pop(each) for each in get_args(Kind) if isinstance(keys.get(each), dict)}
    if sections and kind not in sections:
        return None
    given = keys | sections.get(kind, {}) | {"name": name}
    return checked(FileLayout, given, lambda place: f"In the layout {name}, {dotted(place)}")


def _toml(heading: str, table: dict[str, Any]) -> str:
    def written(value: object) -> str:
        """TOML reads JSON's texts, numbers and arrays."""
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    keys = {name: name if name.isascii() and name.isidentifier() else written(name) for name in table}
    values = (f"{keys[name]} = {written(each)}\n" for name, each in table.items() if type(each) is not dict)
    tables = (_toml(f"{heading}.{keys[name]}", each) for name, each in table.items() if type(each) is dict)
    return "\n".join([f"[{heading}]\n{''.join(values)}", *tables])
