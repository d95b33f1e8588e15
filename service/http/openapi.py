"""The OpenAPI description of routes, from the same types that validate their input."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from foldin import limits
from foldin.schemas.messages import Problem
from foldin.service.http import problems
from foldin.service.http.access import Right
from foldin.service.http.parameters import Schema, is_json, options
from foldin.service.http.routing import Route

ERRORS = {
    401: "The key is missing or wrong.",
    403: "The key may not do this; or, with no key set, the Host or Origin is not this machine's.",
    404: "The id names nothing.",
    409: "The request contradicts what is stored.",
    413: "The request is past a limit on size.",
    415: "The body is not sent as `application/json`.",
    422: "A field or parameter is bad or unknown.",
    503: "foldin is starting, is overloaded or cannot reach its database. Try again.",
}
ID = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "Any text, percent-encoded, slashes too.",
    "schema": {"type": "string", "minLength": 1, "maxLength": limits.ID_LENGTH},
}
ID_EXAMPLES = {"items": "sku-1", "users": "u1"}


def _in_query_string(field: Schema) -> Schema:
    """A query string has no null, and its ids and objects are text."""
    choices, description = options(field), field.get("description", "")
    if "string" in choices:
        choices.pop("integer", None)
    allowed = list(choices.values())
    schema: Schema = dict(allowed[0]) if len(allowed) == 1 else {"anyOf": allowed}
    if is_json(field):
        # Given `content`, /docs fills in an object that is refused; given a media type, it asks for a file.
        schema = {"type": "string", "format": "json", "contentSchema": schema}
        shown = "".join(f", such as `{json.dumps(example)}`" for example in field.get("examples", ()))
        description += f" As JSON{shown}."
    elif field.get("default") is not None:
        schema["default"] = field["default"]
    return {"description": description, "schema": schema}


class Description:
    def __init__(self, routes: Sequence[Route]) -> None:
        kinds: list[Any] = [Problem]
        for kind in (kind for route in routes for kind in (route.takes or route.input, route.gives)):
            if kind not in (None, type(None), bytes, *kinds):
                kinds.append(kind)
        schemas, shared = TypeAdapter.json_schemas(
            [(at, "validation", TypeAdapter(kind)) for at, kind in enumerate(kinds)],
            ref_template="#/components/schemas/{model}",
        )
        self._kinds, self._schemas = kinds, schemas
        self.components = {
            "schemas": shared["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        }

    def _schema(self, kind: Any) -> Schema:
        return self._schemas[self._kinds.index(kind), "validation"]

    def _resolved(self, kind: Any) -> Schema:
        schema = self._schema(kind)
        return self.components["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def operation(self, route: Route) -> Schema:
        summary, _, rest = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
        operation: Schema = {"summary": summary, "description": rest, "responses": self._responses(route)}
        if route.needs is not Right.NONE:
            operation["security"] = [{"key": []}, {}]  # none is needed on loopback while none is set
        if route.has_id:
            operation["parameters"] = [ID | {"example": ID_EXAMPLES.get(route.path.split("/")[1], "1")}]
        if route.input and route.method == "GET":
            operation["parameters"] = operation.get("parameters", []) + self._parameters(route)
        elif route.input:
            operation["requestBody"] = self._body(route)
        return operation

    def _parameters(self, route: Route) -> list[Schema]:
        whole, example, parameters = self._resolved(route.input), route.example or {}, []
        for name, field in whole["properties"].items():
            parameter = {"name": name, "in": "query", "required": name in whole.get("required", ())}
            parameter |= _in_query_string(field) | ({"example": example[name]} if name in example else {})
            parameters.append(parameter)
        return sorted(parameters, key=lambda parameter: "example" not in parameter)

    def _body(self, route: Route) -> Schema:
        kind = route.takes or route.input
        content = {"schema": self._schema(kind), "example": route.example or {}}
        types = ["application/json", *(["application/merge-patch+json"] if route.method == "PATCH" else [])]
        required = route.input is bytes or "required" in self._resolved(kind)
        return {"required": required, "content": dict.fromkeys(types, content)}

    def _responses(self, route: Route) -> Schema:
        success: Schema = {"description": "Done."}
        if route.gives is not type(None):
            text = route.gives is bytes
            schema = {"type": "string"} if text else self._schema(route.gives)
            example = {} if route.answer is None else {"example": route.answer}
            success = {
                "description": "Text." if text else self._resolved(route.gives).get("description", "Done."),
                "content": {route.media_type.partition(";")[0]: {"schema": schema, **example}},
            }
        statuses = {403, 413, 422, *route.errors}
        statuses |= {401, 503} if route.needs is not Right.NONE else set()
        statuses |= {404} if route.has_id else set()
        statuses |= {415} if route.input and route.method != "GET" else set()
        problem = {problems.MEDIA_TYPE: {"schema": self._schema(Problem)}}
        failures = {str(code): {"description": ERRORS[code], "content": problem} for code in sorted(statuses)}
        return {str(route.status): success, **failures}
