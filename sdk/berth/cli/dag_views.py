"""DAGs and their tasks, as the commands show them."""

from rich.console import Console

from berth import units
from berth.cli import gantt, terminal
from berth.replies import Document


def state(dag: Document) -> terminal.Piece:
    return terminal.state(dag["state"], late=dag["late"], degraded=dag["degraded"])


def say_state(dag: Document) -> None:
    terminal.say(f"{dag['id']} is ", state(dag), ".")


def tally(dag: Document) -> str:
    return ", ".join(f"{tasks:,} {state}" for state, tasks in dag["counts"].items() if tasks)


def describe(dag: Document, rows: int) -> None:
    terminal.write(lay_out(dag, rows))


def lay_out(dag: Document, rows: int) -> list[list[terminal.Piece]]:
    # Once tasks run, they may take less than the durations from which the bound was worked out.
    bound = f" (lower bound {units.duration(dag['lower_bound'])})" if dag["state"] == "scheduled" else ""
    lines = terminal.lay_out_details(
        {
            "DAG": dag["id"],
            "Name": dag["name"],
            "State": state(dag) if dag["id"] else None,
            "Plan": "forecast" if dag["plan"] == "forecast" else None,
            "Reason": dag["reason"],
            "Made late by": [
                f"{each['task']}: {each['cause']}, {units.duration(each['seconds'])}"
                for each in dag["late_tasks"]
            ],
            "Tasks": tally(dag) if dag["id"] else f"{len(dag['tasks']):,}",
            "Start": units.instant(dag["start"]),
            "End": units.instant(dag["end"]),
            "Makespan": units.duration(dag["makespan"]) + bound,
            "Peak": units.amounts(dag["peak"]),
        }
    )
    console = Console()
    shades = gantt.ASCII if console.options.ascii_only else gantt.BLOCKS
    chart = gantt.chart(dag["tasks"], dag["critical_path"], console.width, rows, shades) if rows else []
    return [*lines, [], *chart] if chart else lines


def row(dag: Document) -> terminal.Row:
    return {
        "ID": dag["id"],
        "NAME": dag["name"] or "",
        "STATE": state(dag),
        "START": units.instant(dag["start"]),
        "MAKESPAN": units.duration(dag["makespan"]),
        "TENANT": dag["tenant"],
        "TASKS": tally(dag),
    }


def tabulate_tasks(dag: Document) -> None:
    terminal.tabulate(
        {
            "TASK": task["id"],
            "STATE": terminal.state(task["state"], overdue=task["overdue"]),
            "ATTEMPT": str(task["attempt"]),
            "START": units.instant(task["start"]),
            "END": units.instant(task["end"]),
            "NODES": units.some(sorted({placement["node"] for placement in task["placements"]})),
        }
        for task in dag["tasks"]
    )


def kind_row(kind: Document) -> terminal.Row:
    return {
        "KIND": kind["kind"],
        "TENANT": kind["tenant"],
        "RUNS": str(kind["runs"]),
        "BOOKED FOR": units.duration(kind["duration"]),
        "WORKFLOW": kind["workflow"] or "",
    }
