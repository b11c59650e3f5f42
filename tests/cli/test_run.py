"""`berth run`, as a process of its own."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from berth.cli.rewindable_input import MOST_BYTES
from tests.cli.faults import Proxy
from tests.harness import at, expect
from tests.waiting import eventually

STUBBORN = "trap '' TERM; sleep 60 & echo $!; wait"
"""It ignores TERM, and prints the id of a process that it started, which does too."""


@pytest.fixture
def run(cli, berth):
    berth.node("here", cpu=4, gpu=4)

    def start(script, *options):
        words = ("run", "--node", "here", "--cpu", "4", "--grace", "0.2", *options)
        return cli.spawn(*words, "--", "sh", "-c", script, CUDA_VISIBLE_DEVICES="7")

    return start


def latest(berth):
    return berth.read("reservations", name="sh")["items"][-1]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_command_gets_its_cards_and_input_and_its_exit_code_is_passed_on(run, berth):
    taken = berth.reserve({"gpu": 2})["placements"][0]["gpu_indexes"]
    process = run('read word; echo "$word $CUDA_VISIBLE_DEVICES"; exit 3', "--gpu", "2")
    cards = ",".join(str(card) for card in range(4) if card not in taken)
    assert process.communicate("hello\n") == (f"hello {cards}\n", "")
    assert (process.returncode, latest(berth)["state"], latest(berth)["exit_code"]) == (3, "released", 3)


def test_a_command_without_a_gpu_sees_none_and_leaves_nothing_behind(run):
    process = run('sleep 60 & echo "$! [${CUDA_VISIBLE_DEVICES-unset}]"')
    straggler, cards = process.stdout.readline().split()
    assert (cards, process.wait()) == ("[]", 0)
    eventually(lambda: is_gone(int(straggler)))


def test_what_cannot_run_is_refused_and_holds_nothing(cli, berth, tmp_path):
    cli("pools", "set", "lab")
    berth.node("here", cpu=4, pool="lab")
    here = ("run", "--node", "here", "--cpu")
    cli(*here, "1", "no-such-program", exits=127)
    cli(*here, "1", tmp_path, exits=126)
    cli(*here, "5", sys.executable, exits=76)
    assert "berth agent" in cli("run", "--node", "there", "--cpu", "1", sys.executable, exits=2).stderr
    berth.reserve({"cpu": 4}, pool="lab")
    cli(*here, "1", "--no-wait", sys.executable, exits=75)
    assert len(berth.read("reservations")["items"]) == 1


def test_it_waits_its_turn_and_leaves_the_queue_on_a_signal(run, berth):
    blocker = berth.reserve({"cpu": 4})
    leaver, stayer = run("echo left"), run("echo ran")
    assert "in the queue" in leaver.stderr.readline()
    assert "in the queue" in stayer.stderr.readline()
    leaver.terminate()
    assert (leaver.wait(), leaver.stdout.read()) == (143, "")
    assert len(berth.read("reservations", state="queued")["items"]) == 1
    berth.release(blocker)
    assert (stayer.wait(), stayer.stdout.read()) == (0, "ran\n")


def test_signals_reach_the_command_and_term_is_enforced(run, berth):
    process = run("trap 'echo interrupted' INT; trap '' TERM; echo up; while :; do sleep 0.05; done")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    process.terminate()
    assert (process.wait(), latest(berth)["state"]) == (137, "released")


def test_eviction_stops_the_whole_process_group(run, berth):
    process = run(STUBBORN, "--preemptible", "--ttl", "4")
    worker = int(process.stdout.readline())
    berth.reserve({"cpu": 4}, when_full="preempt")
    assert process.wait() == 78
    assert "preempted" in process.stderr.read()
    eventually(lambda: is_gone(worker))


def test_the_command_is_signalled_at_notice_and_its_early_end_lets_the_evictor_in(run, cli, berth):
    cli("pools", "set", "default", "--max-grace", "5m")
    script = "trap 'echo saving; read _; exit 0' USR1; echo up; while :; do sleep 0.05; done"
    process = run(script, "--preemptible", "--notice", "40s", "--preempt-signal", "usr1")
    process.stdout.readline()
    firm = cli("reserve", "--cpu", "4", "--when-full", "preempt", "--name", "firm").stdout
    assert process.stdout.readline() == "saving\n"
    assert f"reservation {latest(berth)['id']} (sh) on here" in firm
    assert "active,preempting" in cli("reservations", "list").stdout
    assert "will be preempted at" in process.communicate("\n")[1]
    assert (process.returncode, latest(berth)["state"]) == (0, "released")
    assert berth.read("reservations", name="firm")["items"][0]["state"] == "active"


def test_the_end_of_the_window_stops_the_command_between_renewals(run):
    process = run("sleep 60", "--duration", "0.5")
    assert process.wait() == 78
    assert "window ended" in process.stderr.read()


def test_the_command_outlasts_an_outage_and_its_end_is_reported_afterwards(run, berth):
    with Proxy(berth) as proxy:
        process = run("echo up; read _; exit 3", "--ttl", "1", "--url", proxy.url, "--retry-for", "0")
        process.stdout.readline()
        proxy.is_down = True
        assert "still trying" in process.stderr.readline()
        time.sleep(2)  # twice the ttl
        print(file=process.stdin, flush=True)
        assert "still trying" in process.stderr.readline()
        proxy.is_down = False
        assert process.wait() == 3
    assert latest(berth)["state"] == "released"


def test_work_that_must_never_run_twice_is_stopped_after_a_ttl_of_silence(run, berth):
    with Proxy(berth) as proxy:
        options = ("--ttl", "4", "--url", proxy.url, "--retry-for", "0", "--stop-when-unreachable")
        process = run("echo up; sleep 60", *options)
        process.stdout.readline()
        proxy.is_down = True
        assert process.wait() == 78
    assert "whole ttl" in process.stderr.read()


def test_a_killed_run_leaves_the_queue(run, berth):
    berth.reserve({"cpu": 4})
    process = run("true")
    assert "in the queue" in process.stderr.readline()
    process.kill()
    eventually(lambda: latest(berth)["state"] == "released")


def test_a_start_is_waited_for_and_a_parent_is_booked_in(run, berth, clock):
    parent = berth.reserve({"cpu": 4}, open_to=["default"], duration="1h")
    process = run("echo ran", "--start", at(60), "--within", parent["id"], "--duration", "1m")
    assert "scheduled for" in process.stderr.readline()
    clock.go_to(60)
    assert (process.stdout.read(), process.wait()) == ("ran\n", 0)
    assert (latest(berth)["within"], latest(berth)["start"]) == (parent["id"], at(60))


@pytest.mark.parametrize("cause", ["preemption", "checkpoint", "lost node"])
def test_a_requeued_command_runs_again(run, berth, cause):
    script = "trap 'exit 0' USR1; echo $BERTH_ATTEMPT; while [ $BERTH_ATTEMPT = 0 ]; do sleep 0.05; done"
    warned = ("--notice", "20s", "--preempt-signal", "USR1") if cause == "checkpoint" else ()
    process = run(script, "--requeue", "--preemptible", *warned)
    assert process.stdout.readline() == "0\n"
    if cause == "lost node":
        expect(berth.patch("/v1/nodes/here", json={"state": "down"}), 200)
    else:
        firm = berth.reserve({"cpu": 4}, when_full="preempt")
    eventually(lambda: "is requeued" in process.stderr.readline())
    if cause == "lost node":
        expect(berth.patch("/v1/nodes/here", json={"state": "ready"}), 200)
    else:
        berth.release(firm)
    assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_a_command_that_is_reprieved_while_it_saves_its_state_runs_again(run, berth, tmp_path):
    saved = tmp_path / "saved"
    script = f"""trap 'echo saving; until [ -e {saved} ]; do sleep 0.05; done; exit 0' USR1
        echo $BERTH_ATTEMPT; while [ $BERTH_ATTEMPT = 0 ]; do sleep 0.05; done"""
    process = run(script, "--requeue", "--preemptible", "--notice", "20s", "--preempt-signal", "USR1")
    assert process.stdout.readline() == "0\n"
    firm = berth.reserve({"cpu": 4}, when_full="preempt")
    assert process.stdout.readline() == "saving\n"
    berth.release(firm)
    time.sleep(1)  # nothing shows when it hears of the reprieve
    saved.touch()
    assert (process.stdout.read(), process.wait()) == ("1\n", 0)


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_a_requeued_command_reads_its_input_from_the_beginning(run, berth, cli, tmp_path, source):
    script = 'echo "run $BERTH_ATTEMPT"; [ $BERTH_ATTEMPT = 1 ] || sleep 60\n'
    (file := tmp_path / "script").write_text(script)
    words = ("run", "--node", "here", "--cpu", "4", "--requeue", "--preemptible", "bash")
    with file.open() as opened:
        process = cli.spawn(*words, stdin=opened) if source == "file" else cli.spawn(*words)
    if source == "pipe":
        print(script, file=process.stdin, flush=True)
    assert process.stdout.readline() == "run 0\n"
    firm = berth.reserve({"cpu": 4}, when_full="preempt")
    eventually(lambda: "is requeued" in process.stderr.readline())
    berth.release(firm)
    assert process.stdout.readline() == "run 1\n"
    rest = process.communicate("echo later\n" if source == "pipe" else None)[0]
    assert (rest, process.returncode) == ("later\n" if source == "pipe" else "", 0)


def test_a_command_whose_input_cannot_be_kept_is_not_requeued(run, berth):
    size = MOST_BYTES + 1
    process = run(f"head -c {size} | wc -c; sleep 60", "--requeue", "--preemptible")
    print("x" * size, end="", file=process.stdin, flush=True)
    assert int(process.stdout.readline()) == size
    berth.reserve({"cpu": 4}, when_full="preempt")
    assert ("too long to keep" in process.stderr.read(), process.wait()) == (True, 78)


def test_an_exit_code_arrives_after_an_outage_that_outlasts_the_window(run, berth, cli, clock):
    words = ("run", "--node", "here", "--cpu", "1", "--duration", "5", "--retry-for", "0")
    with Proxy(berth) as proxy:
        process = cli.spawn(*words, "sh", "-c", "echo up; read _; exit 3", BERTH_URL=proxy.url)
        assert process.stdout.readline() == "up\n"
        proxy.is_down = True
        print(file=process.stdin, flush=True)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(7)
        clock.go_to(7)
        proxy.is_down = False
        assert (process.wait(60), latest(berth)["exit_code"]) == (3, 3)


def test_a_requeue_outlasts_an_outage(run, berth, cli):
    script = (
        "trap 'echo stopping; read _; exit' TERM; "
        "echo $BERTH_ATTEMPT; while [ $BERTH_ATTEMPT = 0 ]; do sleep 0.05; done"
    )
    words = (
        "--node",
        "here",
        "--cpu",
        "4",
        "--requeue",
        "--preemptible",
        "--retry-for",
        "0",
        "--grace",
        "60",
    )
    expect(berth.put("/v1/pools/default", json={"max_grace": 0}), 200)
    with Proxy(berth) as proxy:
        process = cli.spawn("run", *words, "sh", "-c", script, BERTH_URL=proxy.url)
        assert process.stdout.readline() == "0\n"
        firm = berth.reserve({"cpu": 4}, when_full="preempt")
        assert process.stdout.readline() == "stopping\n"
        proxy.is_down = True
        print(file=process.stdin, flush=True)
        eventually(lambda: "still trying" in process.stderr.readline() or process.poll())
        berth.release(firm)
        proxy.is_down = False
        assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_a_member_that_a_resize_drops_is_stopped_and_the_rest_go_on(run, berth):
    script = "echo $RANK $$; [ $RANK = 1 ] && exec sleep 60; read _"
    process = run(script, "--cpu", "2", "--count", "2")
    pids = dict(map(int, process.stdout.readline().split()) for _ in range(2))
    expect(berth.patch(f"/v1/reservations/{latest(berth)['id']}", json={"drop": [1]}), 200)
    eventually(lambda: is_gone(pids[1]), seconds=30)
    assert not is_gone(pids[0])
    process.communicate("\n")
    assert process.returncode == 0


@pytest.mark.parametrize("kind", ["run", "dag run"])
def test_work_whose_parent_moves_is_stopped_where_it_was(berth, cli, tmp_path, kind):
    berth.node("here", cpu=4)
    parent = berth.reserve({"cpu": 4}, open_to=["default"], on_node_loss="move")
    script, common = "echo $$; exec sleep 600", ("--node", "here", "--within", parent["id"])
    (file := tmp_path / "dag.yaml").write_text(
        f"tasks: [{{id: a, resources: {{cpu: 1}}, duration: 1h, command: '{script}'}}]"
    )
    work = ("--anywhere", "--cpu", "1", "sh", "-c", script) if kind == "run" else (file,)
    process = cli.spawn(*kind.split(), *common, *work)
    pid = int(process.stdout.readline())
    berth.node("other", cpu=4)
    expect(berth.patch("/v1/nodes/here", json={"state": "down"}), 200)
    assert "stopped" in process.communicate(timeout=60)[1]
    assert (process.returncode, is_gone(pid)) == (78 if kind == "run" else 1, True)


def test_a_release_is_final_even_with_requeue(run, berth):
    process = run("echo up; sleep 60", "--requeue")
    process.stdout.readline()
    berth.release(latest(berth))
    assert (process.wait(), process.stdout.read(), latest(berth)["exit_code"]) == (78, "", 143)
