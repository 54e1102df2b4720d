"""Writing a table of events into Redis, with the result that posting them has. Import and restore use it.

A user whom Redis does not know needs no reading, and such users' histories, steps and records are built in
bulk. Any other goes to the `UserWriter`, as does one with tags, impressions or more than a history holds.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
import polars as pl

from matchtree_core.schema.events import MAX_EVENT_BYTES
from matchtree_core.schema.interest import NO_INTEREST, is_impression, means, shows_interest
from matchtree_core.schema.records import DAY_MS
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.eventlog.order_lines import details_in, filled_columns, logged_events, values_in
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.commands import BYTES_PER_CALL, Command, in_calls, script
from matchtree_core.storage.online.connection import RedisClient
from matchtree_core.storage.online.history import COLUMNS, ITEM, TIME, HistoryRows, Row
from matchtree_core.storage.online.stored_events import DETAILS, random_key, without_repeats
from matchtree_core.storage.online.stored_user import ALL_FIELDS, EVENTS
from matchtree_core.storage.online.tombstones import digest_of
from matchtree_core.storage.online.user_writer import (
    CALLS_PER_ROUND,
    REQUIRE_OPEN,
    UserWriter,
    event_edits,
    shared_keys,
    user_ttl_ms,
)

_USERS_PER_CALL = 1000
_BYTES_A_USER = 2 * BYTES_PER_CALL
"""Enough for a full history of orders, and less than any history may take."""
_BYTES_PER_ENTRY = MAX_EVENT_BYTES
"""So a page of the log's stream is no larger than one of posted events may be."""
_OTHER_DETAILS = [name for name in DETAILS if name not in COLUMNS]
_NO_FIELDS = dict.fromkeys(ALL_FIELDS)

# Both scripts have the KEYS of `shared_keys`, then each user's hash and retries. ARGV[2] lists their digests.
_KNOWN = """
local function known_users()
  local known = {}
  local tombstones = redis.call('HMGET', KEYS[4], unpack(cjson.decode(ARGV[2])))
  local any_exists = redis.call('EXISTS', unpack(KEYS, 5)) > 0
  for n, tombstone in ipairs(tombstones) do
    if tombstone or any_exists and redis.call('EXISTS', KEYS[2 * n + 3], KEYS[2 * n + 4]) > 0 then
      known[#known + 1] = n - 1
    end
  end
  return known
end
"""
_FIND_KNOWN = f"#!lua flags=no-writes{_KNOWN}return known_users()"
# Writes all the users or, if one is known, none.
# ARGV: the most records that may wait or 0 in a replay, the digests, a version, and the steps. Then each
# user's time to live, count of words and fields. Then each entry's count and lines of records.
_ADD_USERS = f"""#!lua{REQUIRE_OPEN}{_KNOWN}
if #known_users() > 0 then return 0 end
local at = 5
for n = 5, #KEYS, 2 do
  local last = at + 1 + ARGV[at + 1]
  redis.call('HSET', KEYS[n], 'version', ARGV[3], unpack(ARGV, at + 2, last))
  redis.call('PEXPIRE', KEYS[n], ARGV[at])
  at = last + 1
end
if at < #ARGV then
  -- An entry of several records has the id of the last, and the others take the ids before it.
  local time, sequence = string.match(redis.call('XADD', KEYS[1], '*', 'mark', ''), '(%d+)-(%d+)')
  for n = at, #ARGV, 2 do
    sequence = sequence + ARGV[n]
    redis.call('XADD', KEYS[1], string.format('%s-%d', time, sequence), 'events', ARGV[n + 1])
  end
end
if ARGV[4] ~= '[]' then redis.call('XADD', KEYS[3], '*', 'steps', ARGV[4]) end
return 1
"""


class _User(NamedTuple):
    user_id: str
    events: int
    size: int
    """About the bytes of their history, steps and records."""
    digest: str
    keys: tuple[str, str]


