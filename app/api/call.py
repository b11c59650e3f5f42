"""An authenticated request, as a route sees it."""

import asyncio
import hashlib
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Header, Request, Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope

from app.api.lease_tokens import Lease, LeaseTokens
from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, InvalidRequestError
from app.service import idempotency
from app.service.planners import Planners

T = TypeVar("T")
Reply = TypeVar("Reply", covariant=True)
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key", description="Makes a retry safe: the same request returns the same booking."
    ),
]
REPLAYED = {"Idempotency-Replayed": "true"}
OUTCOMES = {200: "dry_run", 201: "admitted", 202: "queued"}
_READ_ON_THE_LOOP_BYTES = 256 * 1024
_LONGEST_KEY = 255
_encode = msgspec.json.Encoder().encode


class Json(Response, Generic[Reply]):
    """A reply, which is encoded as it is. mypy holds it to the type that OpenAPI gives for its route."""

    media_type = "application/json"

    def __init__(self, reply: Reply, status: int = 200, headers: dict[str, str] | None = None) -> None:
        super().__init__(_encode(reply), status, headers)


class _Headers(Headers):
    """Starlette's `get` goes through them all, and raises inside for each that is absent."""

    def __init__(self, raw: list[tuple[bytes, bytes]]) -> None:
        super().__init__(raw=raw)
        self._first = dict(reversed(raw))

    def get(self, key: str, default: Any = None) -> Any:
        value = self._first.get(key.lower().encode("latin-1"))
        return default if value is None else value.decode("latin-1")


class _CountingRefusals:
    def __init__(self, call: "Call", kind: str) -> None:
        self._call, self._kind = call, kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: object, _traceback: object) -> None:
        if isinstance(error, BerthError):
            self._call.count_decision(self._kind, error.code)


class Call(Request):
    """A request whose caller is known and whose body has been read within the limits."""

    caller: Caller
    lease: Lease | None = None
    """What its token is for, if that is a lease token."""
    content = b""
    document: Any = None

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self._headers = _Headers(scope["headers"])
        services = scope["state"]
        self.writer: Writer = services["writer"]
        self.lease_tokens: LeaseTokens = services["lease_tokens"]
        self.planners: Planners = services["planners"]
        self.settings = self.writer.engine.settings

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        return self.document

    async def digest(self, work: Callable[[], T]) -> T:
        """Do work that grows with the body: off the event loop, if that is large."""
        return await asyncio.to_thread(work) if len(self.content) > _READ_ON_THE_LOOP_BYTES else work()

    def run(self, decide: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Run a command as the caller. That of a GET only reads."""
        writer = self.writer
        return (writer.read if self.scope["method"] == "GET" else writer.run)(decide, self.caller)

    async def book(self, kind: str, decide: Callable[[Transaction], tuple[T, int, bool]]) -> Json[T]:
        """Answer a request to book. `decide` returns the reply, its status, and whether it is a replay."""
        with self.counting_refusals(kind):
            reply, status, replayed = await self.run(decide)
        self.count_decision(kind, "replayed" if replayed else OUTCOMES[status])
        return Json(reply, status, REPLAYED if replayed else None)

    def count_decision(self, kind: str, outcome: str, times: int = 1) -> None:
        self.scope["state"]["metrics"].count_decision(kind, outcome, times)

    def counting_refusals(self, kind: str) -> _CountingRefusals:
        return _CountingRefusals(self, kind)

    async def reply(self, decide: Callable[[Transaction], T]) -> Json[T]:
        return Json(await self.run(decide))

    def idempotency_key(self, header: str | None) -> idempotency.Key | None:
        if header is None:
            return None
        text = header[1:-1] if len(header) > 1 and header[0] == header[-1] == '"' else header
        if not 0 < len(text) <= _LONGEST_KEY:
            raise InvalidRequestError.at("Idempotency-Key", f"give 1 to {_LONGEST_KEY} characters")
        body = self.content if self.document is None else msgspec.json.encode(self.document, order="sorted")
        target = _encode([self.scope["path"], sorted(self.query_params.multi_items())])
        return idempotency.Key(text, hashlib.sha256(target + body).hexdigest())
