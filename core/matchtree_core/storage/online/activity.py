"""What users do with each item, summed from the partitions' pending changes into one bounded record.

An entry of a pending stream is a JSON list of the steps of one script call.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.open_trials import TrialStep, summed_trials
from matchtree_core.schema.records import (
    ACTIVE_DAYS_KEPT,
    DAY_MS,
    PREDECESSORS_KEPT,
    TICK_MS,
    TICKS_KEPT,
    ItemActivity,
)
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.commands import check_format, read_after, script, trim_through
from matchtree_core.storage.online.connection import BlockingRedisClient
from matchtree_core.storage.online.feeds import FEED_ENTRIES, IDS_PER_ENTRY

ITEM_TAGS_KEPT = 256
ITEM_TAG_BYTES = 8000
_ENTRIES_PER_READ = 2
# The script that stores a batch blocks Redis, for a time that grows with its items.
_ITEMS_PER_BATCH = 8000
_STEPS_PER_BATCH = 150_000
_TAG_BYTES_PER_BATCH = 500_000
_RECORD_BYTES_PER_BATCH = 4_000_000
_BYTES_A_STEP = 64
"""Of one with no tags."""
NO_ACTIVITY = b"[[],[],{},[]]"

Step = tuple[str, int, int, str | None, list[str] | None]
"""An item, when it happened, what the users of that day change by, the item before it, and tags given."""
ReadEntry = Callable[[bytes, bytes], Iterable[Step | TrialStep]]
"""Takes an entry's field and value."""

# KEYS: records.  ARGV: bytes, then ids. Counts the first ids whose records fit in those bytes.
_COUNT_FITTING = """#!lua flags=no-writes
local left = tonumber(ARGV[1])
for n = 2, #ARGV do
  left = left - redis.call('HSTRLEN', KEYS[1], ARGV[n])
  if left < 0 then return n - 2 end
end
return #ARGV - 1
"""

# Stores records and the position that they include, unless another writer came first.
# KEYS: position, records, feed, its longer cap if any.
# ARGV: the position read, the new one, the feed's cap, its new entries as JSON, then ids and records in turn.
_STORE_ACTIVITY = """#!lua flags=allow-oom
if (redis.call('GET', KEYS[1]) or '{}') ~= ARGV[1] then return 0 end
local longer = redis.call('GET', KEYS[4])

-- Steady traffic would fill the feed with entries that nobody needs. It keeps its newest few whatever their
-- age, since after a quiet spell followers stand there, and the minute before the newest.
local newest = redis.call('XREVRANGE', KEYS[3], '+', '-', 'COUNT', 50)
if #newest > 0 and not longer then
  local function time_of(entry) return tonumber(string.match(entry[1], '^%d+')) end
  redis.call('XTRIM', KEYS[3], 'MINID', math.min(time_of(newest[#newest]), time_of(newest[1]) - 60000))
end

for n = 5, #ARGV, 2 do redis.call('HSET', KEYS[2], ARGV[n], ARGV[n + 1]) end
for _, ids in ipairs(cjson.decode(ARGV[4])) do
  redis.call('XADD', KEYS[3], 'MAXLEN', longer or ARGV[3], '*', 'ids', ids)
end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""


def decode_activity(item_id: str, stored: bytes) -> ItemActivity:
    """A record may end before its last two parts."""
    days, users, *others = orjson.loads(stored)
    return ItemActivity(item_id, dict(zip(days, users, strict=True)), *others)


def sum_pending(client: BlockingRedisClient) -> bool:
    """Adds some pending changes to their items' records, and says whether more are waiting."""
    check_format(*client.run([("GET", keys.FORMAT)]))
    return sum_entries(client, lambda _, entry: orjson.loads(entry))


def fold_all(client: BlockingRedisClient) -> None:
    while sum_pending(client):
        pass


def sum_entries(client: BlockingRedisClient, read_entry: ReadEntry) -> bool:
    """Sums each entry exactly once, though a call may be killed at any point and several may run at once."""
    seen = client.run([("GET", keys.ACTIVITY_POSITION)])[0] or b"{}"
    by_item, position, more = _read_pending(client, seen, read_entry, _ITEMS_PER_BATCH)
    if position == orjson.loads(seen):
        return False
    sizing = script(_COUNT_FITTING, [keys.records(keys.ACTIVITY)], _RECORD_BYTES_PER_BATCH, *by_item)
    (fitting,) = client.run([sizing])
    if fitting < len(by_item):  # A small step still has its item's whole record written.
        by_item, position, more = _read_pending(client, seen, read_entry, max(fitting, 1))
    stored = _records_of(client, by_item) if by_item else {}
    item_ids = list(stored)
    records = [each for item_id in item_ids for each in (item_id, _summed(stored[item_id], by_item[item_id]))]
    starts = range(0, len(item_ids), IDS_PER_ENTRY)
    announced = [orjson.dumps(item_ids[start : start + IDS_PER_ENTRY]).decode() for start in starts]
    table = keys.ACTIVITY
    script_keys = [keys.ACTIVITY_POSITION, keys.records(table), keys.feed(table), keys.long_feed(table)]
    arguments = (seen, orjson.dumps(position), FEED_ENTRIES, orjson.dumps(announced), *records)
    (is_stored,) = client.run([script(_STORE_ACTIVITY, script_keys, *arguments)])
    if not is_stored:
        return True
    summed = [partition for partition in keys.PARTITIONS if partition in position]
    client.run([trim_through(keys.pending_activity(each), position[each]) for each in summed])
    return more


