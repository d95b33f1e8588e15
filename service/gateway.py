"""The one middleware: access, the limit on requests, errors, request ids, metrics and logs.

It calls the handlers of fast routes itself, and hands every other request to FastAPI.
"""

import itertools
import re
import secrets
from collections.abc import Iterable
from http import HTTPMethod
from time import perf_counter

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foldin import limits
from foldin.schemas.messages import Problem
from foldin.service.http import problems
from foldin.service.http.access import Caller, Key, Permission
from foldin.service.http.bodies import Body, Bulkhead
from foldin.service.http.protocol import Protocol, content_headers
from foldin.service.overload.connections import current_connection
from foldin.service.routes.routing import Route
from foldin.service.service import Service

OPEN_PATH = re.compile(rb"/|/openapi\.json|/docs(/.*)?|/static/.*|/favicon\.ico")
REQUEST_ID = re.compile(rb"[\w.:=/+-]{1,128}")
SLOW_SECONDS = 1.0

logger = structlog.get_logger()


class Gateway:
    def __init__(self, app: ASGIApp, service: Service, routes: Iterable[Route]) -> None:
        self.service, self._app, self._routes = service, app, list(routes)
        self._by_path = {
            (route.method, route.path.encode()): route for route in self._routes if "{" not in route.path
        }
        self._fast_patterns = [route for route in self._routes if route.fast and "{" in route.path]
        self._rankings = Bulkhead(limits.QUERY_BYTES_IN_FLIGHT)
        self._writes = Bulkhead(limits.BODY_BYTES_IN_FLIGHT)
        self._browsers = Bulkhead(limits.QUERY_BYTES_IN_FLIGHT)
        self._ids = map((secrets.token_hex(5).encode() + b"-%x").__mod__, itertools.count(1))
        self._log_all = service.settings.log_level == "debug"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, headers, service = perf_counter(), dict(scope["headers"]), self.service
        request_id = headers.get(b"x-request-id")
        if request_id is None or not REQUEST_ID.fullmatch(request_id):
            request_id = next(self._ids)
        connection: Protocol = scope["state"]["connection"]
        if connection.flow.write_paused:  # A peer that has not read its last answer gets no more work done.
            await connection.flow.drain()
        current_connection.set(connection)
        if scope["method"] == "HEAD":
            scope = {**scope, "method": "GET"}  # The server's own copy makes it leave out the body.
        route = scope["route"] = self._by_path.get((scope["method"], scope["raw_path"])) or self._match(scope)
        if route:
            needs = route.needs
        else:
            needs = Permission.NONE if OPEN_PATH.fullmatch(scope["raw_path"]) else Permission.EVERYTHING
        problem = None
        try:
            caller = service.access.check(scope, headers, needs)
            bulkhead = self._bulkhead(caller, needs)
            body = Body(bulkhead, headers, receive, connection)
            bulkhead.requests += 1
            try:
                # Only slow rankings wait, and they have a limit of their own.
                if Key.READ not in needs.keys:
                    bulkhead.check()
                if route and route.fast:
                    status, content = route.status, await route.respond(service, caller, scope, body)
                    sent = [(b"x-request-id", request_id), *content_headers(route.media_type, content)]
                    await connection.answer(send, status, sent, content)
                else:
                    scope["state"].update(service=service, caller=caller, body=body)
                    status = await self._through_fastapi(scope, receive, send, request_id)
            finally:
                bulkhead.requests -= 1
                body.release()
        except Exception as error:
            problem = await self._refuse(scope, send, error, request_id)
            status = problem["status"]
            connection.discard_body()
        connection.answered, seconds = True, perf_counter() - started
        method, path = (route.method, route.path) if route else _labels(scope)
        service.metrics.count_request(method, path, status, seconds)
        if self._log_all or (
            (problem or seconds > SLOW_SECONDS) and needs is not Permission.NONE and status != 429
        ):
            # Ids are personal data, so neither the URL nor the detail of a caller's mistake is logged.
            cause = {"cause": problem["detail"]} if problem and status == 503 else {}
            facts = {"method": method, "route": path, "status": status, "ms": round(seconds * 1e3, 1)}
            logger.info("request", request_id=request_id.decode(), **facts, **cause)

    def _bulkhead(self, caller: Caller, needs: Permission) -> Bulkhead:
        if caller.key <= Key.PUBLIC:
            return self._browsers
        return self._rankings if Key.READ in needs.keys else self._writes

    def _match(self, scope: Scope) -> Route | None:
        for route in self._fast_patterns:
            if route.method == scope["method"] and (
                found := route.path_regex.match(scope["raw_path"].decode())
            ):
                scope["path_params"] = found.groupdict()
                return route
        return None

    async def _through_fastapi(self, scope: Scope, receive: Receive, send: Send, request_id: bytes) -> int:
        status = 500

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                stamps = [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message["headers"], *stamps]
            await send(message)

        scope["path"] = scope["raw_path"].decode()
        await self._app(scope, receive, stamped)
        return status

    async def _refuse(self, scope: Scope, send: Send, error: Exception, request_id: bytes) -> Problem:
        problem = problems.problem_of(error)
        problem["request_id"], status = request_id.decode(), problem["status"]
        headers = [(b"x-request-id", request_id), *problems.headers_of(error, status)]
        if status == 405:  # FastAPI names the methods of only the first route that matches.
            path = _labels(scope)[1]
            allowed = ", ".join(route.method for route in self._routes if route.path == path) or "GET"
            headers.append((b"allow", allowed.replace("GET", "GET, HEAD").encode()))
        elif status == 500:
            logger.error("request failed", request_id=problem["request_id"], exc_info=error)
        content = problems.encoded(problem)
        headers += content_headers(problems.MEDIA_TYPE, content)
        await scope["state"]["connection"].answer(send, status, headers, content)
        return problem


def _labels(scope: Scope) -> tuple[str, str]:
    """The method and the route's template. Both are from a fixed set, so callers cannot flood metrics."""
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    return method, getattr(scope["route"], "path", "other")
