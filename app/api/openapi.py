"""The OpenAPI document: FastAPI's own, with what every guarded route has in common."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from app.api.call import ROLES_KEY
from app.api.problems import MEDIA_TYPE

_PUBLIC = ("/healthz", "/readyz")
_EVERY_ROUTE = {
    "401": "The token is missing, unknown or revoked: `unauthenticated`.",
    "403": "The token may not do this: `forbidden`.",
    "404": "Something named does not exist, or is another tenant's: `not_found`.",
    "422": "Faults in the input, in `errors`: `invalid_request`, `invalid_graph`, `idempotency_mismatch`.",
    "429": "Too many requests are waiting: `overloaded`. Retry after `Retry-After` seconds.",
    "503": "The database is unavailable: `store_unavailable`. Retry after `Retry-After` seconds.",
}
_WITH_A_BODY = {
    "413": "The body is past the size limit: `too_large`.",
    "415": "The body is not sent as `application/json`: `unsupported_media_type`.",
}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    components = document["components"]
    components["securitySchemes"] = {
        "token": {"type": "http", "scheme": "bearer", "description": "Needed once BERTH_ADMIN_TOKEN is set."}
    }
    for name in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(name, None)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path not in _PUBLIC:
                _add_guards(operation)
            for status, response in operation["responses"].items():
                if status >= "400":
                    response["content"] = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return document


def _add_guards(operation: dict[str, Any]) -> None:
    roles = operation.setdefault(ROLES_KEY, ["admin"])
    operation["description"] += f"\n\nRoles: {', '.join(roles)}."
    operation["security"] = [{"token": []}]
    problems = _EVERY_ROUTE | (_WITH_A_BODY if "requestBody" in operation else {})
    responses = operation["responses"] | {status: {"description": text} for status, text in problems.items()}
    operation["responses"] = dict(sorted(responses.items()))
