"""The live data in Redis, as the servers use it: users, items, and the feeds that follow them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Self

from matchtree_core.schema.errors import NewerFormatError, UnavailableError
from matchtree_core.schema.events import Event
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.items import Item, ItemRecord
from matchtree_core.schema.problems import Problem
from matchtree_core.schema.records import BasketKind, ItemActivity, UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_core.schema.users import UserChange
from matchtree_core.storage.online import keys, users
from matchtree_core.storage.online.activity import decode_activity
from matchtree_core.storage.online.commands import REDIS_FORMAT, check_format, claim
from matchtree_core.storage.online.connection import RedisClient, RefusedError, SharedReads
from matchtree_core.storage.online.feeds import LONG_FEED_ENTRIES, Feed, RecentFeed
from matchtree_core.storage.online.health import Logged, problems_in
from matchtree_core.storage.online.history import Fields
from matchtree_core.storage.online.items import change_items, change_of, decode_item
from matchtree_core.storage.online.stored_events import stored_event, without_repeats
from matchtree_core.storage.online.stored_user import (
    ALL_FIELDS,
    FIELDS_FOR_LISTS,
    Labels,
    decode_events,
    decode_record,
    labels_in,
    tags_in,
)
from matchtree_core.storage.online.user_writer import UserWriter, event_edits
from matchtree_core.threads import off_loop

_FIELDS_WITH_TAGS = (*FIELDS_FOR_LISTS, "tags")
_FED_TABLES = (keys.ITEMS, keys.ACTIVITY)
_LONG_FEEDS_S = 365 * 86_400
_BYTES_A_ROW = 100
_DECODING_IS_QUICKER = 64
"""Than the work that `off_loop` reckons with, byte for byte."""


class LiveStore:
    """Every Redis failure is an UnavailableError, and the next call connects afresh."""

    def __init__(self, settings: Settings) -> None:
        self.redis = RedisClient(settings)
        self.logged: Logged | None = None
        """What the log held at a server's last look."""
        self.look_at_log: Callable[[], Awaitable[object]] | None = None
        """Renews `logged`."""
        self.is_whole = True
        """False if, at the last look, Redis had lost data or was being restored."""
        self._settings = settings
        self._writer = UserWriter(self.redis, settings)
        self._user_reads = SharedReads(self.redis)
        self._format_claimed = False

    async def __aenter__(self) -> Self:
        """Refuses data of a newer format. Redis may be down: it is then checked on first use."""
        try:
            with suppress(UnavailableError):
                check_format(*await self.redis.run([("GET", keys.FORMAT)]))
        except NewerFormatError:
            await self.redis.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.redis.close()

    async def ping(self) -> None:
        """Raises UnavailableError unless Redis answers, is no read-only replica, and has our format."""
        await self.check_format()
        # A write that changes nothing. If it is refused for another reason, such as an ACL, reads still work.
        with suppress(RefusedError):
            await self.redis.run([("PERSIST", keys.FORMAT)])

    async def check_format(self) -> None:
        self._require_format(*await self.redis.run([("GET", keys.FORMAT)]))

    async def claim_format(self) -> None:
        """Marks a new Redis as having our format. It must precede any write."""
        if not self._format_claimed:
            self._require_format(*await self.redis.run([claim(keys.FORMAT, REDIS_FORMAT)]))
            self._format_claimed = True

    async def data_problems(self) -> list[Problem]:
        if not self.logged:
            return []
        (log_id,) = await self.redis.run([("GET", keys.LOG_ID)])
        if log_id != self.logged.log_id.encode() and self.look_at_log:
            await self.look_at_log()  # The log may have begun since the last look.
        is_own = log_id in (None, self.logged.log_id.encode())  # Another log says nothing of this Redis.
        found = problems_in(await self.redis.run(self.logged.checks())) if is_own else []
        self.is_whole = not found
        return found

    async def require_whole(self) -> None:
        """Guards work that builds on what Redis holds. The log takes a changed item for its whole state."""
        if found := await self.data_problems():
            raise UnavailableError(found[0].message)

    async def add_events(self, events: Sequence[Event], *, add_up: bool = True) -> tuple[int, int]:
        """Stores the events, and returns how many were new or corrections, and how many were retries."""
        await self.claim_format()
        size = _BYTES_A_ROW * len(events)
        stored = map(stored_event, events, repeat(now_ms()))
        edits = await off_loop(size, lambda: event_edits(without_repeats(stored, add_up=add_up)))
        accepted = await self._writer.write(edits)
        return accepted, len(events) - accepted

    async def upsert_users(self, changes: Sequence[UserChange]) -> None:
        await self._prepare_change()
        await self._writer.write(await asyncio.to_thread(users.label_edits, changes))

    async def merge_users(self, from_user_id: str, to_user_id: str) -> tuple[int, int]:
        """Returns how many of the visitor's kept events were new to the customer, and how many were not."""
        await self._prepare_change()
        return await users.merge(self.redis, self._writer, from_user_id, to_user_id, self._settings)

    async def erase_user(self, user_id: str) -> bool:
        """Says whether Redis knew the user."""
        await self.claim_format()
        return await users.erase(self.redis, user_id)

    async def read_user(self, user_id: str, *, with_tags: bool = False) -> UserRecord:
        """Reads a user in one round trip. An unknown one has an empty record."""
        fields, size = await self._read_fields(user_id, _FIELDS_WITH_TAGS if with_tags else FIELDS_FOR_LISTS)
        most = self._settings.history_events
        return await off_loop(size // _DECODING_IS_QUICKER, decode_record, fields, most)

    async def describe_user(self, user_id: str) -> tuple[list[dict[str, Any]], dict[str, int], Labels]:
        """Gives the kept events with all their fields, oldest first, the tag counts and the labels."""
        fields, size = await self._read_fields(user_id, ALL_FIELDS)
        events = await off_loop(size, decode_events, user_id, fields, self._settings.history_events)
        return [event.as_posted() for event in events], tags_in(fields), labels_in(fields)

    async def upsert_items(self, items: Sequence[Item]) -> None:
        await self._prepare_change()
        changes = await off_loop(_BYTES_A_ROW * len(items), list, map(change_of, items))
        await change_items(self.redis, changes, self._settings)

    async def delete_item(self, item_id: str) -> None:
        """Leaves a record with nothing but the flag, so that models which know the item stop offering it."""
        await self.claim_format()
        await change_items(self.redis, [{"item_id": item_id, "deleted": True}], self._settings)

    async def read_item(self, item_id: str) -> ItemRecord | None:
        """Gives None unless the item was posted or deleted."""
        return (await self.read_items([item_id])).get(item_id)

    async def read_items(self, item_ids: Sequence[str]) -> dict[str, ItemRecord]:
        """Reads those that were posted or deleted, in one round trip."""
        if not item_ids:
            return {}
        (stored,) = await self.redis.run([("HMGET", keys.records(keys.ITEMS), *item_ids)])
        found = {item_id: record for item_id, record in zip(item_ids, stored, strict=True) if record}
        size = sum(map(len, found.values())) // _DECODING_IS_QUICKER
        return await off_loop(
            size, lambda: {each: decode_item(each, record) for each, record in found.items()}
        )

    async def has_activity(self, item_id: str) -> bool:
        (found,) = await self.redis.run([("HEXISTS", keys.records(keys.ACTIVITY), item_id)])
        return bool(found)

    async def count_items(self, tables: Sequence[str] = _FED_TABLES) -> int:
        """Gives the size of the largest table. At least so many items have been posted or have had events."""
        counts: list[int] = await self.redis.run([("HLEN", keys.records(each)) for each in tables])
        return max(counts)

    async def announce_scenarios(self) -> None:
        """Sets a new stamp. It is random, since a count could repeat itself after Redis has lost it."""
        await self.redis.run([("SET", keys.SCENARIOS_CHANGED, secrets.token_hex(8))])

    async def scenarios_stamp(self) -> bytes | None:
        """Gives a value that differs after each announcement."""
        stamp: bytes | None = await self.redis.read(("GET", keys.SCENARIOS_CHANGED))
        return stamp

    async def lengthen_feeds(self) -> None:
        """Lets them reach back to a snapshot of the catalogue. It lapses if none is built for a long time."""
        await self.redis.run(
            [("SET", keys.long_feed(each), LONG_FEED_ENTRIES, "EX", _LONG_FEEDS_S) for each in _FED_TABLES]
        )

    async def feeds_reach(self, positions: Mapping[str, str | None]) -> bool:
        """Says whether each table's feed still has that entry, and so all that came after it."""
        asked = [("XRANGE", keys.feed(table), each, each) for table, each in positions.items() if each]
        return all(await self.redis.run(asked))

    def item_feed(self, position: str | None = None) -> Feed[ItemRecord]:
        return Feed(self.redis, keys.ITEMS, decode_item, self._require_whole_now, position)

    def activity_feed(self, position: str | None = None) -> Feed[ItemActivity]:
        return Feed(self.redis, keys.ACTIVITY, decode_activity, self._require_whole_now, position)

    def recent_feed(self, kind: BasketKind) -> RecentFeed:
        return RecentFeed(self.redis, kind, self._require_whole_now)

    async def _require_whole_now(self) -> None:
        """Also finds the loss of what the log has gained since the last look at it."""
        if self.look_at_log and self.is_whole:
            await self.look_at_log()
        await self.require_whole()

    async def _read_fields(self, user_id: str, names: Sequence[str]) -> tuple[Fields, int]:
        """Gives them with their size."""
        values = await self._user_reads.read(("HMGET", keys.user(user_id), *names))
        return dict(zip(names, values, strict=True)), sum(map(len, filter(None, values)))

    async def _prepare_change(self) -> None:
        await self.claim_format()
        await self.require_whole()

    def _require_format(self, stored: bytes | None) -> None:
        if stored != b"%d" % REDIS_FORMAT:
            self._format_claimed = False
        try:
            check_format(stored)
        except NewerFormatError as error:
            raise UnavailableError(str(error)) from error
