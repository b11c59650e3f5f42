"""The fastest configuration on a grid, or the cost of a given one, with a reservation that holds it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.arrays import Ints
from app.ledger.model import Group
from app.sizing import shortfall
from app.sizing.budgets import MemoryRules
from app.sizing.config import Config
from app.sizing.costs import Choice, Costs, Reducers
from app.sizing.grids import Grids
from app.sizing.idle_pool import IdlePool, pareto_front
from app.sizing.program import Slot


class Problem(NamedTuple):
    slots: Sequence[Slot]
    pool: IdlePool
    rules: MemoryRules
    reducers: Reducers = Reducers()


class Sizing(NamedTuple):
    config: Config
    seconds: float
    choices: list[Choice]
    groups: list[Group]


class _Candidate(NamedTuple):
    seconds: float
    driver_mb: int
    seat: int
    parallel: Ints


def search(problem: Problem, grids: Grids) -> Sizing:
    open_to = np.ones((len(grids.worker_mb), len(problem.slots)), bool)
    costs = Costs(problem.slots, problem.rules, problem.reducers, grids.worker_mb, open_to)
    return _solve(problem.pool, costs, grids.driver_mb)


def cost(problem: Problem, config: Config) -> Sizing:
    """A search in which the driver and each slot have one size to choose from."""
    worker_mb = sorted(set(config.workers_mb))
    open_to = np.array(worker_mb)[:, None] == np.array(config.workers_mb)
    costs = Costs(problem.slots, problem.rules, problem.reducers, worker_mb, open_to)
    return _solve(problem.pool, costs, [config.driver_mb])


def _solve(pool: IdlePool, costs: Costs, drivers_mb: list[int]) -> Sizing:
    # Where the driver sits decides how many workers fit, and its best seat may differ from size to size.
    # Granting each size its own best seat gives a bound, which spares most drivers a look at their seats.
    at_best = {}
    for driver_mb in drivers_mb:
        seats, parallel = _seats(pool, costs, driver_mb)
        if len(seats):
            at_best[driver_mb] = parallel.max(axis=0)
    if not at_best:
        raise shortfall.of_driver(pool, costs.rules, drivers_mb[0])
    bounds = sorted((costs.total(costs.fastest(mb, parallel)), mb) for mb, parallel in at_best.items())
    if bounds[0][0] == np.inf:
        raise shortfall.of_step(costs, at_best)
    best = _best_seat(pool, costs, bounds[0][1])
    for bound in bounds[1:]:
        if bound < best[:2]:
            best = min(best, _best_seat(pool, costs, bound[1]), key=lambda candidate: candidate[:2])
    return _as_sizing(pool, costs, best)


def _seats(pool: IdlePool, costs: Costs, driver_mb: int) -> tuple[Ints, Ints]:
    """As `IdlePool.workers_beside`. A container over the largest allocation fits nowhere."""
    rules = costs.rules
    driver_bytes = rules.container_bytes(driver_mb)
    containers = [rules.container_bytes(heap_mb) for heap_mb in costs.worker_mb]
    seats, parallel = pool.workers_beside(driver_bytes, containers)
    if driver_bytes > rules.max_allocation_bytes:
        return seats[:0], parallel[:0]
    return seats, parallel * (np.array(containers) <= rules.max_allocation_bytes)


def _best_seat(pool: IdlePool, costs: Costs, driver_mb: int) -> _Candidate:
    seats, parallel = _seats(pool, costs, driver_mb)
    seconds, row = min(
        (costs.total(costs.fastest(driver_mb, parallel[row])), row) for row in pareto_front(parallel)
    )
    return _Candidate(seconds, driver_mb, seats.item(row), parallel[row])


def _as_sizing(pool: IdlePool, costs: Costs, best: _Candidate) -> Sizing:
    choices = costs.choose(best.driver_mb, best.parallel)
    in_use = {(choice.worker_mb, choice.workers) for choice in choices if choice.workers}
    by_count = sorted(in_use, key=lambda size: size[1])  # so that each container keeps its highest count
    workers = {costs.rules.container_bytes(heap_mb): count for heap_mb, count in by_count}
    groups = pool.groups(best.seat, costs.rules.container_bytes(best.driver_mb), workers)
    if not pool.admits(groups):
        raise RuntimeError("Sizing arrived at a reservation that the idle pool does not admit")
    config = Config(best.driver_mb, tuple(choice.worker_mb for choice in choices))
    return Sizing(config, best.seconds, choices, groups)
