"""Checking a file's records as posted ones are checked, and storing them. It needs no running server."""

import asyncio
import gc
import os
import signal
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sized
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from matchtree.files.cells import NULL, guarded
from matchtree.files.source import Source
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.fields import MAX_BATCH, MAX_MAP_KEYS, now_ms
from matchtree_core.schema.items import ItemRow
from matchtree_core.schema.settings import Settings
from matchtree_core.schema.users import UserChange
from matchtree_core.schema.validation import checked
from matchtree_core.storage.eventlog.archive import catch_up
from matchtree_core.storage.eventlog.restore import restore_if_lost
from matchtree_core.storage.online.connection import BacklogFullError
from matchtree_core.storage.online.store import LiveStore
from matchtree_core.storage.online.tombstones import erased_until
from matchtree_core.threads import OBJECTS_OF_LARGE_WORK, few_collections, stop_with_parent

Batch = TypeVar("Batch", bound=Sized)
Write = Callable[[], Awaitable[object]]
_Records = list[tuple[list[int], Any]]
"""Items or users, each with the rows that it comes from."""

ERASED = "rows of erased users"
EXAMPLES = 5
_VERDICTS = {"row": pl.get_index_type(), "problem": pl.String, "left_out": pl.String}
_USERS_AT_ONCE = 200
_REJECTS_HEADER = b"line,reason"


class Loader(ABC, Generic[Batch]):
    """Takes one source through `rehearse` or `load`, and counts what became of its rows."""

    _reads_what_it_stored = True
    """Whether `_changes` must wait until the batch before is stored."""

    def __init__(self, source: Source, on_batch: Callable[[int], None]) -> None:
        """`on_batch` gets the number of rows done so far, before each batch is stored."""
        self.source = source
        self.records = 0
        self.stored_before = 0
        self.unavailable = 0
        self.out_of_date = 0
        self.types: Counter[str] = Counter()
        self.first_records: list[Any] = []
        self._on_batch = on_batch
        self._rows_done = 0
        self._verdicts: list[tuple[int, str | None, str | None]] = []

    @property
    def rows(self) -> pl.LazyFrame:
        """The source's rows, with those that were rejected or left out since."""
        if not self._verdicts:
            return self.source.rows
        verdicts = pl.LazyFrame(self._verdicts, _VERDICTS, orient="row").unique("row")
        return self.source.rows.update(verdicts, on="row")

    @property
    def rejected(self) -> pl.LazyFrame:
        return self.rows.filter(pl.col("problem").is_not_null(), pl.col("left_out").is_null())

    def rehearse(self, settings: Settings) -> None:
        with few_collections():
            for batch in self.batches(settings):
                self._on_batch(self._rows_done)
                self._count(batch)

    def load(self, settings: Settings) -> None:
        restore_if_lost(settings)
        # Its process starts on first use, which a small file never comes to. A thread would share the GIL.
        archiver = ProcessPoolExecutor(1, get_context("spawn"), _prepare_archiver)
        with few_collections(), archiver:
            asyncio.run(self._load(settings, archiver))
        catch_up(settings)

    @abstractmethod
    def batches(self, settings: Settings) -> Iterator[Batch]:
        """Yields what passes the checks, and marks the other rows."""

    @abstractmethod
    async def _changes(self, batch: Batch, store: LiveStore) -> Batch:
        """Gives what is to be stored of a batch, in view of what is stored."""

    @abstractmethod
    async def _prepare(self, batch: Batch, store: LiveStore, settings: Settings) -> Write:
        """Gives what stores the batch, once the one before it is stored."""

    @abstractmethod
    def _count(self, batch: Batch) -> None: ...

    async def _load(self, settings: Settings, archiver: Executor) -> None:
        """While one batch is stored, the next is prepared, and earlier ones move into the log."""
        # Each thread keeps the most memory that it has used.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        archive = partial(_archive, archiver, settings)
        batches = self.batches(settings)
        unlogged = 0
        storing = asyncio.create_task(asyncio.sleep(0))
        archiving: Awaitable[object] = storing
        async with LiveStore(settings) as store:
            try:
                while (batch := await asyncio.to_thread(next, batches, None)) is not None:
                    if self._reads_what_it_stored:
                        await storing
                    batch = await self._changes(batch, store)
                    self._on_batch(self._rows_done)
                    self._count(batch)
                    if not len(batch):
                        continue
                    write = await self._prepare(batch, store, settings)
                    await storing
                    unlogged += len(batch)
                    if 2 * unlogged > settings.max_backlog:
                        await archiving
                        archiving = archive()
                        unlogged = len(batch)
                    storing = asyncio.create_task(_with_room(write, archive))
                await storing
                await archiving
            finally:
                storing.cancel()
                await asyncio.gather(storing, return_exceptions=True)

    def _mark(self, rows: list[int], problem: str | None = None, left_out: str | None = None) -> None:
        self._verdicts.extend((row, problem and sys.intern(problem), left_out) for row in rows)

    def write_rejects(self, path: Path) -> None:
        """Writes the rejected rows as a CSV file that can be mended, and imported in its turn."""
        table = self.source.table
        rejected = self.rejected.select("row", reason="problem").collect()
        if not rejected.height:
            return
        header = pl.DataFrame([["line", "reason", *table.names[: table.width]]], orient="row")
        cells = [pl.col("reason"), *(pl.col(str(place)).replace(NULL, None) for place in range(table.width))]
        start = 0
        with path.open("wb") as file:
            header.select(guarded(pl.all().replace("", None)).name.keep()).write_csv(
                file, include_header=False
            )
            for frame in table.batches:
                rows = frame.with_row_index("row", start).join(rejected, on="row", maintain_order="left")
                rows.select("line", *(guarded(each).name.keep() for each in cells)).write_csv(
                    file, include_header=False
                )
                start += frame.height


