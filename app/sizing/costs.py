"""How long each slot takes with each worker size. All plans are costed at once, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.ledger.amounts import MIB
from app.ledger.arrays import Floats, Ints, Mask
from app.sizing.budgets import MemoryRules
from app.sizing.program import Plan, Slot

_NO_HEAP_IS_LARGER_MB = 2**60


class Reducers(NamedTuple):
    most: int = 10
    fixed: bool = False
    """There are `most` of them even if fewer workers fit."""


class Choice(NamedTuple):
    """How one slot runs."""

    slot: Slot
    worker_mb: int
    workers: int
    plan: int | None
    seconds: float


class Costs:
    """Tables have a row for each worker size. `parallel` says how many workers of each size fit."""

    def __init__(
        self,
        slots: Sequence[Slot],
        rules: MemoryRules,
        reducers: Reducers,
        worker_mb: list[int],
        open_to: Mask,
    ) -> None:
        """`open_to` says, for each size and slot, whether the slot may take that size."""
        self.slots, self.rules, self.worker_mb, self.open_to = slots, rules, worker_mb, open_to
        self._reducers = reducers
        self._runs = np.array([slot.runs for slot in slots])
        plans = [plan for slot in slots for plan in slot.plans or [Plan()]]
        counts = np.array([len(slot.plans) or 1 for slot in slots], np.int64)
        self._firsts = counts.cumsum() - counts
        self._seconds = np.array([plan.seconds for plan in plans], float)
        self._map_seconds = np.array([plan.map_seconds for plan in plans], float)
        self._reduce_seconds = np.array([plan.reduce_seconds for plan in plans], float)
        self._uses_workers = np.array([plan.uses_workers for plan in plans], bool)
        self._least_driver_mb = _whole_mb([rules.heap_bytes_for(plan.driver_bytes) for plan in plans])
        least_worker_mb = _whole_mb(
            [rules.heap_bytes_for(p.worker_bytes, maps=p.map_seconds > 0) for p in plans]
        )
        self._covered = (np.array(worker_mb)[:, None] >= least_worker_mb) & open_to.repeat(counts, axis=1)

    def fastest(self, driver_mb: int, parallel: Ints) -> Floats:
        """Each slot's least time over all sizes; infinite if it has no possible plan."""
        by_plan = self._by_plan(driver_mb, parallel).min(axis=0, initial=np.inf)
        return np.minimum.reduceat(by_plan, self._firsts)

    def total(self, seconds: Floats) -> float:
        """The whole program's time. A slot that cannot run rules it out, however unlikely it is to run."""
        return float((self._runs * seconds).sum()) if np.isfinite(seconds).all() else np.inf

    def choose(self, driver_mb: int, parallel: Ints) -> list[Choice]:
        """Each slot's fastest size and plan; of equals, the smallest size and the first plan."""
        by_plan = self._by_plan(driver_mb, parallel)
        choices = []
        for slot, first in zip(self.slots, self._firsts.tolist(), strict=True):
            table = by_plan[:, first : first + (len(slot.plans) or 1)]
            size, plan = divmod(int(table.argmin()), table.shape[1])
            workers = self._workers(slot.plans[plan], parallel.item(size)) if slot.plans else 0
            choices.append(
                Choice(
                    slot, self.worker_mb[size], workers, plan if slot.plans else None, table.item(size, plan)
                )
            )
        return choices

    def _by_plan(self, driver_mb: int, parallel: Ints) -> Floats:
        mappers = np.maximum(parallel, 1)[:, None]
        reducers = self._reducers.most if self._reducers.fixed else np.minimum(mappers, self._reducers.most)
        seconds = self._seconds + self._map_seconds / mappers + self._reduce_seconds / reducers
        staffed = (parallel > 0)[:, None] | ~self._uses_workers
        return np.where(self._covered & staffed & (self._least_driver_mb <= driver_mb), seconds, np.inf)

    def _workers(self, plan: Plan, parallel: int) -> int:
        if plan.map_seconds:
            return parallel
        return min(parallel, self._reducers.most) if plan.reduce_seconds else int(plan.uses_workers)


def _whole_mb(heaps_bytes: list[int]) -> Ints:
    return np.array([min(-(-heap // MIB), _NO_HEAP_IS_LARGER_MB) for heap in heaps_bytes], np.int64)
