"""Adopting the bridge, what flows each way, and faults."""

import subprocess

import pytest

from berth.slurm.commands import Commands
from berth.slurm.gate import Gate
from berth.slurm.jobs import Queue
from tests.harness import expect
from tests.slurm.cluster import USER, BridgeProcess
from tests.slurm.observing import hold_of, live, told, where
from tests.waiting import eventually

COUNT_RUNS = "echo run >> runs-$SLURM_JOB_ID; sleep 600"


def runs(slurm, job):
    path = slurm.work / f"runs-{job}"
    return len(path.read_text().split()) if path.exists() else 0


def test_watching_counts_all_that_slurm_has_and_changes_nothing(start_slurm, start_bridge, berth):
    slurm = start_slurm(hook=False)
    forged = "x\n     Nodes=s2 CPU_IDs=0-7 Mem=1 GRES=gpu:4(IDX:0-3)\n   Features=x"
    first, job = (
        slurm.wait(slurm.submit("-w", "s1", "--gres", "gpu:2", "-t", "9", "-J", forged)) for _ in "ab"
    )
    slurm.run("scancel", first)
    pending = slurm.submit("--exclusive", "-N", "2")
    before = sorted(path.name for path in slurm.folder.glob("*.*") if path.suffix != ".log")
    start_bridge(slurm, "--watch-only")
    hold = hold_of(berth, job)
    assert (where(hold), hold["user"]) == ({"s1": (1, [2, 3])}, USER)
    assert 480 < hold["duration"] <= 540

    berth.release(hold)
    eventually(lambda: hold_of(berth, job)["id"] != hold["id"])
    assert [slurm.field(one, "admin_comment") for one in (job, pending)] == ["(null)"] * 2
    assert before == sorted(path.name for path in slurm.folder.glob("*.*") if path.suffix != ".log")

    slurm.run("scancel", pending)
    terms = ("ReservationName=class", "Nodes=s2", "StartTime=now", "Duration=60", f"Users={USER}")
    slurm.run("scontrol", "create", "reservation", *terms)
    eventually(lambda: berth.read("nodes/s2")["free"]["gpu"] == 0)
    slurm.wait(slurm.submit("--reservation", "class"))
    slurm.run("scontrol", "update", "NodeName=s1", "State=DRAIN", "Reason=fan")
    eventually(lambda: berth.read("nodes/s1")["state"] == "draining")
    assert not berth.read("nodes/s2")["overcommitted"]
    slurm.run("scancel", "-u", USER)
    eventually(lambda: not slurm.run("squeue", "-h"))
    slurm.run("scontrol", "delete", "ReservationName=class")
    eventually(lambda: not live(berth))


def test_a_token_for_its_pool_is_all_that_it_needs(slurm, secured):
    expect(secured.put("/v1/pools/hpc", json={}), 201)
    secured.node("other", pool="hpc", cpu=1)
    token = expect(secured.post("/v1/tokens", json={"role": "admin", "pools": ["hpc"]}), 201)["token"]
    with BridgeProcess(slurm, secured.url, "--pool", "hpc", "--token", token):
        expect(secured.put("/v1/tenants/lab", json={}), 201)
        job = slurm.wait(slurm.submit("-A", "lab"))
        hold = hold_of(secured, job)
        assert (hold["pool"], hold["tenant"], secured.read("nodes/other")["state"]) == ("hpc", "lab", "ready")
        slurm.run("scancel", job)
        eventually(lambda: not live(secured))


def test_it_names_what_would_defeat_it(start_slurm, berth):
    bridge = BridgeProcess(start_slurm(hook=False), berth.url, "--partition", "typo")
    done = subprocess.run(bridge.words, env=bridge.environment, capture_output=True, text=True, timeout=90)
    assert done.returncode == 2
    assert "JobSubmitPlugins" in done.stderr
    assert "no partition 'typo'" in done.stderr


