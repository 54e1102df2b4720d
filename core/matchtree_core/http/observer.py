"""Gives each request an id, a latency sample and a log line, and answers HEAD as GET."""

import itertools
import logging
import secrets
import sys
import time
from functools import cache, partial

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from matchtree_core.http.errors import refusal
from matchtree_core.http.metrics import REQUEST_SECONDS
from matchtree_core.logs import write_line
from matchtree_core.schema.errors import MatchtreeError
from matchtree_core.threads import requests_under_way

logger = logging.getLogger(__name__)

_ACCESS_LOG = "matchtree.web.observer"  # Log pipelines select these lines by it.
_POLLED = frozenset({"/healthz", "/readyz", "/metrics"})
_latency = cache(REQUEST_SECONDS.labels)


class Observer:
    """ASGI middleware. It records after the reply has left, and names the route, never an id or a query."""

    def __init__(self, app: ASGIApp, access_log: bool) -> None:
        self._app = app
        self._access_log = access_log
        self._ids = itertools.count(secrets.randbits(80))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, partial(_send_without_traceback, send))
            return
        started = time.perf_counter()
        state = scope.setdefault("state", {})
        state["request_id"] = f"{next(self._ids):020x}"  # A route may put its own in place of this.
        method = scope["method"]
        status = 0
        if method == "HEAD":  # In a copy: uvicorn reads its own, to leave the body out.
            scope = {**scope, "method": "GET"}

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", state["request_id"].encode())]
            await send(message)

        try:
            with requests_under_way:
                await self._app(scope, receive, send_with_id)
        except Exception:
            logger.exception("A request failed.", extra={"request_id": state["request_id"]})
            if not status:
                reply = refusal(500, f"An internal error; the log has it under {state['request_id']}.")
                await reply(scope, receive, send_with_id)
        self._record(method, scope, status, time.perf_counter() - started)

    def _record(self, method: str, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path_format", "unrouted")
        if not status or (status == 200 and (route in _POLLED or route.startswith("/console/"))):
            return
        _latency(route, status).observe(seconds)
        if self._access_log:
            write_line(
                "info",
                _ACCESS_LOG,
                "request",
                request_id=scope["state"]["request_id"],
                method=method,
                route=route,
                status=status,
                ms=round(seconds * 1000, 3),
            )


async def _send_without_traceback(send: Send, message: Message) -> None:
    """Has an expected failure to start logged as its sentence."""
    if message["type"] == "lifespan.startup.failed" and isinstance(error := sys.exception(), MatchtreeError):
        message["message"] = str(error)
    await send(message)
