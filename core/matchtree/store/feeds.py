"""Following a table of per-item records, as every replica of the targeting API does."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import orjson
import redis.asyncio

from matchtree.store import keys
from matchtree.store.connection import redis_errors

FEED_ENTRIES = 2000
IDS_PER_ENTRY = 200
_PAGE = 1000

T = TypeVar("T")


class Feed(Generic[T]):
    """Beside the table, a capped stream names the ids that changed. A failed poll loses nothing."""

    def __init__(self, client: redis.asyncio.Redis, table: str, decode: Callable[[str, bytes], T]) -> None:
        self._redis: Any = client
        self._records = keys.records(table)
        self._feed = keys.feed(table)
        self._decode = decode
        self._position: bytes | None = None

    async def poll(self) -> list[T]:
        """Every record at first, and whenever changes may have been missed; otherwise those that changed."""
        with redis_errors():
            if self._position is None:
                return await self._read_everything()
            # The entry seen last is asked for again: if it is gone, so may be others after it.
            entries = await self._redis.xrange(self._feed, self._position)
            if not entries or entries[0][0] != self._position:
                return await self._read_everything()
            changed = dict.fromkeys(each for _, entry in entries[1:] for each in orjson.loads(entry[b"ids"]))
            values = await self._read(list(changed))
            self._position = entries[-1][0]
            return values

    async def _read(self, ids: list[str]) -> list[T]:
        values = []
        for start in range(0, len(ids), _PAGE):
            page = ids[start : start + _PAGE]
            stored = await self._redis.hmget(self._records, page)
            values += [
                self._decode(each, record) for each, record in zip(page, stored, strict=True) if record
            ]
        return values

    async def _read_everything(self) -> list[T]:
        newest = await self._redis.xrevrange(self._feed, count=1)
        if not newest:
            self._position = None
            return []
        values = {
            item_id: self._decode(item_id.decode(), record)
            async for item_id, record in self._redis.hscan_iter(self._records, count=_PAGE)
        }
        self._position = newest[0][0]
        return list(values.values())
