"""Clients for one Redis server or a cluster, with explicit time-outs and their failures as sentences.

They use redis-py's connections directly: its clients and pools cost several times the round trip itself.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import redis
import redis.asyncio

from matchtree.errors import InvalidInputError, UnavailableError
from matchtree.settings import Settings
from matchtree.store.cluster import TOPOLOGY, Command, Node, Routes, masters

POOL_SIZE = 64
_SCAN_PAGE = 1000


class BacklogFullError(UnavailableError):
    """Too many records wait for the log; `catch_up` makes room."""


class _Connections:
    def __init__(self, settings: Settings, library: Any, socket_timeout: float | None) -> None:
        if settings.redis_url is None:
            raise InvalidInputError("No Redis is set: give MATCHTREE_REDIS_URL.")
        self._timeout = settings.redis_timeout_s
        self.routes = Routes(self._timeout)
        self._idle: dict[Node, list[Any]] = defaultdict(list)
        try:
            self._template = library.ConnectionPool.from_url(
                settings.redis_url.get_secret_value(),
                protocol=2,
                socket_timeout=socket_timeout,
                socket_connect_timeout=self._timeout,
            )
            self._idle[None].append(self._take(None))
        except (ValueError, TypeError):
            # The cause may quote the URL, and so its password.
            raise InvalidInputError(
                "The Redis URL must look like redis://[:password@]host:port, rediss://... or unix://path."
            ) from None

    def _take(self, node: Node) -> Any:
        """A connection, which opens when it is first used, and closes itself when it fails."""
        try:
            return self._idle[node].pop()
        except IndexError:
            options = dict(self._template.connection_kwargs)
        if node:
            if "path" in options:
                raise InvalidInputError("A Redis Cluster needs a redis:// or rediss:// URL.") from None
            # A node that knows no address of its peer leaves the host out.
            options |= {"host": node[0] or options.get("host", "localhost"), "port": node[1]}
        return self._template.connection_class(**options)

    def _drain(self) -> list[Any]:
        idle, self._idle = self._idle, defaultdict(list)
        return [connection for connections in idle.values() for connection in connections]


class Client(_Connections):
    """For background jobs and commands. Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, redis, settings.redis_timeout_s)

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip a node for all the commands. Any failure is an UnavailableError."""
        delivery = self.routes.deliver(commands)
        try:
            pause, batches = next(delivery)
            while True:
                if pause:
                    time.sleep(pause)
                pause, batches = delivery.send({node: self._ask(node, *own) for node, own in batches.items()})
        except StopIteration as done:
            replies: list[Any] = done.value
            return replies
        except redis.RedisError as error:
            raise _explain(error) from error

    def scan(self, pattern: str) -> Iterator[list[bytes]]:
        """The matching keys of every node, in pages."""
        node = self.routes.any_node
        with _explained():
            for owner in masters(node, *self._ask(node, *TOPOLOGY)):
                cursor = None
                while cursor != b"0":
                    cursor, page = _only(self._ask(owner, _scan_command(cursor, pattern)))
                    yield page

    def close(self) -> None:
        for connection in self._drain():
            connection.disconnect()

    def _ask(self, node: Node, *commands: Command) -> list[Any]:
        connection, replies = self._take(node), []
        try:
            try:
                if connection.is_connected and connection.can_read():
                    connection.disconnect()
            except redis.ConnectionError:  # Redis closed it while it lay idle.
                connection.disconnect()
            connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                try:
                    replies.append(connection.read_response())
                except redis.ResponseError as refusal:
                    replies.append(refusal)
        except BaseException:
            connection.disconnect()  # The replies that are still due must reach no other caller.
            self.routes.lose(node)
            raise
        self._idle[node].append(connection)
        return replies


class AsyncClient(_Connections):
    """For requests."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, redis.asyncio, None)  # One timer a call is cheaper than the library's two.
        self._room: dict[Node, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(POOL_SIZE))

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip for all the commands, to all their nodes at once. Fails as `Client.run` does."""
        delivery = self.routes.deliver(commands)
        try:
            pause, batches = next(delivery)
            while True:
                if pause:
                    await asyncio.sleep(pause)
                if len(batches) == 1:
                    ((node, own),) = batches.items()
                    answers = {node: await self._ask(node, own)}
                else:
                    answers = await self._ask_each(batches)
                pause, batches = delivery.send(answers)
        except StopIteration as done:
            replies: list[Any] = done.value
            return replies
        except redis.RedisError as error:
            raise _explain(error) from error

    async def scan(self, pattern: str) -> AsyncGenerator[list[bytes], None]:
        """As `Client.scan`. A page costs Redis a bounded time, and may be empty."""
        node = self.routes.any_node
        with _explained():
            for owner in masters(node, *await self._ask(node, TOPOLOGY)):
                cursor = None
                while cursor != b"0":
                    cursor, page = _only(await self._ask(owner, [_scan_command(cursor, pattern)]))
                    yield page

    async def close(self) -> None:
        for connection in self._drain():
            await connection.disconnect(nowait=True)

    async def _ask_each(self, batches: dict[Node, list[Command]]) -> dict[Node, Any]:
        answers = await asyncio.gather(*map(self._ask, batches, batches.values()), return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return dict(zip(batches, answers, strict=True))

    async def _ask(self, node: Node, commands: list[Command]) -> list[Any]:
        try:
            async with asyncio.timeout(self._timeout) as timer, self._room[node]:
                connection = self._take(node)
                try:
                    replies = await self._exchange(connection, commands, timer)
                except BaseException:
                    await connection.disconnect(nowait=True)
                    raise
                self._idle[node].append(connection)
                return replies
        except TimeoutError:
            self.routes.lose(node)
            raise redis.TimeoutError(f"Timeout after {self._timeout:g} seconds.") from None
        except redis.RedisError:
            self.routes.lose(node)
            raise

    async def _exchange(self, connection: Any, commands: list[Command], timer: asyncio.Timeout) -> list[Any]:
        try:
            if connection.is_connected and await connection.can_read():
                await connection.disconnect(nowait=True)
        except redis.ConnectionError:  # Redis closed it while it lay idle.
            await connection.disconnect(nowait=True)
        await connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        replies = []
        for command in commands:
            if command[0] == "EVAL" and not timer.expired():  # A long batch is no sign of trouble.
                timer.reschedule(asyncio.get_running_loop().time() + self._timeout)
            try:
                replies.append(await connection.read_response())
            except redis.ResponseError as refusal:
                replies.append(refusal)
        return replies


@contextmanager
def sync_client(settings: Settings) -> Iterator[Client]:
    with closing(Client(settings)) as client:
        yield client


def _scan_command(cursor: bytes | None, pattern: str) -> Command:
    return ("SCAN", cursor or 0, "MATCH", pattern, "COUNT", _SCAN_PAGE)


def _only(replies: list[Any]) -> Any:
    if isinstance(replies[0], redis.RedisError):
        raise replies[0]
    return replies[0]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise _explain(error) from error


def _explain(error: redis.RedisError) -> UnavailableError:
    text = str(error)
    if isinstance(error, redis.OutOfMemoryError):
        return UnavailableError("Redis is full. Raise its maxmemory, or keep fewer events or users.")
    if text.startswith("BACKLOG"):
        return BacklogFullError(
            "The event log is too far behind to take more writes. "
            "Check that a feature server runs and that the data folder's disk has room."
        )
    if text.startswith("RESTORING"):
        return UnavailableError(
            "Redis is being restored. If `matchtree restore` was cut short, run it again."
        )
    if isinstance(error, redis.ResponseError):
        return UnavailableError(f"Redis refused the work: {text}")
    return UnavailableError(f"Redis is unavailable: {text}")
