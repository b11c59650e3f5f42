"""Routes that make or release many reservations in one request."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import cast

from app.api import previews
from app.api.call import OUTCOMES, REPLAYED, Call, IdempotencyKey, Json
from app.api.findings import validated
from app.api.leases import with_token
from app.api.previews import DryRun, Expect, Expectation
from app.api.reservations import status_of
from app.api.routing import SCHEDULERS, Router
from app.api.schemas.problems import Problem
from app.api.schemas.reservation_requests import BatchRequest, ReleaseRequest, ReservationRequest
from app.api.schemas.reservations import BatchResult, BatchResults, show_refusal, show_reservation
from app.api.schemas.reservations import Reservation as ShownReservation
from app.engine import turns
from app.engine.transaction import Transaction
from app.errors import BerthError, InvalidRequestError, RejectedHoldError
from app.records.idempotency import Outcome
from app.records.requests import Request
from app.records.reservations import Reservation
from app.service import idempotency, lifecycle
from app.service.reservations import admission, states

router = Router("Reservations")
_FINDINGS_AN_ITEM = 20


@router.post("/reservations/batch", SCHEDULERS)
async def create_reservations(
    call: Call,
    batch: BatchRequest,
    dry_run: DryRun = False,
    expect: Expect = None,
    idempotency_key: IdempotencyKey = None,
) -> Json[BatchResults]:
    """Decide each request in order, as if it were sent alone. Other clients get their turn in between."""
    requests = await call.digest(lambda: [_read_item(item, call) for item in batch.requests])
    members = sum(request.gang.members for request in requests if isinstance(request, Request))
    if members > (limit := call.settings.max_batch_members):
        raise InvalidRequestError.at("requests", f"a batch has at most {limit} members; send it in parts")
    key, replayed = None if dry_run else call.idempotency_key(idempotency_key), False
    expectation, reply = Expectation(expect, dry_run), BatchResults(results=[])
    recall = partial(idempotency.recall, key=key, tenant=call.caller.tenant)
    if dry_run or (expect is not None and not await call.run(recall)):
        tried = await turns.dry_run_all(call.writer, call.caller, requests, _try)
        reply["results"] = [result for result, _ in tried]
        reply = expectation.settle(reply, *(outcome for _, outcome in tried))
    if not dry_run:
        reply["results"], replayed = await _book_in_turns(call, requests, key, expectation)
    for result in reply["results"]:
        if "reservation" in result:
            with_token(call, result["reservation"], "reservation")
    for outcome, times in Counter(() if replayed else map(_decision, reply["results"])).items():
        call.count_decision("reservation", outcome, times)
    return Json(reply, headers=REPLAYED if replayed else None)


@router.post("/reservations/release", SCHEDULERS)
async def release_reservations(call: Call, request: ReleaseRequest) -> Json[BatchResults]:
    """Release each reservation, as DELETE would. An id that is not found does not stop the others."""
    results = await turns.in_turns(call.writer, call.caller, request.ids, _release)
    return Json(BatchResults(results=results))


async def _book_in_turns(
    call: Call, requests: list[Request | BerthError], key: idempotency.Key | None, expectation: Expectation
) -> tuple[list[BatchResult], bool]:
    """The results, and whether all are replayed. With a key, a batch that broke off goes on where it was."""
    results: list[BatchResult] = []
    replayed = True

    def book(tx: Transaction, position: int) -> BatchResult:
        """Others have had turns since the whole was checked, so an item may yet depart from its preview."""

        def check(reservation: Reservation, shown: ShownReservation) -> None:
            if expectation.applies:
                expectation.check(previews.of_reservation(reservation, shown, tx.now_ms), position)

        return _book(tx, requests[position], check)

    def take_turn(tx: Transaction) -> tuple[list[BatchResult], bool]:
        known = idempotency.recall(tx, key, call.caller.tenant) or ()
        if len(known) > len(results):
            return turns.take_turn(tx, known[len(results) :], _replayed), True
        decided = turns.take_turn(tx, range(len(results), len(requests)), book)
        if key is not None and (known or any("reservation" in result for result in decided)):
            idempotency.remember(tx, key, call.caller.tenant, map(_outcome, results + decided))
        return decided, False

    while left := len(requests) - len(results):
        try:
            decided, was_known = await call.writer.run(take_turn, call.caller, left)
        except BerthError as error:
            if key is not None or not results:
                raise
            # With no key to retry by, the caller must still learn what was booked.
            return results + [show_refusal(error)] * left, False
        results += decided
        replayed &= was_known
    return results, replayed and bool(results)


def _read_item(item: object, call: Call) -> Request | BerthError:
    try:
        ReservationRequest.check_counts(item, call.settings)
        return validated(ReservationRequest, item, most=_FINDINGS_AN_ITEM).to_request(call.caller)
    except BerthError as error:
        return error


def _book(
    tx: Transaction,
    request: Request | BerthError,
    check: Callable[[Reservation, ShownReservation], None],
    *,
    dry_run: bool = False,
) -> BatchResult:
    if isinstance(request, BerthError):
        return show_refusal(request)

    def admit() -> BatchResult:
        reservation = admission.admit(tx, request)
        result = _booked(tx, reservation, dry_run)
        check(reservation, result["reservation"])
        return result

    result = _attempt(tx, admit)
    lifecycle.run_scheduling_pass(tx)
    return result


def _try(tx: Transaction, request: Request | BerthError) -> tuple[BatchResult, previews.Outcome]:
    outcomes = [previews.exactly("refused")]

    def note(reservation: Reservation, shown: ShownReservation) -> None:
        outcomes.append(previews.of_reservation(reservation, shown, tx.now_ms))

    return _book(tx, request, note, dry_run=True), outcomes[-1]


def _release(tx: Transaction, reservation_id: str) -> BatchResult:
    def release() -> BatchResult:
        released = states.release(tx, tx.booking(Reservation, reservation_id))
        return {"status": 200, "reservation": show_reservation(tx, released)}

    return _attempt(tx, release)


def _attempt(tx: Transaction, decide: Callable[[], BatchResult]) -> BatchResult:
    savepoint = tx.savepoint()
    try:
        return decide()
    except BerthError as error:
        if isinstance(error, RejectedHoldError) and tx.may_search_again:
            raise
        tx.undo(savepoint)
        return show_refusal(error)


def _booked(tx: Transaction, reservation: Reservation, dry_run: bool) -> BatchResult:
    return {
        "status": status_of(reservation, dry_run),
        "reservation": show_reservation(tx, reservation, dry_run=dry_run),
    }


def _decision(result: BatchResult) -> str:
    """As the metrics name it."""
    return result["problem"]["code"] if "problem" in result else OUTCOMES[result["status"]]


def _outcome(result: BatchResult) -> Outcome:
    return dict(result["problem"]) if "problem" in result else str(result["reservation"]["id"])


def _replayed(tx: Transaction, outcome: Outcome) -> BatchResult:
    if isinstance(outcome, str):
        # The key lasts as long as the batch's last booking, so an earlier one may be past its retention.
        return _attempt(tx, lambda: _booked(tx, tx.booking(Reservation, outcome), dry_run=False))
    return {"status": outcome["status"], "problem": cast(Problem, outcome)}
