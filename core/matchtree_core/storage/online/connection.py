"""Clients for one Redis server, Sentinel or a cluster. Any failure is an UnavailableError.

Only a command that a node has refused is sent again, so none runs twice. redis-py's RedisCluster does not
fit: it cannot start for an ACL user who may not run CLUSTER SLOTS, and while a slot moves it can run a
pipeline's later write although an earlier one failed.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from time import monotonic
from typing import Any, TypeVar

import hiredis
import redis
from anyio.from_thread import BlockingPortal, start_blocking_portal
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.commands import Command
from matchtree_core.storage.online.keys import key_in, plain_key
from matchtree_core.storage.online.pools import POOL_SIZE, Node, Pools

Result = TypeVar("Result")

_ALL_WORDS_ARE_KEYS = ("DEL", "UNLINK", "EXISTS", "PFCOUNT")
_SCAN_PAGE = 1000
_READS_AT_ONCE = 32
_TRIES_AT_ONCE = 3
_MOVING_PAUSE_S = 0.02
_PATIENCE_S = 60


class SlotMap:
    """Which node of a cluster holds a key, as far as redirects have told. A single server sends none."""

    def __init__(self) -> None:
        self._owners: dict[int, Node] = {}
        self.nodes: list[Node] = [None]
        """The first is asked about slots whose owner is unknown."""

    def owner(self, command: Command) -> Node:
        if not self._owners:
            return self.nodes[0]
        key = command[3 if command[0] == "EVAL" else 1]
        return self._owners.get(key_slot(key.encode() if isinstance(key, str) else key), self.nodes[0])

    def assign(self, slot: int, node: Node) -> None:
        self._owners[slot] = node
        if node not in self.nodes:
            self.nodes.append(node)

    def forget(self, node: Node) -> None:
        """The node failed or left, so another is asked who has its slots now."""
        self._owners = {slot: owner for slot, owner in self._owners.items() if owner != node}
        self.nodes.sort(key=lambda each: each == node)


class BacklogFullError(UnavailableError):
    """Too many records wait for the log; `catch_up` makes room."""


class RefusedError(UnavailableError):
    """Redis is up, and refused this command."""


class RedisClient:
    """For requests. Callers name keys as keys.py does, whatever the namespace."""

    def __init__(self, settings: Settings) -> None:
        self._namespace = settings.namespace
        self._timeout_s = settings.redis_timeout_s
        self._pools = Pools(settings)
        self._slots = SlotMap()
        # Of redis-py's pools, the one for Sentinel cannot wait for a free connection.
        self._free: dict[Node, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(POOL_SIZE))

    async def run(self, commands: Sequence[Command], *, wait_for_moves: bool = False) -> list[Any]:
        """Sends all the commands in one round trip, to all their nodes at once.

        While a slot moves, a script on several keys waits for it, since on the new node it could overtake
        an earlier one. Other commands follow their key, unless `wait_for_moves`.
        """
        commands = self._renamed(commands)
        replies: list[Any] = [None] * len(commands)
        waiting: dict[int, Node] = dict.fromkeys(range(len(commands)))  # with the node that ASK named
        for tries in itertools.count(1):
            batches: dict[Node, list[Command]] = defaultdict(list)
            places = {}
            for index, asked in waiting.items():
                node = asked or self._slots.owner(commands[index])
                batches[node] += [("ASKING",), commands[index]] if asked else [commands[index]]
                places[index] = (node, len(batches[node]) - 1)
            answers = await self._send_all(batches)
            waiting = {}
            for index, (node, place) in places.items():
                replies[index] = answers[node][place]
                if isinstance(replies[index], redis.RedisError):
                    waits = wait_for_moves or (commands[index][0] == "EVAL" and commands[index][2] > 1)
                    waiting[index] = self._redirect(replies[index], tries, waits)
            if not waiting:
                break
            if tries <= _TRIES_AT_ONCE:
                deadline = monotonic() + self._timeout_s
            elif monotonic() < deadline:
                await asyncio.sleep(_MOVING_PAUSE_S)
            else:
                raise UnavailableError("Redis Cluster is moving this data to another node. Try again.")
        return replies

    async def read(self, command: Command) -> Any:
        """Takes a short cut to `run`, for one command that only reads."""
        renamed = self._renamed([command])
        (reply,) = await self._send(self._slots.owner(renamed[0]), renamed)
        if isinstance(reply, Exception):
            (reply,) = await self.run([command])
        return reply

    async def scan_users(self) -> AsyncGenerator[list[bytes], None]:
        """Every key of every user, at least once. A page costs Redis a bounded time, and may be empty."""
        namespace = self._namespace
        pattern = key_in(namespace, keys.ANY_USER_KEY)
        async with aclosing(self._scan(keys.PARTITIONS, ("SCAN",), ("MATCH", pattern))) as pages:
            async for page in pages:
                yield [plain_key(namespace, key) for key in page] if namespace else page

    def scan_records(self, table: str) -> AsyncGenerator[list[bytes], None]:
        """Every record of the table, at least once. In a page, ids and records alternate."""
        return self._scan([table], ("HSCAN", key_in(self._namespace, keys.records(table))), ())

    async def ask_masters(self, command: Command) -> dict[str, Any]:
        """The reply of each server that holds some of the data, by a name for messages."""
        nodes = dict.fromkeys(await self._owners(keys.HASH_TAGS))
        replies = {}
        for node, (reply,) in (await self._send_all({node: [command] for node in nodes})).items():
            if isinstance(reply, redis.RedisError):
                raise _explain(reply) from reply
            unnamed = "Redis" if len(nodes) == 1 else "the Redis node in the URL"
            replies[f"Redis node {node[0]}:{node[1]}" if node else unnamed] = reply
        return replies

    async def close(self) -> None:
        await self._pools.close()

    def _renamed(self, commands: Sequence[Command]) -> Sequence[Command]:
        return [command_in(self._namespace, each) for each in commands] if self._namespace else commands

    async def _scan(self, tags: Sequence[str], head: Command, tail: Command) -> AsyncGenerator[Any, None]:
        """Scans the nodes that own these hash tags, and starts again if one moved meanwhile."""
        scanned: list[Node] = []
        while (owners := await self._owners(tags)) != scanned:
            scanned = owners
            for node in dict.fromkeys(owners):
                # A cursor holds for one server only, and a pool may reconnect to another unnoticed.
                connection = self._pools[node].make_connection()
                cursor = None
                try:
                    while cursor != b"0":
                        command = (*head, cursor or 0, *tail, "COUNT", _SCAN_PAGE)
                        (reply,) = await self._send(node, [command], connection)
                        if isinstance(reply, AskError):
                            scanned = []
                            break
                        if isinstance(reply, redis.RedisError):
                            raise _explain(reply) from reply
                        cursor, page = reply
                        yield page
                finally:
                    await connection.disconnect(nowait=True)

    async def _owners(self, tags: Sequence[str]) -> list[Node]:
        """Needs no right to run CLUSTER. An absent key is redirected for as long as its slot moves."""
        probes = [("GET", keys.absent(tag)) for tag in tags]
        await self.run(probes, wait_for_moves=True)
        return [self._slots.owner(probe) for probe in self._renamed(probes)]

    def _redirect(self, refusal: redis.RedisError, tries: int, waits: bool) -> Node:
        """The node to ask just this once, if any. Raises unless the command is worth sending again."""
        if isinstance(refusal, MovedError):
            self._slots.assign(refusal.slot_id, refusal.node_addr)
        elif isinstance(refusal, AskError):
            return None if waits else refusal.node_addr
        elif not isinstance(refusal, TryAgainError):
            has_left = isinstance(refusal, ClusterDownError) and "not served" in str(refusal)
            if not has_left or tries >= len(self._slots.nodes):
                raise _explain(refusal) from refusal
        return None

    async def _send_all(self, batches: dict[Node, list[Command]]) -> dict[Node, Any]:
        if len(batches) == 1:  # It needs no task.
            return {node: await self._send(node, batch) for node, batch in batches.items()}
        answers = await wait_for_all([*map(self._send, batches, batches.values())])
        return dict(zip(batches, answers, strict=True))

    async def _send(self, node: Node, commands: Sequence[Command], own_connection: Any = None) -> list[Any]:
        """A refused command has its error for a reply."""
        pool = self._pools[node]
        replies: list[Any] = []
        try:
            async with asyncio.timeout(self._timeout_s) as timer, self._free[node]:
                connection = own_connection or await pool.get_connection()
                try:
                    if own_connection:
                        await connection.connect()
                    await connection.send_packed_command(list(map(hiredis.pack_command, commands)))
                    heard_at = monotonic()
                    for _ in commands:
                        # The time-out is for silence, however long the batch.
                        if monotonic() > heard_at + self._timeout_s / 10:
                            heard_at = monotonic()
                            timer.reschedule(asyncio.get_running_loop().time() + self._timeout_s)
                        try:
                            replies.append(await connection.read_response())
                        except redis.ResponseError as refusal:
                            replies.append(refusal)
                finally:
                    if not own_connection:
                        await pool.release(connection)
            for reply in replies:
                if isinstance(reply, ClusterDownError):
                    self._slots.forget(node)
                    break
                if isinstance(reply, redis.ReadOnlyError):
                    await pool.disconnect(inuse_connections=False)  # The URL may lead to a master by now.
                    raise reply
        except (redis.RedisError, TimeoutError) as error:
            self._slots.forget(node)
            cause = str(error) or f"Timeout after {self._timeout_s:g} seconds."
            raise UnavailableError(f"Redis is unavailable: {cause}") from error
        return replies


class SharedReads:
    """Sends reads that come together in one round trip. It adds a tenth to `benchmarks load`'s peak."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._under_way = 0
        self._commands: list[Command] = []
        """Those that leave in the event loop's next turn."""
        self._replies: asyncio.Task[list[Any]]

    async def read(self, command: Command) -> Any:
        self._under_way += 1
        try:
            return await (self._client.read if self._under_way == 1 else self._read_with_others)(command)
        finally:
            self._under_way -= 1

    async def _read_with_others(self, command: Command) -> Any:
        if len(self._commands) in (0, _READS_AT_ONCE):
            self._commands = []
            self._replies = asyncio.create_task(self._send(self._commands))
        place = len(self._commands)
        self._commands.append(command)
        return (await asyncio.shield(self._replies))[place]

    async def _send(self, commands: list[Command]) -> list[Any]:
        if commands is self._commands:
            self._commands = []
        return await self._client.run(commands)