class TableWriter:
    """It takes `replay_ttls` as `UserWriter` does. Its caller must see to it that the log keeps up."""

    def __init__(
        self, redis: RedisClient, settings: Settings, replay_ttls: Mapping[str, int] | None = None
    ) -> None:
        self._redis = redis
        self._settings = settings
        self._is_replay = replay_ttls is not None
        self._ttls = replay_ttls or {}
        self._others = UserWriter(redis, settings, replay_ttls)

    async def write(self, events: pl.DataFrame) -> int:
        """Takes records of the log, each user's in order of arrival, and returns how many were new."""
        write = await self.prepare(events)
        return await write()

    async def prepare(self, events: pl.DataFrame) -> Callable[[], Awaitable[int]]:
        """Does the part of `write` that need not wait for earlier writes, and returns the rest."""
        lined, calls = await asyncio.to_thread(self._plain_users, events)
        known = await self._redis.run([_command(_FIND_KNOWN, call, 0) for call in calls])
        calls = [*filter(None, map(_without, calls, known))]
        commands = await asyncio.to_thread(list, self._additions(lined, calls))
        return partial(self._send, events, calls, commands)

    async def _send(self, events: pl.DataFrame, calls: list[list[_User]], commands: list[Command]) -> int:
        added = []
        for start in range(0, len(commands), CALLS_PER_ROUND):
            added += await self._redis.run(commands[start : start + CALLS_PER_ROUND])
        written = [user for call in compress(calls, added) for user in call]
        count = sum(user.events for user in written)
        if count < len(events):
            rest = events.remove(pl.col("user_id").is_in([user.user_id for user in written]))
            edits = event_edits(without_repeats(logged_events(rest)), is_replay=self._is_replay)
            count += await self._others.write(edits)
        return count

    def _plain_users(self, events: pl.DataFrame) -> tuple[pl.DataFrame, list[list[_User]]]:
        """Gives each event its `line` of JSON, and the users that can be built in bulk, by script call."""
        line = pl.struct(filled_columns(events)).struct.json_encode()
        lined = events.with_columns(line=line, is_shown=is_impression(self._settings.impression_types))
        users = lined.group_by("user_id", maintain_order=True).agg(
            events=pl.len(),
            size=2 * pl.col("line").str.len_bytes().cast(pl.Int64).sum(),
            is_plain=~(pl.col("is_shown") | (pl.col("tags").list.len() > 0)).any(),
            distinct=pl.col("key").n_unique(),
        )
        plain = users.filter(
            "is_plain",
            pl.col("events") == pl.col("distinct"),
            pl.col("events") <= self._settings.history_events,
            pl.col("size") <= _BYTES_A_USER,
        )
        by_partition = defaultdict(list)
        for user_id, count, size in plain.select("user_id", "events", "size").iter_rows():
            own_keys = (keys.user(user_id), keys.retries(user_id))
            by_partition[keys.partition_of(user_id)].append(
                _User(user_id, count, size, digest_of(user_id), own_keys)
            )
        size_of = attrgetter("size")
        return lined, [
            call for own in by_partition.values() for call in in_calls(own, _USERS_PER_CALL, size_of)
        ]

    def _additions(self, lined: pl.DataFrame, calls: Sequence[Sequence[_User]]) -> Iterator[Command]:
        if not calls:
            return
        users = pl.DataFrame({"user_id": [user.user_id for call in calls for user in call]})
        events = lined.join(users.with_row_index("user"), on="user_id", maintain_order="left")
        events = events.sort("user", "timestamp", maintain_order=True)
        columns = [values_in(events[name]) for name in COLUMNS[:-1]]
        rows = list(zip(*columns, [each or None for each in details_in(events, _OTHER_DETAILS)], strict=True))
        is_counted, follows = (each.to_list() for each in _steps(events))
        items = columns[ITEM]
        predecessors = [items[place - 1] if does else None for place, does in enumerate(follows)]
        steps = list(zip(items, columns[TIME], repeat(1), predecessors, repeat(None)))
        lines = [] if self._is_replay else events["line"].cast(pl.Binary).to_list()
        longest = events.select(pl.col("line").str.len_bytes().max()).item()
        max_backlog = 0 if self._is_replay else self._settings.max_backlog
        end = 0
        for call in calls:
            start = end
            end += sum(user.events for user in call)
            own_steps = orjson.dumps(list(compress(steps[start:end], is_counted[start:end])))
            words = self._histories(call, rows[start:end])
            words += _entries(lines[start:end], max(_BYTES_PER_ENTRY // longest, 1))
            yield _command(_ADD_USERS, call, max_backlog, random_key(), own_steps, *words)

    def _histories(self, users: Sequence[_User], rows: Sequence[Row]) -> list[Any]:
        usual_ttl = user_ttl_ms(self._settings)
        history = HistoryRows(EVENTS, _NO_FIELDS)
        words: list[Any] = []
        end = 0
        for user in users:
            history.rows = list(rows[end : end + user.events])
            end += user.events
            fields, _ = history.encode(self._settings.history_events, _BYTES_A_USER)
            words += (self._ttls.get(user.user_id, usual_ttl), 2 * len(fields))
            for name_and_value in fields.items():
                words += name_and_value
        return words


def _command(source: str, users: Sequence[_User], max_backlog: int, *words: Any) -> Command:
    script_keys = shared_keys(keys.partition_of(users[0].user_id))
    script_keys += [key for user in users for key in user.keys]
    return script(source, script_keys, max_backlog, orjson.dumps([user.digest for user in users]), *words)


def _without(users: list[_User], places: Sequence[int]) -> list[_User]:
    known = set(places)
    return [user for place, user in enumerate(users) if place not in known]


def _steps(events: pl.DataFrame) -> pl.DataFrame:
    """Is `HistoryRows.put_and_count` for whole histories: whether an event counts, and has a predecessor."""
    judged = events.with_columns(
        day=pl.col("timestamp") // DAY_MS, may_lead=~means(*NO_INTEREST), has_interest=shows_interest()
    )
    visit = ("user", "day", "item_id")
    is_counted = pl.struct(visit).is_first_distinct()
    if not judged["has_interest"].all():
        is_counted &= pl.col("has_interest").any().over(visit)
    is_other_item = pl.col("item_id") != pl.col("item_id").shift()
    follows = (pl.col("user").diff() == 0) & is_other_item & pl.col("may_lead").shift()
    return judged.select(is_counted=is_counted, follows=follows)


def _entries(lines: Sequence[bytes], most: int) -> list[Any]:
    """Gives the count and the lines of each entry for the log's stream."""
    entries = (lines[start : start + most] for start in range(0, len(lines), most))
    return [word for own in entries for word in (len(own), b"\n".join(own))]
