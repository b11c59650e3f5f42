"""`berth dag run`, on this machine and through a real sshd."""

import json
import signal
import time

import psutil
import pytest

from tests.cli.faults import Proxy
from tests.cli.test_run import STUBBORN, is_gone
from tests.harness import at, expect
from tests.sshd import ADDRESS
from tests.steps import the_dag
from tests.waiting import eventually

DEFAULTS = {"resources": {"cpu": 1}, "duration": "1m"}


@pytest.fixture
def run(cli, berth, ssh, tmp_path):
    berth.node("here", cpu=1, labels={"side": "here"})
    far = {"capacity": {"cpu": 1, "gpu": 1}, "address": ADDRESS, "labels": {"side": "far"}}
    expect(berth.put("/v1/nodes/far", json=far), 201)

    def start(tasks, *options):
        (file := tmp_path / "dag.json").write_text(json.dumps({"defaults": DEFAULTS, "tasks": tasks}))
        words = ("dag", "run", file, "--node", "here", "--chdir", tmp_path, "--grace", "0.2", *options)
        return cli.spawn(*words, BERTH_SSH=ssh, SSH_CONNECTION="")

    return start


def test_tasks_run_in_order_where_they_are_placed_and_are_retried(run, berth):
    say = 'echo "$BERTH_TASK $BERTH_NODE $BERTH_ATTEMPT [$CUDA_VISIBLE_DEVICES]${SSH_CONNECTION:+ by ssh}"'
    process = run(
        [
            {"id": "a/../$(b)", "selector": {"side": "here"}, "command": say},
            {
                "id": "flaky",
                "needs": ["a/../$(b)"],
                "resources": {"gpu": 1},
                "retry": {"max_retries": 1},
                "command": f"{say}; test $BERTH_ATTEMPT = 1",
            },
            {"id": "join", "needs": ["flaky"]},
            {"id": "last", "needs": ["join"], "resources": {}, "command": ["echo", "$HOME", 7]},
        ]
    )
    output, notes = process.communicate()
    expected = ["a/../$(b) here 0 []", "flaky far 0 [0] by ssh", "flaky far 1 [0] by ssh", "$HOME 7"]
    assert output.splitlines() == expected, notes
    assert (process.returncode, the_dag(berth)["state"]) == (0, "succeeded")


def test_each_member_runs_and_one_that_fails_ends_the_others(run, berth):
    script = "touch $BERTH_MEMBER; until [ -e 0 -a -e 1 ]; do sleep 0.05; done"
    script += "; [ $BERTH_NODE = far ] && exit 5; sleep 600"
    process = run(
        [
            {"id": "gang", "count": 2, "command": script},
            {"id": "next", "needs": ["gang"], "command": "echo no"},
        ]
    )
    output, notes = process.communicate()
    assert "exited with code 5" in notes
    assert (output, process.returncode, the_dag(berth)["state"]) == ("", 1, "failed")


def test_an_interrupt_stops_the_work_and_cancels_the_dag(run, berth):
    process = run([{"id": "a", "resources": {"gpu": 1}, "command": STUBBORN}])
    worker = int(process.stdout.readline())
    process.send_signal(signal.SIGINT)
    assert (process.wait(), the_dag(berth)["state"]) == (130, "cancelled")
    eventually(lambda: is_gone(worker), seconds=5)


def test_cancelling_the_dag_stops_its_work(run, berth):
    process = run([{"id": "a", "command": STUBBORN}])
    worker = int(process.stdout.readline())
    expect(berth.delete(f"/v1/dags/{the_dag(berth)['id']}"), 200)
    assert process.wait() == 78
    eventually(lambda: is_gone(worker), seconds=5)


def test_a_task_whose_connection_breaks_is_retried_only_once_its_node_has_stopped_it(run, tmp_path):
    first = "trap 'sleep 1; touch stopped; exit' TERM; echo up; sleep 60 & wait"
    command = f"if [ $BERTH_ATTEMPT = 0 ]; then {first}; fi"
    task = {"id": "a", "resources": {"gpu": 1}, "retry": {"max_retries": 1}, "command": command}
    process = run([task], "--grace", "4")
    process.stdout.readline()
    [connection] = psutil.Process(process.pid).children()
    connection.kill()
    eventually(lambda: "a: failed" in process.stderr.readline())
    assert (tmp_path / "stopped").exists()
    assert process.wait() == 0


def test_an_overdue_task_is_stopped(run, berth, clock):
    process = run([{"id": "a", "duration": 5, "timeout": 10, "command": STUBBORN}])
    process.stdout.readline()
    clock.go_to(11)
    assert "overdue" in process.communicate()[1]
    assert (process.returncode, the_dag(berth)["state"]) == (1, "failed")


def test_lost_answers_run_nothing_twice_and_the_work_outlasts_an_outage(run, berth, tmp_path):
    with Proxy(berth) as proxy:
        proxy.faults = [None, "lose", None, None, None, "lose", 503]
        waits = "echo up; until [ -e go ]; do sleep 0.05; done"
        tasks = [{"id": "a", "command": "echo once"}, {"id": "b", "needs": ["a"], "command": waits}]
        process = run(tasks, "--url", proxy.url, "--ttl", "2", "--retry-for", "0")
        assert [process.stdout.readline() for _ in tasks] == ["once\n", "up\n"]
        proxy.is_down = True
        time.sleep(3)  # longer than the ttl
        (tmp_path / "go").touch()
        eventually(lambda: process.stderr.readline() == "b: succeeded\n")
        proxy.is_down = False
        assert (process.wait(), the_dag(berth)["state"]) == (0, "succeeded")


def test_a_run_waits_for_another_whose_task_outlasts_its_duration(run, berth, clock, tmp_path):
    task = {"id": "a", "selector": {"side": "here"}, "duration": 5}
    first = run([task | {"command": "echo up; until [ -e go ]; do sleep 0.05; done"}])
    first.stdout.readline()
    second = run([task | {"command": "test -e go"}])
    assert "expected to end" in second.stderr.readline()
    clock.go_to(120)
    assert [dag["plan"] for dag in berth.read("dags")["items"]] == ["forecast", "forecast"]
    (tmp_path / "go").touch()
    assert (first.wait(), second.wait()) == (0, 0)


def test_a_deadline_makes_it_a_promise(run, berth):
    assert run([{"id": "a", "command": "true"}], "--deadline", at(3600)).wait() == 0
    assert (the_dag(berth)["plan"], the_dag(berth)["margin"]) == ("promise", 0)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("tasks: [{id: a, duration: 1m}]", "No task has a `command`"),
        ("tasks: [{id: a, duration: 1m, command: true}]", "in quotes"),
        ("{open: true, tasks: [{id: a, command: ls}]}", "open"),
        ("kind: Workflow", "Berth's own"),
    ],
)
def test_a_file_that_cannot_be_run_books_nothing(cli, berth, document, cause):
    assert cause in cli("dag", "run", "-", stdin=document, exits=2).stderr
    assert berth.read("dags")["items"] == []
