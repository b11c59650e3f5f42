"""What every request passes: the loopback guard, a request id, a log line and a metric."""

import ipaddress
import logging
import random
import re
import time
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.metrics import Metrics
from app.api.problems import ProblemResponse
from app.api.schemas.problems import problem

logger = logging.getLogger("berth.requests")
_REQUEST_ID = re.compile(rb"[A-Za-z0-9._-]{1,64}")
_ids = random.Random()  # a request's id is no secret, and asking the kernel lets go of the GIL
_PROXY_HEADERS = frozenset((b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip"))
_LOOPBACK_ONLY = (
    "Without BERTH_ADMIN_TOKEN, Berth serves only localhost, and no proxy; set it to serve others."
)


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode("latin-1")).hostname or "")
    except ValueError:
        return False


class RequestMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics, loopback_only: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._loopback_only = loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, headers, status = time.perf_counter(), dict(scope["headers"]), 0
        request_id = headers.get(b"x-request-id", b"")
        if not request_id or not _REQUEST_ID.fullmatch(request_id):
            request_id = b"%016x" % _ids.getrandbits(64)

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
            await send(message)

        refused = self._loopback_only and not _is_local(scope, headers)
        try:
            await (ProblemResponse(problem("forbidden", _LOOPBACK_ONLY)) if refused else self._app)(
                scope, receive, send_marked
            )
        except Exception:
            logger.exception("A request failed", extra={"fields": {"request_id": request_id.decode()}})
            if not status:
                detail = f"Berth failed and changed nothing; its log has request {request_id.decode()}."
                await ProblemResponse(problem("internal_error", detail))(scope, receive, send_marked)
        self._record(scope, request_id.decode(), status, time.perf_counter() - began)

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        """Logs the route's pattern, never the URL or a header, so that no token can reach a log."""
        route = scope.get("route")
        operation = getattr(route, "name", "other")
        self._metrics.count_request(operation, status, seconds)
        level = logging.INFO if status >= 400 else logging.DEBUG
        if logger.isEnabledFor(level):
            fields = {
                "request_id": request_id,
                "operation": operation,
                "status": status,
                "ms": round(seconds * 1000, 1),
            }
            logger.log(level, "%s %s", scope["method"], getattr(route, "path", "-"), extra={"fields": fields})


def _is_local(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """A page on another site can reach loopback through its visitor's browser, but not under these names."""
    client = scope.get("client")
    return (
        (not client or is_loopback(client[0]))
        and _names_loopback(b"//" + headers.get(b"host", b"localhost"))
        and _names_loopback(headers.get(b"origin", b"//localhost"))
        and not _is_proxied(scope, headers)
    )


def _is_proxied(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    """A proxy on this machine makes anybody look local. Most say so; a stock nginx shows by its manner."""
    is_stock_nginx = scope.get("http_version") == "1.0" and headers.get(b"connection") == b"close"
    return is_stock_nginx or not _PROXY_HEADERS.isdisjoint(headers)
