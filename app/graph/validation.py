"""From a list of tasks to a valid graph, or to everything that is wrong with it."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice

import msgspec

from app.errors import MOST_FINDINGS, Finding, InvalidGraphError, InvalidRequestError, quoted
from app.graph import identity
from app.graph.model import Graph, Task
from app.settings import Limits

LONGEST_ID = 512

_MOST_SUGGESTIONS = 10
_CANDIDATES = 200
_NAMED_IN_A_CYCLE = 50


def build_graph(
    tasks: Sequence[Task],
    limits: Limits,
    *,
    name: str | None = None,
    max_parallel: int | None = None,
    fingerprint: str | None = None,
) -> Graph:
    """Check the tasks as a whole. A format that has an identity of its own passes it as `fingerprint`."""
    if not tasks:
        raise InvalidGraphError.at("tasks", "a DAG needs at least one task")
    check_size(limits, tasks=len(tasks))
    tasks = [_with_distinct_needs(task) for task in tasks]
    check_size(limits, edges=sum(len(task.needs) for task in tasks))
    _check_members(tasks, limits)
    if findings := list(islice(_faults(tasks), MOST_FINDINGS)):
        raise InvalidGraphError(findings)
    return Graph(tuple(tasks), fingerprint or identity.fingerprint(tasks, max_parallel), name, max_parallel)


def check_size(limits: Limits, *, tasks: int = 0, edges: int = 0, members: int = 0) -> None:
    """Readers call this with what a file is about to expand to."""
    if tasks > limits.max_dag_tasks:
        raise InvalidRequestError.at("tasks", f"a DAG has at most {limits.max_dag_tasks:,} tasks; split it")
    if edges > limits.max_dag_edges:
        raise InvalidRequestError.at("tasks", f"a DAG has at most {limits.max_dag_edges:,} edges; split it")
    if members > limits.max_dag_tasks:
        raise InvalidRequestError.at(
            "tasks", f"a DAG has at most {limits.max_dag_tasks:,} tasks, each counted `count` times; split it"
        )


def topological_order(tasks: Sequence[Task]) -> list[int]:
    """The positions of a valid graph's tasks, taking the smallest ready id each time."""
    by_id = sorted(range(len(tasks)), key=lambda position: tasks[position].id)
    rank = {tasks[position].id: rank for rank, position in enumerate(by_id)}
    needs = [[rank[need] for need in tasks[position].needs] for position in by_id]
    return [by_id[rank] for rank in _in_order(needs)]


def find_cycles(needs: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Cycles that share no task, each in running order. `needs` holds each task's predecessors."""
    stuck = set(range(len(needs))).difference(_in_order(needs))
    walked: set[int] = set()
    for start in sorted(stuck):
        # A stuck task needs a stuck task, so walking back ends in a cycle or on an earlier walk.
        path, task = [], start
        while task not in walked:
            walked.add(task)
            path.append(task)
            task = next(need for need in needs[task] if need in stuck)
        if task in path:
            yield [task, *reversed(path[path.index(task) + 1 :])]


def describe_cycle(ids: Sequence[str]) -> str:
    names = [quoted(task_id) for task_id in ids[:_NAMED_IN_A_CYCLE]]
    if len(ids) > len(names):
        names.append(f"({len(ids) - len(names):,} more)")
    return f"{' -> '.join([*names, names[0]])} is a cycle; remove one of these dependencies"


def _in_order(needs: Sequence[Sequence[int]]) -> list[int]:
    """Kahn's algorithm, smallest first. Tasks on or behind a cycle are left out."""
    dependants: list[list[int]] = [[] for _ in needs]
    for task, predecessors in enumerate(needs):
        for need in predecessors:
            dependants[need].append(task)
    unmet = [len(predecessors) for predecessors in needs]
    ready = [task for task, count in enumerate(unmet) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for dependant in dependants[order[-1]]:
            unmet[dependant] -= 1
            if not unmet[dependant]:
                heapq.heappush(ready, dependant)
    return order


def _with_distinct_needs(task: Task) -> Task:
    if len(set(task.needs)) == len(task.needs):
        return task
    return msgspec.structs.replace(task, needs=tuple(dict.fromkeys(task.needs)))


def _check_members(tasks: Sequence[Task], limits: Limits) -> None:
    most = limits.max_reservation_members
    findings = [
        Finding(f"tasks.{position}.count", f"give task {quoted(task.id)} a count from 1 to {most:,}")
        for position, task in enumerate(tasks)
        if not 1 <= task.count <= most
    ]
    if findings:
        raise InvalidRequestError(findings[:MOST_FINDINGS])
    check_size(limits, members=sum(task.count for task in tasks))


def _faults(tasks: Sequence[Task]) -> Iterator[Finding]:
    positions: dict[str, int] = {}
    for position, task in enumerate(tasks):
        if not 1 <= len(task.id) <= LONGEST_ID:
            yield Finding(
                f"tasks.{position}.id", f"the id {quoted(task.id)} needs 1 to {LONGEST_ID} characters"
            )
        if "\n" in task.id:  # no route would match its reports
            yield Finding(f"tasks.{position}.id", f"the id {quoted(task.id)} holds a line break; remove it")
        if positions.setdefault(task.id, position) != position:
            yield Finding(f"tasks.{position}.id", f"the id {quoted(task.id)} is repeated; rename one task")
    needs = [[positions[need] for need in task.needs if need in positions] for task in tasks]
    suggestions = 0
    for position, task in enumerate(tasks):
        loc = f"tasks.{position}.needs"
        if len(needs[position]) < len(task.needs):
            for need in (need for need in task.needs if need not in positions):
                suggestions += 1
                hint = _nearest(need, positions) if suggestions <= _MOST_SUGGESTIONS else ""
                yield Finding(loc, f"task {quoted(task.id)} needs {quoted(need)}, which is no task{hint}")
        if task.id in task.needs:
            needs[position].remove(positions[task.id])
            yield Finding(loc, f"task {quoted(task.id)} needs itself, which is a cycle")
    for cycle in find_cycles(needs):
        yield Finding(f"tasks.{cycle[0]}.needs", describe_cycle([tasks[position].id for position in cycle]))


def _nearest(name: str, known: Mapping[str, int]) -> str:
    """Comparing is slow, so a large graph offers only the ids that sort next to the name."""
    candidates = list(known)
    if len(candidates) > _CANDIDATES:
        candidates = sorted([*candidates, name])
        at = candidates.index(name)
        candidates = candidates[max(at - _CANDIDATES // 2, 0) : at] + candidates[at + 1 :][: _CANDIDATES // 2]
    by_spelling = {candidate[:100].lower(): candidate for candidate in candidates}
    matches = get_close_matches(name[:100].lower(), by_spelling, n=1)
    return f"; did you mean {quoted(by_spelling[matches[0]])}?" if matches else ""
