"""`matchtree export candidates`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from matchtree.cli.options import DataDir, RedisUrl, load_settings
from matchtree.errors import InvalidInputError

if TYPE_CHECKING:
    from matchtree_service.bulk import Bulk

ROWS_AT_ONCE = 500_000
"""Rows held in memory before they go to the disk."""


def _repeatable(meaning: str) -> Any:
    return typer.Option(help=f"{meaning} Repeatable.", show_default=False)


def export_candidates(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="The .parquet file to write or replace.")],
    k: Annotated[int, typer.Option("--k", "-k", help="Items for each user, up to 1,000.")] = 200,
    exclude_seen: Annotated[bool, typer.Option(help="Leave out the items of each user's history.")] = True,
    seen_types: Annotated[list[str] | None, _repeatable("Only this event type counts as seen.")] = None,
    category: Annotated[list[str] | None, _repeatable("Only items in this category.")] = None,
    exclude_category: Annotated[list[str] | None, _repeatable("No items in this category.")] = None,
    label: Annotated[list[str] | None, _repeatable("Only items with this label, such as brand:acme.")] = None,
    exclude: Annotated[list[str] | None, _repeatable("An item id to leave out.")] = None,
    available: Annotated[bool, typer.Option(help="Leave out unavailable items.")] = True,
    max_per_category: Annotated[int | None, typer.Option(help="At most this many of one category.")] = None,
    redis_url: RedisUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Write every user's candidates to a Parquet file, one row for each user and item.

    The lists are those that the API would give now. The search runs on MATCHTREE_DEVICE.
    """
    settings = load_settings(redis_url=redis_url, data_dir=data_dir)
    if file.suffix.lower() != ".parquet":
        raise InvalidInputError(
            f"Candidates are written as Parquet: give a name that ends in .parquet, not {file}."
        )
    if not file.parent.is_dir():
        raise InvalidInputError(f"There is no folder {file.parent}.")

    from matchtree.retrieval.live.selection import Query
    from matchtree.store.embedded import connected
    from matchtree.versions import require_device
    from matchtree_service.bulk import Bulk
    from matchtree_service.schemas import Wanted

    try:
        wanted = Wanted(
            k=k,
            exclude_seen=exclude_seen,
            seen_types=tuple(seen_types or ()),
            category=tuple(category or ()),
            exclude_category=tuple(exclude_category or ()),
            label=tuple(label or ()),
            exclude=tuple(exclude or ()),
            available=available,
            max_per_category=max_per_category,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        flag, cause = str(problem["loc"][0]).replace("_", "-"), problem["msg"].removeprefix("Value error, ")
        raise InvalidInputError(f"--{flag} is not valid: {cause}.") from None
    require_device(settings.device)
    # Beside the file, so that one rename makes it appear whole.
    with TemporaryDirectory(prefix=".matchtree-", dir=file.parent) as folder, connected(settings) as settings:
        bulk = Bulk(settings, Query(k=k, beam=settings.beam, filters=wanted.filters()))
        for note in bulk.notes:
            typer.echo(note, err=True)
        whole = Path(folder, "whole")
        rows, users = _write(bulk, whole)
        whole.replace(file)
    typer.echo(f"Wrote {rows:,} candidates for {users:,} users to {file}.")


def _write(bulk: "Bulk", file: Path) -> tuple[int, int]:
    """Says how many rows and users the file holds. Its folder takes the parts that it is joined from."""
    import polars as pl
    from rich.console import Console
    from rich.progress import Progress

    from matchtree_service.bulk import COLUMNS

    parts: list[Path] = []
    held, rows, users = COLUMNS.to_frame(), 0, 0

    def set_down() -> None:
        parts.append(file.with_name(str(len(parts))))
        held.write_parquet(parts[-1])

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Searching", total=1)
        for page, done in bulk.pages():
            held = held.vstack(page)
            rows, users = rows + len(page), users + page["user_id"].n_unique()
            if len(held) >= ROWS_AT_ONCE:
                set_down()
                held = held.clear()
            bar.update(task, completed=done)
        set_down()
        pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file, sync_on_close="data")
    return rows, users
