"""The conditions under which a pool, a tenant, a node or a bank may be changed."""

from typing import Annotated, TypeVar

from fastapi import Header

from app.api.call import Call, Json
from app.api.schemas.etags import Tagged
from app.errors import PreconditionFailedError

Reply = TypeVar("Reply", bound=Tagged)

IfMatch = Annotated[
    str | None, Header(alias="If-Match", description="Change it only if it still has this `etag`.")
]
IfNoneMatch = Annotated[
    str | None, Header(alias="If-None-Match", description="With `*`, create it and never replace it.")
]


def check(call: Call, etag: str | None) -> None:
    """Inside the command that makes the change. `etag` is None if the thing does not exist."""
    if "if-match" in call.headers and not _matches(call, "if-match", etag):
        change = "does not exist" if etag is None else "has changed since it was read"
        raise PreconditionFailedError(f"It {change}; read it again, and make your change to that.")
    if "if-none-match" in call.headers and _matches(call, "if-none-match", etag):
        raise PreconditionFailedError("It exists already; choose another name, or change that one.")


def tagged(reply: Reply, status: int = 200) -> Json[Reply]:
    return Json(reply, status, {"ETag": reply["etag"]})


def _matches(call: Call, header: str, etag: str | None) -> bool:
    """RFC 9110 compares weakly for If-None-Match only. A tag that a shell has unquoted still counts."""
    tags = [tag.strip() for line in call.headers.getlist(header) for tag in line.split(",")]
    if header == "if-none-match":
        tags = [tag.removeprefix("W/") for tag in tags]
    return etag is not None and not {"*", etag, etag.strip('"')}.isdisjoint(tags)
