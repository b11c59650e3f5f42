"""WfFormat, the WfCommons record of a workflow run: its measured times become the durations.

Up to 1.4 a file has one list of tasks, which name each other. From 1.5 it has two, joined by id.
"""

import re
from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from app.errors import InvalidGraphError, InvalidRequestError, quoted
from app.formats.documents import blaming, read_json, shaped
from app.formats.durations import check_durations
from app.formats.recognition import expecting
from app.formats.warnings import Warnings
from app.graph.model import Graph, Task
from app.graph.validation import LONGEST_ID, build_graph, check_size
from app.ledger.amounts import CPU, MEMORY, MIB, parse_amount
from app.ledger.model import Demand
from app.ledger.times import parse_duration
from app.settings import Limits

_WHAT = "a WfFormat file"
_SERIAL_NUMBER = re.compile(r"(?<=.)_(?:ID)?[0-9]{1,20}$")
_KILOBYTE = 1_000
Figure = int | float | None


class _Command(Struct, frozen=True):
    program: str | None = None


class _Step(Struct):
    id: str
    name: str | None = None
    category: str | None = None
    parents: list[str] | None = None
    children: list[str] | None = None


class _Run(Struct, rename="camel"):
    id: str
    runtime_in_seconds: Figure = None
    core_count: Figure = None
    memory_in_bytes: Figure = None
    command: _Command | None = None


class _Job(Struct, rename="camel"):
    """A task up to 1.4. Before that version, `runtime` and `memory` (in kB) had no unit in their names."""

    name: str
    id: str | int | None = None
    category: str | None = None
    parents: list[str] | None = None
    children: list[str] | None = None
    runtime: Figure = None
    runtime_in_seconds: Figure = None
    cores: Figure = None
    memory: Figure = None
    memory_in_bytes: Figure = None
    command: _Command | None = None


class _Specification(Struct):
    tasks: list[_Step]


class _Execution(Struct):
    tasks: list[_Run] = []


class _Workflow(Struct):
    specification: _Specification | None = None
    execution: _Execution | None = None
    tasks: list[_Job] | None = None
    jobs: list[_Job] | None = None
    """The name of `tasks` up to 1.2."""


class _File(Struct):
    workflow: _Workflow
    name: str | None = None


def read(data: bytes, limits: Limits, default_duration_ms: int | None) -> Graph:
    with expecting("wfformat", data):
        file = shaped(read_json(data, limits), _File, _WHAT)
    steps, runs = _steps_and_runs(file.workflow, limits)
    warnings = Warnings("task")
    parents = _parents(steps, warnings)
    tasks, untimed = [], []
    for step in steps:
        run = runs.get(step.id) or _Run(step.id)
        with blaming("workflow", f"task {quoted(step.id)}"):
            demand = _demand(run)
            runtime = run.runtime_in_seconds
            duration_ms = default_duration_ms if runtime is None else parse_duration(runtime)
        if duration_ms is None:
            untimed.append(step.id)
        tasks.append(Task(step.id, duration_ms or 0, demand, tuple(parents[step.id]), kind=_kind(step, run)))
    graph = build_graph(tasks, limits, name=file.name)
    check_durations(untimed, "runtimeInSeconds")
    for run_id in runs:
        if run_id not in parents:
            warnings.add("A run in `execution` is left out: `specification` has no task with its id", run_id)
    return replace(graph, warnings=warnings.sentences())


def _steps_and_runs(workflow: _Workflow, limits: Limits) -> tuple[list[_Step], dict[str, _Run]]:
    if workflow.specification is not None:
        check_size(limits, tasks=len(workflow.specification.tasks))
        return workflow.specification.tasks, _runs_by_id(workflow.execution or _Execution())
    jobs = workflow.jobs if workflow.tasks is None else workflow.tasks
    if jobs is None:
        raise InvalidRequestError.at("workflow", f"not {_WHAT}: it has no `specification`, `tasks` or `jobs`")
    check_size(limits, tasks=len(jobs))
    return _from_jobs(jobs, limits)


def _runs_by_id(execution: _Execution) -> dict[str, _Run]:
    runs: dict[str, _Run] = {}
    for position, run in enumerate(execution.tasks):
        if replace(runs.setdefault(run.id, run), command=run.command) != run:
            raise InvalidGraphError.at(
                f"workflow.execution.tasks.{position}.id",
                f"task {quoted(run.id)} is repeated with other figures; keep one",
            )
    return runs


def _from_jobs(jobs: list[_Job], limits: Limits) -> tuple[list[_Step], dict[str, _Run]]:
    """A task's name is its id. Tasks that share a name add their `id`, and the name means them all."""
    uses = Counter(job.name for job in jobs)
    ids = [job.name if uses[job.name] == 1 or not job.id else f"{job.name}_{job.id}" for job in jobs]
    named = defaultdict(list)
    for job, task_id in zip(jobs, ids, strict=True):
        named[job.name].append(task_id)
    meanings = {str(job.id): [task_id] for job, task_id in zip(jobs, ids, strict=True)} | named

    def resolved(names: list[str] | None) -> list[str] | None:
        return None if names is None else [each for name in names for each in meanings.get(name, [name])]

    # Counted first, since a shared name multiplies. Each edge may be written at both of its ends.
    references = (name for job in jobs for name in (job.parents or []) + (job.children or []))
    check_size(limits, edges=sum(uses[name] for name in references) // 2)
    steps, runs = [], {}
    for job, task_id in zip(jobs, ids, strict=True):
        steps.append(_Step(task_id, job.name, job.category, resolved(job.parents), resolved(job.children)))
        runtime = job.runtime if job.runtime_in_seconds is None else job.runtime_in_seconds
        memory = job.memory_in_bytes or (job.memory or 0) * _KILOBYTE
        runs[task_id] = _Run(task_id, runtime, job.cores, memory, job.command)
    return steps, runs


def _parents(steps: list[_Step], warnings: Warnings) -> dict[str, list[str]]:
    """An edge counts at whichever end it is written."""
    parents = {step.id: list(step.parents or ()) for step in steps}
    for step in steps:
        for child in step.children or ():
            if child in parents:
                parents[child].append(step.id)
            else:
                warnings.add("One of the `children` is left out: it is no task", step.id)
    return parents


def _kind(step: _Step, run: _Run) -> str | None:
    """Pegasus and Makeflow begin a task's name with its program. Nextflow's program is a whole script."""
    name, program = step.name or step.id, run.command and run.command.program
    if step.category:
        kind = step.category
    else:
        kind = program if program and name.startswith(f"{program}_") else _SERIAL_NUMBER.sub("", name)
    return kind[:LONGEST_ID] or None


def _demand(run: _Run) -> Demand:
    memory = run.memory_in_bytes or 0
    return Demand.of(
        {
            CPU: parse_amount(CPU, 1 if run.core_count is None else run.core_count, "request"),
            MEMORY: parse_amount(MEMORY, MIB if 0 < memory < MIB else memory, "request"),
        }
    )
