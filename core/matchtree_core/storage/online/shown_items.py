"""How many different items the lists have held: one HyperLogLog a day, which all replicas add to."""

from contextlib import suppress
from itertools import islice

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.records import DAY_MS
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.store import LiveStore

DAYS_COUNTED = 7
_IDS_AT_ONCE = 5000


async def send_shown(store: LiveStore, waiting: set[str]) -> None:
    """Takes some out of `waiting`. While Redis is away they stay there."""
    if item_ids := list(islice(waiting, _IDS_AT_ONCE)):
        key = keys.shown(now_ms() // DAY_MS)
        with suppress(UnavailableError):
            await store.redis.run([("PFADD", key, *item_ids), ("EXPIRE", key, (DAYS_COUNTED + 1) * 86_400)])
            waiting.difference_update(item_ids)


async def count_shown(store: LiveStore) -> int:
    """Today and on the days before, with a standard error of 0.8%."""
    today = now_ms() // DAY_MS
    (count,) = await store.redis.run([("PFCOUNT", *(keys.shown(today - ago) for ago in range(DAYS_COUNTED)))])
    return int(count)