def _read_pending(
    client: BlockingRedisClient, seen: bytes, read_entry: ReadEntry, most_items: int
) -> tuple[dict[str, list[Step | TrialStep]], dict[str, str], bool]:
    """Gives each item's steps after the position `seen`, the position past them, and whether any are left."""
    position = orjson.loads(seen)
    by_item: dict[str, list[Step | TrialStep]] = defaultdict(list)
    unread = keys.PARTITIONS
    count = 0
    tag_bytes = 0
    while unread:
        reads = [
            read_after(keys.pending_activity(each), position.get(each, "0"), _ENTRIES_PER_READ)
            for each in unread
        ]
        pages = dict(zip(unread, client.run(reads), strict=True))
        for partition, entries in pages.items():
            for entry_id, (field, entry) in entries:
                if len(by_item) >= most_items or count > _STEPS_PER_BATCH or tag_bytes > _TAG_BYTES_PER_BATCH:
                    return by_item, position, True
                steps = list(read_entry(field, entry))
                for step in steps:
                    by_item[step[0]].append(step)
                count += len(steps)
                tag_bytes += max(len(entry) - _BYTES_A_STEP * len(steps), 0)
                position[partition] = entry_id.decode()
        unread = tuple(each for each, entries in pages.items() if len(entries) == _ENTRIES_PER_READ)
    return by_item, position, False


def _records_of(client: BlockingRedisClient, by_item: dict[str, list[Step | TrialStep]]) -> dict[str, bytes]:
    """Leaves out each item that was never posted and has only been shown: a record would put it in lists."""
    (stored,) = client.run([("HMGET", keys.records(keys.ACTIVITY), *by_item)])
    records = dict(zip(by_item, stored, strict=True))
    only_shown = [
        item_id
        for item_id, record in records.items()
        if not record and all(len(step) == 4 for step in by_item[item_id])
    ]
    posted = client.run([("HEXISTS", keys.records(keys.ITEMS), item_id) for item_id in only_shown])
    unknown = {item_id for item_id, is_posted in zip(only_shown, posted, strict=True) if not is_posted}
    return {item_id: record or NO_ACTIVITY for item_id, record in records.items() if item_id not in unknown}


def _summed(stored: bytes, steps: list[Step | TrialStep]) -> bytes:
    parts: list[Any] = [*orjson.loads(stored), [], []]
    days, users, tags, predecessors, trials, last_hours = parts[:6]
    trials = summed_trials(trials, [step for step in steps if len(step) == 4])
    others = [step for step in steps if len(step) == 5]
    last_hours = _summed_ticks(last_hours, [time for _, time, change, _, _ in others if change > 0])
    predecessors = _earliest(predecessors, others)
    for _, time, change, _, given in others:
        if change:
            day = time // DAY_MS
            place = bisect_left(days, day)
            if place == len(days) or days[place] != day:
                days.insert(place, day)
                users.insert(place, 0)
            users[place] += change
            if users[place] <= 0:  # Below 0, the day was too old to be kept.
                del days[place], users[place]
        for tag in given or ():
            tags[tag] = tags.pop(tag, 0) + 1
    _drop_rarest(tags)
    by_day = days[-ACTIVE_DAYS_KEPT:], users[-ACTIVE_DAYS_KEPT:]
    return orjson.dumps([*by_day, tags, predecessors, trials, last_hours])


def _summed_ticks(stored: list[Any], times: list[int]) -> list[Any]:
    """An event from a fast clock counts as of now, so that it pushes no tick out."""
    if not times:
        return stored
    now = now_ms()
    newest = max(min(max(times), now) // TICK_MS, stored[-1][0] if stored else 0)
    oldest = newest - TICKS_KEPT + 1
    since = oldest * TICK_MS
    added = [min(time, now) // TICK_MS for time in times if time >= since]
    if not added:
        return stored
    ticks = dict(stored)
    for tick in added:
        ticks[tick] = ticks.get(tick, 0) + 1
    return sorted(each for each in ticks.items() if each[0] >= oldest)


def _earliest(stored: dict[str, int] | list[str], steps: list[Step]) -> dict[str, int] | list[str]:
    """Keeps the first predecessors by their second, not by arrival, so that a restore finds the same.

    Earlier releases stored a list, with no times.
    """
    seconds = stored if isinstance(stored, dict) else dict.fromkeys(stored, 0)
    if len(seconds) == PREDECESSORS_KEPT:
        too_late = 1000 * (max(seconds.values()) + 1)
        steps = [step for step in steps if step[1] < too_late]
    met = [(time // 1000, item) for _, time, _, item, _ in steps if item]
    if not met:
        return stored
    earliest: dict[str, int] = {}
    for second, item in sorted([*zip(seconds.values(), seconds, strict=True), *met]):
        earliest.setdefault(item, second)
        if len(earliest) == PREDECESSORS_KEPT:
            break
    return earliest


def _drop_rarest(tags: dict[str, int]) -> None:
    """Bounds an item's tags. They are in order of last use, so the stalest of the rarest go first."""
    size = len("".join(tags).encode())
    for tag in sorted(tags, key=tags.__getitem__):
        if len(tags) <= ITEM_TAGS_KEPT and size <= ITEM_TAG_BYTES:
            break
        del tags[tag]
        size -= len(tag.encode())
