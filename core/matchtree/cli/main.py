"""The `matchtree` command."""

import signal
import sys

import typer

from matchtree.cli import models
from matchtree.cli.servers import features, serve, up
from matchtree.errors import MatchtreeError

app = typer.Typer(
    help="Candidate retrieval for recommenders. Settings come from MATCHTREE_* variables and flags.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (up, features, serve):
    app.command()(command)
app.add_typer(models.app, name="models")


def main() -> None:
    # SIGTERM unwinds like Ctrl-C, so that leases are given back and child processes stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="matchtree")
    except (MatchtreeError, OSError) as error:
        sys.exit(f"Error: {error}")
