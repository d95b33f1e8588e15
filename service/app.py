"""The application of one worker."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from foldin.service.console import routes as console
from foldin.service.console.page import add_page
from foldin.service.http.gateway import Gateway
from foldin.service.http.openapi import Description
from foldin.service.http.routing import Route
from foldin.service.routes import interactions, items, model, probes, rankings, users
from foldin.service.service import Service

ROUTES = [
    rankings.routes,
    interactions.routes,
    items.routes,
    users.routes,
    model.routes,
    probes.routes,
    console.routes,
]
ABOUT = """An online recommendation service. Post items and interactions, then ask for rankings.

A write is committed when it is answered, and shows in the next answer.
In a `GET`, lists repeat the parameter and objects are JSON. Errors are RFC 9457 problem documents.
"""


async def _leave_to_gateway(_: Request, error: Exception) -> NoReturn:
    raise error


def _endpoint(service: Service, route: Route) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        content = await route.respond(service, request.scope, request.state.body)
        return Response(content, route.status, media_type=route.media_type if content else None)

    return endpoint


def _describe(api: FastAPI) -> None:
    """FastAPI cannot see these routes' types, so their operations are added to what it finds itself."""
    found = api.openapi

    def openapi() -> dict[str, Any]:
        if api.openapi_schema is None:
            description = Description([route for routes in ROUTES for route in routes])
            document = found()
            for name, parts in description.components.items():
                document.setdefault("components", {}).setdefault(name, {}).update(parts)
            for routes in ROUTES:
                for route in routes:
                    names = {"tags": [routes.tag], "operationId": route.name}
                    operations = document["paths"].setdefault(route.path, {})
                    operations[route.method.lower()] = names | description.operation(route)
        return found()

    api.openapi = openapi  # type: ignore[method-assign]


def create_app(service: Service) -> ASGIApp:
    api = FastAPIOffline(
        title="foldin",
        version=version("foldin"),
        description=ABOUT,
        redoc_url=None,
        static_url="/docs/static",  # a script from another host could use the key that is typed into /docs
        redirect_slashes=False,
        lifespan=lambda _: service.running(),
        exception_handlers=dict.fromkeys((Exception, HTTPException), _leave_to_gateway),
    )
    routes = [route for routes in ROUTES for route in routes]
    for route in routes:
        api.add_api_route(
            route.path, _endpoint(service, route), methods=route.methods, include_in_schema=False
        )
    add_page(api)
    _describe(api)
    gateway = Gateway(api, service, routes)
    if not service.settings.cors_origins:
        return gateway
    return CORSMiddleware(
        gateway,
        allow_origins=service.settings.cors_origins,
        allow_methods=["GET", "POST", "PATCH", "DELETE"],
        allow_headers=["Authorization", "Content-Type", "X-Request-ID"],
        expose_headers=["X-Request-ID"],
    )
