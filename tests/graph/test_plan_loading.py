"""Only a DAG waits for the compiled search, and it needs no place to write."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PLAN = """
from app.graph import planner
from app.graph.model import Graph, Task
from app.scheduler.scored_ledger import ScoredLedger
from app.ledger.model import Demand, NodeSpec, Policy

loaded = "numba" in __import__("sys").modules
ledger = ScoredLedger(Policy())
ledger.put_node(NodeSpec("n", {"cpu": 2, "gpu": 1_000_000}))
half = Demand.of({"cpu": 1, "gpu": 500_000})
tasks = [Task(name, duration, demand=half) for name, duration in (("a", 3), ("b", 4), ("c", 7))]
print(loaded, planner.plan(ledger, Graph(tuple(tasks), ""), planner.Terms()).span.end_ms)
"""


def plan_in_a_new_process(**environment):
    command, root = [sys.executable, "-c", PLAN], Path(__file__).parents[2]
    result = subprocess.run(
        command, cwd=root, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    return result.stdout, result.stderr


@pytest.mark.long  # it compiles the search
def test_the_compiler_is_loaded_by_the_first_plan_even_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "a file").touch()
    nowhere = str(tmp_path / "a file" / "cache")
    outcome = plan_in_a_new_process(
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR=nowhere
    )
    assert outcome == ("False 7\n", "")


def test_the_search_also_runs_uncompiled():
    assert plan_in_a_new_process(NUMBA_DISABLE_JIT="1") == ("False 7\n", "")
