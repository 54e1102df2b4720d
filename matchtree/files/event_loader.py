"""Loading events. They stay columns, and come user by user, so that most histories are written once."""

import asyncio
from collections.abc import Callable, Iterator
from itertools import chain

import polars as pl

from matchtree.files import events
from matchtree.files.loader import ERASED, EXAMPLES, Loader, Write, most_in_a_batch
from matchtree.files.posted_events import as_logged, doubtful, posted_events
from matchtree.files.scratch import Batches
from matchtree.files.source import Source
from matchtree.files.times import TIME
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.events import Event
from matchtree_core.schema.fields import MAX_BATCH, now_ms
from matchtree_core.schema.records import RECENT_LINES_KEPT
from matchtree_core.schema.settings import Settings
from matchtree_core.schema.validation import checked
from matchtree_core.storage.eventlog.log import EventLog
from matchtree_core.storage.eventlog.table_writer import TableWriter
from matchtree_core.storage.online.store import LiveStore
from matchtree_core.storage.online.tombstones import erased_until

_BATCH_BYTES = 6_000_000


class EventLoader(Loader[pl.DataFrame]):
    _reads_what_it_stored = False

    def __init__(self, source: Source, on_batch: Callable[[int], None]) -> None:
        super().__init__(source, on_batch)
        self._first = source.events.schema.to_frame()
        # Events with no time keep roughly the file's order among users too, which training splits them by.
        self._arrival = now_ms() + pl.col("row").cast(pl.Int64) // MAX_BATCH

    def batches(self, settings: Settings) -> Iterator[pl.DataFrame]:
        for frame in chain(_newest_last(self.source.events), self._returns_of_whole_orders(settings)):
            valid = self._checked(frame)
            # The disk is checked before each batch, so none may need much of it.
            fitting = max(_BATCH_BYTES * len(valid) // (valid.estimated_size("b") + 1), 1)
            by_user = valid.sort(pl.col("user_id").hash(), "timestamp", maintain_order=True)
            yield from by_user.iter_slices(min(int(fitting), most_in_a_batch(settings)))

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        places = doubtful(frame).arg_true()
        rejected = []
        for place, fields in zip(places, posted_events(frame[places]), strict=True):
            try:
                checked(Event, fields)
            except InvalidInputError as error:
                self._mark(frame["rows"][place].to_list(), problem=str(error))
                rejected.append(place)
        return frame.remove(pl.int_range(pl.len()).is_in(rejected)) if rejected else frame

    def _returns_of_whole_orders(self, settings: Settings) -> Iterator[pl.DataFrame]:
        """A refund that names only an order returns its lines, which this file or the log may hold."""
        refunds = events.whole_refunds(self.source.rows)
        if not refunds.height:
            return
        returns = events.returns_for(refunds, self.source.events.scan())
        yield self._after_the_last_row(returns)
        refunds = refunds.join(returns, on="order_id", how="anti")
        if refunds.height:
            logged = EventLog(settings).events(where=pl.col("order_id").is_in(refunds["order_id"].to_list()))
            returns = events.returns_for(refunds, logged.lazy())
            yield self._after_the_last_row(returns)
            refunds = refunds.join(returns, on="order_id", how="anti")
        for rows in refunds["rows"].to_list():
            self._mark(rows, left_out="refunds of orders that are not known")

    def _after_the_last_row(self, returns: pl.DataFrame) -> pl.DataFrame:
        row = pl.lit(self.source.table.batches.height, pl.get_index_type())
        return pl.concat(
            [self.source.events.schema.to_frame(), returns.with_columns(row=row)], how="diagonal"
        )

    async def _changes(self, batch: pl.DataFrame, store: LiveStore) -> pl.DataFrame:
        """A row with no time cannot show that it came after its user's erasure."""
        erased = await erased_until(store.redis, batch["user_id"].unique())
        if not erased:
            return batch
        until = pl.col("user_id").replace_strict(erased, default=-1)
        is_erased = pl.col("timestamp").dt.epoch("ms").fill_null(0) <= until
        for rows in batch.filter(is_erased)["rows"].to_list():
            self._mark(rows, left_out=ERASED)
        return batch.remove(is_erased)

    async def _prepare(self, batch: pl.DataFrame, store: LiveStore, settings: Settings) -> Write:
        records = await asyncio.to_thread(as_logged, batch, self._arrival)
        await store.claim_format()
        write = await TableWriter(store.redis, settings).prepare(records)

        async def write_and_count() -> None:
            self.stored_before += len(records) - await write()

        return write_and_count

    def _count(self, batch: pl.DataFrame) -> None:
        self._rows_done += int(batch["rows"].list.len().sum())
        self.records += len(batch)
        in_order = batch.sort("row", maintain_order=True)
        self.types.update(dict(in_order.group_by("type", maintain_order=True).len().rows()))
        self._first = pl.concat([self._first, in_order.head(EXAMPLES)]).sort("row", maintain_order=True)
        self._first = self._first.head(EXAMPLES)
        self.first_records = [Event(**fields) for fields in posted_events(self._first)]


def _newest_last(by_user: Batches) -> Iterator[pl.DataFrame]:
    """Holds the newest events back, since lists take the lines that arrive last for what is happening now."""
    time = pl.col("timestamp")
    if len(by_user.files) == 1:
        yield from by_user
        return
    since = by_user.scan().select(time).top_k(RECENT_LINES_KEPT, by=time).min().collect().item()
    is_newest = (time > pl.lit(since, TIME)).fill_null(False)
    yield from (frame.remove(is_newest) for frame in by_user)
    yield by_user.scan().filter(is_newest).collect()
