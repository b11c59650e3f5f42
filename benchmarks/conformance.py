"""Read every public sample file and print what Berth makes of it.

    python -m benchmarks.conformance --data DIR

DIR holds the folders argo, bijux, nodes and wfcommons. The run fails if a file is refused that should be
read or the reverse, if a bijux id differs, or if a WfFormat graph is not the one that its file records.
"""

import argparse
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

from app.errors import InvalidRequestError
from app.formats import DAG_READERS, NODE_READERS
from app.graph.model import Graph
from app.ledger.amounts import CPU, GPU, MEMORY, to_text
from app.ledger.times import MINUTE
from app.settings import Limits
from benchmarks.tables import print_table

BIJUX_IDS = {
    # Published by bijux.
    "independent.dag.json": "9790dee203d2e7b897ad78825085af3e288b54e3770e38f8c27c9f80a818c534",
    "effects_env.canonical.json": "b7e18e94b43ffd4526c5b49bbf6ffc4750cbcaec412bbde0173f214edff8d61b",
    # Derived from its rules of canonical form.
    "diamond.dag.json": "1c5a07f27bd36216443f86f36d60128435269f3899f62624494dfa38f1c3fa0d",
    "resource_heavy.dag.json": "9c6689a4ec0b112daf52acdedfa0f6c53f941ab14adce4895fd3c3e291ffe9a4",
}
REFUSALS = {
    "cycle.json": "E1004",
    "invalid_resource_declaration.json": "bad_resources",
    "dag-coinflip.yaml": "recursion",
}
"""The files that cannot be planned, with what the refusal must mention."""


class MismatchError(Exception):
    """A file was read, but not as it should be."""


def describe_dag(format_name: str, path: Path) -> tuple[str, float]:
    data, limits, started = path.read_bytes(), Limits(), time.process_time()
    graph = DAG_READERS[format_name](data, limits, MINUTE)
    seconds = time.process_time() - started
    if BIJUX_IDS.get(path.name, graph.fingerprint) != graph.fingerprint:
        raise MismatchError(f"its id is {graph.fingerprint}, not {BIJUX_IDS[path.name]}")
    if format_name == "wfformat":
        audit_wfformat(data, graph)
    edges = sum(len(task.needs) for task in graph.tasks)
    checked = " (as expected)" if path.name in BIJUX_IDS else ""
    return f"{len(graph.tasks)} tasks, {edges} edges, id {graph.fingerprint[:12]}{checked}", seconds


def audit_wfformat(data: bytes, graph: Graph) -> None:
    """The reader goes by `parents`, so the audit goes by `children`."""
    workflow = json.loads(data, parse_float=Decimal)["workflow"]
    edges = {(task["id"], child) for task in workflow["specification"]["tasks"] for child in task["children"]}
    if edges != {(need, task.id) for task in graph.tasks for need in task.needs}:
        raise MismatchError("its edges are not those of the file")
    durations = {
        run["id"]: math.ceil(run["runtimeInSeconds"] * 1000) for run in workflow["execution"]["tasks"]
    }
    if durations != {task.id: task.duration_ms for task in graph.tasks}:
        raise MismatchError("its durations are not those of the file")


def describe_nodes(path: Path) -> tuple[str, float]:
    format_name = "csv" if path.suffix == ".csv" else "kubernetes" if "kube" in path.name else "slurm"
    data, limits, started = path.read_bytes(), Limits(), time.process_time()
    nodes = NODE_READERS[format_name](data, limits, "default")
    seconds = time.process_time() - started
    states = [f"{count} {state}" for state, count in Counter(node.state for node in nodes).items()]
    totals = [
        f"{resource} {to_text(resource, sum(node.capacity.get(resource, 0) for node in nodes))}"
        for resource in (CPU, MEMORY, GPU)
    ]
    return f"{len(nodes)} nodes ({', '.join(states)}), {', '.join(totals)}", seconds


def check(path: Path, describe: Callable[[Path], tuple[str, float]]) -> tuple[bool, str]:
    """Whether the file was read or refused as it should be, and what came of it."""
    try:
        result, seconds = describe(path)
        result, right = f"{result}, {seconds * 1000:.0f} ms", path.name not in REFUSALS
    except InvalidRequestError as refusal:
        result = f"{refusal.code}: {refusal.detail}"
        right = path.name in REFUSALS and REFUSALS[path.name] in refusal.detail
    except MismatchError as mismatch:
        result, right = str(mismatch), False
    return right, result


def main() -> int:
    parser = argparse.ArgumentParser(description="Read every public sample file.")
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    data = parser.parse_args().data
    folders: dict[str, Callable[[Path], tuple[str, float]]] = {
        "argo": lambda path: describe_dag("argo", path),
        "bijux": lambda path: describe_dag("bijux", path),
        "wfcommons": lambda path: describe_dag("wfformat", path),
        "nodes": describe_nodes,
    }
    results = {}
    for folder, describe in folders.items():
        paths = sorted(
            path for path in (data / folder).glob("*") if path.suffix in (".json", ".yaml", ".csv")
        )
        if not paths:
            parser.error(f"{data / folder} holds no sample files")
        results |= {f"{folder}/{path.name}": check(path, describe) for path in paths}
    expected = sum(right for right, _ in results.values())
    print_table(
        f"{expected} of {len(results)} files as expected; times are CPU time",
        ("Verdict", "File", "Result"),
        (("ok" if right else "WRONG", name, result) for name, (right, result) in results.items()),
    )
    return 0 if expected == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
