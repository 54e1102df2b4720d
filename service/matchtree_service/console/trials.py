"""A request for candidates that leaves no trace: no event, no count in an A/B test, no traffic figure."""

import asyncio
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from matchtree_core.schema.fields import MAX_LIST_LENGTH, Tag
from matchtree_core.schema.queries import Query, TagsQuery
from matchtree_core.schema.settings import Settings
from matchtree_core.schema.settings.serving import DEFAULT_BEAM
from matchtree_core.storage.online.store import LiveStore
from matchtree_service.candidates import read_history
from matchtree_service.console.browsing import records_of, summary
from matchtree_service.console.drawing import draw_search
from matchtree_service.pipelines import Pipelines
from matchtree_service.scenarios import LiveScenarios

EVENTS_SHOWN = 50
MAX_BEAM = 4000


class Trial(Query):
    tags: Annotated[list[Tag], Field(max_length=MAX_LIST_LENGTH, fail_fast=True)] | None = None
    """Any list, even an empty one, asks the tag model."""
    beam: int | None = Field(default=None, ge=1, le=MAX_BEAM)

    def query(self) -> Query:
        given = self.model_fields_set & Query.model_fields.keys()
        fields: dict[str, Any] = {name: getattr(self, name) for name in given} | {"explain": True}
        if self.tags is None:
            return Query.model_construct(**fields)
        return TagsQuery.model_construct(**fields, tag=tuple(self.tags))


def trials_router(
    settings: Settings, store: LiveStore, pipelines: Pipelines, scenarios: LiveScenarios
) -> APIRouter:
    router = APIRouter(prefix="/console", include_in_schema=False)

    @router.post("/try")
    async def attempt(trial: Trial) -> dict[str, Any]:
        query, notes = await scenarios.apply(trial.query())
        stored = await read_history(store, query)
        pipeline = replace(pipelines.current(query.routing_key), beam=trial.beam or settings.beam)
        answer = await asyncio.to_thread(pipeline.run, query, stored)
        drawing = await asyncio.to_thread(draw_search, pipeline, query, stored)
        candidates, index = answer.rows(), pipeline.indexes.tree
        events = zip(stored.item_ids, stored.types, stored.times, strict=True)
        history = [
            {"item_id": item_id, "type": kind, "timestamp": int(time)}
            for item_id, kind, time in reversed(list(events)[-EVENTS_SHOWN:])
        ]
        nodes = [node for level in drawing["levels"] for node in level["nodes"]] if drawing else []
        await _add_summaries(store, [*candidates, *history, *nodes])
        return {
            "model_version": answer.version,
            "catalogue_size": pipeline.indexes.catalogue.size,
            "served_beam": settings.beam or (index and index.model.beam) or DEFAULT_BEAM,
            "events": len(stored.item_ids),
            "history": history,
            "candidates": candidates,
            "notes": [*notes, *answer.notes],
            "drawing": drawing,
        }

    return router


async def _add_summaries(store: LiveStore, rows: list[dict[str, Any]]) -> None:
    rows = [row for row in rows if row["item_id"] is not None]
    for row, record in zip(rows, await records_of(store, [row["item_id"] for row in rows]), strict=True):
        row["item"] = summary(record)
