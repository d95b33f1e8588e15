"""FastAPI's routes, with stricter input and a fast path.

Every route is declared on a `Router`, as FastAPI's documentation shows. On a router with `fast=True`, the
gateway calls the handler itself, because FastAPI's dependency solver costs more than a ranking does.
Such a handler may take only `service`, `caller`, the path's parameters and one query or body.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Annotated, Any, TypeVar, get_type_hints
from urllib.parse import unquote_to_bytes

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import GetPydanticSchema, TypeAdapter
from starlette.types import Scope

from foldin import limits
from foldin.errors import TooLarge
from foldin.service.http.access import Caller, Key, Permission
from foldin.service.http.bodies import Body
from foldin.service.http.parameters import QueryDecoder, text_of
from foldin.service.http.parsing import SMALL_BYTES, parse_json, refusal_of_request, validate
from foldin.service.service import Service

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

# Large bodies are parsed one at a time, because each further thread would also compete for the GIL.
_PARSER = ThreadPoolExecutor(1, "parser")


async def _service(request: Request) -> Any:
    return request.state.service


async def _caller(request: Request) -> Any:
    return request.state.caller


CurrentService = Annotated[Service, Depends(_service)]
CurrentCaller = Annotated[Caller, Depends(_caller)]


def described_as(kind: Any) -> GetPydanticSchema:
    """Gives OpenAPI the type of a body that a fast route takes as `bytes`, to parse it elsewhere."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(kind))


def _encode(answer: object) -> bytes:
    if isinstance(answer, bytes):
        return answer
    content = b"" if answer is None else orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
    if len(content) > limits.ANSWER_BYTES:
        raise TooLarge(
            f"the answer is over the limit of {limits.ANSWER_BYTES // 2**20} MiB; ask for less at a time"
        )
    return content


async def _read_json(body: Body, limit: int, decode: Callable[[bytes], Any]) -> Any:
    text = await body.read(limit) or b"{}"
    if len(text) <= SMALL_BYTES:
        return decode(text)
    return await asyncio.get_running_loop().run_in_executor(_PARSER, decode, text)


def _path_parameters(scope: Scope) -> dict[str, str]:
    """Paths are matched before they are decoded, so that an id may hold a slash."""
    return {name: text_of(name, unquote_to_bytes(sent)) for name, sent in scope["path_params"].items()}


class _ParsedRequest(Request):
    """Hands FastAPI a body that was already read and parsed within the limits."""

    def __init__(self, scope: Scope, value: object) -> None:
        super().__init__({**scope, "headers": [(b"content-type", b"application/json"), *scope["headers"]]})
        self._value = value

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self._value


class Route(APIRoute):
    needs = Permission.EVERYTHING
    fast = False

    def __init__(self, path: str, endpoint: Callable[..., Awaitable[Any]], **options: Any) -> None:
        # FastAPI would validate each answer, which is slow and refuses records stored under older limits.
        @wraps(endpoint)
        async def encoding(**arguments: Any) -> Response:
            content = _encode(await endpoint(**arguments))
            return Response(content, self.status, media_type=self.media_type if content else None)

        super().__init__(path, encoding, **options)
        (self.method,) = options["methods"]
        self.status = self.status_code or 200
        self.media_type: str = getattr(self.response_class, "media_type", "application/json")
        if not self.name.startswith(self.method.lower()):  # One handler may answer both a GET and a POST.
            self.operation_id = f"{self.method.lower()}_{self.name}"
        self._handler, hints = endpoint, get_type_hints(endpoint)
        self._takes_caller = "caller" in hints
        queries, bodies = self.dependant.query_params, self.dependant.body_params
        self._input = next((field.name for field in queries + bodies), "")
        self._takes_bytes = hints.get(self._input) is bytes
        self._adapter: TypeAdapter[Any] = TypeAdapter(hints.get(self._input, Any))
        self._query = QueryDecoder(self._adapter if queries else None)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        solve = super().get_route_handler()

        async def handle(request: Request) -> Response:
            scope, body = request.scope, request.state.body
            await self._begin(request.state.service, scope, body)
            scope["path_params"] = _path_parameters(scope)
            if self.body_field:
                request = _ParsedRequest(scope, await _read_json(body, limits.QUERY_BYTES, parse_json))
            try:
                return await solve(request)
            except RequestValidationError as error:
                raise refusal_of_request(error.errors()) from None

        return handle

    async def respond(self, service: Service, caller: Caller, scope: Scope, body: Body) -> bytes:
        """The fast path."""
        query = await self._begin(service, scope, body)
        arguments: dict[str, Any] = _path_parameters(scope) if self.param_convertors else {}
        if self._takes_caller:
            arguments["caller"] = caller
        if self._takes_bytes:
            limit = limits.BODY_BYTES if caller.key is Key.API else limits.PUBLIC_BODY_BYTES
            arguments[self._input] = await body.read(limit, from_tracker=self.needs is Permission.EVENTS)
        elif self.body_field:
            limit = limits.PUBLIC_BODY_BYTES if caller.key is Key.PUBLIC else limits.QUERY_BYTES
            arguments[self._input] = await _read_json(body, limit, self._parse)
        elif self._input:
            arguments[self._input] = validate(self._adapter, query)
        return _encode(await self._handler(service=service, **arguments))

    async def _begin(self, service: Service, scope: Scope, body: Body) -> dict[str, object]:
        """Waits for the service, and returns the decoded query string."""
        if self.needs is not Permission.NONE and not service.ready.is_set():
            await service.wait_until_ready()
        if scope["query_string"]:
            return self._query.decode(scope["query_string"])
        if self._input and not self.body_field:
            body.refuse()  # Otherwise a query sent as the body of a GET would get a stranger's ranking.
        return {}

    def _parse(self, text: bytes) -> Any:
        return validate(self._adapter, parse_json(text))


class Router(APIRouter):
    """One subject's routes. A path with a parameter always needs the API key, unless it is `fast`."""

    routes: list[Route]  # type: ignore[assignment]

    def __init__(self, tag: str, needs: Permission = Permission.EVERYTHING, *, fast: bool = False) -> None:
        super().__init__(tags=[tag], route_class=Route, generate_unique_id_function=lambda route: route.name)
        self._needs, self._fast = needs, fast

    def add_api_route(self, *arguments: Any, **options: Any) -> None:
        super().add_api_route(*arguments, **options)
        self.routes[-1].needs, self.routes[-1].fast = self._needs, self._fast

    def get_or_post(self, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """Declares a route whose `query` is the query string of a GET or the body of a POST."""

        def declare(handler: Handler) -> Handler:
            model = handler.__annotations__["query"]
            handler.__annotations__["query"] = Annotated[model, Query()]
            self.get(path, **options)(handler)
            handler.__annotations__["query"] = model
            return self.post(path, **options)(handler)

        return declare
