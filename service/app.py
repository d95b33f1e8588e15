"""The application of one worker."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from foldin.service.console.page import add_page
from foldin.service.gateway import Gateway
from foldin.service.http import openapi
from foldin.service.overload.connections import Connections
from foldin.service.routes import (
    console,
    interactions,
    items,
    model,
    placements,
    probes,
    rankings,
    tracking,
    users,
)
from foldin.service.service import Service
from foldin.settings import Settings

ROUTERS = [
    rankings.of_items,
    rankings.of_features,
    rankings.of_placements,
    placements.router,
    interactions.router,
    tracking.router,
    items.batches,
    items.router,
    users.batches,
    users.router,
    model.router,
    probes.probes,
    probes.router,
    console.router,
]
ROUTES = [router.routes for router in ROUTERS]
PUBLIC_PATH = re.compile(rb"/v1/[^/]+|/placements/[^/]+/ranking")
ABOUT = """An online recommendation service. Post items and interactions, then ask for rankings.

A write is committed when it is answered, and shows in the next answer.
In a `GET`, lists repeat the parameter and objects are JSON. Errors are RFC 9457 problem documents.
"""


async def _leave_to_gateway(_: Request, error: Exception) -> NoReturn:
    try:
        raise error
    finally:
        del error  # Its traceback holds this frame, and that cycle could keep a retired snapshot alive.


def _complete_openapi(api: FastAPI) -> None:
    generate = api.openapi

    @cache
    def completed() -> dict[str, Any]:
        document = generate()
        openapi.complete_components(document["components"])
        for route in (route for routes in ROUTES for route in routes):
            operation = document["paths"][route.path][route.method.lower()]
            openapi.complete_operation(operation, route.method, route.path, route.needs)
        return document

    api.openapi = completed  # type: ignore[method-assign]


def _with_cors(gateway: ASGIApp, settings: Settings) -> ASGIApp:
    """The public key's routes are open to every origin, unless the settings list some."""
    if not (settings.cors_origins or settings.public_key):
        return gateway
    cors = CORSMiddleware(
        gateway,
        allow_origins=settings.cors_origins or ["*"],
        allow_methods=["GET", "PUT", "POST", "PATCH", "DELETE"],
        allow_headers=["*"],  # Analytics libraries add headers of their own.
        expose_headers=["X-Request-ID", "Retry-After"],
        max_age=7_200,
    )

    async def only_on_public_paths(scope: Scope, receive: Receive, send: Send) -> None:
        await (cors if PUBLIC_PATH.fullmatch(scope.get("raw_path", b"")) else gateway)(scope, receive, send)

    return cors if settings.cors_origins else only_on_public_paths


def create_app(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Connections]]:
        async with service.running():
            yield {"connections": service.connections}  # The server hands this to each connection.

    api = FastAPIOffline(
        title="foldin",
        version=version("foldin"),
        description=ABOUT,
        redoc_url=None,
        static_url="/docs/static",  # A script from another host could read the key that is typed into /docs.
        redirect_slashes=False,
        separate_input_output_schemas=False,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((Exception, HTTPException), _leave_to_gateway),
    )
    routes = [route for routes in ROUTES for route in routes]
    api.router.routes += routes
    add_page(api)
    _complete_openapi(api)
    return _with_cors(Gateway(api, service, routes), service.settings)
