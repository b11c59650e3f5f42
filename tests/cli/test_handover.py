"""Room is handed over clean: the commands' own timestamps show that two never run in it at once."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from berth.launch.supervisor import ResourceLock
from tests import sshd
from tests.cli.test_run import is_gone
from tests.harness import expect
from tests.lengths import long_case
from tests.sshd import ADDRESS
from tests.waiting import eventually

TICKS = "trap '' TERM; while :; do date +%s.%N >> first; sleep 0.02; done"
FIRST = ["sh", "-c", """trap '' TERM; env -i setsid -f sh -c "$0"; sleep 600""", TICKS]
"""What ticks ignores TERM, and has no parent, group, session or variable in common with the command."""
SECOND = ["sh", "-c", "date +%s.%N > second"]


@pytest.fixture(params=["here", long_case("ssh")])
def place(request, berth, ssh):
    node = {"capacity": {"cpu": 4, "gpu": 2}, "address": ADDRESS if request.param == "ssh" else "127.0.0.1"}
    expect(berth.put("/v1/nodes/n", json=node), 201)


@pytest.fixture
def run(cli, ssh, tmp_path):
    def start(*words):
        return cli.spawn("run", "--anywhere", "--chdir", tmp_path, "--grace", "1", *words, BERTH_SSH=ssh)

    return start


def instants(file):
    return [float(line) for line in file.read_text().split()] if file.exists() else []


def assert_clean(tmp_path):
    ticks = instants(tmp_path / "first")
    time.sleep(0.2)  # ten ticks, if any of it were left
    assert instants(tmp_path / "first") == ticks
    assert ticks[-1] < instants(tmp_path / "second")[0]


@pytest.mark.parametrize("ending", ["end", "preemption", "release", "killed launcher"])
def test_the_next_command_starts_when_all_of_the_last_has_gone(run, place, berth, clock, tmp_path, ending):
    expect(berth.put("/v1/pools/default", json={"max_grace": 0}), 200)
    first = run("--cpu", "4", "--duration", "100", "--preemptible", "--name", "first", *FIRST)
    eventually(lambda: instants(tmp_path / "first"))
    if ending == "preemption":
        expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    second = run("--cpu", "4", *SECOND)
    if ending != "preemption":
        assert "in the queue" in second.stderr.readline()
    if ending == "end":
        clock.go_to(100)
    elif ending == "release":
        berth.release(berth.read("reservations", name="first")["items"][0])
    elif ending == "killed launcher":
        first.kill()  # the clock stands still, so only the watchdog can free the room
    assert second.wait(120) == 0
    assert first.wait(60) == (-9 if ending == "killed launcher" else 78)
    assert_clean(tmp_path)


def test_a_card_is_not_handed_over_while_its_launcher_hears_nothing(run, berth, tmp_path):
    berth.node("localhost", cpu=4, gpu=2)
    first = run("--gpu", "1", *FIRST)
    eventually(lambda: instants(tmp_path / "first"))
    first.send_signal(signal.SIGSTOP)
    berth.reserve({"gpu": 1})
    berth.release(berth.read("reservations", name="sh")["items"][0])
    assert run("--cpu", "1", "true").wait(60) == 0  # other room is not held up
    second = run("--gpu", "1", "--duration", "100", "--name", "second", *SECOND)
    assert second.stderr.readline() == "Running on localhost.\n"
    waiting = second.stderr.readline()
    assert "Waiting for an earlier command" in waiting
    assert f"user {psutil.Process().username()} in {os.environ['BERTH_LOCK_DIR']}" in waiting
    assert berth.read("reservations", name="second")["items"][0]["duration"] > 100  # it loses no time by that
    first.send_signal(signal.SIGCONT)
    assert (first.wait(60), second.wait(60)) == (78, 0)
    assert_clean(tmp_path)


def test_by_default_the_lock_is_in_no_folder_that_a_user_could_have_made(cli, berth):
    berth.node("here", cpu=1)
    process = cli.spawn("run", "--node", "here", "--cpu", "1", "sh", "-c", "echo; read _", BERTH_LOCK_DIR="")
    process.stdout.readline()
    [supervisor] = psutil.Process(process.pid).children()
    [lock] = [Path(file.path) for file in supervisor.open_files() if "berth-lock." in file.path]
    assert (process.communicate("\n", timeout=60)[1], process.returncode) == ("", 0)
    assert (lock.parent, lock.exists()) == (Path("/tmp").resolve(), False)


def test_a_command_that_can_keep_no_lock_is_not_started(cli, berth, tmp_path):
    berth.node("here", cpu=1)
    (file := tmp_path / "locks").touch()
    process = cli.spawn("run", "--node", "here", "--cpu", "1", "echo", "ran", BERTH_LOCK_DIR=str(file))
    output, notes = process.communicate(timeout=60)
    assert (process.returncode, output, berth.read("reservations")["items"][0]["state"]) == (
        126,
        "",
        "released",
    )
    assert f"no lock file can be kept in {file}: Not a directory" in notes


def test_commands_that_race_for_a_card_never_both_get_it_and_leave_no_file(tmp_path):
    holders, counts = set(), []

    def take_turns(holder):
        lock = ResourceLock(str(tmp_path), "n", holder, {"card 0": 1}, {"card 0": 1})
        for _ in range(25):
            eventually(lock.acquire)
            holders.add(holder)
            time.sleep(0.001)
            counts.append(len(holders))
            holders.remove(holder)
            lock.release()

    (tmp_path / "berth-lock.n.stale").write_text('["killed", {"card 0": 1}]')
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, "abcd"))
    assert (counts, list(tmp_path.iterdir())) == ([1] * 100, [])


def test_preemptible_work_asks_for_its_time_to_stop_and_has_gone_when_the_room_is_due(run, berth, tmp_path):
    berth.node("localhost", cpu=4)
    first = run("--cpu", "4", "--preemptible", *FIRST)
    eventually(lambda: instants(tmp_path / "first"))
    assert berth.read("reservations")["items"][0]["grace"] == 1
    firm = berth.reserve({"cpu": 4}, when_full="preempt")
    assert firm["state"] == "scheduled"
    eventually(lambda: berth.read(f"reservations/{firm['id']}")["state"] == "active")
    (tmp_path / "second").write_text(str(time.time()))
    assert (first.wait(60), "preempted" in first.stderr.read()) == (78, True)
    assert_clean(tmp_path)


def test_what_a_command_leaves_in_other_groups_and_sessions_is_stopped(run, place):
    script = "timeout 600 sh -c 'echo $$; sleep 600' & setsid -f sh -c 'echo $$; exec sleep 600'; read _"
    process = run("--cpu", "1", "sh", "-c", script)
    strays = [int(process.stdout.readline()) for _ in range(2)]
    process.communicate("\n", timeout=60)
    assert (process.returncode, list(map(is_gone, strays))) == (0, [True, True])


def test_the_watchdog_cancels_a_killed_dag_run_once_its_work_has_stopped(cli, place, berth, ssh, tmp_path):
    task = {"id": "a", "resources": {"cpu": 4}, "duration": "1h", "command": FIRST}
    (file := tmp_path / "dag.json").write_text(json.dumps({"tasks": [task]}))
    process = cli.spawn("dag", "run", file, "--chdir", tmp_path, "--grace", "1", BERTH_SSH=ssh)
    eventually(lambda: instants(tmp_path / "first"))
    process.kill()
    eventually(lambda: berth.read("dags")["items"][0]["state"] == "cancelled")
    (tmp_path / "second").write_text(str(time.time()))
    assert_clean(tmp_path)


@pytest.mark.long
def test_a_burst_on_one_node_with_a_stock_sshd_loses_no_task(cli, berth, ssh, tmp_path):
    count = int(os.getenv("BURST_TASKS", "40"))
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": count}, "address": ADDRESS}), 201)
    defaults = {"resources": {"cpu": 1}, "duration": "1h", "command": "echo $BERTH_TASK"}
    tasks = [{"id": str(number)} for number in range(count)]
    (file := tmp_path / "dag.json").write_text(json.dumps({"defaults": defaults, "tasks": tasks}))
    process = cli.spawn("dag", "run", file, BERTH_SSH=ssh)
    output, notes = process.communicate(timeout=500)
    assert (process.returncode, sorted(map(int, output.split()))) == (0, list(range(count))), notes


@pytest.mark.long
def test_more_tasks_run_at_once_than_the_soft_limit_on_open_files_allows(berth, tmp_path):
    berth.node("localhost", cpu=40)
    wait = "touch $BERTH_TASK.up; until set -- *.up; [ $# = 40 ]; do sleep 0.2; done; ulimit -Sn"
    defaults = {"resources": {"cpu": 1}, "duration": "1h", "command": wait}
    graph = {"defaults": defaults, "tasks": [{"id": str(n)} for n in range(40)]}
    ended = subprocess.run(
        ["sh", "-c", 'ulimit -Sn 32; exec "$0" dag run -', Path(sys.executable).with_name("berth")],
        input=json.dumps(graph),
        cwd=tmp_path,
        env=os.environ | {"BERTH_URL": berth.url},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (ended.returncode, ended.stdout) == (0, "32\n" * 40), ended.stderr


def test_a_connection_that_sshd_drops_is_tried_again_unseen(cli, berth, tmp_path):
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": 1}, "address": ADDRESS}), 201)
    with sshd.serving(tmp_path, "MaxStartups 1") as ssh:
        with socket.create_connection(("127.0.0.1", sshd.port_in(tmp_path))):
            process = cli.spawn("run", "--anywhere", "--cpu", "1", "echo", "once", BERTH_SSH=ssh)
            eventually(lambda: "past MaxStartups" in (tmp_path / "log").read_text())
        assert process.communicate(timeout=120) == ("once\n", "Running on far.\n")
