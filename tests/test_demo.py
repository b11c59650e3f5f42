"""What `make demo` runs."""

import os
import signal
import socket
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from tests.harness import Client
from tests.lengths import sized
from tests.postgres import free_port

ROOT = Path(__file__).parents[1]


def demo(port, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "examples.demo", "--port", str(port)],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_the_demo_books_explains_serves_until_ctrl_c_and_can_be_run_again(tmp_path):
    port = free_port()
    for _ in range(sized(1, 2)):
        with demo(port, TMPDIR=str(tmp_path), BERTH_DATABASE_URL=f"sqlite:///{tmp_path}/real.db") as running:
            try:
                shown = "".join(takewhile(lambda line: "Ctrl-C" not in line, running.stdout))
                assert "409 insufficient_capacity" in shown, shown
                with Client(f"http://127.0.0.1:{port}") as berth:
                    [gang] = berth.read("reservations", pool="default")["items"]
                    [dag] = berth.read("dags", pool="default")["items"]
                    tasks = berth.read(f"dags/{dag['id']}")["tasks"]
            finally:
                os.killpg(running.pid, signal.SIGINT)
            assert running.stdout.read() == ""
        assert running.returncode == 0
        rows = [set(line.split()) for line in shown.splitlines()]
        seats = [(seat["group"], seat["node"]) for seat in gang["placements"]]
        seats += [(task["id"], seat["node"]) for task in tasks for seat in task["placements"]]
        assert [seat for seat in seats if not any(row.issuperset(seat) for row in rows)] == []
        assert list(tmp_path.iterdir()) == []


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with demo(port) as running:
            assert running.stdout.read().startswith(f"Port {port} is taken")
    assert running.returncode == 1
