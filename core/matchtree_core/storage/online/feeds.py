"""Following what changes in Redis, as every replica of the targeting API does. A failed poll loses nothing.

Items and their activity each have a table of records, and beside it a capped stream of the ids that changed.
The newest lines of orders and of visits have a stream each, by which co-occurrence is counted.
A feed breaks off when Redis loses data. It then gives nothing until Redis is whole again.
"""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import starmap
from typing import Any, Generic, TypeVar

import orjson

from matchtree_core.schema.records import RECENT_LINES_KEPT, BasketKind
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.commands import Command, script
from matchtree_core.storage.online.connection import RedisClient
from matchtree_core.threads import off_loop

FEED_ENTRIES = 2000
LONG_FEED_ENTRIES = 20_000
IDS_PER_ENTRY = 200
LINES_PER_ENTRY = 2000
_FIRST_PAGE = 16
_PAGE = 1000
_PAGE_BYTES = 2_000_000
_SCAN_BATCH = 200_000

# Appends an entry of ARGV[2] lines, and keeps about ARGV[3]. An entry's id is the count of lines so far,
# and a random number by which a follower can tell that the stream has begun again.
_ADD_RECENT = """#!lua
local newest = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local total = (newest and tonumber(string.match(newest[1], '^%d+')) or 0) + ARGV[2]
redis.call('XADD', KEYS[1], string.format('%d-%s', total, ARGV[4]), 'lines', ARGV[1])
redis.call('XTRIM', KEYS[1], 'MINID', string.format('%d', math.max(total - ARGV[3] + 1, 0)))
"""

Record = TypeVar("Record")
RequireWhole = Callable[[], Awaitable[None]]


async def read_records(
    redis: RedisClient, table: str, item_ids: Sequence[str]
) -> AsyncIterator[dict[str, bytes]]:
    """Gives pages of records, empty where there is none. A page grows only while its records are small."""
    start = 0
    count = _FIRST_PAGE
    while page := item_ids[start : start + count]:
        stored = await redis.read(("HMGET", keys.records(table), *page))
        records = {item_id: record or b"" for item_id, record in zip(page, stored, strict=True)}
        yield records
        start += count
        count = min(_PAGE, 4 * count, 1 + count * _PAGE_BYTES // (size_of(records) + 1))


def size_of(records: dict[str, bytes]) -> int:
    return sum(map(len, records.values()))


class Feed(Generic[Record]):
    def __init__(
        self,
        client: RedisClient,
        table: str,
        decode: Callable[[str, bytes], Record],
        require_whole: RequireWhole,
        position: str | None = None,
    ) -> None:
        self._redis = client
        self._table = table
        self._feed = keys.feed(table)
        self._decode = decode
        self._require_whole = require_whole
        self.position = position
        """The last entry that it has given the records of."""
        self.entries_read = 0
        self.was_scanned = False
        """Whether the last poll gave all records, so that any other has gone."""

    async def poll(self) -> list[Record]:
        """Gives the records that changed, or all at first and whenever changes may have been missed."""
        position = self.position
        changed: dict[str, None] = {}
        count = 0
        while position:
            # The entry seen last is asked for again: if it is gone, so may be others after it.
            entries = await self._ask("XRANGE", self._feed, position, "+", "COUNT", _PAGE)
            if not entries or entries[0][0].decode() != position:
                break
            changed |= dict.fromkeys(each for _, (_, ids) in entries[1:] for each in orjson.loads(ids))
            position = entries[-1][0].decode()
            count += len(entries) - 1
            if len(entries) < _PAGE:
                values = await self._read(list(changed))
                self.position = position
                self.entries_read += count
                self.was_scanned = False
                return values
        everything: dict[bytes, Record] = {}
        async for batch in self.scan():
            everything |= batch
        if position:
            self.entries_read += LONG_FEED_ENTRIES
        self.was_scanned = True
        return list(everything.values())

    async def scan(self) -> AsyncIterator[dict[bytes, Record]]:
        """Gives every record at least once, by id, in large batches."""
        newest = await self._ask("XREVRANGE", self._feed, "+", "-", "COUNT", 1)
        if newest or self.position:
            await self._require_whole()
        if newest:
            values: dict[bytes, Record] = {}
            async for page in self._redis.scan_records(self._table):
                for item_id, record in zip(page[::2], page[1::2], strict=True):
                    values[item_id] = self._decode(item_id.decode(), record)
                if len(values) >= _SCAN_BATCH:
                    yield values
                    values = {}
            await self._require_whole()
            yield values
        self.position = newest[0][0].decode() if newest else None

    async def _read(self, item_ids: list[str]) -> list[Record]:
        values: list[Record] = []
        async for page in read_records(self._redis, self._table, item_ids):
            found = [(item_id, record) for item_id, record in page.items() if record]
            values += await off_loop(size_of(page), list, starmap(self._decode, found))
        return values

    async def _ask(self, *command: Any) -> Any:
        return await self._redis.read(command)


def add_recent(kind: BasketKind, columns: str, count: int) -> Command:
    """Appends lines, whose `columns` are a JSON object as `Catalogue.with_recent` takes it."""
    return script(_ADD_RECENT, [keys.recent(kind)], columns, count, RECENT_LINES_KEPT, random.getrandbits(48))


class RecentFeed:
    def __init__(self, client: RedisClient, kind: BasketKind, require_whole: RequireWhole) -> None:
        self._redis = client
        self._require_whole = require_whole
        self._key = keys.recent(kind)
        self._position: bytes | None = None

    async def poll(self) -> tuple[list[bytes], bool]:
        """Gives the new entries, and whether they replace all earlier ones."""
        # The entry seen last is asked for again: if it is gone, the stream has begun again or left us behind.
        entries = await self._redis.read(("XRANGE", self._key, self._position or "-", "+"))
        anew = bool(self._position) and (not entries or entries[0][0] != self._position)
        if anew:
            await self._require_whole()
            entries = await self._redis.read(("XRANGE", self._key, "-", "+"))
        new = entries[1:] if self._position and not anew else entries
        self._position = entries[-1][0] if entries else None
        return [columns for _, (_, columns) in new], anew
