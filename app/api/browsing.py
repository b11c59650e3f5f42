"""Summary routes about bookings: finding them, what holds a node, why one waits, and what has happened."""

from typing import Annotated, get_args

import numpy as np
from fastapi import Path, Query, Response
from sqlalchemy import Connection

from app.api.call import Call, Json
from app.api.events import OfType, show_event
from app.api.guard import READERS, guarded_router
from app.api.holds import HoldsQuery, read_holds
from app.api.nodes import NodeName
from app.api.paging import DEFAULT_LIMIT, Limit
from app.api.schemas.browsing import (
    DagSearch,
    History,
    NodeDetail,
    Obstacle,
    ReservationSearch,
    show_displaced,
)
from app.api.schemas.dags import show_summary
from app.api.schemas.fields import Text
from app.api.schemas.problems import problem_of
from app.api.schemas.reservations import show_reservation
from app.api.schemas.summaries import Holds
from app.api.searches import ReservationSearchQuery, SearchQuery, search
from app.engine.transaction import Transaction
from app.ledger.gauges import Gauges
from app.ledger.model import Window
from app.records.dags import Dag, DagState
from app.records.reservations import Reservation, ReservationState
from app.service import events, losses, nodes, pools
from app.service.queue_status import QueueReport
from app.service.reservations import obstacle
from app.store import searches

router = guarded_router("Summaries")


@router.get("/summaries/reservations", response_model=ReservationSearch, openapi_extra=READERS)
async def search_reservations(call: Call, query: Annotated[ReservationSearchQuery, Query()]) -> Response:
    """Search, count and sort reservations, finished ones too."""
    found, total = await search(call, Reservation, query, get_args(ReservationState), query.series)

    def show(tx: Transaction) -> ReservationSearch:
        report = QueueReport(tx)
        # A place in the queue can only be told for a request as it now stands.
        queued = tx.find_all(Reservation, [item.id for item in found if item.state == "queued"])
        return {
            "total": total,
            "items": [show_reservation(tx, queued.get(one.id, one), report) for one in found],
        }

    return await call.reply(show)


@router.get("/summaries/reservations/{id}/obstacle", response_model=Obstacle, openapi_extra=READERS)
async def get_obstacle(call: Call, id: Annotated[str, Path(description="The reservation's id.")]) -> Response:
    """Say what keeps a queued reservation, or a scheduled one that is degraded, from starting."""
    refusal = await call.run(lambda tx: obstacle.find(tx, tx.booking(Reservation, id)))
    return Json(Obstacle(problem=problem_of(refusal) if refusal else None))


@router.get("/summaries/dags", response_model=DagSearch, openapi_extra=READERS)
async def search_dags(call: Call, query: Annotated[SearchQuery, Query()]) -> Response:
    """Search, count and sort DAGs, finished ones too."""
    found, total = await search(call, Dag, query, get_args(DagState))
    now_ms = call.writer.engine.clock()
    return Json(DagSearch(total=total, items=[show_summary(dag, now_ms) for dag in found]))


@router.get("/summaries/holds", response_model=Holds, openapi_extra=READERS)
async def list_holds(call: Call, query: Annotated[HoldsQuery, Query()]) -> Response:
    """List what the caller may see of all that holds some nodes: what is in the way of maintenance, say."""
    return Json(await read_holds(call, query))


@router.get("/summaries/nodes/{name}", response_model=NodeDetail, openapi_extra=READERS)
async def get_node_detail(call: Call, name: NodeName, limit: Limit = DEFAULT_LIMIT) -> Response:
    """Read how full a node's cards are and, while it is not ready, what its loss did."""
    ledger = await call.run(lambda tx: pools.snapshot(tx, nodes.get(tx, name).pool))

    def shape(connection: Connection) -> NodeDetail:
        gauges = Gauges(ledger, np.array([ledger.fleet.columns[name]]), Window.lasting(ledger.now_ms, 1))
        displaced = losses.displaced_from(connection, call.caller, name)
        return {
            "cards": gauges.card_shares()[0],
            "total": len(displaced),
            "displaced": [show_displaced(one) for one in displaced[:limit]],
        }

    return Json(await call.writer.query(shape))


@router.get("/summaries/history", response_model=History, openapi_extra=READERS)
async def get_history(
    call: Call,
    subject: Annotated[Text | None, Query(description="Only about this id or name.")] = None,
    type: OfType = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """List the latest events that the caller may see, newest first."""
    wanted = events.wanted_by(call.caller, type, subject)
    await call.run(lambda _: None)
    found = await call.writer.query(lambda connection: searches.latest_events(connection, wanted, limit + 1))
    return Json(History(items=[show_event(event) for event in found[:limit]], more=len(found) > limit))
