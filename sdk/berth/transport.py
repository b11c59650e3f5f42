"""HTTP, with retries where a repeat is safe.

All that talks to the service is written once, as coroutines. Over a `BlockingTransport` they never suspend,
so `finish` runs them without an event loop.
"""

import hashlib
import json
import os
import random
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Mapping
from copy import copy
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast
from urllib.parse import quote

from berth import defaults
from berth.errors import BerthError, InvalidArgument, Refused, Unavailable
from berth.models import Problem
from berth.replies import Document

if TYPE_CHECKING:
    import httpx  # elsewhere on first use, as it would double the time that `berth --help` takes

T = TypeVar("T")
Body = Mapping[str, Any] | bytes | None

OUTAGE_SECONDS = 300.0
"""How long a caller that is waiting for something goes on trying a service that has gone away."""
OUTAGE_PAUSE_SECONDS = 5.0
"""The longest pause between such a caller's tries."""

_CONNECT_SECONDS = 5.0
_POLL_TIMEOUT_SECONDS = 60.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_BUSY = (429, 502, 503, 504)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def route(*steps: str) -> str:
    """A path below /v1 in which a name stays one step, whatever it holds."""
    for step in steps:
        if not isinstance(step, str) or step in ("", ".", "..") or "/" in step:
            raise InvalidArgument(f"{step!r} is not a name or an id.")
    return "/".join(quote(step, safe="") for step in steps)


