"""The `matchtree` command."""

import atexit
import gc
import io
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from matchtree.cli import exports, imports, models
from matchtree.cli.demo import demo, seed
from matchtree.cli.servers import consume, features, serve, up
from matchtree.cli.storage import backup, restore
from matchtree.cli.training import evaluate, train, trainer
from matchtree_core.schema.errors import MatchtreeError

app = typer.Typer(
    help="Candidate retrieval for recommenders. Settings come from MATCHTREE_* variables and flags.",
    epilog="Start with `matchtree demo`, or on your own data with `matchtree up --from orders.csv`.",
    no_args_is_help=True,
    rich_markup_mode=None,  # Boxes would leave the descriptions a quarter of the width.
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
    pretty_exceptions_enable=False,
)
for command in (demo, up, features, consume, serve, train, trainer, evaluate, backup, restore, seed):
    app.command()(command)
app.add_typer(imports.app, name="import")
app.add_typer(exports.app, name="export")
app.add_typer(models.app, name="models")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"matchtree {version('matchtree')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    # Threads that spin while they wait make training several times slower beside any other work.
    # But waking one takes as long as a small operation, so they spin for a moment.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "passive"
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # SIGTERM unwinds like Ctrl-C, so that leases are given back and child processes stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # So does closing the terminal, unless under nohup.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(10_000)  # At Python's 700, a quarter of a start goes to walking what was imported.
    atexit.register(gc.freeze)  # Collecting torch's objects would hold up the exit by over a second.
    try:
        app(prog_name="matchtree")
    except (MatchtreeError, OSError) as error:
        sys.exit(f"Error: {error}")
