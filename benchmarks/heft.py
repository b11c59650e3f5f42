"""HEFT (Topcuoglu, Hariri and Wu, 2002) with insertion, on nodes that run several tasks at once.

It shares no code with the planner. Nodes are equally fast and moving data is free, as in Berth's model.
"""

from bisect import bisect_right
from collections.abc import Mapping
from graphlib import TopologicalSorter

from benchmarks.plan_audit import Booking, Job


class _Node:
    def __init__(self, capacity: Mapping[str, int]) -> None:
        self._starts = [0]
        self._free = [dict(capacity)]

    def earliest(self, job: Job, start: int) -> int | None:
        for step in range(bisect_right(self._starts, start) - 1, len(self._starts)):
            if self._starts[step] >= start + job.duration:
                break
            if any(self._free[step].get(resource, 0) < units for resource, units in job.resources.items()):
                if step + 1 == len(self._starts):
                    return None
                start = self._starts[step + 1]
        return start

    def book(self, job: Job, start: int) -> None:
        for step in range(self._cut(start), self._cut(start + job.duration)):
            for resource, units in job.resources.items():
                self._free[step][resource] -= units

    def _cut(self, instant: int) -> int:
        step = bisect_right(self._starts, instant)
        if self._starts[step - 1] == instant:
            return step - 1
        self._starts.insert(step, instant)
        self._free.insert(step, dict(self._free[step - 1]))
        return step


def upward_ranks(jobs: Mapping[str, Job]) -> dict[str, int]:
    """The longest chain that begins with each job. Each job is listed after those that it needs."""
    order = list(TopologicalSorter({name: job.needs for name, job in jobs.items()}).static_order())
    ranks = dict.fromkeys(order, 0)
    for name in reversed(order):
        ranks[name] += jobs[name].duration
        for need in jobs[name].needs:
            ranks[need] = max(ranks[need], ranks[name])
    return ranks


def heft(jobs: Mapping[str, Job], capacities: Mapping[str, Mapping[str, int]]) -> dict[str, Booking]:
    nodes = {name: _Node(capacity) for name, capacity in capacities.items()}
    ranks = upward_ranks(jobs)
    plan: dict[str, Booking] = {}
    for name in sorted(ranks, key=lambda name: -ranks[name]):
        job = jobs[name]
        ready = max((plan[need].end for need in job.needs), default=0)
        if not job.duration:
            plan[name] = Booking(ready, ready, None)
            continue
        starts = {node: timeline.earliest(job, ready) for node, timeline in nodes.items()}
        start, node = min((start, node) for node, start in starts.items() if start is not None)
        nodes[node].book(job, start)
        plan[name] = Booking(start, start + job.duration, node)
    return plan
