"""The heap sizes that a search tries. They are worked out in bytes, and then floored to whole MB."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from app.ledger.amounts import MIB
from app.sizing.budgets import MemoryRules
from app.sizing.program import Plan, Slot

GridName = Literal["equi", "exp", "memory", "hybrid"]

_LEAST_DRIVER_BYTES = 512 * MIB
_EQUI_GAPS = 14
_MEMORY_GAPS = 19


class Grids(NamedTuple):
    """Each in rising order."""

    driver_mb: list[int]
    worker_mb: list[int]


def grids_for(name: GridName, slots: Sequence[Slot], rules: MemoryRules, mean_cores: Fraction) -> Grids:
    least_driver = max(rules.min_allocation_bytes // rules.container_ratio, _LEAST_DRIVER_BYTES)
    most = max(rules.max_allocation_bytes // rules.container_ratio, least_driver)
    least_worker = least_worker_heap(least_driver, most, max(mean_cores, Fraction(1)))
    plans = [plan for slot in slots for plan in slot.plans or [Plan()]]
    drivers = {rules.heap_bytes_for(plan.driver_bytes + MIB) for plan in plans}
    workers = {rules.heap_bytes_for(plan.worker_bytes + MIB, maps=plan.map_seconds > 0) for plan in plans}
    return Grids(points_mb(name, least_driver, most, drivers), points_mb(name, least_worker, most, workers))


def least_worker_heap(least: int, most: int, cores: Fraction) -> int:
    """A worker smaller than one core's part of a node would run no more of them at once."""
    return max(least, most // cores) // least * least


def points_mb(name: GridName, least: int, most: int, wanted: Iterable[int]) -> list[int]:
    """The grid from `least` to `most` bytes. `wanted` are the heaps at which plans become possible."""
    points: set[int] = set()
    if name == "equi":
        points.update(least + step * ((most - least) // _EQUI_GAPS) for step in range(_EQUI_GAPS + 1))
    if name in ("exp", "hybrid"):
        points.update(min(least << step, most) for step in range((most // least).bit_length() + 1))
    if name in ("memory", "hybrid"):
        points.update(point for heap in wanted for point in _around(heap, least, most))
    return sorted({point // MIB for point in points or [least]})


def _around(heap: int, least: int, most: int) -> tuple[int, ...]:
    if not least <= heap <= most:
        return (least if heap < least else most,)
    gap = max((most - least) // _MEMORY_GAPS, 1)
    below = heap - (heap - least) % gap
    return below, min(below + gap, most)
