"""Checks a plan against the problem as it was stated, sharing no code with the planner or the ledger."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple


class Job(NamedTuple):
    duration: int
    resources: Mapping[str, int]
    needs: tuple[str, ...]


class Booking(NamedTuple):
    start: int
    end: int
    node: str | None


def audited_makespan(
    jobs: Mapping[str, Job], nodes: Mapping[str, Mapping[str, int]], plan: Mapping[str, Booking]
) -> int:
    """The plan's length. Raises ValueError if it breaks a duration, a dependency or a capacity."""
    if plan.keys() != jobs.keys():
        raise ValueError("the plan does not hold exactly the jobs")
    changes: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for name, job in jobs.items():
        start, end, node = plan[name]
        if end - start != job.duration:
            raise ValueError(f"{name} is booked for {end - start}, not {job.duration}")
        if any(plan[need].end > start for need in job.needs):
            raise ValueError(f"{name} starts before all that it needs has ended")
        for resource, units in job.resources.items():
            if units and job.duration:
                if node is None:
                    raise ValueError(f"{name} has no node")
                changes[node, resource][start] += units
                changes[node, resource][end] -= units
    for (node, resource), change in changes.items():
        used = 0
        for instant in sorted(change):
            used += change[instant]
            if used > nodes[node].get(resource, 0):
                raise ValueError(f"{node} is short of {resource} at {instant}")
    return max(booking.end for booking in plan.values()) - min(booking.start for booking in plan.values())


def bookings_of(dag: Mapping[str, Any]) -> dict[str, Booking]:
    """The plan in the API's reply, in milliseconds. Its tasks have one member each."""

    def milliseconds(instant: str) -> int:
        return round(datetime.fromisoformat(instant).timestamp() * 1000)

    return {
        task["id"]: Booking(
            milliseconds(task["start"]),
            milliseconds(task["end"]),
            task["placements"][0]["node"] if task["placements"] else None,
        )
        for task in dag["tasks"]
    }
