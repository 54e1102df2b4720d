import asyncio

import pytest

from matchtree_core.live.follower import Follower
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.eventlog.restore import restore_redis
from matchtree_core.storage.online.store import LiveStore
from tests.support.stored import add_events, erase_user, event


@pytest.mark.anyio
async def test_after_a_restore_an_item_has_lost_its_erased_users(settings):
    await asyncio.to_thread(add_events, settings, [event("goes", "private"), event("stays", "mug")])
    await asyncio.to_thread(catch_up, settings)
    async with LiveStore(settings) as store:
        follower = Follower(store)

        async def users():
            await follower.catch_up()
            catalogue = follower.catalogue
            return catalogue.activity.totals[catalogue.known(["private", "mug"])].tolist()

        assert await users() == [1, 1]
        await asyncio.to_thread(erase_user, settings, "goes")
        await asyncio.to_thread(restore_redis, settings, replace=True)
        assert await users() == [0, 1]
