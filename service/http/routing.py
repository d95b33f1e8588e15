"""Routes that are declared by their handler's signature, as FastAPI's are, at a fraction of the cost.

A handler takes the `Service`, then the path's `id` if it has one, then at most one input. The input's type
validates the query string of a GET, or else the JSON body, in one call. An input of `bytes` is a batch,
which the handler parses where it sees fit. The return type describes the answer.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_type_hints
from urllib.parse import unquote_to_bytes

import orjson
from anyio import to_thread
from pydantic import TypeAdapter
from starlette.types import Scope

from foldin import limits
from foldin.errors import InvalidInput
from foldin.schemas.records import Id
from foldin.service.http.access import Right
from foldin.service.http.bodies import Body
from foldin.service.http.parameters import Parameters, split, text_of
from foldin.service.http.parsing import SMALL_BYTES, checked, parsed
from foldin.service.service import Service

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

PATH: TypeAdapter[Any] = TypeAdapter(dict[str, Id])


@dataclass
class Route:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    needs: Right = Right.EVERYTHING
    status: int = 200
    media_type: str = "application/json"
    takes: Any = None  # the body's type for OpenAPI, where the handler's own says too little
    example: Any = None  # of the input
    answer: Any = None  # an example of the answer
    errors: tuple[int, ...] = ()  # statuses beyond those that any route may give

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler, include_extras=True)
        self.gives = hints.pop("return")
        self.has_id = "id" in hints
        self.methods = ["GET", "HEAD"] if self.method == "GET" else [self.method]
        self.input = next((hint for name, hint in hints.items() if name not in ("service", "id")), None)
        if self.input not in (None, bytes):
            self._adapter: TypeAdapter[Any] = TypeAdapter(self.input)
        self._parameters = Parameters(self._adapter) if self.input and self.method == "GET" else None

    @property
    def name(self) -> str:
        """Unique, though one handler may answer both a GET and a POST."""
        name = self.handler.__name__
        return name if name.startswith(self.method.lower()) else f"{self.method.lower()}_{name}"

    async def respond(self, service: Service, scope: Scope, body: Body) -> bytes:
        if self.needs is not Right.NONE and not service.ready.is_set():
            await service.wait_until_ready()
        given: list[Any] = [_id_in(scope)] if self.has_id else []
        if self._parameters:
            if not (query := scope["query_string"]):
                body.refuse()  # or a query that was put there would get a stranger's ranking
            given.append(checked(self._adapter, self._parameters.decode(query)))
        elif scope["query_string"] and (names := list(split(scope["query_string"]))):
            raise InvalidInput(f"{', '.join(names)}: this route takes no query parameters", names[0])
        elif self.input is bytes:
            given.append(await body.read(limits.BODY_BYTES))
        elif self.input:
            text = await body.read(limits.QUERY_BYTES) or b"{}"
            small = len(text) <= SMALL_BYTES
            given.append(self._validated(text) if small else await to_thread.run_sync(self._validated, text))
        result = await self.handler(service, *given)
        if isinstance(result, bytes):
            return result
        return b"" if result is None else orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)

    def _validated(self, text: bytes) -> Any:
        return checked(self._adapter, parsed(text))


def _id_in(scope: Scope) -> str:
    """Paths are matched before they are decoded, so an id may hold a slash."""
    sent = text_of("id", unquote_to_bytes(scope["path_params"]["id"]))
    return str(checked(PATH, {"id": sent})["id"])


class Routes(list[Route]):
    """One subject's routes. The decorators take a path, and `Route`'s options by name."""

    def __init__(self, tag: str) -> None:
        super().__init__()
        self.tag = tag
        self.get, self.post = partial(self._declare, "GET"), partial(self._declare, "POST")
        self.patch, self.delete = partial(self._declare, "PATCH"), partial(self._declare, "DELETE")

    def _declare(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, **options))
            return handler

        return add
