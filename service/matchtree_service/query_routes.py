"""A kind of query as two routes: GET with a query string, and POST with a JSON body."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from matchtree_core.schema.errors import InvalidInputError
from matchtree_core.schema.queries import Query, list_parameters
from matchtree_core.schema.replies import Candidates
from matchtree_core.schema.validation import checked, dotted

_BODY_ONLY = ("boost", "pin", "weights")
_TEXTS = {"type": "array", "items": {"type": "string"}, "default": []}


def add_routes(
    router: APIRouter,
    kind: type[Query],
    answer: Callable[[Request, Query], Awaitable[Response]],
    get_name: str | None,
    post_name: str,
) -> None:
    add = partial(router.add_api_route, kind.path, summary=kind.__doc__, response_model=Candidates)
    repeatable = list_parameters(kind)

    async def get(request: Request) -> Response:
        # FastAPI would fill the model field by field, which takes longer than a search.
        given = parse_qs(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
        fields: dict[str, object] = {}
        for name, values in given.items():
            if name in _BODY_ONLY:
                raise InvalidInputError(f"query.{name}: it goes in the JSON body of a POST, or in a scenario")
            if len(set(values)) > 1 and name not in repeatable:
                raise InvalidInputError(
                    f"{dotted(['query', name])}: it takes one value, and was given {len(values)}"
                )
            fields[name] = values if name in repeatable else values[0]
        return await answer(request, checked(kind, fields, lambda path: dotted(["query", *path])))

    async def post(request: Request, query: Query) -> Response:
        return await answer(request, query)

    post.__annotations__["query"] = kind
    if get_name:
        spec = {"parameters": _parameters(kind)}
        add(get, name=get_name, route_class_override=_DirectRoute, openapi_extra=spec)
    add(post, name=post_name, methods=["POST"])


class _DirectRoute(APIRoute):
    """Skips what FastAPI sets up for dependencies. The application's handlers still take its errors."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            reply: Response = await self.endpoint(Request(scope))
            await reply(scope, receive, send)
        else:
            await super().handle(scope, receive, send)


def _parameters(kind: type[Query]) -> list[dict[str, Any]]:
    """For the OpenAPI spec. A URL has no objects, so `history` and `context` are lists of texts there."""
    schema = kind.model_json_schema()
    return [
        {
            "name": name,
            "in": "query",
            "required": name in schema.get("required", ()),
            "description": field.get("description", ""),
            "schema": _TEXTS if name in ("history", "context") else field,
        }
        for name, field in schema["properties"].items()
        if name not in _BODY_ONLY
    ]
