"""Summary routes about bookings: finding them, what holds a node, why one waits, and what has happened."""

from collections.abc import Sequence
from typing import Annotated, get_args

import numpy as np
from fastapi import Query
from pydantic import BaseModel, Field

from app.api.bookings import read_states
from app.api.call import Call, Json
from app.api.events import OfType
from app.api.holds import HoldsQuery, read_holds
from app.api.nodes import NodeName
from app.api.paging import DEFAULT_LIMIT, MOST_NAMED, Limit
from app.api.reservations import Id
from app.api.routing import READERS, Router
from app.api.schemas.browsing import (
    DagSearch,
    History,
    NodeDetail,
    Obstacle,
    ReservationSearch,
    show_displaced,
)
from app.api.schemas.dags import show_summary
from app.api.schemas.events import show_event
from app.api.schemas.fields import Name, Text
from app.api.schemas.problems import problem_of
from app.api.schemas.reservations import show_reservation
from app.api.schemas.summaries import Holds
from app.engine.transaction import Transaction
from app.engine.view import B
from app.ledger.gauges import Gauges
from app.ledger.model import Window
from app.records.dags import Dag, DagState
from app.records.reservations import Reservation, ReservationState
from app.service import events, losses, nodes
from app.service.queue_status import QueueReport
from app.service.reservations import obstacle
from app.store import browsing, queries

router = Router("Summaries")


class SearchQuery(BaseModel):
    search: Text = Field(
        "", description="Only with this in the name, user or id, or beginning a label's value, in any case."
    )
    pool: Text | None = Field(None, description="Only in this pool.")
    tenant: Text | None = Field(None, description="Only this tenant's.")
    user: Text | None = Field(None, description="Only this user's.")
    name: Text | None = Field(None, description="Only those of this name.")
    state: list[str] = Field([], max_length=16, description="Only in these states; repeat it, or use commas.")
    id: list[Name] = Field([], max_length=MOST_NAMED, description="Only these; repeat it for several.")
    within: Text | None = Field(None, description="Only those inside this parent reservation.")
    degraded: bool = Field(False, description="Only those that lack room.")
    sort: browsing.SortKey | None = Field(
        None, description=f"Newest first by default. Sorting takes in the newest {browsing.MOST_SORTED:,}."
    )
    descending: bool = Field(False, description="With `sort`: the greatest first.")
    offset: int = Field(0, ge=0, lt=2**31, description="How many to skip.")
    limit: Limit = DEFAULT_LIMIT


class ReservationSearchQuery(SearchQuery):
    series: Text | None = Field(None, description="Only the occurrences of this series.")


@router.get("/summaries/reservations", READERS)
async def search_reservations(
    call: Call, query: Annotated[ReservationSearchQuery, Query()]
) -> Json[ReservationSearch]:
    """Search, count and sort reservations, finished ones too."""
    found, total = await _find(call, Reservation, query, get_args(ReservationState))

    def show(tx: Transaction) -> ReservationSearch:
        report = QueueReport(tx)
        # A place in the queue can only be told for a request as it now stands.
        queued = tx.find_all(Reservation, [item.id for item in found if item.state == "queued"])
        return {
            "total": total,
            "items": [show_reservation(tx, queued.get(one.id, one), report) for one in found],
        }

    return await call.reply(show)


@router.get("/summaries/reservations/{id}/obstacle", READERS)
async def get_obstacle(call: Call, id: Id) -> Json[Obstacle]:
    """Say what keeps a queued reservation, or a scheduled one that is degraded, from starting."""
    refusal = await call.run(lambda tx: obstacle.find(tx, tx.booking(Reservation, id)))
    return Json(Obstacle(problem=problem_of(refusal) if refusal else None))


@router.get("/summaries/dags", READERS)
async def search_dags(call: Call, query: Annotated[SearchQuery, Query()]) -> Json[DagSearch]:
    """Search, count and sort DAGs, finished ones too."""
    found, total = await _find(call, Dag, query, get_args(DagState))
    now_ms = call.writer.engine.clock()
    return Json(DagSearch(total=total, items=[show_summary(dag, now_ms) for dag in found]))


@router.get("/summaries/holds", READERS)
async def list_holds(call: Call, query: Annotated[HoldsQuery, Query()]) -> Json[Holds]:
    """List what the caller may see of all that holds some nodes: what is in the way of maintenance, say."""
    return Json(await read_holds(call, query))


@router.get("/summaries/nodes/{name}", READERS)
async def get_node_detail(call: Call, name: NodeName, limit: Limit = DEFAULT_LIMIT) -> Json[NodeDetail]:
    """Read how full a node's cards are and, while it is not ready, what its loss did."""

    def card_shares(tx: Transaction) -> list[float]:
        ledger = tx.ledger(nodes.get(tx, name).pool)
        return Gauges(
            ledger, np.array([ledger.fleet.columns[name]]), Window.lasting(tx.now_ms, 1)
        ).card_shares()[0]

    cards = await call.run(card_shares)
    displaced = await call.writer.query(
        lambda connection: losses.displaced_from(connection, call.caller, name)
    )
    return Json(
        NodeDetail(cards=cards, total=len(displaced), displaced=list(map(show_displaced, displaced[:limit])))
    )


@router.get("/summaries/history", READERS)
async def get_history(
    call: Call,
    subject: Annotated[Text | None, Query(description="Only about this id or name.")] = None,
    type: OfType = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Json[History]:
    """List the latest events that the caller may see, newest first."""
    wanted = events.wanted_by(call.caller, type, subject)
    await call.run(lambda _: None)
    found = await call.writer.query(lambda connection: browsing.latest_events(connection, wanted, limit + 1))
    return Json(History(items=[show_event(event) for event in found[:limit]], more=len(found) > limit))


async def _find(
    call: Call, record_type: type[B], query: SearchQuery, states: Sequence[str]
) -> tuple[list[B], int]:
    """A page of the caller's bookings that match, once everything due has run, and their total."""
    wanted = queries.BookingFilter(
        **query.model_dump(include={"pool", "name", "user", "within", "series"}),
        tenants=call.caller.visible(query.tenant),
        pools=call.caller.pools,
        states=read_states(query.state, states),
        ids=query.id or None,
    )
    terms = browsing.Search(wanted, query.search, query.degraded, query.sort, query.descending)
    await call.run(lambda _: None)
    return await call.writer.query(
        lambda connection: browsing.bookings(connection, record_type, terms, query.offset, query.limit)
    )
