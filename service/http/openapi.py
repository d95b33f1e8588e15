"""What FastAPI's OpenAPI description lacks: examples, problem documents, keys and JSON in query strings."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter

from foldin.schemas.messages import Problem
from foldin.service.http import problems
from foldin.service.http.access import Key, Permission
from foldin.service.http.parameters import Schema, is_json, options

ERRORS = {
    400: "The body is not JSON, or not valid gzip.",
    401: "The key is missing or wrong.",
    403: "The key may not do this; or, with no key set, the Host or Origin is not this machine's.",
    404: "The id names nothing.",
    409: "The request contradicts what is stored.",
    413: "The request is past a limit on size.",
    415: "The body is not sent as `application/json`.",
    422: "A field or parameter is bad or unknown.",
    429: "The public key is past its rate limit. `Retry-After` gives the seconds to wait.",
    503: "foldin is starting, is overloaded or cannot reach its database. Try again.",
}
PROBLEM = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
PATH_EXAMPLES = {"items": "sku-1", "users": "u1", "placements": "home", "v1": "page"}


def documented(example: Any = None, answer: Any = None, errors: Iterable[int] = ()) -> Schema:
    """A route's `openapi_extra`: examples of its input and answer, and its unusual error statuses."""
    return {"x-documented": json.dumps([example or {}, answer, list(errors)])}  # FastAPI would drop nulls.


def _describe_parameter(parameter: Schema) -> None:
    """A URL has no null, and its ids and objects are text."""
    field = parameter["schema"]
    choices = options(field)
    if "string" in choices:
        choices.pop("integer", None)
    allowed = list(choices.values())
    schema: Schema = dict(allowed[0]) if len(allowed) == 1 else {"anyOf": allowed}
    if is_json(field):
        # Given `content`, /docs fills in an object that is refused. Given a media type, it asks for a file.
        schema = {"type": "string", "format": "json", "contentSchema": schema}
        shown = "".join(f", such as `{json.dumps(example)}`" for example in field.get("examples", ()))
        parameter["description"] = f"{parameter.get('description', '')} As JSON{shown}."
    elif "default" in field:
        schema["default"] = field["default"]
    parameter["schema"] = schema


def complete_operation(operation: Schema, method: str, path: str, needs: Permission) -> None:
    example, answer, errors = json.loads(operation.pop("x-documented"))
    operation["summary"], _, operation["description"] = operation["description"].partition("\n\n")
    statuses = {403, 413, 422, *errors}
    if needs is not Permission.NONE:
        operation["security"] = [{"key": []}, {}]  # No key is needed on loopback while none is set.
        statuses |= {401, 503} | ({429} if Key.PUBLIC in needs.keys else set())
    for parameter in operation.get("parameters", ()):
        _describe_parameter(parameter)
        if parameter["in"] == "path":
            parameter["description"] = "Percent-encoded, slashes too."
            parameter["example"] = PATH_EXAMPLES.get(path.split("/")[1], "1")
            parameter["schema"].setdefault("minLength", 1)
            statuses.add(404)
        elif method == "GET" and parameter["name"] in example:
            parameter["example"] = example[parameter["name"]]
    operation.get("parameters", []).sort(key=lambda parameter: "example" not in parameter)
    if content := operation.get("requestBody", {}).get("content"):
        content["application/json"]["example"] = example
        if method == "PATCH":
            content["application/merge-patch+json"] = content["application/json"]
        statuses.add(415)
    status, success = next(iter(operation["responses"].items()))
    for content in success.get("content", {}).values():
        content["example"] = answer
    failures = {str(code): {"description": ERRORS[code], "content": PROBLEM} for code in sorted(statuses)}
    operation["responses"] = {status: success, **failures}


def complete_components(components: Schema) -> None:
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Problem"] = TypeAdapter(Problem).json_schema()
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
