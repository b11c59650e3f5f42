"""How well a DAG that learns promises its end, when every first guess is ten times off.

python -m benchmarks.learning --data DIR [--most-tasks 10000] [--runs 4] [--guess 10 0.1] [--long-timeouts]
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from app.formats import wfformat
from app.graph.model import Graph
from app.ledger.times import DAY
from app.records.dags import DagOptions
from app.settings import Limits
from benchmarks.dag_driver import Conditions
from benchmarks.margin import pool
from benchmarks.tables import Row, print_table

SPREAD = 0.3
WANTED_ERROR = 0.3


def guessed(graph: Graph, factor: float, timeout_ms: int | None) -> Graph:
    """A task that its timeout kills does not end the run, so that the run can still be measured."""
    tasks = (
        replace(
            task,
            duration_ms=task.duration_ms and max(round(task.duration_ms * factor), 1),
            timeout_ms=timeout_ms,
            allow_failure=True,
        )
        for task in graph.tasks
    )
    return replace(graph, tasks=tuple(tasks))


def runs_of(graph: Graph, factor: float, runs: int, timeout_ms: int | None) -> Iterator[tuple[float, float]]:
    """For one run after another on a new server: the promise's error, and the share of overdue tasks."""
    conditions = Conditions(SPREAD, true_ms={task.id: task.duration_ms for task in graph.tasks})
    with pool(4) as driver:
        for seed in range(runs):
            dag = driver.admit(guessed(graph, factor, timeout_ms), DagOptions(learn=True))
            ended, overdue = driver.drive(dag, conditions, seed)
            yield dag.window.duration_ms / ended.window.duration_ms - 1, len(overdue) / len(graph.tasks)


def compare(graphs: Mapping[str, Graph], factor: float, runs: int, timeout_ms: int | None) -> Iterator[Row]:
    errors = []
    for name, graph in graphs.items():
        figures, overdue = zip(*runs_of(graph, factor, runs, timeout_ms), strict=True)
        errors.append(figures)
        cells = *(f"{error:+.0%}" for error in figures), *(f"{share:.1%}" for share in overdue[:2])
        yield name, f"{len(graph.tasks):,}", *cells
    sizes = [[abs(error) for error in run] for run in zip(*errors, strict=True)]
    yield "Median size", "", *(f"{median(run):.0%}" for run in sizes), "", ""
    yield "Within 30%", "", *(sum(size <= WANTED_ERROR for size in run) for run in sizes), "", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds wfcommons/")
    parser.add_argument("--most-tasks", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=4, choices=range(2, 10))
    parser.add_argument("--guess", type=float, nargs="+", default=[10, 0.1], help="times the recorded time")
    parser.add_argument("--long-timeouts", action="store_true", help="give every task a timeout of a day")
    options = parser.parse_args()
    paths = sorted((options.data / "wfcommons").glob("*.json"))
    if not paths:
        parser.error(f"{options.data / 'wfcommons'} holds no workflows")
    graphs = {
        path.stem.removesuffix("-001"): wfformat.read(path.read_bytes(), Limits(), None) for path in paths
    }
    graphs = {name: graph for name, graph in graphs.items() if len(graph.tasks) <= options.most_tasks}
    errors = (f"Error, run {number + 1}" for number in range(options.runs))
    header = ("Workflow", "Tasks", *errors, "Overdue, run 1", "Overdue, run 2")
    for factor in options.guess:
        rows = compare(graphs, factor, options.runs, DAY if options.long_timeouts else None)
        print_table(f"First guesses of {factor:g} times the recorded run time", header, rows)


if __name__ == "__main__":
    main()