def login_file(url: str) -> Path:
    """Where `berth login` keeps its credentials for one Berth, so that they go to no other."""
    folder = os.getenv("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 - Path raises with no home
    return Path(folder, "berth", f"login-{hashlib.sha256(url.encode()).hexdigest()[:16]}.json")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    coroutine.close()
    raise RuntimeError("a blocking call awaited something other than its transport")


class Transport(ABC):
    def __init__(self, url: str | None, token: str | None) -> None:
        import httpx

        address = _address(url or os.getenv("BERTH_URL") or defaults.URL)
        may_use_login = token is None
        token = (os.getenv("BERTH_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("The token holds characters that no token has; copy it again.")
        self.url = str(address.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self.retry_seconds = self.read_retry_seconds = 10.0
        self.timeout_seconds = 600.0  # a thorough plan of a large graph takes minutes
        self.outage_pause_seconds = OUTAGE_PAUSE_SECONDS
        self._token = token
        self._login = _saved_login(self.url) if may_use_login and not token else None
        self._http = self._open(
            base_url=f"{self.url}/v1",
            limits=httpx.Limits(max_connections=None),  # each lease keeps one waiting
            trust_env=address.host not in _LOOPBACK,  # a proxy's loopback is not ours
        )

    @abstractmethod
    def _open(self, **settings: Any) -> "httpx.Client | httpx.AsyncClient": ...

    @abstractmethod
    async def _exchange(self, request: "httpx.Request") -> "httpx.Response": ...

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Run it in the background. The result cancels a task, but a thread must end by itself."""

    def for_lease(self, token: str | None, ttl_seconds: float | None) -> Self:
        """The same connections, with a lease's token. After an outage it is back within the ttl."""
        other = copy(self)
        other._token = token or self._token
        if ttl_seconds:
            other.outage_pause_seconds = min(self.outage_pause_seconds, ttl_seconds / 8)
        return other

    def limited(self, retry_seconds: float | None = None, timeout_seconds: float | None = None) -> Self:
        """The same connections, under other limits."""
        other = copy(self)
        if retry_seconds is not None:
            other.retry_seconds = other.read_retry_seconds = retry_seconds
        if timeout_seconds is not None:
            other.timeout_seconds = timeout_seconds
        return other

    async def get(self, path: str, /, **query: Any) -> Document:
        return await self.send("GET", path, **query)

    async def poll(self, path: str, /, **query: Any) -> Document:
        """A read by a caller that is waiting, and so outlasts a restart of the service."""
        return await self.limited(OUTAGE_SECONDS, _POLL_TIMEOUT_SECONDS).get(path, **query)

    async def book(self, path: str, body: Body, key: str | None, /, **query: Any) -> Document:
        """Every try carries the same idempotency key, so a lost answer books nothing twice."""
        headers = {"Idempotency-Key": quote(str(key or uuid.uuid4().hex), safe=":/@=+")}
        return await self.send("POST", path, body, headers, **query)

    async def send(
        self, method: str, path: str, body: Body = None, headers: Mapping[str, str] = {}, /, **query: Any
    ) -> Document:
        return await self._ask(self._build(method, path, body, headers, query), _document)

    async def about(self, booking_id: str, method: str, path: str, /, **query: Any) -> Document:
        """A request that is answered with this booking. Any other document is not from Berth."""

        def read(response: "httpx.Response") -> Document | None:
            document = _document(response)
            return document if document and document.get("id") == booking_id else None

        return await self._ask(self._build(method, path, None, {}, query), read)

    async def get_csv(self, path: str, /, **query: Any) -> str:
        return await self._ask(self._build("GET", path, None, {}, query), _csv)

    async def _ask(self, request: "httpx.Request", read: Callable[["httpx.Response"], T | None]) -> T:
        """Berth's answer. While it is busy or silent, it is tried again until the retry time is up.

        What a proxy answers in its place is silence.
        """
        import httpx

        retry_seconds = self.read_retry_seconds if request.method == "GET" else self.retry_seconds
        backoff, give_up_at = pauses(), None
        while True:
            pause_seconds = next(backoff)
            try:
                response = await self._exchange(request)
            except httpx.RequestError as error:
                failure = self._unreachable(str(error) or type(error).__name__)
            else:
                if response.is_success and (reply := read(response)) is not None:
                    return reply
                failure = self._failure(response)
                if failure.problem and response.status_code not in _BUSY:
                    raise failure
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause_seconds += int(asked)
            give_up_at = give_up_at or time.monotonic() + retry_seconds
            if time.monotonic() + pause_seconds > give_up_at:
                raise failure
            await self.sleep(pause_seconds)

    def _build(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], query: Document
    ) -> "httpx.Request":
        import httpx

        if isinstance(body, Mapping):
            body = json.dumps(body, default=_plain, ensure_ascii=False, separators=(",", ":")).encode()
            headers = {"Content-Type": "application/json", **headers}
        return self._http.build_request(
            method,
            path,
            params={name: _parameter(value) for name, value in query.items() if value is not None},
            content=body,
            headers={"Authorization": f"Bearer {self._token}", **headers} if self._token else headers,
            timeout=httpx.Timeout(self.timeout_seconds, connect=min(self.timeout_seconds, _CONNECT_SECONDS)),
        )

    def _failure(self, response: "httpx.Response") -> BerthError:
        problem = Problem(_document(response) or {})
        if _is_from_berth(problem, response.status_code):
            return Refused(problem) if response.is_client_error else Unavailable(problem.detail, problem)
        if response.status_code == 413:
            detail = (
                f"A proxy in front of Berth refused the body of {len(response.request.content):,} bytes as "
                "too large (413); raise the proxy's limit, such as nginx's client_max_body_size."
            )
            return Refused(Problem(status=413, code="too_large", detail=detail))
        return self._unreachable(f"something else answered, with status {response.status_code}")

    def not_berth(self) -> BerthError:
        """For a reply that succeeded, and is not the document that was asked for."""
        return self._unreachable("something else answered")

    def _unreachable(self, cause: str) -> BerthError:
        return Unavailable(f"Cannot reach Berth at {self.url}: {cause.rstrip('.')}.")


class BlockingTransport(Transport):
    _http: "httpx.Client"

    def _open(self, **settings: Any) -> "httpx.Client":
        import httpx

        return httpx.Client(**settings)

    async def _exchange(self, request: "httpx.Request") -> "httpx.Response":
        return self._http.send(request, auth=None if self._token else self._login)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        threading.Thread(target=finish, args=(coroutine,), name="berth-lease", daemon=True).start()
        return lambda: None

    async def close(self) -> None:
        self._http.close()


class AsyncTransport(Transport):
    _http: "httpx.AsyncClient"

    def _open(self, **settings: Any) -> "httpx.AsyncClient":
        import httpx

        return httpx.AsyncClient(**settings)

    async def _exchange(self, request: "httpx.Request") -> "httpx.Response":
        return await self._http.send(request, auth=None if self._token else self._login)

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> Callable[[], object]:
        import asyncio

        return asyncio.create_task(coroutine).cancel

    async def close(self) -> None:
        await self._http.aclose()


def _saved_login(url: str) -> "httpx.Auth | None":
    if not os.path.exists(file := login_file(url)):  # noqa: PTH110 - Path raises in an unreadable home
        return None
    from berth.login import SavedLogin

    return SavedLogin(file)


def _address(url: str) -> "httpx.URL":
    import httpx

    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise InvalidArgument(f"Give Berth's URL (BERTH_URL, --url) as an address such as {defaults.URL}.")
    return address


def _plain(value: object) -> object:
    """What JSON has no spelling for. A naive datetime goes as it is, and the service calls it ambiguous."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    raise InvalidArgument(f"A {type(value).__name__} cannot be sent as JSON.")


def _parameter(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    return _plain(value) if isinstance(value, datetime | timedelta) else value


def _document(response: "httpx.Response") -> Document | None:
    try:
        document = response.json()
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _is_from_berth(problem: Document, status: int) -> bool:
    """Gateways write problem documents too, but none with all of these."""
    has_texts = all(isinstance(problem.get(name), str) for name in ("title", "code", "detail"))
    return has_texts and problem.get("type") == "about:blank" and problem.get("status") == status


def _csv(response: "httpx.Response") -> str | None:
    return response.text if response.headers.get("content-type", "").startswith("text/csv") else None


def pauses(longest_seconds: float = _LONGEST_PAUSE_SECONDS) -> Iterator[float]:
    """Jittered, so that a cluster's clients do not all come back at once."""
    seconds = min(_FIRST_PAUSE_SECONDS, longest_seconds)
    while True:
        yield random.uniform(seconds / 2, seconds)
        seconds = min(2 * seconds, longest_seconds)
