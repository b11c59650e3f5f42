"""What `margin` buys when run times are off, and what a report costs as the DAG grows.

python -m benchmarks.margin --data DIR [--seeds 2] [--most-tasks 110] [--sizes 100 1000 10000 100000]
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec.structs import replace

from app.formats import wfformat
from app.graph.model import Graph, Retry
from app.ledger.amounts import CORE, CPU, MEMORY
from app.records.dags import Dag, DagOptions
from app.settings import Limits
from benchmarks.dag_driver import Conditions, Driver
from benchmarks.dag_shapes import montage
from benchmarks.plan_audit import Booking, Job, audited_makespan
from benchmarks.tables import Row, print_table

MARGINS = (0, 0.1, 0.25, 0.5, 1.0)
LOADS = (0.0, 0.4)
_REPORTS = 200


def pool(nodes: int) -> AbstractContextManager[Driver]:
    return Driver.on_sqlite(
        {f"node-{number}": {CPU: 8 * CORE, MEMORY: 64 * 2**30} for number in range(nodes)}
    )


def audit(driver: Driver, dag: Dag) -> None:
    """What was held, by the DAG and by the others, kept to every dependency and capacity."""
    held = [(task.spec.id, task, task.spec.needs) for task in driver.tasks(dag)]
    held += [(f"reservation {promise.id}", promise, ()) for promise in driver.promises]
    if dag.state != "succeeded":
        raise ValueError(f"the DAG did not succeed: {dag.counts}")
    jobs, plan = {}, {}
    for name, booking, _ in held:
        for placement in booking.placements:
            jobs[name] = Job(booking.window.duration_ms, placement.granted, ())
            plan[name] = Booking(*booking.window, placement.node)
    audited_makespan(jobs, driver.capacities, plan)
    by_name = {name: booking for name, booking, _ in held}
    for name, task, needs in held:
        if any(by_name[need].finished_ms > task.started_ms for need in needs):
            raise ValueError(f"{name} started before all that it needs had finished")


def realised(graph: Graph, margin: float, load: float, seed: int) -> tuple[int, int, float]:
    """The promised and the realised makespan, and the share of tasks that were overdue."""
    with pool(4) as driver:
        dag = driver.admit(graph, DagOptions(margin=margin))
        ended, overdue = driver.drive(dag, Conditions(others_load=load), seed)
        audit(driver, ended)
    return dag.window.duration_ms, ended.window.duration_ms, len(overdue) / len(graph.tasks)


def compare_margins(graphs: Mapping[str, Graph], seeds: int) -> Iterator[Row]:
    for load in LOADS:
        plans_ms: dict[str, int] = {}
        for margin in MARGINS:
            promised, ratios, kept, overdue = [], [], [], []
            for name, graph in graphs.items():
                runs = [realised(graph, margin, load, seed) for seed in range(seeds)]
                plan_ms = plans_ms.setdefault(name, runs[0][0])
                promised.append(runs[0][0] / plan_ms)
                ratios.append(statistics.mean(took_ms for _, took_ms, _ in runs) / plan_ms)
                kept += [took_ms <= promised_ms for promised_ms, took_ms, _ in runs]
                overdue += [share for _, _, share in runs]
            yield (
                f"{load:.0%}",
                str(margin),
                statistics.mean(promised),
                statistics.mean(ratios),
                max(ratios),
                f"{statistics.mean(kept):.0%}",
                f"{statistics.mean(overdue):.1%}",
            )


def time_reports(tasks: int) -> Row:
    """Early finishes, the dearest reports, in Montage-shaped DAGs with a node for each 100 tasks."""
    with pool(max(tasks // 100, 1)) as driver:
        dag = driver.admit(montage((tasks - 2) // 3), DagOptions())
        costs_ms = []
        while len(costs_ms) < min(_REPORTS, tasks // 2):
            driver.now_ms += 100
            driver.engine.run(lambda _: None)
            for task in driver.ready(dag)[:1]:
                began = time.process_time()
                driver.report(task, "succeeded")
                costs_ms.append((time.process_time() - began) * 1000)
    slowest_ms = statistics.quantiles(costs_ms, n=20)[-1]
    return f"{tasks:,}", f"{statistics.median(costs_ms):.1f}", f"{slowest_ms:.1f}"


def read_workflows(folder: Path, most_tasks: int) -> dict[str, Graph]:
    """With retries, since an attempt that stays overdue for five minutes has failed."""
    graphs = {
        path.stem: wfformat.read(path.read_bytes(), Limits(), None) for path in sorted(folder.glob("*.json"))
    }
    return {
        name: replace(graph, tasks=tuple(replace(task, retry=Retry(100)) for task in graph.tasks))
        for name, graph in graphs.items()
        if len(graph.tasks) <= most_tasks
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds wfcommons/")
    parser.add_argument("--seeds", type=int, default=2, help="runs of each workflow; 0 skips them")
    parser.add_argument("--most-tasks", type=int, default=110, help="larger workflows are left out")
    parser.add_argument("--sizes", type=int, nargs="*", default=[100, 1_000, 10_000, 100_000])
    options = parser.parse_args()
    if options.seeds:
        graphs = read_workflows(options.data / "wfcommons", options.most_tasks)
        makespans = ("Promised", "Realised", "Worst workflow")
        print_table(
            f"{len(graphs)} workflows, {options.seeds} seeds; makespans are over the plan with no margin",
            ("Others' load", "Margin", *makespans, "Ended as promised", "Tasks overdue"),
            compare_margins(graphs, options.seeds),
        )
    print_table(
        "A report", ("Tasks", "Median ms of CPU", "95th percentile"), map(time_reports, options.sizes)
    )


if __name__ == "__main__":
    main()
