"""The OpenAPI document says what the service really takes and gives."""

import re

import hypothesis
import jsonschema_rs
import pytest
import schemathesis
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
ORDER = {"put": 0, "delete": 2}


@pytest.fixture(scope="module")
def document(shared):
    return shared.open_shop().get("/openapi.json").json()


def operations(document):
    for path, methods in document["paths"].items():
        yield from ((method, path, operation) for method, operation in methods.items())


def test_every_route_has_examples_that_fit_its_schemas_and_work(shared, document):
    schemathesis.openapi.from_dict(document).validate()
    shared.store("/items", {"id": "sku-1", "features": {"tags": ["linen"]}})
    shared.store("/users", {"id": "u1"})

    for method, path, operation in sorted(operations(document), key=lambda found: ORDER.get(found[0], 1)):
        status, success = next(iter(operation["responses"].items()))
        sent = operation.get("requestBody", {}).get("content", {}).get("application/json")
        for content in filter(None, [sent, *success.get("content", {}).values()]):
            jsonschema_rs.validate(
                content["schema"] | {"components": document["components"]}, content["example"]
            )
        given = {
            part["name"]: part["example"] for part in operation.get("parameters", []) if "example" in part
        }
        url = path.format(**{name: given.pop(name) for name in re.findall(r"{(\w+)}", path)})
        response = shared.request(method, url, params=given, json=sent and sent["example"])
        assert operation["summary"]
        assert response.status_code == (409 if path == "/model/rollback" else int(status)), response.text


@pytest.mark.parametrize("examples", [6, pytest.param(300, marks=[pytest.mark.long, pytest.mark.timeout(0)])])
def test_schemathesis_finds_no_server_error_and_no_answer_off_its_schema(shared, document, examples):
    schema = schemathesis.openapi.from_dict(document)

    for result in schema.get_all_operations():
        operation = result.ok()
        modes = list(GenerationMode) if operation.body or operation.query else [GenerationMode.POSITIVE]
        cases = [operation.as_strategy(generation_mode=mode) for mode in modes]

        @hypothesis.settings(max_examples=examples, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(hypothesis.strategies.one_of(cases))
        def conforms(case):
            case.call_and_validate(base_url=shared.url, checks=CHECKS)

        conforms()
