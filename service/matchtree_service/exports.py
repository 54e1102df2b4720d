"""Lists and audiences in bulk, as the targeting API would give them now."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from matchtree_core.pipeline.audience import Member, ScoredUsers, UserIndex
from matchtree_core.pipeline.pipeline import NO_HISTORY
from matchtree_core.pipeline.queries import AudienceQuery, Query
from matchtree_core.pipeline.rules.base import unknown_names
from matchtree_core.schema.errors import DamagedModelError, NotFoundError
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_core.search.plain import NOTHING_FOUND, Found
from matchtree_core.storage.eventlog.restore import restore_if_lost
from matchtree_core.storage.online.activity import fold_all
from matchtree_core.storage.online.connection import sync_client
from matchtree_core.storage.online.store import LiveStore
from matchtree_core.storage.online.user_lists import all_users
from matchtree_service.audiences import best_present
from matchtree_service.batching import is_costly
from matchtree_service.live_catalogue import LiveCatalogue
from matchtree_service.model_loader import ModelLoader

USERS_AT_ONCE = 1024
_LISTS_AT_ONCE = 32
"""On a CPU, lists that take each stage together find its code in the cache."""
COLUMNS = pl.Schema(
    {
        "user_id": pl.String,
        "rank": pl.Int32,
        "item_id": pl.String,
        "score": pl.Float32,
        "source": pl.String,
        "model_version": pl.String,
    }
)
AUDIENCE_COLUMNS = pl.Schema(
    {"item_id": pl.String, "rank": pl.Int32, "user_id": pl.String, "score": pl.Float32}
)
_SPARE = 1000
"""Users kept for each item beyond `k`, in place of any who are erased during the export."""


class Bulk:
    """Every user's list. It takes the models and the catalogue once, so all come from one state of both."""

    def __init__(self, settings: Settings, query: Query) -> None:
        self._settings = settings
        self._query = query
        self._loader = serving_now(settings)
        self.rows = 0
        self.users = 0
        self.notes = unknown_names(query.rules(), self._loader.live.catalogue)

    def pages(self, progress: Callable[[int], None]) -> Iterator[pl.DataFrame]:
        """Yields at least one frame, in order of user id and rank. `progress` hears of the rows so far."""
        yield COLUMNS.to_frame()
        for users in all_users(self._settings, USERS_AT_ONCE):
            by_version: dict[str | None, dict[str, UserRecord]] = defaultdict(dict)
            for user_id, user in users.items():
                by_version[self._loader.routing.version_for(user_id, self._query.scenario)][user_id] = user
            page = pl.concat(map(self._rows, by_version.values()))
            yield page.sort("user_id", "rank")
            self.rows += len(page)
            self.users += page["user_id"].n_unique()
            progress(self.rows)

    def _rows(self, users: dict[str, UserRecord]) -> pl.DataFrame:
        """Returns the lists of some users whom one version serves."""
        pipeline = self._loader.current(next(iter(users)), self._query.scenario)
        queries = [(self._query, user) for user in users.values()]
        size = self._settings.batch_limit or _LISTS_AT_ONCE
        if is_costly(self._query, self._query.rules(), NO_HISTORY):
            size = 1
        lists: list[Found] = []
        sources: list[str] = []
        for start in range(0, len(queries), size):
            for answer in pipeline.run_many(queries[start : start + size]):
                lists.append(Found(answer.items, answer.scores))
                sources += answer.sources
        lengths = [len(each.items) for each in lists]
        items, scores = NOTHING_FOUND.joined(*lists)
        columns = {
            "user_id": _repeated(list(users), lengths),
            "rank": np.concatenate([np.arange(1, length + 1) for length in lengths]),
            "item_id": pipeline.indexes.catalogue.items.ids_of(items),
            "score": scores,
            "source": sources,
        }
        rows = pl.DataFrame(columns, {name: COLUMNS[name] for name in columns})
        return rows.with_columns(model_version=pl.lit(pipeline.indexes.version))


class BulkAudiences:
    """Some items' audiences, of any length. It holds one page of users at a time, and the best so far."""

    def __init__(self, settings: Settings, queries: Sequence[AudienceQuery]) -> None:
        self._settings = settings
        self._queries = queries
        self._pipeline = serving_now(settings).current()
        self.rows = 0
        self.notes: list[str] = []
        for query in queries:
            if not self._pipeline.indexes.catalogue.lists(query.item_id):
                raise NotFoundError(f"There is no item {query.item_id!r}.")

    def frames(self, progress: Callable[[int], None]) -> Iterator[pl.DataFrame]:
        """Yields a frame for each query. `progress` hears of the users read so far."""
        for query, users in zip(self._queries, self._best(progress), strict=True):
            members = asyncio.run(self._present(users, query.k))
            self.rows += len(members)
            self.notes += [f"{query.item_id}: {note}" for note in users.notes_for(members, query.k)]
            rows = [(query.item_id, rank, *member) for rank, member in enumerate(members, 1)]
            yield pl.DataFrame(rows, AUDIENCE_COLUMNS, orient="row")

    def _best(self, progress: Callable[[int], None]) -> list[ScoredUsers]:
        index = UserIndex.of(self._pipeline, [])
        kept = [[index.scored(query)] for query in self._queries]
        read = 0
        for page in all_users(self._settings, USERS_AT_ONCE):
            index = UserIndex.of(self._pipeline, [page], index.softmax)
            for query, parts in zip(self._queries, kept, strict=True):
                parts.append(index.scored(query))
                if len(parts) * USERS_AT_ONCE > query.k + _SPARE:
                    parts[:] = [ScoredUsers.best_of(parts, query.k + _SPARE)]
            read += len(page)
            progress(read)
        return [
            ScoredUsers.best_of(parts, each.k + _SPARE)
            for each, parts in zip(self._queries, kept, strict=True)
        ]

    async def _present(self, users: ScoredUsers, k: int) -> list[Member]:
        async with LiveStore(self._settings) as store:
            return await best_present(users, k, store)


def serving_now(settings: Settings) -> ModelLoader:
    """Returns what a server that started now would hold. It must have an active model."""
    restore_if_lost(settings)
    # With no feature server running, recent events may not be in the items' counts yet.
    with sync_client(settings) as client:
        fold_all(client)
    loader = asyncio.run(_caught_up(settings))
    for version, error in loader.load_errors.items():
        raise DamagedModelError(f"Model {version} should serve, but was not loaded: {error}")
    if not loader.routing.active:
        raise NotFoundError("No model is active. Run `matchtree train`.")
    return loader


async def _caught_up(settings: Settings) -> ModelLoader:
    async with LiveStore(settings) as store:
        loader = ModelLoader(settings, LiveCatalogue(settings, store))
        loader.registry.routing()  # A server goes on past a damaged record, and an export must not.
        await loader.catch_up()
        return loader


def _repeated(texts: Sequence[str], counts: Sequence[int]) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).gather(np.arange(len(texts)).repeat(counts))
