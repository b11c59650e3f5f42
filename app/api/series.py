"""Routes that book, read and release a series of reservations."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Annotated, get_args

from fastapi import Path, Query

from app.api import previews
from app.api.bookings import NO_ROOM, SeriesQuery, find_page
from app.api.call import OUTCOMES, REPLAYED, Call, IdempotencyKey, Json
from app.api.lease_tokens import Lease
from app.api.previews import DryRun, Expect, Expectation
from app.api.routing import READERS, SCHEDULERS, Router
from app.api.schemas import affected
from app.api.schemas.series import Series, SeriesPage, SeriesRequest, show_series
from app.engine.transaction import Transaction
from app.records import series as records
from app.service import parent_moves
from app.service.conflicts import lineage
from app.service.conflicts import show as show_conflicts
from app.service.series import ending, intake, views
from app.service.staging import Admission, Replay

router = Router("Reservations")
Id = Annotated[str, Path(description="The series' id.")]


@router.post(
    "/series",
    SCHEDULERS,
    status_code=201,
    also={200: "What a dry run would book."},
    conflicts=[*NO_ROOM, "invalid_state"],
)
async def create_series(
    call: Call,
    body: SeriesRequest,
    dry_run: DryRun = False,
    expect: Expect = None,
    idempotency_key: IdempotencyKey = None,
) -> Json[Series]:
    """Book a reservation for each date of a recurrence rule: all of them, or those that fit."""
    asked, key = body.to_series(call.caller), None if dry_run else call.idempotency_key(idempotency_key)
    steps = Admission(call.writer, call.caller, records.Series, asked.tenant, key)
    expectation = Expectation(expect, dry_run)

    def check(series: records.Series, now_ms: int) -> None:
        expectation.check(previews.of_series(series, now_ms))

    with call.counting_refusals("series"):
        async with call.planners.slot():
            outcome = await steps.run(lambda: intake.admit(steps, asked, check, dry_run=dry_run))
    status, is_replay = 200 if dry_run else 201, isinstance(outcome, Replay)
    series = (
        await call.run(lambda tx: tx.booking(records.Series, outcome.id))
        if isinstance(outcome, Replay)
        else outcome
    )
    call.count_decision("series", "replayed" if is_replay else OUTCOMES[status])
    (shown,) = await _shown(call, [series])
    if dry_run:
        shown = expectation.settle(shown, previews.of_series(series, call.writer.engine.clock()))
    elif series.request.ttl_ms:
        for booked, occurrence in zip(series.occurrences, shown["occurrences"], strict=True):
            lease = Lease("reservation", booked.id, series.tenant, series.user)
            occurrence["lease_token"] = call.lease_tokens.issue(lease)
    return Json(shown, status, REPLAYED if is_replay else None)


@router.get("/series", READERS)
async def list_series(call: Call, query: Annotated[SeriesQuery, Query()]) -> Json[SeriesPage]:
    """List series, those that have ended too until their retention ends."""
    found, cursor = await find_page(call, records.Series, query, get_args(records.SeriesState))
    return await asyncio.to_thread(Json, SeriesPage(items=await _shown(call, found), next=cursor))


@router.get("/series/{id}", READERS)
async def get_series(call: Call, id: Id) -> Json[Series]:
    """Read a series, with its occurrences as they now stand."""
    (shown,) = await _shown(call, [await call.run(lambda tx: tx.booking(records.Series, id))])
    return Json(shown)


@router.delete("/series/{id}", SCHEDULERS)
async def release_series(call: Call, id: Id, dry_run: DryRun = False, expect: Expect = None) -> Json[Series]:
    """Release the occurrences that have not begun, and what is inside them. One that runs is left alone."""
    expectation = Expectation(expect, dry_run)

    def look(tx: Transaction) -> tuple[records.Series, list[affected.AffectedBooking], previews.Outcome]:
        tx.caller.check_owns(series := tx.booking(records.Series, id))
        live = tx.state.occurrences.get(id, {})
        inside = affected.inside(tx, (key for key, one in live.items() if one.state == "scheduled"))
        return series, affected.show(tx, inside), previews.exactly(id, [one.key for one in inside])

    def begin(tx: Transaction) -> bool:
        expectation.check(look(tx)[2])
        return ending.release(tx, id)

    if dry_run:
        series, inside, outcome = await call.run(look)
        (shown,) = await _shown(call, [series])
        shown["inside"] = inside
        return Json(expectation.settle(_as_released(shown), outcome))
    is_done = await call.run(begin)
    while not is_done:
        is_done = await call.run(lambda tx: ending.release(tx, id))
    series = await call.run(lambda tx: tx.booking(records.Series, id))
    if series.open_to:
        await parent_moves.followed(call.writer, [occurrence.id for occurrence in series.occurrences])
    (shown,) = await _shown(call, [series])
    return Json(shown)


def _as_released(series: Series) -> Series:
    """A release takes many commands, so its dry run is not tried but told."""
    for occurrence in series["occurrences"]:
        if occurrence["state"] == "scheduled":
            occurrence["state"] = "released"
    if series["state"] == "active":
        series["state"] = "released"
    return series


async def _shown(call: Call, some: Sequence[records.Series]) -> list[Series]:
    show = partial(show_conflicts, call.caller, lineage=await call.run(lineage))
    return await views.read(call.writer, some, partial(show_series, show_conflicts=show))
