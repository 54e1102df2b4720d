"""The catalogue as it is now, with a pipeline over it for each loaded model version.

All rebuilding happens on threads and ends in one assignment. A request takes its pipeline once, so it
sees one version and one catalogue throughout.

Filters, trend and new items follow each change. The categories at inner nodes, the rarity of words and
categories, and the day from which ages count wait for the next base.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes import Indexes
from matchtree_core.indexes.popular import PopularIndex
from matchtree_core.indexes.snapshot import Snapshot
from matchtree_core.live.follower import Follower
from matchtree_core.models.version import Version
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.online.store import LiveStore
from matchtree_core.threads import KEEPING_UP, behind_requests, in_thread
from matchtree_service.memory import release
from matchtree_service.snapshots import Snapshots

logger = logging.getLogger(__name__)

_REBUILD_REST = 10
"""A base of this process's own is rebuilt once this many times the last rebuild's length has passed."""

_ByVersion = dict[str | None, Pipeline]
"""The pipeline with no model is always there, under None."""


class LiveCatalogue:
    """Follows the feeds in Redis. Without `snapshots` it keeps a catalogue of its own, however large."""

    def __init__(self, settings: Settings, store: LiveStore, snapshots: Snapshots | None = None) -> None:
        self.models: dict[str, Version] = {}
        self.is_stale = False
        """Whether Redis is away or has lost data, so that the items stay as they last were."""
        self._settings = settings
        self._store = store
        self._snapshots = snapshots
        self._follower = Follower(store)
        self._begun = False
        self._why_unread: str | None = "The catalogue has not been read yet."
        self._changing = asyncio.Lock()
        self._rebuild_at = 0.0
        empty = Indexes.of(PopularIndex.of(Catalogue()), Version())
        self._pipelines: _ByVersion = {None: self._pipeline_of(empty)}

    def pipeline(self, version: str | None = None) -> Pipeline:
        """Raises UnavailableError until the catalogue has been read once."""
        if self._why_unread:
            raise UnavailableError(self._why_unread)
        pipelines = self._pipelines
        return pipelines.get(version, pipelines[None])

    @property
    def catalogue(self) -> Catalogue:
        return self.pipeline().indexes.catalogue

    @property
    def is_large(self) -> bool:
        return self._begun and self._follower.catalogue.size >= self._settings.snapshot_items

    async def begin(self) -> None:
        """Starts from a snapshot where the catalogue is large. Otherwise the feeds begin with a scan."""
        if self._begun:
            return
        try:
            await self._store.require_whole()
            if self._snapshots:
                snapshot = await self._snapshots.newest(self.models)
                if not snapshot and await self._store.count_items() >= self._settings.snapshot_items:
                    snapshot = await self._snapshots.obtain(self.models, urgent=True)
                if snapshot:
                    await self._adopt(snapshot)
            self._begun = True
        except UnavailableError as error:
            self._why_unread = str(error)

    async def catch_up(self) -> None:
        await self.begin()
        await self.follow_activity()
        await self.follow_items()
        await self.follow_recent()

    async def follow_items(self) -> None:
        """Takes in the items' changes, and then makes a new base of all changes if that is due."""
        try:
            if await self._follow(Follower.catch_up if self._why_unread else Follower.follow_items):
                await self._rebuild_if_due()
                self._why_unread = None
                self.is_stale = False
        except UnavailableError as error:
            self._why_unread = self._why_unread and str(error)
            self.is_stale = True

    async def follow_activity(self) -> None:
        with suppress(UnavailableError), self._behind_requests():
            await self._follow(Follower.follow_activity)

    async def follow_recent(self) -> None:
        with suppress(UnavailableError), self._behind_requests():
            await self._follow(Follower.follow_recent)

    async def follow_snapshots(self) -> None:
        """Moves on to a newer snapshot, or has one built when that is due."""
        if self._snapshots and self.is_large and not self.is_stale:
            with suppress(UnavailableError), self._behind_requests():
                if snapshot := await self._snapshots.newest(self.models, self._snapshot_name):
                    await self._adopt(snapshot)
                else:
                    self._snapshots.renew_if_due(self._follower, self.models)

    async def add(self, version: str, models: Version, prepare: Callable[[Pipeline], Pipeline]) -> None:
        """Gives the version a pipeline, which first passes through `prepare` on a thread."""
        if not (indexes := await self._stored_indexes(version, models)):
            with behind_requests(None):  # It holds up the catalogue's changes.
                indexes = await self._own_indexes(version, models)
        pipeline = await in_thread(prepare, self._pipeline_of(indexes))
        pipeline = await in_thread(pipeline.following, self._popular)
        async with self._changing:
            pipeline = await asyncio.to_thread(pipeline.following, self._popular)
            self._pipelines = self._pipelines | {version: pipeline}
            self.models[version] = models

    async def keep_only(self, versions: Collection[str | None]) -> None:
        """Drops every other version's pipeline, and gives its memory back."""
        if unused := self.models.keys() - versions:
            async with self._changing:
                retired: list[object] = [self._pipelines, *map(self.models.pop, unused)]
                self._pipelines = {name: each for name, each in self._pipelines.items() if name not in unused}
            await release(retired)

    def snapshot_holds(self, version: str) -> bool:
        snapshot = self._follower.snapshot
        return snapshot is not None and version in snapshot.record.versions

    @property
    def _popular(self) -> PopularIndex:
        return self._pipelines[None].indexes.popular

    @property
    def _snapshot_name(self) -> str:
        return self._follower.snapshot.record.name if self._follower.snapshot else ""

    def _behind_requests(self) -> AbstractContextManager[None]:
        return behind_requests(KEEPING_UP if self.is_large else None)

    def _pipeline_of(self, indexes: Indexes) -> Pipeline:
        settings = self._settings
        return Pipeline(
            indexes, settings.beam, impression_types=settings.impression_types, language=settings.language
        )

    async def _follow(self, step: Callable[[Follower], Awaitable[None]]) -> bool:
        async with self._changing:
            if self._begun:
                await step(self._follower)
                await self._index()
            return self._begun

    async def _index(self) -> None:
        """Brings the pipelines up to the follower. That keeps its catalogue if this fails."""
        if self._follower.catalogue is not self._popular.catalogue:
            self._pipelines = await in_thread(_following, self._pipelines, self._follower.catalogue)

    async def _rebuild_if_due(self) -> None:
        """Merges the changes, which holds up later ones. So a large catalogue leaves that to a snapshot."""
        async with self._changing:
            follower = self._follower
            if (
                time.monotonic() < self._rebuild_at
                or follower.shares_base
                or not follower.catalogue.has_changes
            ):
                return
            began = time.monotonic()
            if not (self.is_large and self._snapshots and self._snapshots.are_built):
                await follower.change(Catalogue.merged)
            await asyncio.to_thread(follower.catalogue.search_words.prepare, self._settings.language)
            await self._index()
            self._rebuild_at = time.monotonic() + _REBUILD_REST * (time.monotonic() - began)

    async def _adopt(self, snapshot: Snapshot) -> None:
        """Moves every loaded version over to the snapshot, once it has all the changes since."""

        def stored(pipelines: _ByVersion) -> _ByVersion:
            indexes = {name: snapshot.indexes(name, models) for name, models in self.models.items()}
            moved: _ByVersion = {name: replace(pipelines[name], indexes=indexes[name]) for name in indexes}
            return moved | {None: self._pipeline_of(Indexes.of(snapshot.popular, Version()))}

        follower = Follower(self._store, snapshot)
        pipelines = await in_thread(stored, self._pipelines)
        await follower.catch_up()
        pipelines = await in_thread(_following, pipelines, follower.catalogue)
        async with self._changing:
            with behind_requests(None):  # It holds up the catalogue's changes.
                await follower.catch_up()
            pipelines = await asyncio.to_thread(_following, pipelines, follower.catalogue)
            retired: list[object] = [self._follower, self._pipelines]
            self._follower = follower
            self._pipelines = pipelines
        await release(retired)
        logger.info("Now sharing the catalogue's snapshot %s.", snapshot.record.name)

    async def _stored_indexes(self, version: str, models: Version) -> Indexes | None:
        """Takes the indexes from a snapshot, which is built for the version if there is none."""
        snapshot = self._follower.snapshot
        if not (snapshot and self.snapshot_holds(version)):
            if not (self._snapshots and self.is_large):
                return None
            wanted = [*self.models, version]
            snapshot = await self._snapshots.obtain(wanted, self._snapshot_name, urgent=not self.models)
            if not snapshot:
                return None
            await self._adopt(snapshot)
        return await in_thread(snapshot.indexes, version, models)

    async def _own_indexes(self, version: str, models: Version) -> Indexes:
        """Builds the indexes here. The model may know items that the feeds have not brought."""
        await self.follow_activity()
        await self.follow_items()
        async with self._changing:
            await self._follower.change(
                lambda now: now.with_ids(models.items_missing_from(now.items)).merged()
            )
            await self._index()
        return await asyncio.to_thread(Indexes.of, self._popular, models, version)


def _following(pipelines: _ByVersion, catalogue: Catalogue) -> _ByVersion:
    popular = pipelines[None].indexes.popular.following(catalogue)
    return {version: pipeline.following(popular) for version, pipeline in pipelines.items()}
