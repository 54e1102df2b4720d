"""Printing for people. Text is never read as markup, since some of it is the users' own."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is never cut or wrapped, so that it can be copied into the next command."""
    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
