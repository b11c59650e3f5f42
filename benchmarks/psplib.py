"""Plans PSPLIB's projects, beside OR-Tools CP-SAT, and scores both against the best known makespans.

python -m benchmarks.psplib --data DIR [--limit 20] [--no-cp-sat]
"""

import argparse
import csv
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from app.graph import planner
from app.graph.model import Task
from app.graph.search.effort import Effort
from app.graph.validation import build_graph
from app.ledger.model import Demand, NodeSpec, Policy
from app.ledger.times import MINUTE
from app.scheduler.scored_ledger import ScoredLedger
from app.settings import Limits
from benchmarks.plan_audit import Booking, Job, audited_makespan
from benchmarks.tables import Row, print_table

SETS = ("j30", "j60", "j120")
NODE = "project"


class Project(NamedTuple):
    jobs: dict[str, Job]
    capacity: dict[str, int]
    best_known: int


def read_project(path: Path, best_known: int) -> Project:
    """A single-mode `.sm` file."""
    sections = {}
    for section in path.read_text().split("*" * 72):
        title, *lines = section.strip().splitlines() or [""]
        rows = [line.split() for line in lines]
        sections[title] = [list(map(int, row)) for row in rows if row and all(map(str.isdigit, row))]
    (limits,) = sections["RESOURCEAVAILABILITIES:"]
    names = [f"r{number}" for number in range(1, len(limits) + 1)]
    successors = {row[0]: row[3:] for row in sections["PRECEDENCE RELATIONS:"]}
    jobs = {
        str(number): Job(
            duration,
            dict(zip(names, amounts, strict=True)),
            tuple(str(other) for other in successors if number in successors[other]),
        )
        for number, _, duration, *amounts in sections["REQUESTS/DURATIONS:"]
    }
    return Project(jobs, dict(zip(names, limits, strict=True)), best_known)


def read_set(data: Path, name: str, limit: int | None) -> list[Project]:
    """With a limit, so many projects, spread over the set."""
    with (data / "psplib" / "bounds.csv").open(newline="") as bounds:
        rows = [row for row in csv.DictReader(bounds) if row["set"] == name]
    count = min(limit or len(rows), len(rows))
    rows = [rows[number * len(rows) // count] for number in range(count)]
    return [read_project(data / "psplib" / name / f"{r['instance']}.sm", int(r["best_known"])) for r in rows]


def by_berth(effort: Effort, project: Project) -> dict[str, Booking]:
    ledger = ScoredLedger(Policy())
    ledger.put_node(NodeSpec(NODE, project.capacity))
    tasks = [
        Task(name, job.duration * MINUTE, Demand.of(job.resources), job.needs)
        for name, job in project.jobs.items()
    ]
    plan = planner.plan(ledger, build_graph(tasks, Limits()), planner.Terms(effort=effort))
    if plan.lower_bound_ms > project.best_known * MINUTE:
        raise ValueError("a known plan beats the lower bound")
    return {
        task.id: Booking(window.start_ms // MINUTE, window.end_ms // MINUTE, NODE)
        for task, window in zip(tasks, plan.windows, strict=True)
    }


def by_cp_sat(project: Project) -> dict[str, Booking]:
    from ortools.sat.python import cp_model

    jobs, model = project.jobs, cp_model.CpModel()
    horizon = sum(job.duration for job in jobs.values())
    starts = {name: model.new_int_var(0, horizon, name) for name in jobs}
    makespan = model.new_int_var(0, horizon, "makespan")
    for name, job in jobs.items():
        model.add(makespan >= starts[name] + job.duration)
        for need in job.needs:
            model.add(starts[name] >= starts[need] + jobs[need].duration)
    spans = [
        model.new_fixed_size_interval_var(starts[name], job.duration, name) for name, job in jobs.items()
    ]
    for resource, limit in project.capacity.items():
        model.add_cumulative(spans, [job.resources[resource] for job in jobs.values()], limit)
    model.minimize(makespan)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_time_in_seconds = 1
    if solver.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise ValueError("CP-SAT found no plan in its second")
    found = {name: solver.value(start) for name, start in starts.items()}
    return {name: Booking(start, start + jobs[name].duration, NODE) for name, start in found.items()}


def score(method: Callable[[Project], dict[str, Booking]], projects: list[Project]) -> Row:
    """The table's cells for one method on one set."""
    excesses, seconds = [], []
    for project in projects:
        began = time.perf_counter()
        plan = method(project)
        seconds.append(time.perf_counter() - began)
        excesses.append(
            audited_makespan(project.jobs, {NODE: project.capacity}, plan) / project.best_known - 1
        )
    matched = f"{sum(excess <= 0 for excess in excesses)} of {len(projects)}"
    return f"{mean(excesses):.2%}", matched, mean(seconds), max(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds psplib/")
    parser.add_argument("--limit", type=int, help="only so many instances, spread over each set")
    parser.add_argument("--no-cp-sat", action="store_true", help="leave CP-SAT out")
    options = parser.parse_args()
    methods: dict[str, Callable[[Project], dict[str, Booking]]] = {
        "Berth `fast`": partial(by_berth, "fast"),
        "Berth `thorough`": partial(by_berth, "thorough"),
    }
    if not options.no_cp_sat:
        import_module("ortools.sat.python.cp_model")  # before the clock starts
        methods["CP-SAT, one worker, 1 s"] = by_cp_sat
    planner.warm_up()
    sets = {name: read_set(options.data, name, options.limit) for name in SETS}
    print_table(
        "PSPLIB",
        ("Set", "Method", "Over best known", "At best known", "Mean seconds", "Most seconds"),
        ((name, label, *score(method, sets[name])) for name in SETS for label, method in methods.items()),
    )


if __name__ == "__main__":
    main()
