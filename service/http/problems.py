"""The one place where a failure becomes a status code and a problem document."""

import json
from http import HTTPStatus

from starlette.exceptions import HTTPException

from foldin.errors import Conflict, InvalidInput, NotFound, Refused, TooLarge, Unavailable
from foldin.schemas.messages import Problem

MEDIA_TYPE = "application/problem+json"
STATUSES = {InvalidInput: 422, TooLarge: 413, NotFound: 404, Conflict: 409, Unavailable: 503}


def problem_of(error: Exception) -> Problem:
    """Anything unforeseen is a 500 that tells the caller nothing of the cause."""
    status, detail, field = 500, "foldin failed; its log has the cause, under this request_id", None
    if isinstance(error, Refused):
        status, detail, field = error.status, str(error), error.field
    elif known := [code for kind, code in STATUSES.items() if isinstance(error, kind)]:
        status, detail, field = known[0], str(error), getattr(error, "field", None)
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, f"{error.detail.lower()}; /docs lists the routes"
        if status == 404:
            detail += ", and an id in a path must be percent-encoded, slashes too"
    problem = Problem(type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail)
    if field:
        problem["field"] = field
    return problem


def headers_of(error: Exception, status: int) -> list[tuple[bytes, bytes]]:
    if status in (429, 503):
        return [(b"retry-after", b"%d" % getattr(error, "retry_after", 1))]
    return [(b"www-authenticate", b"Bearer")] if status == 401 else []


def encoded(problem: Problem) -> bytes:
    """A detail may quote a lone surrogate, which UTF-8 cannot hold."""
    return json.dumps(problem, ensure_ascii=False).encode(errors="replace")
