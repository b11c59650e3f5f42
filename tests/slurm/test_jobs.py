"""Jobs as people write them, on a governed cluster."""

import re
import subprocess

import pytest

from berth.slurm import text
from tests.harness import expect
from tests.lengths import long_case
from tests.slurm.cluster import OTHER_USER, USER
from tests.slurm.observing import RECORD, cards_of, hold_of, live, told, where
from tests.waiting import eventually

MIB = 2**20
FORMS = {
    "-c 3 --mem 1500 -t 5": [(3, 1500, 0)],
    "-N 2 -n 6 -c 2 --mem-per-cpu 200": [(6, 1200, 0)] * 2,
    "-n 12": [(6, 600, 0)] * 2,
    "-N 2 -n 5": [(3, 300, 0)] * 2,
    "-N 1-2 --gpus-per-node 1": [(1, 100, 1)] * 2,
    "--gpus t4:3 --cpus-per-gpu 2 --mem-per-gpu 1G": [(6, 3072, 3)],
    "-n 2 --gpus-per-task 1": [(2, 200, 2)],
    "--gpus 6": [(1, 100, 3)] * 2,
    "--exclusive": [(8, 8000, 4)],
    "--mem 0": [(1, 8000, 0)],
}
FORMS_ON_THREADS = {
    "-c 3": [(4, 400, 0)],
    "-c 4 --hint nomultithread": [(8, 400, 0)],
    "-n 3 --threads-per-core 1 --mem-per-cpu 500": [(6, 1500, 0)],
    "-N 2 -n 6 --hint nomultithread": [(6, 300, 0)] * 2,
    "-n 12 --hint nomultithread": [(12, 600, 0)] * 2,
    "-n 2 -c 3 --ntasks-per-core 1": [(8, 800, 0)],
    "-N 2 -n 6 --ntasks-per-core 1": [(6, 600, 0)] * 2,
}


