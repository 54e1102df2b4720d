"""A catalogue that follows the feeds in Redis, from a snapshot or from nothing."""

from collections.abc import Callable
from functools import partial

from matchtree_core.catalogue.catalogue import Catalogue
from matchtree_core.indexes.snapshot import Snapshot
from matchtree_core.registry.snapshot_files import Positions
from matchtree_core.schema.fields import now_ms
from matchtree_core.schema.records import BASKET_KINDS, ItemActivity
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.feeds import LONG_FEED_ENTRIES
from matchtree_core.storage.online.store import LiveStore
from matchtree_core.threads import free_singly, in_thread

_FEW_ADDED = 1000
"""Every request scores all the items that came since the snapshot. So more than this call for a new one."""
_FEW_DESCRIBED = 100_000
_FEW_CHOSEN = 300_000


class Follower:
    """Its caller runs one method at a time. Each may raise UnavailableError, and then has lost nothing."""

    def __init__(self, store: LiveStore, snapshot: Snapshot | None = None) -> None:
        positions = snapshot.record.positions if snapshot else {}
        self.snapshot = snapshot
        self.catalogue = snapshot.catalogue if snapshot else Catalogue()
        self._items = store.item_feed(positions.get(keys.ITEMS))
        self._activity = store.activity_feed(positions.get(keys.ACTIVITY))
        self._recent = {kind: store.recent_feed(kind) for kind in BASKET_KINDS}

    @property
    def positions(self) -> Positions:
        return {keys.ITEMS: self._items.position, keys.ACTIVITY: self._activity.position}

    @property
    def shares_base(self) -> bool:
        """Whether the catalogue's base is the snapshot's, and not this process's own."""
        base = self.catalogue.base or self.catalogue
        return self.snapshot is not None and base is self.snapshot.catalogue

    @property
    def has_outgrown_snapshot(self) -> bool:
        """Whether its changes slow it down, or a start from the snapshot may soon fall off a feed."""
        catalogue = self.catalogue
        return (
            not self.shares_base
            or catalogue.added_count > _FEW_ADDED
            or max(len(catalogue.described), len(catalogue.trials.changed)) > _FEW_DESCRIBED
            or len(catalogue.activity.changed) > _FEW_CHOSEN
            or max(self._items.entries_read, self._activity.entries_read) > LONG_FEED_ENTRIES // 2
        )

    async def scan(self) -> None:
        """Reads every record, as the first look at each feed would, with less in memory at once."""
        async for changes in self._activity.scan():
            await self.change(partial(Catalogue.with_activity, changes=[*changes.values()]))
        async for records in self._items.scan():
            await self.change(partial(Catalogue.with_items, records=[*records.values()]))

    async def follow_items(self) -> None:
        """Takes in the posted items, and the passing of time."""
        records = await self._items.poll()
        time = now_ms()

        def edit(catalogue: Catalogue) -> Catalogue:
            catalogue = catalogue.with_items(records, time).at(time)
            free_singly(records)
            return catalogue

        await self.change(edit)

    async def follow_activity(self) -> None:
        changes = await self._activity.poll()
        if changes and self._activity.was_scanned:  # As after a restore, which counts no erased user.
            changes += await in_thread(_gone, self.catalogue, changes)

        def edit(catalogue: Catalogue) -> Catalogue:
            catalogue = catalogue.with_activity(changes)
            free_singly(changes)
            return catalogue

        if changes:
            await self.change(edit)

    async def follow_recent(self) -> None:
        for kind, feed in self._recent.items():
            entries, anew = await feed.poll()
            if entries or anew:
                await self.change(partial(Catalogue.with_recent, kind=kind, entries=entries, anew=anew))

    async def catch_up(self) -> None:
        await self.follow_activity()
        await self.follow_recent()
        await self.follow_items()

    async def change(self, edit: Callable[[Catalogue], Catalogue]) -> None:
        self.catalogue = await in_thread(edit, self.catalogue)


def _gone(catalogue: Catalogue, records: list[ItemActivity]) -> list[ItemActivity]:
    """Returns an empty record for each item that has users or tags in the catalogue, and none here."""
    is_gone = catalogue.activity.rows.lengths + catalogue.given_tags.rows.lengths > 0
    is_gone[catalogue.known(record.item_id for record in records)] = False
    return [ItemActivity(item_id) for item_id in catalogue.items.ids_of(is_gone.nonzero()[0])]
