"""Decides where a request's pipeline runs, and with which others.

Every request is answered by `Pipeline.run_many`. On a device its batch is the requests that arrived during
the one before. Light requests run on the event loop, with the others that are under way. Any other request
has a thread to itself.
"""

import asyncio
import logging
import time
import traceback
import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from matchtree_core.http import problems
from matchtree_core.http.metrics import BATCH_SIZES
from matchtree_core.indexes.filters import RULES_KEPT
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query, SearchQuery, TagsQuery, TogetherQuery
from matchtree_core.pipeline.rules.base import Rule
from matchtree_core.pipeline.shaping import Answer
from matchtree_core.schema.errors import MatchtreeError
from matchtree_core.schema.problems import Problem
from matchtree_core.schema.records import UserRecord

logger = logging.getLogger(__name__)

RETRY_DEVICE_AFTER_S = 30
_MOST_ENTRIES = 2000
"""Of a query's lists and its user's history together."""
_ENTRIES_A_GIVEN_ITEM = 200
_MOST_TAG_TEXT = 1000
_MOST_ON_LOOP = 32
"""Light requests pass each stage together, which keeps the processor's caches warm."""
_LONGEST_WAIT_S = 0.003


def is_costly(query: Query, rules: Sequence[Rule[Any]], stored: UserRecord) -> bool:
    """Says whether a request may take so long, or so much memory, that no other should wait for it."""
    if query.explain or query.why_not:
        return True
    if isinstance(query, SearchQuery):  # A common word is in much of the catalogue.
        return True
    if isinstance(query, TogetherQuery) and len(query.given_items) > 1:  # Each borrows many items' counts.
        return True
    if isinstance(query, TagsQuery) and sum(map(len, query.tag)) > _MOST_TAG_TEXT:
        return True
    entries = len(query.history) + len(stored.item_ids) + len(stored.tags)
    entries += _ENTRIES_A_GIVEN_ITEM * len(query.given_items)
    for rule in rules:
        if rule.cost == "high":
            return True
        if hasattr(rule.value, "__len__"):
            entries += len(rule.value)
    return entries > _MOST_ENTRIES


def device_problem(error: Exception) -> Problem:
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    advice = "If this lasts, check the GPU and restart the server."
    return Problem("device_failed", f"The device failed, so the CPU searches: {cause}. {advice}")


class _Waiting(NamedTuple):
    pipeline: Pipeline
    query: Query
    stored: UserRecord
    answer: asyncio.Future[Answer]


def _next_batches(queue: deque[_Waiting], limit: int) -> Iterable[list[_Waiting]]:
    """Takes some requests off the queue, and groups them by pipeline."""
    by_pipeline = defaultdict(list)
    for _ in range(min(limit, len(queue))):
        request = queue.popleft()
        if not request.answer.cancelled():
            by_pipeline[id(request.pipeline)].append(request)
    return by_pipeline.values()


