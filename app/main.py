"""Wiring. `uvicorn app.main:app` serves Berth with the settings of the environment."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from app.api import (
    banks,
    batches,
    bridges,
    browsing,
    configuration,
    dags,
    dashboard,
    docs,
    events,
    kubernetes,
    nodes,
    observed,
    oidc,
    openapi,
    operations,
    pools,
    problems,
    reservations,
    series,
    sizing,
    summaries,
    tasks,
    tenants,
    tokens,
    usage,
)
from app.api.bodies import Bodies
from app.api.lease_tokens import LeaseTokens
from app.api.metrics import Metrics
from app.api.middleware import RequestMiddleware
from app.api.shortcut import Application
from app.engine.clock import Clock, LedgerClock, WrongClockError, steady_clock, system_clock
from app.engine.engine import Engine
from app.engine.writer import Writer
from app.kubernetes import connection
from app.service import lifecycle
from app.service.dags import intake
from app.service.events import Feed
from app.service.planners import Planners
from app.settings import Settings
from app.store.database import Database

# Routes are matched in this order, so the busiest come first.
_ROUTERS = (
    reservations.router,
    nodes.heartbeats,
    batches.router,
    observed.router,
    dags.router,
    tasks.router,
    kubernetes.router,
    banks.router,
    nodes.router,
    series.router,
    pools.router,
    bridges.router,
    sizing.router,
    tenants.router,
    tokens.router,
    usage.router,
    configuration.router,
    summaries.router,
    browsing.router,
    events.router,
    operations.router,
    operations.probes,
    dashboard.router,
    docs.router,
)
_NO_TOKEN = (
    "BERTH_ADMIN_TOKEN is not set, so every request from this machine is the admin's. "
    "Set it before you put a proxy in front: one that rewrites Host would open Berth to all."
)

logger = logging.getLogger(__name__)


def create_app(settings: Settings, clock: Clock = system_clock) -> FastAPI:
    metrics = Metrics()
    if clock is system_clock:
        clock = LedgerClock(system_clock, steady_clock)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        if not settings.authenticates:
            logger.warning(_NO_TOKEN)
        database = Database(settings.database_url, settings.lock_timeout_seconds)
        await asyncio.to_thread(database.migrate)
        engine = Engine(database, settings, clock, lifecycle)
        engine.on_commit = metrics.waits.count
        app.state.writer = writer = Writer(engine, metrics.count_batch)
        try:
            with suppress(WrongClockError):  # it stays up, and is ready once the clocks agree
                await writer.run(lambda _: None)  # loads the ledger before the first request
            intake.warm_up()
            async with connection.running(writer, settings) as pods, oidc.running(settings) as issuer:
                yield {
                    "writer": writer,
                    "lease_tokens": LeaseTokens(await asyncio.to_thread(database.secret, "lease_tokens")),
                    "metrics": metrics,
                    "feed": Feed(writer, events.render),
                    "issuer": issuer,
                    "bodies": Bodies(settings.max_body_bytes),
                    "extender": pods,
                    "planners": Planners(writer.engine.settings),
                }
        finally:
            await writer.stop()
            database.close()

    app = Application(
        title="Berth",
        version=version("berth-server"),
        description="Resource admission and reservation for schedulers that share a cluster.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Berth has its own, at less cost
    )
    # Not `include_router`, which builds every route a second time, during the first request.
    app.router.routes[:0] = [route for router in _ROUTERS for route in router.routes]
    problems.install(app)
    app.add_middleware(RequestMiddleware, metrics=metrics, loopback_only=not settings.authenticates)
    app.openapi = cache(partial(openapi.describe, app))  # type: ignore[method-assign]
    return app


def __getattr__(name: str) -> FastAPI:
    """`app` is built when it is asked for, so that importing this module reads no settings."""
    if name != "app":
        raise AttributeError(name)
    return create_app(Settings())
