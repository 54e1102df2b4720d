from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError


class QueryRoute(APIRoute):
    """For endpoints that take the request and one model, `wanted`.

    From a query string FastAPI fills that model field by field, which takes longer than a search. Here
    pydantic does it in one call. The documentation, and reading a body, stay FastAPI's.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.body_field:
            return super().get_route_handler()
        model: type[BaseModel] = get_type_hints(self.endpoint)["wanted"]
        repeatable = {
            name
            for name, field in model.model_json_schema()["properties"].items()
            if any(option.get("type") == "array" for option in field.get("anyOf", [field]))
        }

        async def handle(request: Request) -> Response:
            given = parse_qs(request.scope["query_string"].decode("latin-1"), keep_blank_values=True)
            fields = {name: values if name in repeatable else values[-1] for name, values in given.items()}
            try:
                wanted = model.model_validate(fields)
            except ValidationError as error:
                problems = [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
                raise RequestValidationError(problems) from None
            reply: Response = await self.endpoint(request, wanted)
            return reply

        return handle
