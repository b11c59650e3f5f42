"""`make demo`: start Berth on a new SQLite file, book the examples, show what happened, and keep serving."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx
from rich import box
from rich.console import Console
from rich.table import Table

from examples import lively, past

HERE = Path(__file__).parent
HOST = "127.0.0.1"
TOO_MUCH = {"resources": {"cpu": 8, "gpu": 8}, "duration": "1h"}
console = Console(markup=False, highlight=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    require_free(port)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    url = f"http://{HOST}:{port}"
    with (
        suppress(KeyboardInterrupt),
        serving(port) as server,
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        wait_until_ready(server, client)
        register_fleet(client)
        book_reservation(client)
        book_dag(client)
        show_refusal(client)
        console.print("\nFilling the institute's two pools with a working day's load, for the dashboard.")
        lively.populate(client)
        console.print(f"\nBerth is serving. The dashboard is at {url}/", style="bold")
        console.print(f"The API is described at {url}/docs\nCtrl-C stops it and discards this ledger.")
        raise SystemExit(server.wait())


def require_free(port: int) -> None:
    """Otherwise the examples could be booked on a Berth that is already there."""
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError):
        raise SystemExit(
            f"Port {port} is taken or cannot be used. Choose another: make demo PORT=8123"
        ) from None


@contextmanager
def serving(port: int) -> Iterator[subprocess.Popen[bytes]]:
    """The user's own BERTH_* settings are left out, so that the demo cannot touch a real ledger."""
    for name in [name for name in os.environ if name.upper().startswith("BERTH_")]:
        del os.environ[name]
    command = [str(Path(sys.executable).with_name("berth")), "serve", "--port", str(port)]
    with tempfile.TemporaryDirectory(prefix="berth-demo-") as folder:
        database_url = f"sqlite:///{folder}/berth.db"
        console.print(
            "Living through three weeks of an invented institute (a first run compiles the planner)."
        )
        past.write_history(database_url)
        environment = os.environ | {"BERTH_DATABASE_URL": database_url, "BERTH_LOG_LEVEL": "warning"}
        with subprocess.Popen(command, env=environment) as server:
            try:
                yield server
            finally:
                server.terminate()
                server.wait()


def wait_until_ready(server: subprocess.Popen[bytes], client: httpx.Client) -> None:
    while server.poll() is None:
        with suppress(httpx.TransportError):
            if client.get("/readyz").is_success:
                return
        time.sleep(0.1)
    raise SystemExit("Berth did not start.")


def register_fleet(client: httpx.Client) -> None:
    submit(client, "Registering a fleet", "/v1/nodes", "fleet.json")
    nodes = client.get("/v1/nodes?pool=default").raise_for_status().json()["items"]
    show(
        ["Node", "Capacity", "Labels"],
        [
            [node["name"], amounts(node["capacity"]), " ".join(map("=".join, node["labels"].items()))]
            for node in nodes
        ],
    )


def book_reservation(client: httpx.Client) -> None:
    booked = submit(client, "Booking a gang", "/v1/reservations", "reservation.json")
    console.print(f"{booked['name']} is {booked['state']} until {booked['end']}. Its placements:")
    show(
        ["Group", "Node", "Granted", "Cards"],
        [
            [seat["group"], seat["node"], amounts(seat["granted"]), ",".join(map(str, seat["gpu_indexes"]))]
            for seat in booked["placements"]
        ],
    )


def book_dag(client: httpx.Client) -> None:
    dag = submit(client, "Booking a DAG around it", "/v1/dags", "dag.json")

    def minutes_to(instant: str) -> str:
        elapsed = datetime.fromisoformat(instant) - datetime.fromisoformat(dag["start"])
        return f"{elapsed.total_seconds() / 60:g}"

    console.print(
        f"{dag['name']} takes {dag['makespan'] / 60:g} minutes; no plan on this fleet can beat "
        f"{dag['lower_bound'] / 60:g}. Its placements:"
    )
    show(
        ["Task", "Minutes", "Node", "Granted"],
        [
            [
                task["id"],
                f"{minutes_to(task['start'])}-{minutes_to(task['end'])}",
                seat["node"],
                amounts(seat["granted"]),
            ]
            for task in sorted(dag["tasks"], key=lambda task: task["start"])
            for seat in task["placements"]
        ],
    )


def show_refusal(client: httpx.Client) -> None:
    announce("Asking for eight GPUs on one node", f"POST /v1/reservations {json.dumps(TOO_MUCH)}")
    problem = client.post("/v1/reservations", json=TOO_MUCH).json()
    closest = problem["closest"]
    console.print(f"Refused: {problem['status']} {problem['code']}. {problem['detail']}")
    for reason in problem["reasons"]:
        console.print(f"  Nodes ruled out by {reason['reason']}: {reason['nodes']}")
    console.print(f"  Closest: {closest['node']}, short of {amounts(closest['short'])}")
    console.print(f"  Earliest start: {problem['earliest_start']}")


def submit(client: httpx.Client, title: str, path: str, file_name: str) -> Any:
    announce(title, f"POST {path} with examples/{file_name}")
    body = (HERE / file_name).read_bytes()
    response = client.post(path, content=body, headers={"Content-Type": "application/json"})
    if response.is_error:
        raise SystemExit(f"Berth refused examples/{file_name}: {response.json()['detail']}")
    return response.json()


def announce(title: str, request: str) -> None:
    console.print(f"\n{title}", style="bold")
    console.print(request, style="dim")


def show(columns: list[str], rows: list[list[str]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def amounts(figures: dict[str, float]) -> str:
    return " ".join(
        f"{name}={figure / 2**30:g}Gi" if name.endswith("memory") else f"{name}={figure:g}"
        for name, figure in figures.items()
    )


if __name__ == "__main__":
    main()
