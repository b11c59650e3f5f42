"""The clients that `make clients` generates, and the examples written on them, against a live server."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.forking import Server
from tests.harness import ADMIN_TOKEN, Client, expect

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / "build/clients"
PYTHON = CLIENTS / "venv/bin/python"
SCHEDULER = [PYTHON, ROOT / "examples/scheduler.py"]

pytestmark = pytest.mark.skipif(
    not (CLIENTS / "typescript/generated").exists(), reason="run `make clients` first; it needs npm"
)


@pytest.fixture
def admin(tmp_path):
    with (
        Server(f"sqlite:///{tmp_path / 'berth.db'}", admin_token=ADMIN_TOKEN) as server,
        Client(server.url, ADMIN_TOKEN) as client,
    ):
        client.node("n1", cpu=4, memory="8Gi", gpu=1)
        yield client


def run_as_scheduler(admin, *command):
    token = expect(admin.post("/v1/tokens", json={"role": "scheduler"}), 201)["token"]
    settings = {"BERTH_URL": str(admin.base_url).rstrip("/"), "BERTH_TOKEN": token, "no_proxy": "127.0.0.1"}
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300)


def outcome(admin):
    [dag] = admin.read("dags")["items"]
    assert admin.read("nodes/n1")["free"]["cpu"] == 4
    tasks = admin.read(f"dags/{dag['id']}")["tasks"]
    return dag["state"], {task["id"]: (task["state"], task["attempt"]) for task in tasks}


def test_typescript_books_reads_a_refusal_and_releases(admin):
    run = run_as_scheduler(admin, "node", CLIENTS / "typescript/reserve.js")
    assert run.stdout.splitlines() == ["booked on n1", "100,000 cores: unsatisfiable", "released"], run.stderr
    assert [booked["state"] for booked in admin.read("reservations")["items"]] == ["released"]


def test_the_python_in_the_manual_books_and_releases(admin):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    code = code.replace('"http://127.0.0.1:8000"', 'os.environ["BERTH_URL"]')
    code = code.replace('"TOKEN"', 'os.environ["BERTH_TOKEN"]')
    run = run_as_scheduler(admin, PYTHON, "-c", f"import os\n{code}")
    assert run.stdout == "booked on n1\n", run.stderr
    assert [booked["state"] for booked in admin.read("reservations")["items"]] == ["released"]


def test_the_scheduler_runs_tasks_in_order_and_retries_one_that_fails(admin):
    run = run_as_scheduler(admin, *SCHEDULER, ROOT / "examples/pipeline.json")
    assert run.returncode == 0, run.stderr
    story = ["extracting", "flaky (attempt 0): failed", "flaky (attempt 1): succeeded", "publishing"]
    assert [line for line in run.stdout.splitlines() if line in story] == story
    attempts = {"extract": 0, "flaky": 1, "steady": 0, "publish": 0}
    assert outcome(admin) == ("succeeded", {task: ("succeeded", n) for task, n in attempts.items()})


def test_the_scheduler_stops_a_task_that_outruns_its_hold(admin, tmp_path):
    tasks = [
        {"id": "stuck", "timeout": 2, "command": "echo card $CUDA_VISIBLE_DEVICES; sleep 400"},
        {"id": "next", "needs": ["stuck"], "command": "true"},
    ]
    dag = {"defaults": {"resources": {"cpu": 1, "gpu": 1}, "duration": 2}, "tasks": tasks}
    (tmp_path / "dag.json").write_text(json.dumps(dag))
    run = run_as_scheduler(admin, *SCHEDULER, tmp_path / "dag.json")
    assert (run.returncode, run.stderr) == (1, "")
    assert "card 0" in run.stdout
    assert outcome(admin) == ("failed", {"stuck": ("failed", 0), "next": ("cancelled", 0)})
