"""Declaring a route: who may call it and what it answers, said once for the guard and for OpenAPI."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute

from app.api.guard import ALL_POOLS_KEY, LEASE_KEY, ROLES_KEY, GuardedRoute
from app.api.schemas.descriptions import documented
from app.api.schemas.problems import Problem

Endpoint = Callable[..., Awaitable[Response]]

READERS = {ROLES_KEY: ["admin", "scheduler", "viewer"]}
SCHEDULERS = {ROLES_KEY: ["admin", "scheduler"]}
VIEWERS = {ROLES_KEY: ["admin", "viewer"]}
AGENTS = {ROLES_KEY: ["admin", "agent"]}
EXTENDERS = {ROLES_KEY: ["admin", "extender"]}
ADMINS_OF_ALL = {ROLES_KEY: ["admin"], ALL_POOLS_KEY: True}
"""Not for a token that has `pools`."""
READERS_OF_ALL = {**READERS, ALL_POOLS_KEY: True}

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Router:
    def __init__(self, tag: str, prefix: str = "/v1", route_class: type[APIRoute] = GuardedRoute) -> None:
        router = APIRouter(prefix=prefix, tags=[tag], route_class=route_class)
        self.routes = router.routes
        self.get, self.put, self.post, self.patch, self.delete = (
            _Method(router, name) for name in ("GET", "PUT", "POST", "PATCH", "DELETE")
        )


class _Method(NamedTuple):
    router: APIRouter
    name: str

    def __call__(
        self,
        path: str,
        grant: Mapping[str, Any] = {},
        *,
        lease: str | None = None,
        file: str | None = None,
        also: Mapping[int, str] = {},
        conflicts: Sequence[str] = (),
        **options: Any,
    ) -> Callable[[Endpoint], None]:
        """The reply's schema is the `X` of an endpoint that returns `Json[X]`. The options are FastAPI's.

        grant: who may call it; only admins by default.
        lease: the lease token of the booking, of this kind, that the path names may too.
        file: describes a body of any content type, which is in `Call.content`.
        also: what each of its other statuses of success means.
        conflicts: the codes with which it may answer 409.
        """
        extra = {**grant, LEASE_KEY: lease} if lease else dict(grant)
        if file:
            extra["requestBody"] = {"description": file, "required": True, "content": _FILE}

        def add(endpoint: Endpoint) -> None:
            model = next(iter(get_args(endpoint.__annotations__["return"])), None)
            reply = documented(options.setdefault("response_model", model))
            responses = options.setdefault("responses", {})
            responses |= {status: {"model": reply, "description": text} for status, text in also.items()}
            if conflicts:
                codes = ", ".join(f"`{code}`" for code in conflicts)
                responses[409] = {"model": documented(Problem), "description": f"Refused: {codes}."}
            self.router.add_api_route(path, endpoint, methods=[self.name], openapi_extra=extra, **options)

        return add
