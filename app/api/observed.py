"""The route by which a bridge tells Berth what an outside scheduler has done."""

from app.api.call import Call, Json
from app.api.routing import Router
from app.api.schemas.observed import ObservedHolds
from app.api.schemas.reservations import BatchResult, BatchResults, show_refusal, show_reservation
from app.engine.transaction import Transaction
from app.errors import BerthError, InvalidRequestError
from app.records.reservations import Reservation
from app.service import observed
from app.service.reservations import states

router = Router("Reservations")
_MOST_PLACEMENTS = 20_000


@router.post("/reservations/observed")
async def observe_reservations(call: Call, report: ObservedHolds) -> Json[BatchResults]:
    """Record holds with their real nodes and cards, whether or not they fit, and release those that ended.

    Bookings that have not started give way, and a conflict with running work shows as an overcommitted node.
    There is a result for each hold. One inside a parent stays as it is while it covers the work, and is
    otherwise replaced by one outside.
    """
    if sum(len(hold.placements) for hold in report.holds) > _MOST_PLACEMENTS:
        raise InvalidRequestError.at(
            "holds", f"give at most {_MOST_PLACEMENTS:,} placements; send it in parts"
        )
    observations = [hold.to_observation() for hold in report.holds]

    def decide(tx: Transaction) -> BatchResults:
        tx.pool(report.pool)
        for key in report.ended:
            if (ended := tx.state.reservations.get(key)) and ended.pool == report.pool:
                states.check_changeable(ended)
                states.finish(tx, ended, "released", report.reason)
        outcomes = [_record(tx, report.pool, seen) for seen in observations]
        live = tx.state.reservations
        observed.make_way(tx, [live[key] for key in outcomes if isinstance(key, str) and key in live])
        return {"results": [_result(tx, outcome) for outcome in outcomes]}

    return await call.reply(decide)


def _record(tx: Transaction, pool: str, seen: observed.Observation) -> str | BerthError:
    savepoint = tx.savepoint()
    try:
        return observed.record(tx, pool, seen).id
    except BerthError as error:
        tx.undo(savepoint)
        return error


def _result(tx: Transaction, outcome: str | BerthError) -> BatchResult:
    if isinstance(outcome, str):
        return {"status": 200, "reservation": show_reservation(tx, tx.booking(Reservation, outcome))}
    return show_refusal(outcome)
