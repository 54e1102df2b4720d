"""The routes that give a list. Each kind of query has a POST with a JSON body, and a GET with a URL's."""

import asyncio
import time
from functools import cache, partial
from typing import Any, cast
from urllib.parse import parse_qs

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import request_response

from matchtree_core.http import metrics
from matchtree_core.http.browsers import browser_of, public_reply
from matchtree_core.pipeline.queries import (
    AgainQuery,
    NewQuery,
    Query,
    RankQuery,
    SearchQuery,
    SimilarQuery,
    TagsQuery,
    TogetherQuery,
    TrendingQuery,
    list_parameters,
)
from matchtree_core.pipeline.rows import PAGE_PATH, PageQuery
from matchtree_core.pipeline.shaping import Answer
from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.replies import Candidates, PageRows
from matchtree_core.schema.validation import checked, dotted
from matchtree_core.threads import off_loop
from matchtree_service.lists import ListService

# The names, for GET and for POST, are part of the routes' operation ids, which generated clients use.
_ROUTES: list[tuple[type[Query], str | None, str]] = [
    (Query, "for_user", "for_history"),
    (AgainQuery, "again", "again"),
    (TagsQuery, "for_tags", "for_tags"),
    (SimilarQuery, "similar", "similar"),
    (TogetherQuery, "together", "together"),
    (SearchQuery, "search", "search"),
    (TrendingQuery, "trending", "trending"),
    (NewQuery, "new", "new"),
    (RankQuery, None, "rank"),
]
LIST_QUERIES = {kind.path: kind for kind, _, _ in _ROUTES}

_TEXTS = {"type": "array", "items": {"type": "string"}, "default": []}
_REPLY_SECONDS = metrics.STAGE_SECONDS.labels("reply")
_replies = cache(metrics.REPLIES.labels)


def candidates_router(lists: ListService) -> APIRouter:
    router = APIRouter(tags=["candidates"])

    def add_routes(kind: type[Query], get_name: str | None, post_name: str) -> None:
        in_url = UrlParameters(kind)

        async def get(request: Request) -> Response:
            return await post(request, in_url.read(request))

        async def post(request: Request, query: Query) -> Response:
            if browser := browser_of(request):
                query = browser.admit_query(query)
            reply = await _reply(request, lists, await lists.answer(query))
            request.scope["state"]["request_id"] = reply["request_id"]
            return _as_json(reply)

        post.__annotations__["query"] = kind
        add = partial(router.add_api_route, kind.path, summary=kind.__doc__, response_model=Candidates)
        if get_name:
            add(get, name=get_name, openapi_extra={"parameters": in_url.spec})
            # It has no parameters for FastAPI to fill in, so Starlette calls it.
            cast("APIRoute", router.routes[-1]).app = request_response(get)
        add(post, name=post_name, methods=["POST"])

    for route in _ROUTES:
        add_routes(*route)

    @router.post(PAGE_PATH, summary=PageQuery.__doc__, response_model=PageRows)
    async def page(request: Request, query: PageQuery) -> Response:
        queries = await off_loop(len(await request.body()) * len(query.rows), query.queries)
        if browser := browser_of(request):
            browser.count_requests(len(queries) - 1)
            queries = list(map(browser.admit_query, queries))
        answers = await lists.answer_rows(queries)
        rows = []
        for answer in answers:  # A row at a time, since writing and freeing them all would hold others up.
            rows.append(orjson.Fragment(orjson.dumps(await _reply(request, lists, answer))))
            await asyncio.sleep(0)
        return _as_json({"rows": rows})

    return router


class UrlParameters:
    """One kind of query as a URL gives it. FastAPI would drop a repeated value, and has no maps in a URL."""

    def __init__(self, kind: type[Query]) -> None:
        self._kind = kind
        self._repeatable = list_parameters(kind)
        self._body_only = set()
        self.spec = []
        """The parameters, for the OpenAPI spec."""
        schema = kind.model_json_schema()
        for name, field in schema["properties"].items():
            if in_url := _in_a_url(field):
                facts = {
                    "required": name in schema.get("required", ()),
                    "description": field.get("description", ""),
                }
                self.spec.append({"name": name, "in": "query", **facts, "schema": in_url})
            else:
                self._body_only.add(name)

    def read(self, request: Request) -> Query:
        given = parse_qs(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
        fields: dict[str, object] = {}
        for name, values in given.items():
            if name in self._body_only:
                raise InvalidInputError(f"query.{name}: it goes in the JSON body of a POST, or in a scenario")
            if name in self._repeatable:
                fields[name] = values
            elif len(set(values)) == 1:
                fields[name] = values[0]
            else:
                place = dotted(["query", name])
                raise InvalidInputError(f"{place}: it takes one value, and was given {len(values)}")
        return checked(self._kind, fields, lambda path: dotted(["query", *path]))


def _in_a_url(field: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a parameter's schema in a URL, which has no objects. None if it takes nothing else."""
    forms = _plain_or_not(field)
    if all(forms):
        return field
    return _TEXTS if any(forms) else None


def _plain_or_not(schema: dict[str, Any]) -> list[bool]:
    """Says of each form that a value may take, but null, whether it is free of objects."""
    if options := schema.get("anyOf"):
        return [form for option in options for form in _plain_or_not(option)]
    if schema.get("type") == "array":
        return _plain_or_not(schema["items"])
    return [] if schema.get("type") == "null" else [schema.get("type", "object") != "object"]


async def _reply(request: Request, lists: ListService, answer: Answer) -> dict[str, Any]:
    started = time.perf_counter()
    query = answer.request.query
    reply = answer.reply()
    if query.fields:
        await lists.add_fields(reply["items"], query.fields)
    asyncio.get_running_loop().call_soon(_count, answer, time.perf_counter() - started)
    return public_reply(reply) if browser_of(request) else reply


def _count(answer: Answer, seconds: float) -> None:
    query = answer.request.query
    _replies(query.path, answer.source).inc()
    if len(answer.items) < query.k and query.ranked_items is None:
        metrics.SHORT_LISTS.labels(query.path).inc()
    _REPLY_SECONDS.observe(seconds)


def _as_json(reply: dict[str, Any]) -> Response:
    return Response(orjson.dumps(reply), media_type="application/json")
