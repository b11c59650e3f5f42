"""What routes have in common: the token, the problems that they may answer with, and the replies' headers."""

from app.api.guard import LEASE_KEY, ROLES_KEY
from app.api.openapi.walk import Object, nested, reference, referred_name
from app.api.problems import MEDIA_TYPE

_PUBLIC = ("/healthz", "/readyz")
_EVERY_GUARDED_ROUTE = {
    "401": "The token is missing, unknown or revoked: `unauthenticated`.",
    "403": "The token may not do this: `forbidden`.",
    "429": "Too many requests are waiting: `overloaded`.",
    "500": "Berth failed, and changed nothing: `internal_error`.",
    "503": "The database or the sign-on issuer is away: `store_unavailable`, `issuer_unavailable`.",
}
_FASTAPIS_PLACEHOLDER = "Successful Response"


def _header(description: str, kind: str, example: object) -> Object:
    return {"description": description, "schema": {"type": kind}, "example": example}


_RETRY_AFTER = {"Retry-After": _header("Seconds to wait before trying again.", "integer", 1)}
_HEADERS = {
    "401": {"WWW-Authenticate": _header("The scheme to authenticate with.", "string", "Bearer")},
    "429": _RETRY_AFTER,
    "503": _RETRY_AFTER,
}
_ETAG = {"ETag": _header("The reply's `etag`, for `If-Match`.", "string", '"5f1c0a9e7b3d2c4a6e80"')}
_REPLAYED = {
    "Idempotency-Replayed": _header(
        "Sent when an earlier request with this key made the booking.", "string", "true"
    )
}


def complete(path: str, operation: Object, schemas: Object) -> None:
    responses = operation["responses"]
    takes_key = any(parameter["name"] == "Idempotency-Key" for parameter in operation.get("parameters", ()))
    if path in _PUBLIC:
        operation["security"] = []
    else:
        roles = operation.setdefault(ROLES_KEY, ["admin"])
        holder = f", or the {operation[LEASE_KEY]}'s lease token" if LEASE_KEY in operation else ""
        operation["description"] += f"\n\nRoles: {', '.join(roles)}{holder}."
        operation["security"] = [{"token": []}]
        problems = _EVERY_GUARDED_ROUTE | _input_problems(path, operation, takes_key)
        responses |= {status: {"description": text} for status, text in problems.items()}
    for status, response in responses.items():
        if status >= "400":
            response["content"] = {MEDIA_TYPE: {"schema": reference("Problem")}}
        if headers := _REPLAYED if takes_key and status < "400" else _HEADERS.get(status):
            response["headers"] = response.get("headers", {}) | headers
        reply = response.get("content", {}).get("application/json", {}).get("schema", {})
        is_tagged = "etag" in schemas.get(referred_name(reply), {}).get("properties", ())
        if is_tagged and not operation["operationId"].startswith("delete_"):
            response["headers"] = _ETAG
    for message in (*responses.values(), *filter(None, [operation.get("requestBody")])):
        _describe_by_schema(message, schemas)
    operation["responses"] = dict(sorted(responses.items()))


def _input_problems(path: str, operation: Object, takes_key: bool) -> dict[str, str]:
    body = operation.get("requestBody", {}).get("content", {})
    codes = ["`invalid_request`"]
    if takes_key and path.startswith("/v1/dags"):
        codes.append("`invalid_graph`")
    if takes_key:
        codes.append("`idempotency_mismatch`")
    problems = {"422": f"The input has faults, and all are listed: {', '.join(codes)}."}
    if body or any(
        given["in"] == "path" or given["name"] == "pool" for given in operation.get("parameters", ())
    ):
        problems["404"] = "Something named does not exist, or is another tenant's: `not_found`."
    if any(given["name"] in ("If-Match", "expect") for given in operation.get("parameters", ())):
        problems["412"] = "It is not as the caller saw it: `precondition_failed`."
    if body:
        problems["413"] = "The body is past the size limit: `too_large`."
    if "application/json" in body:
        problems["415"] = "The body is not sent as `application/json`: `unsupported_media_type`."
    return problems


def _describe_by_schema(message: Object, schemas: Object) -> None:
    if message.get("description", _FASTAPIS_PLACEHOLDER) == _FASTAPIS_PLACEHOLDER:
        for media in message.get("content", {}).values():
            for part in (media["schema"], *nested(media["schema"])):
                if description := schemas.get(referred_name(part), {}).get("description"):
                    message["description"] = description
