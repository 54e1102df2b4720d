"""`matchtree import`, which `matchtree up --from` also runs."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from matchtree.cli.import_flags import File, flags_of
from matchtree.cli.options import STORAGE, given_flags, with_settings
from matchtree.cli.output import print_table, printable, progress_bar
from matchtree.files.options import ImportOptions, Kind
from matchtree_core.schema.errors import InvalidInputError, UnavailableError
from matchtree_core.schema.settings import Settings

if TYPE_CHECKING:
    from matchtree.files.loader import Loader
    from matchtree.files.source import Source

app = typer.Typer(
    help="Load a CSV, TSV, JSON Lines, Parquet, XML or .xlsx file. It needs no running server.",
    no_args_is_help=True,
)


_EVENT_FIELDS = """
The fields for --map are user_id, item_id, type, timestamp, order_id, quantity, price, total (of a line),
event_id, tags, request_id, value (a rating), context and context.NAME.
Importing a file again doubles nothing."""
_ABOUT: dict[Kind, str] = {
    "events": f"Load what users did, a row for each event.\n{_EVENT_FIELDS}",
    "tags": f"Load (user, item, tag) rows, as events of the type `tag`.\n{_EVENT_FIELDS}",
    "items": """Load the catalogue, from a row for each item or from the lines of orders.

The fields for --map are item_id, title, description, categories, tags, url, image_url, available, published,
expires, group, parent, variants, labels, labels.NAME, numbers and numbers.NAME.
An import changes only what its cells give.""",
    "users": """Load users' labels, a row for each user.