class BlockingRedisClient:
    """For background jobs and commands: an RedisClient in a thread of its own. Threads may share it."""

    def __init__(self, client: RedisClient, portal: BlockingPortal) -> None:
        self.redis = client
        self._portal = portal

    def run(self, commands: Sequence[Command]) -> list[Any]:
        return self._portal.call(self.redis.run, commands)

    def wait_for(self, work: Awaitable[Result]) -> Result:
        """Runs a coroutine that uses `redis`."""
        return self._portal.call(_awaited, work)

    def scan_users(self) -> Iterator[list[bytes]]:
        return self._pages(self.redis.scan_users())

    def scan_records(self, table: str) -> Iterator[list[bytes]]:
        return self._pages(self.redis.scan_records(table))

    def _pages(self, pages: AsyncGenerator[list[bytes], None]) -> Iterator[list[bytes]]:
        while (page := self._portal.call(anext, pages, None)) is not None:
            yield page


async def wait_for_all(works: Sequence[Awaitable[Result]]) -> list[Result]:
    """Waits for every one even if another fails, so that no write runs on after the call."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def _awaited(work: Awaitable[Result]) -> Result:
    return await work


@contextmanager
def sync_client(settings: Settings) -> Iterator[BlockingRedisClient]:
    """Keep it out of generators: one that is closed as Python exits would wait for a stopped thread."""
    client = RedisClient(settings)
    with start_blocking_portal() as portal:
        try:
            yield BlockingRedisClient(client, portal)
        finally:
            portal.call(client.close)


def patient(settings: Settings) -> Settings:
    """Lengthens the time-out for large batches, which a busy Redis may take seconds even to read."""
    return settings.model_copy(update={"redis_timeout_s": max(settings.redis_timeout_s, _PATIENCE_S)})


def _explain(refusal: redis.RedisError) -> UnavailableError:
    text = str(refusal)
    if isinstance(refusal, redis.OutOfMemoryError):
        return UnavailableError("Redis is full. Raise its maxmemory, or keep fewer events or users.")
    if text.startswith("BACKLOG"):
        return BacklogFullError(
            "The event log is too far behind to take more writes. "
            "Check that a feature server runs and that the data folder's disk has room."
        )
    if text.startswith("RESTORING"):
        return UnavailableError("Redis is being restored, and takes no writes until that ends.")
    return RefusedError(f"Redis refused the work: {text}")


def command_in(namespace: str, command: Command) -> Command:
    """Renames a command's keys. Any other command than those named here has one key, and has it first."""
    words = list(command)
    if command[0] == "EVAL":
        own_keys = slice(3, 3 + command[2])
    else:
        own_keys = slice(1, None if command[0] in _ALL_WORDS_ARE_KEYS else 2)
    words[own_keys] = [key_in(namespace, key) for key in command[own_keys]]
    return tuple(words)
