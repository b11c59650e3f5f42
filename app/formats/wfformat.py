"""WfFormat 1.5, the WfCommons record of a workflow run: its measured times become the durations."""

from collections import defaultdict

from msgspec import Struct

from app.errors import InvalidGraphError, quoted
from app.formats.documents import blaming, read_json, shaped
from app.formats.durations import check_durations
from app.graph.model import Graph, Task
from app.graph.validation import build_graph, check_size
from app.ledger.amounts import CPU, MEMORY, MIB, parse_amount
from app.ledger.model import Demand
from app.ledger.times import parse_duration
from app.settings import Limits


class _Step(Struct):
    id: str
    parents: list[str] | None = None
    children: list[str] | None = None


class _Run(Struct, rename="camel"):
    id: str
    runtime_in_seconds: int | float | None = None
    core_count: int | float | None = None
    memory_in_bytes: int | float | None = None


class _Specification(Struct):
    tasks: list[_Step]


class _Execution(Struct):
    tasks: list[_Run] = []


class _Workflow(Struct):
    specification: _Specification
    execution: _Execution | None = None


class _File(Struct):
    workflow: _Workflow
    name: str | None = None


def read(data: bytes, limits: Limits, default_duration_ms: int | None) -> Graph:
    file = shaped(read_json(data, limits), _File, "a WfFormat 1.5 file")
    steps = file.workflow.specification.tasks
    check_size(limits, tasks=len(steps))
    runs = _runs_by_id(file.workflow.execution or _Execution())
    implied_parents = defaultdict(list)
    for step in steps:
        for child in step.children or ():
            implied_parents[child].append(step.id)
    tasks, untimed = [], []
    for step in steps:
        run = runs.get(step.id) or _Run(step.id)
        with blaming("workflow.execution.tasks", f"task {quoted(step.id)}"):
            demand = _demand(run)
            runtime = run.runtime_in_seconds
            duration_ms = default_duration_ms if runtime is None else parse_duration(runtime)
        if duration_ms is None:
            untimed.append(step.id)
        needs = implied_parents.pop(step.id, []) if step.parents is None else step.parents
        tasks.append(Task(step.id, duration_ms or 0, demand, tuple(needs)))
    graph = build_graph(tasks, limits, name=file.name)
    check_durations(untimed, "runtimeInSeconds")
    return graph


def _runs_by_id(execution: _Execution) -> dict[str, _Run]:
    runs: dict[str, _Run] = {}
    for position, run in enumerate(execution.tasks):
        if runs.setdefault(run.id, run) != run:
            raise InvalidGraphError.at(
                f"workflow.execution.tasks.{position}.id",
                f"task {quoted(run.id)} is repeated with other figures; keep one",
            )
    return runs


def _demand(run: _Run) -> Demand:
    memory = run.memory_in_bytes or 0
    return Demand.of(
        {
            CPU: parse_amount(CPU, 1 if run.core_count is None else run.core_count, "request"),
            MEMORY: parse_amount(MEMORY, MIB if 0 < memory < MIB else memory, "request"),
        }
    )