@pytest.mark.parametrize(("threads", "forms"), [(1, FORMS), long_case(2, FORMS_ON_THREADS)])
def test_each_form_is_booked_as_slurm_then_runs_it(start_slurm, start_bridge, berth, threads, forms):
    start_bridge(slurm := start_slurm(threads=threads))
    for options, members in forms.items():
        job = slurm.wait(slurm.submit(*options.split()))
        hold = hold_of(berth, job)
        granted = [one["granted"] for one in hold["placements"]]
        assert [(g["cpu"], g["memory"] // MIB, g.get("gpu", 0)) for g in granted] == members, options
        assert (hold["user"], hold["when_full"]) == (USER, "queue")
        real = re.findall(r"CPU_IDs=(\S+)", slurm.run("scontrol", "-d", "show", "job", job))
        assert {len(text.numbers(cpus)) for cpus in real} == {members[0][0]}, options
        slurm.run("scancel", job, user=USER)
    eventually(lambda: not live(berth))


@pytest.mark.long
def test_a_job_runs_on_the_nodes_that_it_allows(slurm, bridge, berth):
    forms = {"-C t4": "s2", "-C (t4|a100)&t4": "s2", "-w s2": "s2", "-x s1": "s2", "--gres gpu:a100:1": "s1"}
    jobs = {slurm.submit(*options.split()): node for options, node in forms.items()}
    for job, node in jobs.items():
        assert slurm.field(slurm.wait(job), "NodeList") == node
        assert list(where(hold_of(berth, job))) == [node]
    eventually(lambda: [one["state"] for one in berth.read("summaries/bridges")["items"]] == ["in_step"])


def test_a_job_waits_for_a_booking_and_its_owner_cannot_slip_past(slurm, bridge, berth):
    expect(berth.put("/v1/tenants/lab", json={}), 201)
    booking = berth.reserve({"cpu": 7}, count=2, duration="1h")
    job = slurm.submit("-c", "4", "-t", "5", "-A", "lab", "-J", "a|b\nJobId=9 $(reboot)")
    assert "expected start 2" in told(slurm, job, "for cpu")
    for change in ("release", "update Priority=99", "update Nice=1"):
        verb, *fields = change.split()
        slurm.run("scontrol", verb, f"job={job}" if fields else job, *fields, user=USER, check=False)
    slurm.run("scontrol", "update", f"job={job}", "Name=renamed", "TimeLimit=2", user=USER)
    eventually(lambda: [(one["tenant"], one["duration"]) for one in live(berth, job)] == [("lab", 180)])
    slurm.wait(slurm.submit("-t", "1", script="true"), "COMPLETED")
    assert slurm.field(job, "State") == "PENDING"

    slurm.run("scontrol", "hold", job, user=USER)
    told(slurm, job, "scontrol release")
    assert not live(berth, job)
    slurm.run("scontrol", "release", job, user=USER)
    told(slurm, job, "for cpu")
    berth.release(booking)
    slurm.wait(job)
    before = hold_of(berth, job)["end"]
    slurm.run("scontrol", "update", f"job={job}", "TimeLimit=60")
    eventually(lambda: hold_of(berth, job)["end"] > before)
    berth.release(hold_of(berth, job))
    slurm.wait(job, "CANCELLED")


def test_jobs_that_wait_for_something_else_hold_nothing(slurm, bridge, berth):
    first = slurm.submit(script="until [ -e go ]; do sleep 0.1; done")
    after = slurm.submit("-d", f"afterok:{first}", script="true")
    never = slurm.submit("-d", f"afternotok:{first}")
    held, later = slurm.submit("--hold", script="true"), slurm.submit("--begin", "now+1hour")
    for job, words in {after: "dependency", held: "scontrol release", later: "begin time"}.items():
        told(slurm, job, words)
    assert [one["labels"]["slurm/job"] for one in live(berth)] == [first]
    (slurm.work / "go").touch()
    slurm.run("scontrol", "release", held, user=USER)
    slurm.wait(after, "COMPLETED")
    slurm.wait(held, "COMPLETED")
    told(slurm, never, "can never be met")
    eventually(lambda: not live(berth))


def test_an_array_keeps_to_its_limit(slurm, bridge, berth):
    script = "mkdir slot1 || mkdir slot2 || touch crowded; sleep 0.3; rmdir slot2 || rmdir slot1; "
    job = slurm.submit("--array", "1-11:2%2", script=script + "echo $SLURM_ARRAY_TASK_ID >> done")
    slurm.wait(job, "COMPLETED")
    assert sorted(map(int, (slurm.work / "done").read_text().split())) == [1, 3, 5, 7, 9, 11]
    booked = berth.read("reservations")["items"]
    assert {one["labels"]["slurm/job"] for one in booked} == {f"{job}_{n}" for n in range(1, 12, 2)}
    spans = [(one["created_at"], one["finished_at"] or "9") for one in booked]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 2


def test_srun_and_salloc_wait_their_turn(slurm, bridge, berth):
    booking = berth.reserve(exclusive=True, count=2)
    commands = ["srun", "-N2", "printenv", "SLURM_NNODES"], ["salloc", "-N2", "printenv", "SLURM_NNODES"]
    running = [subprocess.Popen(words, stdout=subprocess.PIPE, **slurm.options()) for words in commands]
    eventually(lambda: len(live(berth)) == 3)
    assert [one.poll() for one in running] == [None, None]
    berth.release(booking)
    assert [one.communicate(timeout=90)[0].split() for one in running] == [["2", "2"], ["2"]]


def test_a_job_that_cannot_run_is_told_why_and_runs_once_it_can(slurm, bridge, berth):
    expect(berth.put("/v1/tenants/lab", json={"quotas": {"default": {"cpu": 2}}}), 201)
    expect(berth.put("/v1/pools/default", json={"max_duration": "1h", "default_duration": "10m"}), 200)
    over_quota = slurm.submit("-A", "lab", "-c", "4")
    assert "quota" in told(slurm, over_quota, "Berth refused")
    told(slurm, slurm.submit("-n", "4", "--ntasks-per-gpu", "2"), "add --gpus")
    told(slurm, slurm.submit("--contiguous"), "cannot place --contiguous")
    told(slurm, slurm.submit("--comment", "berth:$(reboot) {booking=1}"), "names no booking")
    with (said := slurm.work / "said").open("w") as terminal:
        srun = subprocess.Popen(["srun", "-t", "61", "true"], stderr=terminal, **slurm.options())
    eventually(lambda: "max_duration" in said.read_text(), seconds=30)
    srun.kill()
    srun.wait()
    expect(berth.put("/v1/tenants/lab", json={}), 200)
    assert slurm.field(slurm.wait(over_quota), "TimeLimit") == "10:00"


def test_slurm_gives_no_card_that_berth_has_named(slurm, bridge, berth):
    first, second, third = (berth.reserve({"gpu": 1}, nodes=["s1"]) for _ in range(3))
    berth.release(second)
    job = slurm.submit("-w", "s1", "--gres", "gpu:2", script=f"{RECORD}; sleep 600")
    assert cards_of(slurm, job) == [1, 3]
    assert where(hold_of(berth, job)) == {"s1": (1, [1, 3])}
    eventually(lambda: slurm.run("squeue", "-h", "-o", "%i").split() == [job])
    slurm.run("scancel", job)

    crowded = slurm.submit("-w", "s1", "-c", "8", "--gres", "gpu:1")
    told(slurm, crowded, "no core for the placeholder")
    assert [where(berth.now(one)) for one in (first, third)] == [{"s1": (None, [0])}, {"s1": (None, [2])}]


@pytest.mark.long
def test_where_cards_are_tied_to_cores_slurm_still_gives_those_that_berth_named(
    start_slurm, start_bridge, berth
):
    slurm = start_slurm(sockets=2)
    start_bridge(slurm)
    berth.reserve({"gpu": 1, "cpu": 1}, nodes=["s1"])
    jobs = [slurm.submit("-w", "s1", "--gres", f"gpu:{n}", script=f"{RECORD}; sleep 600") for n in (1, 2)]
    assert sorted(card for job in jobs for card in cards_of(slurm, job)) == [1, 2, 3]
    assert "(S:0-1)" in slurm.run("scontrol", "show", "node", "s1")


def test_a_job_runs_in_its_owners_reservation_and_is_counted_once(slurm, bridge, berth):
    berth.reserve({"cpu": 1, "gpu": 2}, nodes=["s2"])
    own = berth.reserve({"cpu": 2, "gpu": 2}, nodes=["s2"], user=USER, duration="10m")
    inside = ("--comment", f"berth:{own['id']}")
    job = slurm.submit(*inside, "-c", "2", "--gres", "gpu:2", script=f"{RECORD}; sleep 600")
    assert cards_of(slurm, job) == [2, 3]
    behind = slurm.submit(*inside)
    told(slurm, behind, "other jobs in its booking")
    told(slurm, slurm.submit(*inside, "-c", "3"), "more than its booking holds")
    told(slurm, slurm.submit(*inside, "-t", "60"), "passes the end")
    told(slurm, slurm.submit(*inside, user=OTHER_USER), "names no booking")
    assert (len(live(berth)), slurm.field(job, "TimeLimit")) == (2, "10:00")
    expect(berth.patch(f"/v1/reservations/{own['id']}", json={"duration": "2h"}), 200)
    eventually(lambda: slurm.field(job, "TimeLimit").startswith("2:0"))
    berth.release(own)
    slurm.wait(job, "CANCELLED")
    slurm.wait(behind, "CANCELLED")


def test_a_job_runs_inside_a_parent_or_a_task(slurm, bridge, berth):
    berth.reserve({"cpu": 1, "gpu": 1}, nodes=["s2"])
    parent = berth.reserve({"cpu": 4, "gpu": 2}, nodes=["s2"], open_to=["default"], duration="1h")
    job = slurm.submit("--comment", f"berth:{parent['id']}", "--gres", "gpu:1", script=f"{RECORD}; sleep 600")
    assert cards_of(slurm, job) == [1]
    tasks = [{"id": "a/b", "resources": {"cpu": 8}, "duration": "5m"}]
    dag = expect(berth.post("/v1/dags", json={"tasks": tasks}), 201)
    in_task = slurm.wait(slurm.submit("--comment", f"berth:{dag['id']}/a%2Fb", "-c", "8"))
    assert (slurm.field(in_task, "NodeList"), live(berth, in_task)) == ("s1", [])
    assert hold_of(berth, job)["within"] == parent["id"]
    berth.release(parent)
    expect(berth.delete(f"/v1/dags/{dag['id']}"), 200)
    slurm.wait(job, "CANCELLED")
    slurm.wait(in_task, "CANCELLED")


@pytest.mark.long
def test_a_hold_that_is_already_in_use_takes_no_other_job(slurm, bridge, berth):
    first = slurm.wait(slurm.submit("-c", "4"))
    expect(berth.put("/v1/slice-banks/small", json={"slice": {"cpu": 1}, "block": {"cpu": 2}}), 201)
    expect(berth.put("/v1/slice-banks/small/slices/one", json={}), 201)
    block = next(one for one in live(berth) if one["bank"])
    for hold in (hold_of(berth, first), block):
        told(slurm, slurm.submit("--comment", f"berth:{hold['id']}"), "names no booking")


def test_no_text_of_a_jobs_owner_is_read_as_its_request(start_slurm, start_bridge, berth):
    slurm = start_slurm("TrackWCKey=yes")
    start_bridge(slurm)
    forged = "x NumNodes=1 NumCPUs=1 NumTasks=1 Features=x"
    texts = [(name, forged) for name in ("JobName", "Account", "MCSLabel", "WCKey")]
    for name, value in [*texts, ("JobName", " "), ("JobName", "\u202e\u2028\udcff")]:
        options = {"MCSLabel": ["--mcs-label", value]}.get(name)
        job = slurm.submit("--hold", "-c", "3", "--gres", "gpu:1", *options or ())
        if not options:
            slurm.run("scontrol", "update", f"job={job}", f"{name}={value}", user=USER)
        slurm.run("scontrol", "release", job, user=USER)
        slurm.wait(job)
        slurm.wait(slurm.submit(script="true"), "COMPLETED")  # so the bridge has seen the first one run
        (hold,) = berth.read("reservations", label=f"slurm/job={job}")["items"]
        assert (hold["state"], *where(hold).values()) == ("active", (3, [0])), name
        slurm.run("scancel", job, user=USER)
        eventually(lambda: not live(berth))


@pytest.mark.long
def test_a_job_that_slurm_cannot_lay_out_on_its_nodes_is_told_and_gives_them_back(slurm, bridge, berth):
    job = slurm.submit("-n", "4", "--ntasks-per-socket", "2")
    told(slurm, job, "did not start it (BadConstraints)")
    eventually(lambda: not live(berth))
    slurm.run("scontrol", "update", f"job={job}", "NumTasks=2", "NumCPUs=2", user=USER)
    slurm.wait(job)
    assert hold_of(berth, job)["when_full"] == "queue"
