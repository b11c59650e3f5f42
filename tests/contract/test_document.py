"""The OpenAPI document describes everything, and its examples are true to it."""

import re

import jsonschema_rs
import pytest

from app.api.openapi.walk import operations, parameters, referred_name
from app.main import create_app
from app.settings import Settings
from tests.harness import expect


@pytest.fixture(scope="module")
def document():
    return create_app(Settings()).openapi()


def schemas_and_fields(document):
    for name, schema in document["components"]["schemas"].items():
        yield name, schema
        for field, definition in schema.get("properties", {}).items():
            yield f"{name}.{field}", definition


def messages(document):
    for _, operation in operations(document):
        body = {"body": operation["requestBody"]} if "requestBody" in operation else {}
        for status, message in (operation["responses"] | body).items():
            yield f"{operation['operationId']} {status}", message


def examples(document):
    """Each place that needs an example, with its schema and the examples that it has."""
    for place, schema in schemas_and_fields(document):
        yield place, schema, schema.get("examples", [])
    for parameter in parameters(document):
        yield (
            f"?{parameter['name']}",
            parameter["schema"],
            [parameter["example"]] if "example" in parameter else [],
        )
    for place, message in messages(document):
        if media := message.get("content", {}).get("application/problem+json"):
            yield place, media["schema"], [media["example"]] if "example" in media else []


def test_everything_has_a_description(document):
    parts = [
        *schemas_and_fields(document),
        *messages(document),
        *[(parameter["name"], parameter) for parameter in parameters(document)],
        *[(operation["operationId"], operation) for _, operation in operations(document)],
    ]
    assert [name for name, part in parts if part.get("description", "") in ("", "Successful Response")] == []
    used_tags = {tag for _, operation in operations(document) for tag in operation["tags"]}
    assert used_tags == {tag["name"] for tag in document["tags"]}


def test_everything_has_an_example(document):
    lacking = sorted({place for place, _, given in examples(document) if not given})
    assert not lacking, f"add to app/api/openapi/examples.yaml: {', '.join(lacking)}"


def test_every_example_fits_its_schema(document):
    misfits = [
        f"{place}: {error.message}"
        for place, schema, given in examples(document)
        for example in given
        for error in jsonschema_rs.Draft202012Validator(
            schema | {"components": document["components"]}, validate_formats=True
        ).iter_errors(example)
    ]
    assert not misfits, "\n".join(misfits)


def test_names_read_well_in_generated_code(document):
    ids = [operation["operationId"] for _, operation in operations(document)]
    assert len(ids) == len(set(ids))
    assert [name for name in ids if not re.fullmatch(r"[a-z]+(_[a-z]+){0,3}", name)] == []
    assert [
        name for name in document["components"]["schemas"] if not re.fullmatch(r"[A-Z][A-Za-z]+", name)
    ] == []


def test_the_server_can_read_the_example_of_every_body(berth, document):
    berth.node("gpu-01", cpu=64, memory="512Gi", gpu=8)
    refused = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if media := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                [schema, *_] = media["schema"].get("anyOf", [media["schema"]])
                [body, *_] = document["components"]["schemas"][referred_name(schema)]["examples"]
                given = {
                    parameter["name"]: parameter["example"] for parameter in operation.get("parameters", ())
                }
                query = {"selector": given["selector"]} if "selector" in given else {}
                response = berth.request(method, path.format(**given), json=body, params=query)
                if response.status_code not in (200, 201, 202, 404, 409):
                    refused[operation["operationId"]] = response.json()["detail"]
    assert refused == {}
    assert expect(berth.get("/openapi.json"), 200) == document
