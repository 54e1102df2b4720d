"""The targeting API as a part of a server: its routes, and the jobs that keep it current."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import torch
from fastapi import APIRouter
from threadpoolctl import threadpool_limits

from matchtree_core.http.app import Part
from matchtree_core.http.jobs import repeat, storage_checks
from matchtree_core.models.version import require_device
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online.store import LiveStore
from matchtree_service.audiences import AudienceIndex
from matchtree_service.console import health, page, releases, traffic, trials
from matchtree_service.lists import ListService
from matchtree_service.live_catalogue import LiveCatalogue
from matchtree_service.memory import return_free_memory
from matchtree_service.model_loader import ModelLoader
from matchtree_service.routes.audience import audience_router
from matchtree_service.routes.candidates import candidates_router
from matchtree_service.routes.models import models_router
from matchtree_service.routes.results import results_router
from matchtree_service.routes.scenarios import scenarios_router, synonyms_router
from matchtree_service.routes.script import script_router
from matchtree_service.scenarios import LOOK_EVERY_S
from matchtree_service.snapshots import Snapshots

_FEATURE_SERVERS_FIRST_S = 3
"""A restore slows the lists down, so it is left to a feature server if one runs."""


def build(settings: Settings) -> Part:
    require_device(settings.device)
    # One request is too little work to share out, and idle threads spin.
    torch.set_num_threads(1)
    threadpool_limits(1)
    store = LiveStore(settings)
    snapshots = Snapshots(settings, store)
    live = LiveCatalogue(settings, store, snapshots)
    loader = ModelLoader(settings, live)
    lists = ListService(settings, store, loader)
    users = AudienceIndex(settings, loader)
    # A full collection would walk all of torch, and the catalogue's list of ids, while requests wait.
    gc.freeze()

    async def report() -> None:
        await asyncio.to_thread(loader.report_registry)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with store, storage_checks(settings, store, _FEATURE_SERVERS_FIRST_S):
            await loader.catch_up()
            await lists.scenarios.follow()
            return_free_memory()
            stopping = asyncio.Event()
            async with asyncio.TaskGroup() as jobs:
                jobs.create_task(repeat(live.follow_items, stopping, 0.2))
                jobs.create_task(repeat(live.follow_activity, stopping, 0.2, rest=20))
                jobs.create_task(repeat(live.follow_recent, stopping, 0.5, rest=3))
                jobs.create_task(repeat(loader.follow_registry, stopping, loader.look_every_s))
                jobs.create_task(repeat(lists.scenarios.follow, stopping, LOOK_EVERY_S))
                jobs.create_task(repeat(report, stopping, 8 * loader.look_every_s))
                jobs.create_task(repeat(lists.warm_search, stopping, 1))
                jobs.create_task(repeat(users.tend, stopping, 5))
                jobs.create_task(repeat(lambda: asyncio.to_thread(return_free_memory), stopping, 10))
                jobs.create_task(repeat(lists.send_counts, stopping, 1.5))
                try:
                    yield
                finally:
                    # Cancelling is not enough: a Redis call that is just ending can swallow it.
                    stopping.set()
                    snapshots.stop()
            await users.close()
            await lists.send_counts()

    async def ready() -> None:
        loader.current()

    routers = (
        candidates_router(lists),
        scenarios_router(lists.scenarios),
        synonyms_router(lists.scenarios),
        audience_router(lists, users),
        models_router(loader),
        script_router(),
        results_router(lists),
        page.page_router(),
        health.health_router(lists, ready),
        trials.trials_router(lists),
        releases.releases_router(loader),
        traffic.traffic_router(),
    )
    return Part(APIRouter(routes=[route for router in routers for route in router.routes]), lifespan, ready)
