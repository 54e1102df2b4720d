"""The commands that listen for HTTP. Each stops on SIGINT or SIGTERM, with exit status 0."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Annotated

import typer

from matchtree.cli.options import AllowNoKeys, DataDir, Host, Port, RedisUrl, load_settings
from matchtree.logs import configure_logging
from matchtree.settings import Settings

FEATURE_SERVER = "matchtree_feature_server.app"
TARGETING_API = "matchtree_service.app"
BOTH_PARTS = (TARGETING_API, FEATURE_SERVER)  # The routes of the first are matched soonest.


def up(
    port: Port = 8000,
    trainer: Annotated[bool, typer.Option(help="Retrain on a schedule, in a child process.")] = True,
    host: Host = None,
    allow_no_keys: AllowNoKeys = None,
    redis_url: RedisUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run everything on one port: feature server, targeting API and trainer."""
    settings = load_settings(host=host, allow_no_keys=allow_no_keys, redis_url=redis_url, data_dir=data_dir)
    _run(settings, port, BOTH_PARTS, trainer=trainer)


def features(
    port: Port = 8001,
    host: Host = None,
    allow_no_keys: AllowNoKeys = None,
    redis_url: RedisUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run the feature server, which takes events and items."""
    settings = load_settings(host=host, allow_no_keys=allow_no_keys, redis_url=redis_url, data_dir=data_dir)
    _run(settings, port, [FEATURE_SERVER])


def serve(
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that share the port.")] = 1,
    host: Host = None,
    allow_no_keys: AllowNoKeys = None,
    redis_url: RedisUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Run the targeting API, which gives candidates."""
    settings = load_settings(host=host, allow_no_keys=allow_no_keys, redis_url=redis_url, data_dir=data_dir)
    _run(settings, port, [TARGETING_API], workers=workers)


def _run(
    settings: Settings, port: int, parts: Sequence[str], *, workers: int = 1, trainer: bool = False
) -> None:
    with suppress(KeyboardInterrupt):
        from matchtree.cli.trainer_child import trainer_child
        from matchtree.store.embedded import connected
        from matchtree.web.server import bound, run_server

        configure_logging()
        with (
            bound(settings, port) as listener,
            connected(settings) as settings,
            trainer_child(settings) if trainer else nullcontext(),
        ):
            run_server(settings, listener, parts, workers)
