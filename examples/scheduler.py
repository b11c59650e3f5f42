"""A scheduler to copy: it submits a DAG, runs each task as a local process when it is ready, and reports.

    make clients
    build/clients/venv/bin/python examples/scheduler.py examples/pipeline.json

The file is a DAG request whose tasks also have a shell `command`. BERTH_URL and BERTH_TOKEN name the server.
"""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx
from berth_client import Client
from berth_client.api.dags import cancel_dag, create_dag, list_tasks, report_task
from berth_client.models import DagRequest, Problem, Task, TaskReport

PATIENCE_SECONDS = 60
berth = Client(
    os.environ.get("BERTH_URL", "http://127.0.0.1:8000"),
    headers={"Authorization": f"Bearer {token}"} if (token := os.environ.get("BERTH_TOKEN")) else {},
    timeout=httpx.Timeout(120),
)


def call(operation: ModuleType, *path: str, **arguments: Any) -> Any:
    """The reply, or the Problem that refused it. Every call made here is safe to repeat."""
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up_at:
        try:
            response = operation.sync_detailed(*path, client=berth, **arguments)
        except httpx.TransportError:
            time.sleep(1)
            continue
        if response.status_code not in (429, 502, 503, 504):
            return response.parsed
        time.sleep(float(response.headers.get("Retry-After", 1)))
    raise SystemExit("Berth cannot be reached.")


def require(reply: Any) -> Any:
    if isinstance(reply, Problem):
        raise SystemExit(f"{reply.code}: {reply.detail}")
    return reply


def report(dag_id: str, task: Task, status: str) -> Task | None:
    """None if the plan has moved on since the task was read."""
    reply = call(report_task, dag_id, task.id, body=TaskReport(status=status, attempt=task.attempt))
    if isinstance(reply, Problem) and reply.code == "invalid_state":
        return None
    require(reply)
    print(f"{task.id} (attempt {task.attempt}): {status}", flush=True)
    return reply


def launch(task: Task, command: str) -> subprocess.Popen[bytes]:
    """A real scheduler would start one process on the `node` of each placement."""
    cards = [str(card) for placement in task.placements for card in placement.gpu_indexes]
    environment = os.environ | {"BERTH_ATTEMPT": str(task.attempt), "CUDA_VISIBLE_DEVICES": ",".join(cards)}
    return subprocess.Popen(command, shell=True, env=environment, start_new_session=True)


def stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def drive(dag_id: str, commands: dict[str, str]) -> str:
    """Run the DAG to its end, and return its state."""
    running: dict[subprocess.Popen[bytes], Task] = {}
    try:
        while True:
            ready = require(call(list_tasks, dag_id, state=["ready"], wait=0.25 if running else 30))
            if ready.dag_state not in ("scheduled", "running"):
                return ready.dag_state
            for task in ready.items:
                if started := report(dag_id, task, "started"):  # which fixes its placements
                    running[launch(started, commands[task.id])] = started
            held = holders(dag_id)
            for process, task in list(running.items()):
                if (task.id, task.attempt) not in held:
                    stop(process)
                if process.poll() is not None:
                    report(dag_id, running.pop(process), "failed" if process.returncode else "succeeded")
    finally:
        for process in running:
            stop(process)
        call(cancel_dag, dag_id)  # frees what is still held; a DAG that has ended stays as it ended


def holders(dag_id: str) -> set[tuple[str, int]]:
    """The attempts that may go on running: neither overdue nor given up by Berth."""
    pages = [require(call(list_tasks, dag_id, state=["running"]))]
    while cursor := pages[-1].next_:
        pages.append(require(call(list_tasks, dag_id, state=["running"], cursor=cursor)))
    return {(task.id, task.attempt) for page in pages for task in page.items if not task.overdue}


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    request = json.loads(Path(sys.argv[1]).read_bytes())
    commands = {task["id"]: task.pop("command") for task in request["tasks"]}
    dag = require(call(create_dag, body=DagRequest.from_dict(request), idempotency_key=str(uuid.uuid4())))
    state = drive(dag.id, commands)
    print(f"DAG {dag.id}: {state}")
    raise SystemExit(state != "succeeded")


if __name__ == "__main__":
    main()
