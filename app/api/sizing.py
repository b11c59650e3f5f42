"""The route that sizes a program. It works on a snapshot, off the writer."""

import asyncio

from app.api.call import Call, Json
from app.api.routing import SCHEDULERS, Router
from app.api.schemas.groups import to_demand
from app.api.schemas.programs import read_slots
from app.api.schemas.sizing import Sizing, SizingRequest, show_sizing
from app.errors import InvalidRequestError, UnsatisfiableError, quoted
from app.ledger.ledger import Ledger
from app.settings import Limits
from app.sizing import optimiser
from app.sizing.config import Config
from app.sizing.costs import Reducers
from app.sizing.grids import grids_for
from app.sizing.idle_pool import IdlePool

router = Router("Sizing")


@router.post("/sizing", SCHEDULERS, conflicts=["unsatisfiable"])
async def size_program(call: Call, request: SizingRequest) -> Json[Sizing]:
    """Choose the memory of a program's driver and workers, or cost a given choice. Nothing is booked."""
    snapshot = await call.run(lambda tx: tx.ledger(request.pool).snapshot())
    return Json(await asyncio.to_thread(_size, request, snapshot, call.settings))


def _size(request: SizingRequest, snapshot: Ledger, limits: Limits) -> Sizing:
    slots = read_slots(request.program, limits.max_sizing_slots)
    try:
        config = None if request.config is None else Config.parse(request.config, len(slots))
    except ValueError as error:
        raise InvalidRequestError.at("config", str(error)) from None
    where = to_demand(None, request.selector, request.tolerations)
    pool = IdlePool(snapshot.fleet, snapshot.policy, where, limits.max_reservation_members)
    if not len(pool):
        raise UnsatisfiableError(
            f"Pool {quoted(request.pool)} has no ready node that the program may use; "
            "add one, or change `selector` or `tolerations`."
        )
    reducers = Reducers(request.max_reducers, request.fixed_reducers)
    problem = optimiser.Problem(slots, pool, request.to_rules(pool), reducers)
    if config is not None:
        return show_sizing(request.pool, optimiser.cost(problem, config))
    grids = grids_for(request.grid, slots, problem.rules, pool.mean_cores)
    return show_sizing(request.pool, optimiser.search(problem, grids))