class Batcher:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._for_loop: deque[_Waiting] = deque()
        self._expected = 0
        self._all_here = asyncio.Event()
        self._for_device: deque[_Waiting] = deque()
        self._working: asyncio.Task[None] | None = None
        self._prepared: dict[int, set[Hashable]] = {}
        """By a pipeline's id, the shared work that it has done."""
        self._device_rests_until = 0.0

    async def run(self, pipeline: Pipeline, query: Query, stored: UserRecord) -> Answer:
        """Returns this very pipeline's answer, whatever has been swapped in meanwhile."""
        request = _Waiting(pipeline, query, stored, asyncio.get_running_loop().create_future())
        rules = query.rules()
        costly = is_costly(query, rules, stored)
        # The first use of a placement, a filter or a boost passes over the catalogue.
        work = type(query), bool(query.context), *[rule for rule in rules if rule.cost == "first use"]
        if not costly and self._uses_device(pipeline):
            self._for_device.append(request)
            if not self._working or self._working.done():
                self._working = asyncio.create_task(self._feed_device())
        elif not costly and self._is_light(pipeline, work):
            self._for_loop.append(request)
            if len(self._for_loop) == 1:
                await self._answer_light_ones()
        else:
            await self._answer([request])
            if not request.answer.exception():
                self._note_prepared(pipeline, work)
        return await request.answer

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Is for the time in which a request reads its user. Light requests wait a moment for it."""
        self._expected += 1
        self._all_here.clear()
        try:
            yield
        finally:
            self._expected -= 1
            if not self._expected:
                self._all_here.set()

    async def _answer_light_ones(self) -> None:
        """The first request of a batch does this for all, even if it is cancelled meanwhile."""
        try:
            await asyncio.sleep(0)
            if self._expected and len(self._for_loop) < _MOST_ON_LOOP:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_WAIT_S):
                        await self._all_here.wait()
        finally:
            while self._for_loop:
                for batch in _next_batches(self._for_loop, _MOST_ON_LOOP):
                    await self._answer(batch, on_loop=True)

    async def _feed_device(self) -> None:
        while self._for_device:
            for batch in _next_batches(self._for_device, self._limit):
                BATCH_SIZES.observe(len(batch))
                await self._answer(batch)

    def _uses_device(self, pipeline: Pipeline) -> bool:
        return bool(pipeline.batched) and time.monotonic() >= self._device_rests_until

    async def _answer(self, batch: Sequence[_Waiting], *, on_loop: bool = False) -> None:
        pipeline = batch[0].pipeline
        queries = [(request.query, request.stored) for request in batch]
        try:
            if on_loop:
                answers = pipeline.on_cpu().run_many(queries)
            elif self._uses_device(pipeline):
                answers = await self._run_on_device(pipeline, queries)
            else:
                answers = await asyncio.to_thread(pipeline.on_cpu().run_many, queries)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the failed batch's tensors.
            if len(batch) > 1:
                await self._answer_in_halves(batch, error, on_loop)
            elif not batch[0].answer.cancelled():
                batch[0].answer.set_exception(error)
            return
        for request, answer in zip(batch, answers, strict=True):
            if not request.answer.cancelled():
                request.answer.set_result(answer)

    async def _run_on_device(
        self, pipeline: Pipeline, queries: list[tuple[Query, UserRecord]]
    ) -> list[Answer]:
        """The device is at fault if it fails on a single request that the CPU can answer."""
        try:
            answers = await asyncio.to_thread(pipeline.run_many, queries)
        except Exception as error:
            if len(queries) > 1 or isinstance(error, MatchtreeError):
                raise
            answers = await asyncio.to_thread(pipeline.on_cpu().run_many, queries)
            self._device_rests_until = time.monotonic() + RETRY_DEVICE_AFTER_S
            problems.report("searching", device_problem(error))
        else:
            # Many lists, such as the popular ones, never reach the device and so prove nothing.
            if self._device_rests_until and pipeline.batched and pipeline.batched.is_sound:
                self._device_rests_until = 0
                problems.report("searching")
        return answers

    async def _answer_in_halves(self, batch: Sequence[_Waiting], error: Exception, on_loop: bool) -> None:
        """Finds the request at fault, and also suits a GPU that is short of memory."""
        if not isinstance(error, MatchtreeError):
            logger.warning("A batch of %d searches failed, and is tried in halves: %r", len(batch), error)
        await self._answer(batch[: len(batch) // 2], on_loop=on_loop)
        await self._answer(batch[len(batch) // 2 :], on_loop=on_loop)

    def _is_light(self, pipeline: Pipeline, work: Hashable) -> bool:
        """Says whether a request that is not costly takes about a millisecond."""
        tree = pipeline.indexes.tree
        if tree and not tree.model.scorer.quick:
            return False
        return work in self._prepared.get(id(pipeline), ())

    def _note_prepared(self, pipeline: Pipeline, work: Hashable) -> None:
        if id(pipeline) not in self._prepared:
            weakref.finalize(pipeline, self._prepared.pop, id(pipeline))
        prepared = self._prepared.setdefault(id(pipeline), set())
        if work not in prepared:
            if len(prepared) == RULES_KEPT:  # The pipeline's own caches may drop the oldest from here on.
                prepared.clear()
            prepared.add(work)
