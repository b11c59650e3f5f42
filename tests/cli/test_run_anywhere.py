"""`berth run --anywhere`, through a real sshd."""

import json
import signal
import sys
import time

import psutil
import pytest

from tests.cli.test_run import STUBBORN, is_gone
from tests.harness import expect
from tests.sshd import ADDRESS
from tests.waiting import eventually

HOSTILE = [
    "a b",
    "$(touch made)",
    "`touch made`",
    "'; touch made; '",
    '"',
    "\\",
    "\n!x",
    "",
    "*",
    "{0}",
    "-é漢",
]
MEETING = """
import os, socket, time
rank, master = os.environ["RANK"], (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == "0":
    link, _ = socket.create_server(master).accept()
    print(rank, "of", os.environ["WORLD_SIZE"], "met", link.recv(9).decode())
else:
    while (link := socket.socket()).connect_ex(master):
        time.sleep(0.05)
    link.send(rank.encode())
"""


@pytest.fixture
def run(cli, berth, ssh):
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": 4, "gpu": 4}, "address": ADDRESS}), 201)

    def start(*words, **environment):
        common = ("run", "--anywhere", "--cpu", "4", "--grace", "0.2")
        return cli.spawn(*common, *words, BERTH_SSH=ssh, **environment)

    return start


def test_the_command_runs_there_with_its_cards_and_its_exit_code_comes_back(run, berth):
    taken = berth.reserve({"gpu": 2})["placements"][0]["gpu_indexes"]
    script = 'echo "${SSH_CONNECTION%% *} $BERTH_NODE $CUDA_VISIBLE_DEVICES $SECRET"; echo oops >&2; exit 3'
    process = run("--gpu", "2", "--", "sh", "-c", script, SECRET="stays here")
    cards = ",".join(str(card) for card in range(4) if card not in taken)
    assert process.communicate() == (f"127.0.0.1 far {cards} \n", "Running on far.\noops\n")
    assert process.returncode == 3
    assert berth.read("reservations", name="sh")["items"][0]["state"] == "released"


def test_text_stays_text_in_arguments_variables_and_the_directory(run, tmp_path):
    text, long = "".join(HOSTILE), "x" * 100_000
    (folder := tmp_path / text).mkdir()
    program = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['WORD'], os.getcwd()]))"
    process = run(
        "--chdir", folder, "--env", "WORD", "--", sys.executable, "-c", program, *HOSTILE, long, WORD=text
    )
    assert json.loads(process.communicate()[0]) == [[*HOSTILE, long], text, str(folder)]
    assert not list(tmp_path.rglob("made"))


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["--chdir", "/no/such/folder", "true"], 126, "/no/such"),
    ],
)
def test_what_cannot_run_there_says_why(run, words, code, cause):
    process = run(*words)
    assert cause in process.communicate()[1]
    assert process.returncode == code


def test_its_input_arrives_whole(run):
    assert run("bash").communicate("echo $((6 * 7))\n")[0] == "42\n"
    assert run("wc", "-c").communicate("x" * 3_000_000)[0] == "3000000\n"


def test_its_errors_come_back_whole(run):
    program = "import sys; sys.stderr.write('\\x1e' * 300_000); sys.exit(255)"
    process = run(sys.executable, "-c", program)
    assert (process.communicate()[1], process.returncode) == ("Running on far.\n" + "\x1e" * 300_000, 255)


def test_a_gang_meets_by_the_variables_that_torch_reads(run, berth):
    berth.node("localhost", cpu=4)
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": 4}, "address": "127.0.0.2"}), 200)
    process = run("--count", "2", sys.executable, "-c", MEETING)
    assert (process.communicate(timeout=120)[0], process.returncode) == ("0 of 2 met 1\n", 0)


def test_a_login_that_is_refused_is_not_tried_again(run, berth, ssh, cli):
    process = cli.spawn("run", "--anywhere", "--cpu", "1", "true", BERTH_SSH=f"{ssh} -l nobody")
    assert (process.communicate()[1].count("Permission denied"), process.returncode) == (1, 255)


def test_a_broken_connection_is_a_lost_node_for_requeue(run):
    process = run("--requeue", "sh", "-c", "echo $BERTH_ATTEMPT; [ $BERTH_ATTEMPT = 1 ] || sleep 60")
    assert process.stdout.readline() == "0\n"
    [connection] = psutil.Process(process.pid).children()
    connection.kill()
    assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_an_address_that_is_no_host_is_not_given_to_ssh(run, berth):
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": 4}, "address": "-oProxyCommand=true"}), 200)
    process = run("true")
    assert "not a host name" in process.communicate()[1]
    assert (process.returncode, berth.read("reservations", state="active")["items"]) == (2, [])


def test_a_node_at_this_machines_address_needs_no_ssh(run, berth):
    expect(berth.put("/v1/nodes/far", json={"capacity": {"cpu": 4}, "address": "127.0.0.1"}), 200)
    process = run("sh", "-c", 'read word; echo "$word $SECRET"', SECRET="kept")
    assert process.communicate("hello\n")[0] == "hello kept\n"


def test_signals_reach_it_and_term_is_enforced(run):
    process = run(
        "sh", "-c", "trap 'echo interrupted' INT; trap '' TERM; echo up; while :; do sleep 0.05; done"
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    process.terminate()
    assert process.wait() == 137


def test_it_leaves_nothing_behind_there(run):
    process = run("sh", "-c", "sleep 60 & echo $!")
    straggler = int(process.stdout.readline())
    assert process.wait() == 0
    assert is_gone(straggler)


def test_a_lost_hold_stops_it_there(run, berth):
    process = run("--ttl", "4", "sh", "-c", STUBBORN)
    worker = int(process.stdout.readline())
    berth.release(berth.read("reservations")["items"][0])
    assert process.wait() == 78
    eventually(lambda: is_gone(worker), seconds=5)


def test_the_node_stops_it_when_the_launcher_is_killed(run):
    process = run("sh", "-c", STUBBORN)
    worker = int(process.stdout.readline())
    process.kill()
    eventually(lambda: is_gone(worker), seconds=20)


def test_the_node_stops_it_when_the_connection_is_silent_for_a_ttl(run):
    process = run("--ttl", "3", "sh", "-c", STUBBORN)
    worker = int(process.stdout.readline())
    [connection] = psutil.Process(process.pid).children()
    connection.suspend()
    try:
        eventually(lambda: is_gone(worker), seconds=20)
    finally:
        connection.resume()
    assert process.wait() != 0


def test_a_node_that_was_suspended_for_a_ttl_does_not_take_that_for_silence(run):
    """Slurm suspends a job's processes so, the supervisor among them."""
    process = run("--ttl", "2", "sh", "-c", "echo $PPID; read _; sleep 0.5; echo whole")
    supervisor = psutil.Process(int(process.stdout.readline()))
    [connection] = psutil.Process(process.pid).children()
    for each in (connection, supervisor):
        each.suspend()
    time.sleep(2.5)
    for each in (supervisor, connection):
        each.resume()
    assert (process.communicate("\n")[0], process.returncode) == ("whole\n", 0)
