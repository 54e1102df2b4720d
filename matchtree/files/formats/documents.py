"""JSON, JSON Lines and XML feeds, whose rows name their own values."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLParser, iterparse

from pydantic_core import from_json

from matchtree.files.cells import NULL, text_of
from matchtree.files.formats.sheet import Row, Sheet, frames_of
from matchtree.files.formats.streams import MAX_LINE, opened, read_lines
from matchtree_core.schema.errors import InvalidInputError

_MAX_KEYS = 1000
_FEED_ROWS = ("item", "entry")
_DEEPEST = 8

_Document = tuple[int, Any, str | None]
"""As a `Row`, with a dict in place of the cells."""


def read_json(path: Path, encoding: str) -> Sheet:
    """Reads JSON Lines, or a small file that is one array of rows or one object keyed by id."""
    return _sheet(path, _json_documents(path, encoding), "is empty")


def read_xml(path: Path, encoding: str | None) -> Sheet:
    """Reads a row from each `item` or `entry`. The parser never opens an external entity."""
    return _sheet(
        path, _feed_documents(path, encoding), "is no table: it has no <item> or <entry> with fields"
    )


def _sheet(path: Path, documents: Iterator[_Document], when_none: str) -> Sheet:
    names: list[str] = []

    def rows() -> Iterator[Row]:
        known: set[str] = set()
        first_problem = None
        for line, document, problem in documents:
            if problem or not isinstance(document, dict):
                problem = problem or "a row must be a JSON object"
                first_problem = first_problem or f"has no row that can be read. Line {line}: {problem}"
                yield line, [text_of(document)], problem
                continue
            if not known.issuperset(document):
                names.extend(name for name in document if name not in known)
                known.update(document)
            if len(names) > _MAX_KEYS:
                raise InvalidInputError(
                    f"{path} has over {_MAX_KEYS:,} different keys, so it is not a table."
                )
            yield line, [_cell(document[name]) if name in document else None for name in names], None
        if not names:
            raise InvalidInputError(f"{path} {first_problem or when_none}.")

    return Sheet(names, frames_of(rows(), names))


def _cell(value: Any) -> str | None:
    return NULL if value is None or value == [] else text_of(value)


def _json_documents(path: Path, encoding: str) -> Iterator[_Document]:
    top = []
    size = 0
    for line in read_lines(path, encoding):
        size += len(line)
        if size > MAX_LINE:
            break
        top.append(line)
    text = "".join(top).strip()
    whole, problem = _parsed(text) if size <= MAX_LINE else (None, f"over {MAX_LINE:,} characters long")
    if not problem:
        yield from ((number, row, None) for number, row in enumerate(_rows_in(whole), 1))
        return
    if re.match(r"\[|\{[ \t]*[\r\n]", text):
        raise InvalidInputError(
            f"{path} starts as one JSON document, but is {problem}. Write it as JSON Lines, one row a line."
        )
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield number, *_parsed(line.strip().removesuffix(","))


def _parsed(text: str) -> tuple[Any, str | None]:
    """This parser keeps every digit of a long id, and refuses text that is not valid Unicode."""
    try:
        return from_json(text), None
    except ValueError as error:
        return text, f"not valid JSON ({str(error).replace('line 1 column', 'character')})"


def _rows_in(whole: Any) -> list[Any]:
    """An array has a row for each element, and `{"a": {...}, "b": [...]}` one for each key.

    Such a row has the key as its `id`, and a list as its `values`.
    """
    if isinstance(whole, list):
        return whole
    if not isinstance(whole, dict) or not all(isinstance(each, dict | list) for each in whole.values()):
        return [whole]
    return [
        {"id": key, **(value if isinstance(value, dict) else {"values": value})}
        for key, value in whole.items()
    ]


def _feed_documents(path: Path, encoding: str | None) -> Iterator[_Document]:
    around: list[Element] = []
    row = None
    number = 0
    try:
        with opened(path) as file:
            for step, element in iterparse(file, ("start", "end"), XMLParser(encoding=encoding)):
                if step == "start":
                    around.append(element)
                    if row is None and _name(element) in _FEED_ROWS:
                        row = element
                    continue
                around.pop()
                if row is not None and element is row:
                    number += 1
                    yield number, _values(row, _DEEPEST), None
                    row = None
                if row is None and around:
                    around[-1].remove(element)  # Or the whole feed would gather in memory.
    except (ParseError, LookupError, ValueError) as error:
        raise InvalidInputError(f"{path} is no table: it cannot be read as an XML feed ({error}).") from None


def _values(parent: Element, depth: int) -> dict[str, Any]:
    """A repeated element gives a list. One from an added namespace wins, as `g:id` does over Atom's `id`."""
    own: dict[str, list[Any]] = {}
    added: dict[str, list[Any]] = {}
    for child in parent:
        value = _values(child, depth - 1) if _holds_values(child) and depth else _text(child)
        if value:
            found = own if _namespace(child) == _namespace(parent) else added
            found.setdefault(_name(child), []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in (own | added).items()}


def _holds_values(element: Element) -> bool:
    """Elements amid text are its markup."""
    return len(element) > 0 and not (element.text or "").strip() and element.get("type") != "xhtml"


def _text(element: Element) -> str:
    return "".join(element.itertext()).strip() or element.get("href") or element.get("term") or ""


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _namespace(element: Element) -> str:
    return element.tag.rpartition("}")[0]