class RecordLoader(Loader[_Records]):
    """Loads items or users."""

    def __init__(self, source: Source, on_batch: Callable[[int], None], new_items_only: bool = False) -> None:
        super().__init__(source, on_batch)
        self._holds_items = source.kind == "items"
        self._new_items_only = new_items_only

    def batches(self, settings: Settings) -> Iterator[_Records]:
        records = self.source.records()
        while some := list(islice(records, min(MAX_BATCH, most_in_a_batch(settings)))):
            valid: _Records = []
            for rows, fields in some:
                try:
                    valid.append((rows, checked(ItemRow if self._holds_items else UserChange, fields)))
                except InvalidInputError as error:
                    self._mark(rows, problem=str(error))
            yield valid

    async def _changes(self, batch: _Records, store: LiveStore) -> _Records:
        return await (self._item_changes if self._holds_items else self._user_changes)(batch, store)

    async def _prepare(self, batch: _Records, store: LiveStore, settings: Settings) -> Write:
        upsert = store.upsert_items if self._holds_items else store.upsert_users
        return partial(upsert, [each for _, each in batch])

    def _count(self, batch: _Records) -> None:
        self._rows_done += sum(len(rows) for rows, _ in batch)
        self.records += len(batch)
        self.first_records += [record for _, record in batch[: EXAMPLES - len(self.first_records)]]
        if self._holds_items:
            self.unavailable += sum(item.available is False for _, item in batch)
            now = now_ms()
            self.out_of_date += sum(
                not (item.published or 0) <= now < (item.expires or now + 1) for _, item in batch
            )

    async def _item_changes(self, batch: _Records, store: LiveStore) -> _Records:
        """A row changes only what its cells give, so only a title or availability revives a deleted item."""
        stored = await store.read_items([item.item_id for _, item in batch])
        changes = []
        for rows, item in batch:
            before = stored.get(item.item_id)
            if before and self._new_items_only:
                self._mark(rows, left_out="items that are stored already")
            elif item.deleted:
                stored.pop(item.item_id, None)
                changes.append((rows, item))
            elif before and before.deleted and not item.title and item.available is None:
                self._mark(rows, left_out="deleted items, which only a title or availability brings back")
            elif self._keep_other_keys(rows, item, before.as_posted() if before else {}):
                changes.append((rows, item))
        return changes

    async def _user_changes(self, batch: _Records, store: LiveStore) -> _Records:
        """Labels have no time, so an erased user gets them only once they have come back."""
        erased = await erased_until(store.redis, (user.user_id for _, user in batch))
        changes = []
        for start in range(0, len(batch), _USERS_AT_ONCE):
            some = batch[start : start + _USERS_AT_ONCE]
            stored = await asyncio.gather(*(store.read_user(user.user_id) for _, user in some))
            for (rows, user), before in zip(some, stored, strict=True):
                if user.user_id in erased and not (before.item_ids or before.labels):
                    self._mark(rows, left_out=ERASED)
                elif self._keep_other_keys(rows, user, {"labels": before.labels}):
                    changes.append((rows, user))
        return changes

    def _keep_other_keys(self, rows: list[int], change: Any, stored: Mapping[str, Any]) -> bool:
        """Adds the stored labels and numbers to those that have a column each, and says whether they fit."""
        for name in ("labels", "numbers"):
            if stored.get(name) and getattr(change, name) and name not in self.source.chosen:
                kept = {key: list(each) if name == "labels" else each for key, each in stored[name].items()}
                setattr(change, name, kept | getattr(change, name))
                if len(getattr(change, name)) > MAX_MAP_KEYS:
                    self._mark(
                        rows, problem=f"{name}: with those that are stored, there are over {MAX_MAP_KEYS}"
                    )
                    return False
        return True


def most_in_a_batch(settings: Settings) -> int:
    """Half the backlog moves into the log while the other half fills, so an import never fills it."""
    return max(settings.max_backlog // 2, 1)


def _archive(archiver: Executor, settings: Settings) -> Awaitable[object]:
    # Ctrl-C reaches the archiver's process too, and the parent decides. That process inherits this mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return asyncio.wrap_future(archiver.submit(catch_up, settings))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


async def _with_room(write: Write, archive: Callable[[], Awaitable[object]]) -> None:
    """Writes, and moves records into the log for as long as too many wait."""
    while True:
        with suppress(BacklogFullError):
            await write()
            return
        await archive()


def _prepare_archiver() -> None:
    gc.set_threshold(OBJECTS_OF_LARGE_WORK)
    stop_with_parent()


def rejects_path(source: Path, given: Path | None) -> Path:
    """Chooses where rejected rows go. Only an earlier rejects file is ever replaced."""
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    path = given or folder / f"{source.name[-60:]}.rejects.csv"
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InvalidInputError(f"--rejects: {path.parent} is not a folder that can be written to.")
    if path.exists() and (path.samefile(source) or not _holds_rejects(path)):
        raise InvalidInputError(f"Rejected rows would overwrite {path}. Choose another file with --rejects.")
    return path


def _holds_rejects(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_REJECTS_HEADER)) in (_REJECTS_HEADER, b"")
