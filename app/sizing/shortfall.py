"""Why a program cannot run: which step is in the way, and what memory it lacks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from app.errors import UnsatisfiableError, quoted
from app.ledger.amounts import MEMORY, to_text
from app.ledger.arrays import Ints
from app.sizing.budgets import MemoryRules
from app.sizing.costs import Costs
from app.sizing.idle_pool import IdlePool
from app.sizing.program import Plan


class _Lack(NamedTuple):
    short: dict[str, int]
    """Bytes of budget, by the plan's field."""
    clauses: list[str]


def of_driver(pool: IdlePool, rules: MemoryRules, driver_mb: int) -> UnsatisfiableError:
    container_bytes = rules.container_bytes(driver_mb)
    largest_bytes = min(pool.largest_memory_bytes, rules.max_allocation_bytes)
    needs = f"A driver of {driver_mb} MB needs one core and a container of {_text(container_bytes)}"
    if container_bytes <= largest_bytes:
        return UnsatisfiableError(f"{needs}, and no ready node offers both; add one that does.")
    return UnsatisfiableError(
        f"{needs}, but the largest allocation is {_text(largest_bytes)}; ask for less or add a larger node.",
        short={"driver_memory": container_bytes - largest_bytes},
    )


def of_step(costs: Costs, parallel_by_driver: Mapping[int, Ints]) -> UnsatisfiableError:
    """For drivers, smallest first, none of which lets every slot run."""
    drivers = list(parallel_by_driver.items())
    possible = np.array([np.isfinite(costs.fastest(*driver)) for driver in drivers])
    runnable, context = possible.any(axis=0), ""
    if runnable.all():  # each could run, but the driver that one needs crowds out the workers of another
        neediest = int(possible.argmax(axis=0).argmax())
        row = int(possible[:, neediest].argmax())
        drivers, runnable = [drivers[row]], possible[row]
        context = f" beside the driver that step {quoted(costs.slots[neediest].name)} needs"
    position = int(runnable.argmin())
    slot, sizes_mb = costs.slots[position], np.array(costs.worker_mb)
    lacks = [
        _lack(costs.rules, plan, driver_mb, sizes_mb[costs.open_to[:, position] & (parallel > 0)])
        for driver_mb, parallel in drivers
        for plan in slot.plans
    ]
    nearest = min(lacks, key=lambda lack: sum(lack.short.values()))
    return UnsatisfiableError(
        f"Step {quoted(slot.name)} cannot run{context}: its nearest plan {' and '.join(nearest.clauses)}; "
        "give it a plan that needs less, or allow it more memory.",
        step=slot.name,
        short=nearest.short,
    )


def _lack(rules: MemoryRules, plan: Plan, driver_mb: int, workers_mb: Ints) -> _Lack:
    lack = _Lack({}, [])

    def compare(role: str, needed_bytes: int, heap_mb: int, *, maps: bool = False) -> None:
        if (short := needed_bytes - rules.budget_bytes(heap_mb, maps=maps)) > 0:
            lack.short[f"{role}_memory"] = short
            lack.clauses.append(
                f"needs {_text(needed_bytes)} of {role} memory, "
                f"{_text(short)} more than the budget of a {heap_mb} MB heap"
            )

    compare("driver", plan.driver_bytes, driver_mb)
    if plan.uses_workers and len(workers_mb):
        compare("worker", plan.worker_bytes, int(workers_mb.max()), maps=plan.map_seconds > 0)
    elif plan.uses_workers:
        lack.short["worker_memory"] = plan.worker_bytes
        lack.clauses.append(
            f"needs {_text(plan.worker_bytes)} of worker memory, "
            f"and no worker fits beside a {driver_mb} MB driver"
        )
    return lack


def _text(size_bytes: int) -> str:
    return to_text(MEMORY, size_bytes)
