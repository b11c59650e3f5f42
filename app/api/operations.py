"""Routes for probes and for Prometheus."""

import asyncio
from typing import Literal

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from typing_extensions import TypedDict

from app.api import metrics
from app.api.call import Call, Json
from app.api.routing import VIEWERS, Router
from app.errors import OverloadedError, StoreUnavailableError

probes = Router("Operations", "", APIRoute)
router = Router("Operations", "")


class Health(TypedDict):
    """The answer of a probe that passes."""

    status: Literal["ok"]
    """Always `ok`."""


@probes.get("/healthz")
async def check_health() -> Json[Health]:
    """Say that the process is alive. It needs no token."""
    return Json(Health(status="ok"))


@probes.get(
    "/readyz",
    responses={
        503: {"description": "Not ready: `store_unavailable`."},
        429: {"description": "Too many requests are waiting: `overloaded`."},
    },
)
async def check_readiness(request: Request) -> Json[Health]:
    """Say that the ledger is loaded and the database takes commits. It needs no token."""
    writer = request.state.writer
    if writer.closing:
        raise StoreUnavailableError("This replica is shutting down; use another.")
    try:
        await asyncio.wait_for(writer.run(lambda _: None), writer.engine.settings.lock_timeout_seconds)
    except TimeoutError:
        raise StoreUnavailableError("The ledger does not answer in time; use another replica.") from None
    return Json(Health(status="ok"))


@router.get("/metrics", VIEWERS, response_class=PlainTextResponse, response_description="One sample a line.")
async def get_metrics(call: Call) -> Response:
    """Read this replica's metrics, in Prometheus's text format. A viewer gets only its own tenant's."""
    try:
        reading = await call.run(metrics.read)
    except (OverloadedError, StoreUnavailableError):  # which is when metrics are needed most
        reading = metrics.NOTHING
    is_up = not call.writer.engine.interrupted
    text = await asyncio.to_thread(call.state.metrics.render, reading, call.writer.backlog, is_up)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
