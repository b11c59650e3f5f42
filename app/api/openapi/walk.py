"""Finding the operations and the schemas in an OpenAPI document."""

from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]


def reference(name: str) -> Object:
    return {"$ref": f"#/components/schemas/{name}"}


def referred_name(schema: Object) -> str:
    """The component that the schema refers to, or nothing."""
    return str(schema.get("$ref", "")).rpartition("/")[2]


def operations(document: Object) -> Iterator[tuple[str, Object]]:
    for path, methods in document["paths"].items():
        for operation in methods.values():
            yield path, operation


def parameters(document: Object) -> Iterator[Object]:
    for _, operation in operations(document):
        yield from operation.get("parameters", ())


def outermost(document: Object) -> Iterator[Object]:
    """The schema of every parameter, body and reply."""
    for parameter in parameters(document):
        yield parameter["schema"]
    for _, operation in operations(document):
        for message in (operation.get("requestBody", {}), *operation["responses"].values()):
            for media in message.get("content", {}).values():
                yield media["schema"]


def nested(schema: Object) -> Iterator[Object]:
    """Every schema written inside this one, innermost first."""
    values = [schema[key] for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict)]
    lists = [branch for key in ("anyOf", "oneOf", "allOf", "prefixItems") for branch in schema.get(key, ())]
    for child in (*schema.get("properties", {}).values(), *values, *lists):
        yield from nested(child)
        yield child
