"""The way to the service: HTTP, with retries where a repeat is safe."""

import random
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from app.cli.exits import CommandError, Document, Exit, bad_input, refusal

if TYPE_CHECKING:
    import httpx

OUTAGE_SECONDS = 300.0
"""How long a command that is waiting for something goes on trying a service that has gone away."""
LONG_POLL_SECONDS = 5
PAGE_SIZE = 1000

_READ_PATIENCE_SECONDS = 1.0
_CONNECT_SECONDS = 5.0
_ANSWER_SECONDS = 600.0  # a thorough plan of a large graph takes minutes
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_BUSY = (429, 502, 503, 504)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def route(*steps: str) -> str:
    """A path below /v1 in which a name stays one step, whatever it holds."""
    for step in steps:
        if step in ("", ".", "..") or "/" in step:
            raise bad_input(f"{step!r} is not a name or an id.")
    return "/".join(quote(step, safe="") for step in steps)


class Client:
    def __init__(self, url: str, token: str | None, patience_seconds: float) -> None:
        import httpx  # here, as it would double the time that `berth --help` takes

        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise bad_input("The token holds characters that no token has; copy it again.")
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
            raise bad_input("Give --url or BERTH_URL as an address such as http://127.0.0.1:8000.")
        self.url = str(address.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._patience_seconds = patience_seconds
        self._http = httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            trust_env=address.host not in _LOOPBACK,  # a proxy's loopback is not ours
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Document:
        patience_seconds = min(self._patience_seconds, _READ_PATIENCE_SECONDS)
        return self.send("GET", path, query=query, patience_seconds=patience_seconds)

    def poll(self, path: str, **query: Any) -> Document:
        """A read by a command that is waiting, and so outlasts a restart of the service."""
        return self.send("GET", path, query=query, patience_seconds=OUTAGE_SECONDS, timeout_seconds=60)

    def find(self, path: str) -> Document | None:
        try:
            return self.get(path)
        except CommandError as error:
            if error.code == "not_found":
                return None
            raise

    def listing(self, path: str, most: int | None = None, **query: Any) -> list[Document]:
        """The items of a list, across its pages."""
        items: list[Document] = []
        cursor = None
        while most is None or len(items) < most:
            limit = PAGE_SIZE if most is None else min(PAGE_SIZE, most - len(items))
            page = self.get(path, **query, limit=limit, cursor=cursor)
            items += page["items"]
            if not (cursor := page["next"]):
                break
        return items

    def book(self, path: str, body: Document | bytes, key: str | None, **query: Any) -> Document:
        """Every try carries the same idempotency key, so a lost answer books nothing twice."""
        headers = {"Idempotency-Key": quote(key or uuid.uuid4().hex, safe=":/@=+")}
        return self.send("POST", path, body, query=query, headers=headers)

    def send(
        self,
        method: str,
        path: str,
        body: Document | bytes | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        patience_seconds: float | None = None,
        timeout_seconds: float = _ANSWER_SECONDS,
    ) -> Document:
        """The answer. While the service is away or busy, it is tried again until patience runs out."""
        import httpx

        request = self._http.build_request(
            method,
            path,
            params={name: value for name, value in (query or {}).items() if value is not None},
            content=body if isinstance(body, bytes) else None,
            json=None if isinstance(body, bytes) else body,
            headers=headers,
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, _CONNECT_SECONDS)),
        )
        patience_seconds = self._patience_seconds if patience_seconds is None else patience_seconds
        pauses, give_up_at = _pauses(), None
        while True:
            pause_seconds = next(pauses)
            try:
                response = self._http.send(request)
            except httpx.RequestError as error:
                failure = self._unreachable(str(error) or type(error).__name__)
            else:
                if response.is_success and (reply := _document(response)) is not None:
                    return reply
                failure = self._failure(response)
                if response.status_code not in _BUSY:
                    raise failure
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause_seconds += int(asked)
            give_up_at = give_up_at or time.monotonic() + patience_seconds
            if time.monotonic() + pause_seconds > give_up_at:
                raise failure
            time.sleep(pause_seconds)

    def _failure(self, response: "httpx.Response") -> CommandError:
        problem = _document(response)
        if problem and {"code", "detail"} <= problem.keys():
            return refusal(problem)
        return self._unreachable(f"something else answered, with status {response.status_code}")

    def _unreachable(self, cause: str) -> CommandError:
        hint = "Start it with `berth serve`, or give its address in BERTH_URL or with --url."
        return CommandError(Exit.UNREACHABLE, f"Cannot reach Berth at {self.url}: {cause.rstrip('.')}.", hint)


def _document(response: "httpx.Response") -> Document | None:
    try:
        document = response.json()
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _pauses() -> Iterator[float]:
    """Jittered, so that a cluster's clients do not all come back at once."""
    seconds = _FIRST_PAUSE_SECONDS
    while True:
        yield random.uniform(seconds / 2, seconds)
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)