def test_turning_it_on_for_one_partition_and_off_again(start_slurm, start_bridge, berth):
    slurm = start_slurm("PartitionName=open Nodes=s2 State=UP")
    (slurm.folder / "berth.partitions").write_text("")
    running = slurm.wait(slurm.submit("-w", "s1", "-c", "8", script=COUNT_RUNS))
    older, paused = slurm.submit("-w", "s1"), slurm.submit("--hold", "--comment", "mine")
    bridge = start_bridge(slurm, "--partition", "main")
    told(slurm, older, "for cpu")
    assert "Partition open is not governed" in bridge.log
    berth.reserve({"cpu": 8}, nodes=["s2"])
    hold_of(berth, slurm.wait(slurm.submit("-p", "open")))
    array = slurm.submit("--array", "1-3")
    told(slurm, array, "for cpu")

    subprocess.run([*bridge.words[:4], "--off"], env=bridge.environment, check=True, timeout=90)
    assert bridge.process.wait(90) == 0
    slurm.wait(array)
    slurm.wait(slurm.submit())
    assert (slurm.field(paused, "Reason"), slurm.field(paused, "Comment")) == ("JobHeldUser", "mine")
    assert (slurm.field(running, "State"), runs(slurm, running), len(live(berth))) == ("RUNNING", 1, 1)


def test_a_preempted_job_gets_its_grace_and_runs_again(slurm, start_bridge, berth):
    start_bridge(slurm, "--preemptible", "main")
    job = slurm.submit("-w", "s1", "-c", "8", script=f"trap 'touch saved; exit' TERM; {COUNT_RUNS} & wait")
    eventually(lambda: runs(slurm, job))
    firm = berth.reserve({"cpu": 8}, nodes=["s1"], when_full="preempt")
    eventually((slurm.work / "saved").exists)
    told(slurm, job, "for cpu")
    assert slurm.field(job, "ReqNodes") == "s1"
    berth.release(firm)
    eventually(lambda: runs(slurm, job) == 2)


def test_a_job_that_escapes_is_counted_or_held_again(slurm, bridge, berth):
    requeued = slurm.wait(slurm.submit())
    slurm.run("scontrol", "requeue", requeued, user=USER)
    told(slurm, requeued, "begin time")
    assert (slurm.field(requeued, "PriorityLong"), slurm.field(requeued, "ReqNodes")) == ("0", "")
    eventually(lambda: not live(berth))

    berth.reserve(exclusive=True, count=2)
    job = slurm.submit("-w", "s1")
    told(slurm, job, "number 1 in the queue")
    slurm.run("scontrol", "release", job)
    assert list(where(hold_of(berth, slurm.wait(job)))) == ["s1"]
    assert berth.read("nodes/s1")["overcommitted"]


@pytest.mark.long
def test_jobs_outlast_the_loss_of_each_part(slurm, bridge, start_bridge, berth):
    running, doomed = (slurm.wait(slurm.submit("-c", "8", script=COUNT_RUNS)) for _ in "ab")
    waiting = slurm.submit("-c", "8", script=COUNT_RUNS)
    told(slurm, waiting, "for cpu")
    standby = start_bridge(slurm)
    eventually(lambda: "Another bridge" in standby.log)
    state = slurm.folder / "state/job_state"
    eventually(lambda: b"for cpu" in state.read_bytes())  # Slurm itself loses what it has yet to save
    slurm.kill_controller()
    bridge.kill()
    expect(berth.delete(f"/v1/reservations/{hold_of(berth, doomed)['id']}"), 200)
    slurm.start_controller()
    slurm.wait(doomed, "CANCELLED")
    eventually(lambda: runs(slurm, waiting))
    eventually(lambda: sorted(one["labels"]["slurm/job"] for one in live(berth)) == [running, waiting])
    assert [runs(slurm, job) for job in (running, doomed, waiting)] == [1, 1, 1]


def test_a_job_that_ends_just_as_it_is_preempted_is_not_run_again(start_slurm, monkeypatch):
    slurm = start_slurm(hook=False)
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    script = 'until [ -e "end-$SLURM_ARRAY_TASK_ID" ]; do sleep 0.1; done'
    array = slurm.wait(slurm.submit("--array", "1-2", script=script))

    class Slow(Commands):
        def run(self, *words, **options):
            if "requeuehold" in words:
                (slurm.work / "end-1").touch()
                slurm.wait(f"{array}_1", "COMPLETED")
            return super().run(*words, **options)

    for job in Queue(Slow()).read():
        Gate(Slow()).requeue(job, "it was preempted")
    slurm.wait(f"{array}_2", "PENDING")
    assert slurm.field(f"{array}_1", "State") == "COMPLETED"
