"""Serves the console's files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' http: https:",  # Items' pictures are wherever the shop keeps them.
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # The browser then refuses to parse a string as markup.
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # An upgrade must not mix old modules with new ones.
}


class ConsoleFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


def add_page(api: FastAPI) -> None:
    files = ConsoleFiles(directory=Path(__file__).with_name("static"), follow_symlink=True)

    async def page(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    api.add_api_route("/", page, methods=["GET", "HEAD"], include_in_schema=False)
    api.mount("/static", files)
