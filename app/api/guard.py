"""The route class that lets a request in. Access is denied unless the route grants it."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from app.api import auth
from app.api.arguments import ArgumentReader
from app.api.bodies import SMALL_BYTES, Bodies
from app.api.call import Call
from app.api.findings import findings_of
from app.api.lease_tokens import Lease
from app.api.schemas.fields import Input
from app.engine.caller import Caller
from app.errors import (
    Finding,
    ForbiddenError,
    InvalidRequestError,
    OverloadedError,
    UnsupportedMediaTypeError,
    quoted,
    suggestion,
)
from app.formats.documents import read_json

# A route's grant is in its `openapi_extra`, so that what is documented is what is enforced.
ROLES_KEY = "x-roles"
LEASE_KEY = "x-lease-token"
ALL_POOLS_KEY = "x-all-pools"
_OVERLOADED_PAUSE_SECONDS = 0.5
_JSON_TYPE = re.compile(r"\s*application/([^;]*\+)?json\s*(;.*)?", re.IGNORECASE)
_BLANK_PARAMETER = re.compile(rb"(?:^|&)(?!dry|expect)[a-z_]+=(?=&|$)")


class GuardedRoute(APIRoute):
    """Authenticates, authorises, and refuses what is too large or misspelt, before anything is parsed."""

    @cached_property
    def _parameters(self) -> set[str]:
        fields = self.dependant.query_params
        models = [getattr(field.field_info.annotation, "model_fields", None) for field in fields]
        return {name for field, model in zip(fields, models, strict=True) for name in model or [field.alias]}

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, reader = super().get_route_handler(), ArgumentReader(self)
        leased_kind = (self.openapi_extra or {}).get(LEASE_KEY)
        obeys_if_match = any(header.alias == "If-Match" for header in self.dependant.header_params)
        takes_file = "requestBody" in (self.openapi_extra or {})
        body_type = self.body_field and self.body_field.field_info.annotation
        body_model = body_type if isinstance(body_type, type) and issubclass(body_type, Input) else Input

        async def guarded(request: Request) -> Response:
            call = request if type(request) is Call else Call(request.scope, request.receive)
            if lease := call.lease_tokens.read(call.headers.get("authorization", "")):
                _check_lease(lease, leased_kind, call.path_params)
                call.lease, call.caller = lease, lease.caller
            else:
                call.caller = await auth.authenticate(call)
            self._check_granted(call.caller)
            self._check_target(call)
            if not obeys_if_match:
                _check_unconditional(call)
            try:
                if self.body_field is None and not takes_file:
                    return await answer(call)
                bodies: Bodies = call.scope["state"]["bodies"]
                call.content = await bodies.read(call)
                if len(call.content) <= SMALL_BYTES:
                    return await answer(call)
                async with bodies.answering(call.content):
                    return await answer(call)
            except OverloadedError:
                # A client that asks again as soon as it is refused would keep the event loop from the others.
                call.content, call.document = b"", None
                await asyncio.sleep(_OVERLOADED_PAUSE_SECONDS)
                raise

        async def answer(call: Call) -> Response:
            if self.body_field is not None and call.content:
                call.document = await _parse(call)
                body_model.check_counts(call.document, call.settings)
            if (arguments := reader.read(call, call.document)) is not None:
                response: Response = await self.endpoint(**arguments)
                return response
            try:
                return await handle(call)
            except RequestValidationError as error:
                errors = [{**fault, "loc": fault["loc"][1:]} for fault in error.errors()]
                raise InvalidRequestError(findings_of(errors, body_type)) from None

        return guarded

    def _check_granted(self, caller: Caller) -> None:
        grant = self.openapi_extra or {}
        if caller.role not in (roles := grant.get(ROLES_KEY, ["admin"])):
            raise ForbiddenError(f"This route needs a token with the role {' or '.join(roles)}.")
        if caller.pools is not None and ALL_POOLS_KEY in grant:
            raise ForbiddenError("This route needs an admin's token that has no `pools`.")

    def _check_target(self, call: Call) -> None:
        """A blank such as `?cursor=` counts as absent, but a blank `dry_run` or `expect` must not book."""
        if query := call.scope["query_string"]:
            if call.scope["method"] == "PATCH" and (blank := _BLANK_PARAMETER.search(query)):
                # A script's empty variable would widen the change.
                name = blank[0].strip(b"&=")[:100].decode()
                raise InvalidRequestError.at(name, "this filter is empty; give it a value, or leave it out")
            query = call.scope["query_string"] = _BLANK_PARAMETER.sub(b"", query)
        if "\0" in call.scope["path"] or b"%00" in query:
            raise InvalidRequestError.at("", "the URL holds a NUL character; remove it")
        if query and (unknown := [name for name in call.query_params if name not in self._parameters]):
            raise InvalidRequestError([_unknown_parameter(name, self._parameters) for name in unknown[:20]])


def _check_lease(lease: Lease, kind: str | None, path: Mapping[str, str]) -> None:
    if lease.kind != kind or lease.key != (path.get("id") or f"{path['name']}/{path['holder']}"):
        raise ForbiddenError(
            f"A lease token only reads, renews, reports on and releases its own {lease.kind}."
        )


def _check_unconditional(call: Call) -> None:
    """A change must not go ahead past a condition that nothing checks."""
    if call.scope["method"] != "GET" and call.headers.get("if-match", "*") != "*":
        raise InvalidRequestError.at(
            "If-Match", "this route has no ETag; leave it out, or send a dry run's `expect` if it takes one"
        )


def _unknown_parameter(name: str, known: set[str]) -> Finding:
    return Finding(name[:100], f"this route has no query parameter {quoted(name)}{suggestion(name, known)}")


async def _parse(call: Call) -> Any:
    if not _JSON_TYPE.fullmatch(call.headers.get("content-type", "")):
        raise UnsupportedMediaTypeError(
            "This route reads JSON; send the header `Content-Type: application/json`."
        )
    return await call.digest(lambda: read_json(call.content, call.settings))
