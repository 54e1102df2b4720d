"""Background jobs: how they repeat, and how every server checks and mends its storage."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from matchtree_core.http import problems
from matchtree_core.schema.errors import LeaseHeldError, MatchtreeError, NewerFormatError, UnavailableError
from matchtree_core.schema.problems import Problem
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.blobs.folder import require_disk_room
from matchtree_core.storage.eventlog.manifests import LogFolder, LogManifest
from matchtree_core.storage.migrations.upgrade import migrate
from matchtree_core.storage.online import keys
from matchtree_core.storage.online.built_in_server import built_in_url
from matchtree_core.storage.online.commands import OlderFormatError
from matchtree_core.storage.online.health import LOG_BEHIND, READ_MARKS, server_problems
from matchtree_core.storage.online.store import LiveStore

logger = logging.getLogger(__name__)

CHECK_EVERY_S = 1.0
_LONGEST_REST_S = 0.8
_AFTER_FAILURE_S = 3
_RESTORE_AGAIN_S = 10
_NEW_LOG_AFTER_S = 10
"""Whoever has removed the log may be about to put a backup in its place."""


@asynccontextmanager
async def storage_checks(
    settings: Settings, store: LiveStore, restore_after_s: float = 0
) -> AsyncIterator[None]:
    """Checks Redis, the log and the disk as the block begins, and again and again until it ends."""
    checks = _StorageChecks(settings, store, restore_after_s)
    store.look_at_log = checks.read_log
    await checks.check_log()
    await checks.check_redis()
    await checks.check_disk()
    pauses = {
        checks.check_log: CHECK_EVERY_S * (10 if settings.data_url else 1),  # A bucket bills each look.
        checks.check_redis: CHECK_EVERY_S,
        checks.check_disk: CHECK_EVERY_S,
        checks.restore_if_due: CHECK_EVERY_S / 5,
    }
    stopping = asyncio.Event()
    jobs = [asyncio.create_task(repeat(job, stopping, pause)) for job, pause in pauses.items()]
    try:
        yield
    finally:
        stopping.set()
        checks.stopping.set()
        await asyncio.gather(*jobs)


class _StorageChecks:
    def __init__(self, settings: Settings, store: LiveStore, restore_after_s: float) -> None:
        self.stopping = threading.Event()
        self._settings = settings
        self._store = store
        self._log = LogFolder(settings)
        self._restore_after_s = restore_after_s
        self._restore_at = time.monotonic() + restore_after_s
        self._last_log_id = ""
        self._log_seen_at = time.monotonic()

    async def check_log(self) -> None:
        replies = None
        with suppress(UnavailableError):
            replies = await self._store.redis.run([("GET", keys.LOG_ID), *READ_MARKS])
        manifest = await self.read_log()
        if not (manifest and replies):
            return
        log_id, *marks = replies
        if log_id in (None, manifest.log_id.encode()):
            problems.report("gap", *[LOG_BEHIND] if manifest.is_behind(marks) else [])
            return
        message = f"The event log that this Redis feeds is not in {self._log.root}."
        advice = "Put it back, or set MATCHTREE_DATA_DIR or MATCHTREE_DATA_URL to its place."
        problems.report("gap", Problem("log_missing", f"{message} {advice}"))
        if not manifest.number and time.monotonic() >= self._log_seen_at + _NEW_LOG_AFTER_S:
            await asyncio.to_thread(self._begin_log_again, log_id.decode())

    async def read_log(self) -> LogManifest | None:
        try:
            manifest = await asyncio.to_thread(self._log.manifest)
            self._store.logged = manifest.logged()
            if manifest.number:
                self._last_log_id = manifest.log_id
                self._log_seen_at = time.monotonic()
            problems.report("log")
            return manifest
        except OlderFormatError:
            await self._migrate("log")
        except MatchtreeError as error:
            problems.report("log", Problem("log_unreadable", str(error)))
        return None

    async def check_redis(self) -> None:
        store = self._store
        try:
            try:
                await store.ping()
                problems.report("format")
            except OlderFormatError:
                await self._migrate("format")
            problems.report("server", *await server_problems(store.redis))
            problems.report("data", *await store.data_problems())
            problems.report("redis")
        except UnavailableError as error:  # What was last known of its data and settings stands.
            is_newer = isinstance(error.__cause__, NewerFormatError)
            problems.report("redis", Problem("redis_unavailable", str(error), unready=is_newer))

    async def check_disk(self) -> None:
        try:
            await asyncio.to_thread(require_disk_room, self._settings)
            problems.report("disk")
        except UnavailableError as error:
            problems.report("disk", Problem("disk_full", f"{error} Writes get 503 until there is room."))

    async def restore_if_due(self) -> None:
        if self._store.is_whole:
            self._restore_at = time.monotonic() + self._restore_after_s
            problems.report("restore")
        elif time.monotonic() >= self._restore_at:
            try:
                await asyncio.to_thread(self._restore)
                await self.check_redis()
            except LeaseHeldError:  # Another process is at it.
                self._restore_at = time.monotonic() + CHECK_EVERY_S
            except MatchtreeError as error:
                self._restore_at = time.monotonic() + _RESTORE_AGAIN_S
                problems.report("restore", Problem("restore_failed", f"Restoring Redis failed: {error}"))

    def _begin_log_again(self, log_id: str) -> None:
        """Leaves an empty log for the refill, if the folder is surely the right one for this Redis."""
        if log_id == self._last_log_id or built_in_url(self._settings):
            from matchtree_core.storage.eventlog.segments import LogFiles  # It brings in Polars.

            with suppress(MatchtreeError):  # Another process came first, or this one may only read.
                LogFiles(self._settings).commit(LogManifest(log_id=log_id))

    def _restore(self) -> None:
        # It brings in Polars, which a server that only answers lists does without until now.
        from matchtree_core.storage.eventlog.restore import restore_if_lost

        restore_if_lost(self._settings, self.stopping)

    async def _migrate(self, check: str) -> None:
        """Old data may turn up after the start: Redis was down then, or a backup has been put back."""
        try:
            await asyncio.to_thread(migrate, self._settings)
        except MatchtreeError as error:
            problems.report(check, Problem("migration_failed", f"Migrating failed: {error}", unready=True))


async def repeat(
    job: Callable[[], Awaitable[None]], stopping: asyncio.Event, pause: float, rest: float = 0
) -> None:
    """Runs a job until told to stop. `rest` lengthens each pause by a multiple of the job's own time."""
    while not stopping.is_set():
        started = time.monotonic()
        try:
            await job()
            longer = min(rest * (time.monotonic() - started), _LONGEST_REST_S)
        except Exception:
            logger.exception("A background job failed, and will run again.")
            longer = _AFTER_FAILURE_S
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), pause + longer)
