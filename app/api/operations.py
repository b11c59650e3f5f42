"""Routes for probes and for Prometheus."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from typing_extensions import TypedDict

from app.api.call import Call, Json
from app.api.guard import GuardedRoute, granted_to
from app.api.problems import Problem
from app.api.schemas.descriptions import documented
from app.api.schemas.pools import show_pool
from app.errors import OverloadedError, StoreUnavailableError
from app.service import pools

probes = APIRouter(tags=["Operations"])
router = APIRouter(tags=["Operations"], route_class=GuardedRoute)


@documented
class Health(TypedDict):
    """The answer of a probe that passes."""

    status: Literal["ok"]
    """Always `ok`."""


@probes.get("/healthz", response_model=Health)
async def check_health() -> Response:
    """Say that the process is alive. It needs no token."""
    return Json(Health(status="ok"))


@probes.get(
    "/readyz",
    response_model=Health,
    responses={
        503: {"model": Problem, "description": "Not ready: `store_unavailable`."},
        429: {"model": Problem, "description": "Too many requests are waiting: `overloaded`."},
    },
)
async def check_readiness(request: Request) -> Response:
    """Say that the ledger is loaded and the database takes commits. It needs no token."""
    writer = request.state.writer
    if writer.closing:
        raise StoreUnavailableError("This replica is shutting down; use another.")
    try:
        await asyncio.wait_for(writer.run(lambda _: None), writer.engine.settings.lock_timeout_seconds)
    except TimeoutError:
        raise StoreUnavailableError("The ledger does not answer in time; use another replica.") from None
    return Json(Health(status="ok"))


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    response_description="One sample a line.",
    openapi_extra=granted_to("viewer"),
)
async def get_metrics(call: Call) -> Response:
    """Read this replica's metrics, in Prometheus's text format."""
    try:
        shown = await call.run(lambda tx: [show_pool(tx, name) for name in pools.policies(tx)])
    except (OverloadedError, StoreUnavailableError):  # which is when metrics are needed most
        shown = []
    text = call.state.metrics.render(shown, call.writer.backlog, not call.writer.engine.interrupted)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
