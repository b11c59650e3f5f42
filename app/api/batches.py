"""Routes that make or release many reservations in one request."""

from collections.abc import Callable
from functools import partial
from typing import cast

from fastapi import Response
from pydantic import ValidationError

from app.api.bookings import DryRun, IdempotencyKey
from app.api.call import OUTCOMES, REPLAYED, Call, Json
from app.api.findings import findings_of
from app.api.guard import SCHEDULERS, guarded_router
from app.api.problems import Problem, problem_of
from app.api.reservations import status_of
from app.api.schemas.reservation_requests import BatchRequest, ReleaseRequest, ReservationRequest
from app.api.schemas.reservations import BatchResult, BatchResults, show_reservation
from app.engine.transaction import Transaction
from app.errors import BerthError, InvalidRequestError
from app.records.idempotency import Outcome
from app.records.reservations import Request, Reservation
from app.service import idempotency, lifecycle
from app.service.reservations import admission, states

router = guarded_router("Reservations")
_FINDINGS_AN_ITEM = 20


@router.post("/reservations/batch", response_model=BatchResults, openapi_extra=SCHEDULERS)
async def create_reservations(
    call: Call, batch: BatchRequest, dry_run: DryRun = False, idempotency_key: IdempotencyKey = None
) -> Response:
    """Decide each request in order, as if it were sent alone, and commit them together."""
    requests = await call.digest(lambda: [_read_item(item, call) for item in batch.requests])
    key = None if dry_run else call.idempotency_key(idempotency_key)

    def book(tx: Transaction, request: Request | BerthError) -> BatchResult:
        if isinstance(request, BerthError):
            raise request
        return _booked(tx, admission.admit(tx, request), dry_run)

    def decide(tx: Transaction) -> tuple[list[BatchResult], bool]:
        if outcomes := idempotency.recall(tx, key, call.caller.tenant):
            return [_replayed(tx, outcome) for outcome in outcomes], True
        with tx.trial(dry_run):
            results = [_attempt(tx, partial(book, tx, request)) for request in requests]
        if key is not None and any("reservation" in result for result in results):
            idempotency.remember(tx, key, call.caller.tenant, map(_outcome, results))
        return results, False

    results, replayed = await call.writer.run(decide, call.caller, len(requests))
    for result in () if replayed else results:
        call.count_decision(
            "reservation", result["problem"]["code"] if "problem" in result else OUTCOMES[result["status"]]
        )
    return Json(BatchResults(results=results), headers=REPLAYED if replayed else None)


@router.post("/reservations/release", response_model=BatchResults, openapi_extra=SCHEDULERS)
async def release_reservations(call: Call, request: ReleaseRequest) -> Response:
    """Release each reservation, as DELETE would. An id that is not found does not stop the others."""

    def release(tx: Transaction, reservation_id: str) -> BatchResult:
        released = states.release(tx, tx.booking(Reservation, reservation_id))
        return {"status": 200, "reservation": show_reservation(tx, released)}

    def decide(tx: Transaction) -> list[BatchResult]:
        return [_attempt(tx, partial(release, tx, key), run_scheduling_pass=False) for key in request.ids]

    return Json(BatchResults(results=await call.writer.run(decide, call.caller, len(request.ids))))


def _read_item(item: object, call: Call) -> Request | BerthError:
    try:
        ReservationRequest.check_counts(item, call.settings)
        return ReservationRequest.model_validate(item).to_request(call.caller)
    except ValidationError as error:
        faults = error.errors(include_url=False)[:_FINDINGS_AN_ITEM]
        return InvalidRequestError(findings_of(faults, ReservationRequest))
    except BerthError as error:
        return error


def _attempt(
    tx: Transaction, decide: Callable[[], BatchResult], *, run_scheduling_pass: bool = True
) -> BatchResult:
    savepoint = tx.savepoint()
    try:
        result = decide()
    except BerthError as error:
        tx.undo(savepoint)
        problem = problem_of(error)
        return {"status": problem["status"], "problem": problem}
    if run_scheduling_pass:
        lifecycle.run_scheduling_pass(tx)
    return result


def _booked(tx: Transaction, reservation: Reservation, dry_run: bool) -> BatchResult:
    return {
        "status": status_of(reservation, dry_run),
        "reservation": show_reservation(tx, reservation, dry_run=dry_run),
    }


def _outcome(result: BatchResult) -> Outcome:
    return dict(result["problem"]) if "problem" in result else str(result["reservation"]["id"])


def _replayed(tx: Transaction, outcome: Outcome) -> BatchResult:
    if isinstance(outcome, str):
        return _booked(tx, tx.booking(Reservation, outcome), dry_run=False)
    return {"status": outcome["status"], "problem": cast(Problem, outcome)}
