"""Only a DAG waits for the compiled search, and it needs no place to write."""

import os
import subprocess
import sys
from pathlib import Path

PLAN_ONE_TASK = """
from app.graph import planner
from app.graph.model import Graph, Task
from app.ledger.ledger import Ledger
from app.scheduler.scored_ledger import ScoredLedger
from app.ledger.model import Policy

snapshot = planner.snapshot(ScoredLedger(Policy()), Graph((Task("only", 7),), ""), "default", 0)
print("numba" in __import__("sys").modules, planner.plan(snapshot).span.end_ms)
"""


def test_the_compiler_is_loaded_by_the_first_plan_even_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "a file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "a file" / "cache"),
    }
    command, root = [sys.executable, "-c", PLAN_ONE_TASK], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("False 7\n", "")