The fields for --map are user_id, labels and labels.NAME. With no label chosen, every column is one,
but for names, addresses and their like.""",
}


def _command(kind: Kind) -> Callable[..., None]:
    def run(settings: Settings, context: typer.Context, file: File, **_: object) -> None:
        flags = given_flags(context)
        saved_layout = flags.pop("save_layout", None)
        rejects = flags.pop("rejects", None)
        options = ImportOptions(
            **{each.name: flags[each.name] for each in fields(ImportOptions) if each.name in flags}
        )
        with _opened(kind, file, options, settings) as source:
            if saved_layout:
                source.as_layout().save(kind, Path(saved_layout))
            if flags.get("dry_run"):
                _rehearse(source, settings)
            else:
                _load(source, settings, rejects and Path(rejects))

    *own, _ = signature(run).parameters.values()
    vars(run)["__signature__"] = Signature([*own, *flags_of(kind)])
    return with_settings(*STORAGE)(run)


for _kind, _about in _ABOUT.items():
    app.command(_kind, help=_about)(_command(_kind))


def load_files(settings: Settings, events: Path | None, items: Path | None, options: ImportOptions) -> None:
    """Loads the files of `matchtree up`. Both are checked before either is loaded."""
    with ExitStack() as stack:
        sources = []
        files: dict[Kind, Path | None] = {"items": items, "events": events}
        for kind, file in files.items():
            if file is None:
                continue
            own = options if kind == "events" else ImportOptions(encoding=options.encoding)
            try:
                sources.append(stack.enter_context(_opened(kind, file, own, settings)))
            except InvalidInputError as error:
                if "--" not in str(error):
                    raise
                command = shlex.join(["matchtree", "import", kind, str(file)])
                raise InvalidInputError(
                    f"{error}\nGive that flag to `{command}`. Then run `matchtree up`."
                ) from None
        if items is None:
            _load_items_in(sources[0], settings, options)
        for source in sources:
            _load(source, settings)


def _load_items_in(events: "Source", settings: Settings, options: ImportOptions) -> None:
    """Loads the items that the layout reads from a file of events. Stored ones may be known better."""
    from matchtree.files.layout import shipped_layouts

    name = events.layout.name
    layouts = (each for each in shipped_layouts("items") if each.name == name)
    if any(each.fits(events.table.names) and "title" in each.map for each in layouts):
        same_ids = [f"item_id={events.given['item_id']}"] if "item_id" in events.given else []
        own = ImportOptions(same_ids, options.columns, encoding=options.encoding, layout=name)
        # If no row can be loaded, the events will say why.
        with suppress(InvalidInputError), _opened("items", events.path, own, settings) as source:
            _load(source, settings, new_items_only=True)


@contextmanager
def _opened(kind: Kind, file: Path, options: ImportOptions, settings: Settings) -> Iterator["Source"]:
    from matchtree.files.source import open_source

    with ExitStack() as stack:
        with _progress("Reading", None, settings) as on_batch:
            source = stack.enter_context(open_source(kind, file, options, on_batch))
        yield source


@contextmanager
def _progress(doing: str, total: int | None, settings: Settings) -> Iterator[Callable[[int], None]]:
    """Gives what to call before each batch is written. It stops the import before the disk is full."""
    from matchtree_core.storage.blobs.folder import require_disk_room

    with progress_bar(doing, total) as progress:

        def on_batch(rows: int) -> None:
            try:
                require_disk_room(settings)
            except UnavailableError as error:
                raise UnavailableError(
                    f"{error} Make room, and import the file again: that doubles nothing."
                ) from None
            progress(rows)

        yield on_batch


def _load(
    source: "Source", settings: Settings, rejects: Path | None = None, *, new_items_only: bool = False
) -> None:
    from matchtree.files.loader import rejects_path
    from matchtree_core.storage.eventlog.archive import catch_up
    from matchtree_core.storage.startup import connected

    _print_plan(source)
    rejects = rejects_path(source.path, rejects)
    is_new = not settings.data_url and not settings.local_dir.is_dir()
    with connected(settings) as settings:
        catch_up(settings)  # This refuses a data folder that is not this Redis's own.
        _compare_with_stored(source, settings)
        try:
            with _progress("Loading", source.table.batches.height, settings) as on_batch:
                loader = _loader(source, on_batch, new_items_only)
                loader.load(settings)
        except KeyboardInterrupt:
            _say(["Stopped with part of the file loaded. Import it again to finish: that doubles nothing."])
            raise
    loader.write_rejects(rejects)
    _print_outcome(loader, rejects)
    if is_new:
        folder = settings.local_dir.resolve()
        _say([f"Made a new store in {folder}. If your server keeps its data elsewhere, give its --data-dir."])


def _rehearse(source: "Source", settings: Settings) -> None:
    from matchtree_core.storage.startup import connected

    _print_plan(source)
    if settings.redis_url or (settings.data_dir / "redis").is_dir():
        with suppress(UnavailableError), connected(settings) as settings:  # A dry run needs no Redis.
            _compare_with_stored(source, settings)
    with progress_bar("Checking", source.table.batches.height) as progress:
        loader = _loader(source, progress)
        loader.rehearse(settings)
    _print_outcome(loader, None)


def _loader(source: "Source", on_batch: Callable[[int], None], new_items_only: bool = False) -> "Loader[Any]":
    from matchtree.files.event_loader import EventLoader
    from matchtree.files.loader import RecordLoader

    if source.holds_events:
        return EventLoader(source, on_batch)
    return RecordLoader(source, on_batch, new_items_only)


def _print_plan(source: "Source") -> None:
    from matchtree.files import report

    _say(["", *report.heading(source)])
    print_table(
        ["Field", "From the column"], ([*map(printable, row)] for row in report.chosen_columns(source))
    )
    _say(report.notes(source))


def _compare_with_stored(source: "Source", settings: Settings) -> None:
    from matchtree.files.advice import on_stored

    source.match_stored(settings)
    _say(on_stored(source, settings))


def _print_outcome(loader: "Loader[Any]", rejects: Path | None) -> None:
    from matchtree.files import report

    _say(report.outcome(loader, rejects))
    if not loader.records and loader.rejected.head(1).collect().height:
        raise InvalidInputError(f"No row of {loader.source.path} could be loaded. Check its columns, above.")


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))
