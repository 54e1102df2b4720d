"""Loads the model versions that the registry's routing names, while the old ones serve on."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from matchtree_core.http import metrics, problems
from matchtree_core.models.version import load_version
from matchtree_core.pipeline.pipeline import Pipeline
from matchtree_core.pipeline.queries import Query, SearchQuery, SimilarQuery, TagsQuery
from matchtree_core.registry.routing import Routing
from matchtree_core.registry.versions import Registry
from matchtree_core.schema.errors import DamagedModelError, MatchtreeError, UnavailableError
from matchtree_core.schema.problems import Problem
from matchtree_core.schema.records import UserRecord
from matchtree_core.schema.settings import Settings
from matchtree_core.threads import UNHURRIED, behind_requests, in_thread
from matchtree_service.batching import device_problem
from matchtree_service.live_catalogue import LiveCatalogue
from matchtree_service.memory import is_lone_process

logger = logging.getLogger(__name__)

RETRY_LOAD_AFTER_S = 10
_LONGEST_WAIT_S = 10


class ModelLoader:
    """Keeps the serving versions in `live`, and says which of them answers a request."""

    def __init__(self, settings: Settings, live: LiveCatalogue) -> None:
        self.live = live
        self.registry = Registry(settings)
        self.routing = Routing()
        """As this process applies it: it names only versions that have loaded."""
        self.load_errors: dict[str, str] = {}
        self.look_every_s = 2 if settings.data_url else 0.25  # A bucket bills each look.
        self._settings = settings
        self._retry_at: dict[str, float] = {}

    def current(self, user_id: str | None = None, scenario: str | None = None) -> Pipeline:
        """Gives the pipeline that answers this user, or raises UnavailableError as the catalogue does."""
        return self.live.pipeline(self.routing.version_for(user_id, scenario))

    async def wait_until(self, is_applied: Callable[[], bool]) -> None:
        """Waits until a change of the routing holds here, and other processes have had a look at it."""
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while time.monotonic() < deadline:
            await asyncio.sleep(1.5 * self.look_every_s)
            if is_applied():
                return

    async def catch_up(self) -> None:
        """Reads the catalogue, then loads the versions that should serve."""
        await self.live.catch_up()
        with suppress(UnavailableError):
            await asyncio.to_thread(warm_up, self.live.pipeline())
        await self.follow_registry()

    async def follow_registry(self) -> None:
        """Applies the routing, then follows the snapshots, so that none is adopted during a load."""
        await self.live.begin()
        with behind_requests(UNHURRIED if self.live.models and self.live.is_large else None):
            await self._follow_routing()
        await self.live.follow_snapshots()

    def report_registry(self) -> None:
        """Sets the problems and the metrics that describe the registry. It reads files, so use a thread."""
        damage = self.registry.damage()
        problems.report("registry", *[Problem("registry_damaged", " ".join(damage))] if damage else [])
        manifests = self.registry.manifests()
        created = {manifest.version: manifest.created_at / 1000 for manifest in manifests}
        metrics.MODEL_CREATED.set(created.get(self.routing.active or "", 0))
        verdicts = Counter((each.part, each.passed) for manifest in manifests for each in manifest.verdicts)
        for part in ("tree", "tags"):
            metrics.GATE_RESULTS.labels(part, "passed").set(verdicts[part, True])
            metrics.GATE_RESULTS.labels(part, "refused").set(verdicts[part, False])

    async def _follow_routing(self) -> None:
        try:
            wanted = await asyncio.to_thread(self.registry.routing)
        except DamagedModelError:  # `report_registry` names the record. An older one might undo a rollback.
            if self.routing.active:
                return
            wanted = await asyncio.to_thread(self.registry.last_intact_routing)
        named = wanted.serving
        self.load_errors = {version: error for version, error in self.load_errors.items() if version in named}
        tried = named if self.routing.active else [*named, *wanted.earlier]
        self._retry_at = {version: at for version, at in self._retry_at.items() if version in tried}
        if wanted != self.routing:
            await self._apply(wanted, named)
        problems.report("models", *self._load_problems(named))

    async def _apply(self, wanted: Routing, named: list[str]) -> None:
        loaded = [version for version in named if await self._load(version)]
        active = wanted.active if wanted.active in loaded else self.routing.active
        if not active and wanted.active in self.load_errors:
            # After a restart there is no old version in memory to serve on, so one is taken from the record.
            for version in reversed(wanted.earlier):
                if await self._load(version):
                    active = version
                    break
        running = tuple(each for each in wanted.running if {*each.versions} <= {*loaded})
        if active != self.routing.active:
            logger.info("Now serving model %s.", active)
        self.routing = replace(wanted, active=active, running=running)
        await self.live.keep_only([active, *loaded])

    async def _load(self, version: str) -> bool:
        """Says whether the version is loaded, after a try if one is due. No request is routed to it yet."""
        if version in self.live.models:
            return True
        if time.monotonic() < self._retry_at.get(version, 0):
            return False
        try:
            checked = self.live.snapshot_holds(version)  # The snapshot's builder has checked its weights.
            alone = is_lone_process()
            # Single searches are the CPU's work. Only the batched search takes a copy to the device.
            load = partial(load_version, self.registry, version, "cpu", known_finite=checked, copied=alone)
            await self.live.add(version, await in_thread(load), self._prepared)
        except Exception as error:  # Whatever is wrong with a version, the old one must serve on.
            if version not in self._retry_at:
                unexpected = not isinstance(error, MatchtreeError)
                logger.error("Model %s was not loaded: %s", version, error, exc_info=unexpected)
            self._retry_at[version] = time.monotonic() + RETRY_LOAD_AFTER_S
            self.load_errors[version] = str(error)
            metrics.MODEL_LOAD_FAILURES.inc()
            return False
        self.load_errors.pop(version, None)
        return True

    def _prepared(self, pipeline: Pipeline) -> Pipeline:
        warm_up(pipeline)  # A device leaves some searches to the CPU, and all if it fails.
        if self._settings.batch_limit:
            try:
                on_device = pipeline.batched_on(self._settings.device)
                warm_up(on_device)
            except Exception as error:
                problems.report("device", device_problem(error))
                return pipeline
            problems.report("device")
            return on_device
        return pipeline

    def _load_problems(self, named: list[str]) -> list[Problem]:
        errors = self.load_errors
        reasons = [f"{each} was not loaded: {errors[each].rstrip('.')}." for each in named if each in errors]
        if not reasons:
            return []
        active = self.routing.active
        meanwhile = f"{active} serves meanwhile." if active else "Lists hold only popular items."
        message = " ".join([*reasons, meanwhile, "Activate another version, or run `matchtree train`."])
        return [Problem("model_not_loaded", message, unready=not active)]


def warm_up(pipeline: Pipeline) -> None:
    """Takes each path once, so that the first real request is neither slow nor the one to find a fault."""
    indexes = pipeline.indexes
    user = UserRecord()
    queries: list[Query] = [SimilarQuery(item_id=("any",))]
    if indexes.tree:
        indexes.tree.searchable.compile()
        item_id = indexes.catalogue.items.ids[int(indexes.tree.item_map.trained.argmax())]
        user = UserRecord([item_id], ["view"], [0], [None])
        queries += [
            Query(),
            Query(exclude_seen=False),
            SimilarQuery(item_id=(item_id,)),
            SearchQuery(q="warm up"),
            Query.model_validate({"range": ["price:..1"]}),
        ]
    if indexes.tags:
        queries.append(TagsQuery(tag=(indexes.tags.bundle.model.inputs.written[0],)))
    answers = pipeline.run_many([(query, user) for query in queries])
    answers += pipeline.run_many([(Query(), user)])
    answers.append(pipeline.run(Query.model_validate({"k": 1, "boost": [{"label": "any:any", "by": 2}]})))
    if not all(np.isfinite(answer.scores).all() for answer in answers):
        raise DamagedModelError(f"Model {indexes.version} gives scores that are not finite.")
