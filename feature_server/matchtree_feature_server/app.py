"""The feature server: routes that take events and items, and the jobs that archive and sum them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from matchtree.settings import Settings
from matchtree.store.live import LiveStore
from matchtree.web.app import Part
from matchtree_feature_server.routes import build_router
from matchtree_feature_server.upkeep import upkeep


def build(settings: Settings) -> Part:
    store = LiveStore(settings)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with store, upkeep(settings):
            yield

    return Part(router=build_router(store, settings), lifespan=lifespan, ready=store.ping)
