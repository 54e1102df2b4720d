"""Runs an application under uvicorn until a signal, then drains the requests in flight."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing import forkserver, resource_tracker

import uvicorn
import uvicorn._subprocess
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from matchtree_core.http.access import check_exposure
from matchtree_core.http.app import create_app
from matchtree_core.http.metrics import SHARED_FOLDER_VARIABLE
from matchtree_core.http.protocol import BoundedHttp
from matchtree_core.logs import configure_logging
from matchtree_core.schema.errors import InvalidInputError, MatchtreeError
from matchtree_core.schema.settings import Settings
from matchtree_core.threads import stop_with_parent

logger = logging.getLogger(__name__)

DRAIN_S = 20
IDLE_CONNECTION_S = 75  # Longer than common proxies and clients keep theirs, so that they close first.
# The event loop asks for the GIL several times a request. By default a busy thread keeps it 5 ms each time.
_SWITCH_THREADS_S = 0.0005
# A large body keeps thousands of objects alive at once. At Python's default of 700, looking for cycles among
# them takes a third of the time, and holds up every other request.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}


@contextmanager
def bound(settings: Settings, port: int) -> Iterator[socket.socket]:
    """Takes the port before anything slow starts, so that a busy one is reported at once."""
    with socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((settings.host, port))
        except OSError as error:
            raise InvalidInputError(
                f"Cannot listen on {settings.host}, port {port}: {error.strerror}. "
                "Choose another --port or --host."
            ) from None
        check_exposure(settings, listener.getsockname()[0])
        yield listener


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(settings: Settings, listener: socket.socket, modules: Sequence[str], workers: int = 1) -> None:
    """Serves the parts that each of `modules` makes with its `build`. Only workers import them."""
    config = uvicorn.Config(
        partial(_build_app if workers == 1 else _build_worker_app, settings, modules),
        factory=True,
        workers=workers,
        http=BoundedHttp,
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_CONNECTION_S,
        timeout_graceful_shutdown=DRAIN_S,
        timeout_worker_healthcheck=60,  # Importing torch can hold the interpreter for seconds.
    )
    logger.info("Starting on %s.", base_url(listener))
    if not (_run_alone(config, listener) if workers == 1 else _run_workers(config, listener, modules)):
        raise MatchtreeError("The server could not start; its log, on standard output, says why.")


def _run_alone(config: uvicorn.Config, listener: socket.socket) -> bool:
    server = uvicorn.Server(config)
    with suppress(SystemExit):
        server.run([listener])
    return server.started


def _run_workers(config: uvicorn.Config, listener: socket.socket, modules: Sequence[str]) -> bool:
    with tempfile.TemporaryDirectory(prefix="matchtree-metrics-") as folder:
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        if sys.platform == "linux":  # Elsewhere the system's libraries do not survive a fork.
            _fork_workers_after_importing([__name__, *modules])
        on_hangup = signal.getsignal(signal.SIGHUP)
        supervisor = Multiprocess(config, [listener])
        signal.signal(signal.SIGHUP, on_hangup)  # It would restart the workers, and outlive its terminal.
        logging.getLogger("uvicorn.error").setLevel(logging.INFO)  # So that it tells of a worker's death.
        supervisor.run()
    return all(worker.exitcode != STARTUP_FAILURE for worker in supervisor.processes)


def _fork_workers_after_importing(modules: list[str]) -> None:
    """Lets the workers share the imported code and data, which with torch take 200 MB."""
    uvicorn._subprocess.spawn = multiprocessing.get_context("forkserver")  # type: ignore[assignment]
    forkserver.set_forkserver_preload(modules)
    resource_tracker.ensure_running()
    # The fork server reports the workers' ends, so it must outlast a signal to all. It inherits this mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    forkserver.ensure_running()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def _build_app(settings: Settings, modules: Sequence[str]) -> FastAPI:
    sys.setswitchinterval(_SWITCH_THREADS_S)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    return create_app(settings, [import_module(module).build(settings) for module in modules])


def _build_worker_app(settings: Settings, modules: Sequence[str]) -> FastAPI:
    configure_logging()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A closing terminal signals us too; the parent decides.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    stop_with_parent()
    try:
        return _build_app(settings, modules)
    except MatchtreeError as error:
        logger.error("%s", error)
        sys.exit(STARTUP_FAILURE)  # With any other status the worker would be started again for ever.
