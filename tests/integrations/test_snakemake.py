"""The real Snakemake, in its own environment, with jobs on this machine and through a real sshd."""

import os
import signal
import subprocess

import pytest

from tests import sshd
from tests.cli.faults import eventually
from tests.cli.test_run import is_gone
from tests.harness import expect
from tests.integrations.environments import environment_of

GROWING = """
localrules: note

def parts(_):
    folder = checkpoints.split.get().output[0]
    return expand("done/{part}", part=sorted(glob_wildcards(folder + "/{part,[a-z]}").part))

rule merge:
    input: parts, "note"
    output: "merged"
    resources: mem_mb=lambda _, input: 2000 + input.size_mb
    shell: "cat {input} > {output}"

checkpoint split:
    output: directory("parts")
    threads: 2
    resources: mem_mb=500, runtime=5
    shell: "mkdir {output}; touch {output}/a {output}/b"

rule note:
    input: "parts"
    output: "note"
    shell: "echo local > {output}"

rule train:
    input: "parts/{part}"
    output: "done/{part}"
    retries: 1
    resources: gpu=1, mem_mb=lambda wildcards, attempt: 100 * attempt
    shell:
        "test {wildcards.part} = a -o {resources.mem_mb} = 200;"
        "echo {wildcards.part} $CUDA_VISIBLE_DEVICES ${{SSH_CONNECTION:+ssh}} > {output}"
"""
FLAT = """
rule all:
    input: expand("out/{n}", n=range(%d))

rule job:
    output: "out/{n}"
    resources: licence=1
    shell: "%s"
"""


@pytest.fixture
def snakemake(berth, tmp_path):
    environment = environment_of("snakemake", tmp_path, os.environ) | {"BERTH_URL": berth.url}
    berth.node("here", cpu=2, memory="8Gi")
    started = []

    def start(snakefile, *options, **variables):
        (tmp_path / "Snakefile").write_text(snakefile)
        words = [
            "snakemake",
            "--executor",
            "berth",
            "--berth-node",
            "here",
            "--scheduler",
            "greedy",
            *options,
        ]
        started.append(
            subprocess.Popen(
                words, cwd=tmp_path, env=environment | variables, stderr=subprocess.PIPE, text=True
            )
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def the_dag(berth):
    [dag] = berth.read("dags")["items"]
    return berth.read(f"dags/{dag['id']}")


def finish(process, code):
    log = process.communicate(timeout=300)[1]
    assert process.returncode == code, log
    return log


def running_job(tmp_path):
    return int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))


def test_a_workflow_is_one_dag_that_grows_at_a_checkpoint_and_retries_with_more(snakemake, berth, tmp_path):
    far = {"capacity": {"cpu": 1, "memory": "300Mi", "gpu": 1}, "address": sshd.ADDRESS}
    expect(berth.put("/v1/nodes/far", json=far), 201)
    (keys := tmp_path / "sshd").mkdir()
    with sshd.serving(keys) as ssh:
        log = finish(snakemake(GROWING, "--jobs", "8", BERTH_SSH=ssh), 0)
    assert (tmp_path / "merged").read_text() == "a 0 ssh\nb 0 ssh\nlocal\n"
    assert "Berth booked 2 jobs" in log
    assert log.count("Promised end: 2027-0") == 2
    dag = the_dag(berth)
    assert (dag["state"], dag["learn"], dag["max_parallel"]) == ("succeeded", True, 8)
    tasks = {task["id"]: task for task in dag["tasks"] if task["state"] == "succeeded"}
    assert tasks.keys() == {"split", "train(part=a)", "train(part=b)", "merge#2"}
    assert (tasks["split"]["resources"], tasks["split"]["duration"]) == ({"cpu": 2, "memory": 500e6}, 300)
    retried = tasks["train(part=b)"]
    assert (retried["kind"], retried["attempt"], retried["resources"]["memory"]) == ("train", 1, 200e6)
    assert tasks["merge#2"]["resources"]["memory"] >= 2000e6


def test_jobs_that_snakemake_holds_back_do_not_block_those_it_has_handed_over(snakemake, berth):
    finish(snakemake(FLAT % (3, "touch {output}"), "--jobs", "1", "--resources", "licence=1"), 0)
    assert (the_dag(berth)["state"], the_dag(berth)["counts"]["succeeded"]) == ("succeeded", 3)


def test_after_a_failure_no_more_jobs_start(snakemake, berth):
    log = finish(snakemake(FLAT % (30, "false"), "--jobs", "1"), 1)
    assert "exited with code 1" in log
    assert (the_dag(berth)["state"], the_dag(berth)["counts"]["failed"]) == ("failed", 1)


def test_a_job_that_can_never_fit_is_named_before_anything_runs(snakemake, berth):
    log = finish(snakemake(FLAT % (1, "true"), "--jobs", "1", "--set-threads", "job=64"), 1)
    assert "job(n=0)" in log
    assert "Traceback" not in log
    assert berth.read("dags")["items"] == []


def test_a_job_with_no_runtime_runs_on_and_is_booked_again_if_its_room_is_taken(
    snakemake, berth, clock, tmp_path
):
    script = "if [ -e pid ]; then touch {output}; else echo $$ > pid; sleep 300; fi"
    process = snakemake(FLAT % (1, script), "--jobs", "1")
    worker, dag = running_job(tmp_path), the_dag(berth)
    berth.reserve({"cpu": 2}, start="2027-03-01T01:00:00Z", duration=50)

    def live_until(seconds):
        while (now := (clock() - started_ms) // 1000) < seconds:
            clock.go_to(now + 50)
            expect(berth.post(f"/v1/dags/{dag['id']}/renew"), 200)

    started_ms = clock()
    live_until(3550)
    assert [(task["state"], task["overdue"]) for task in the_dag(berth)["tasks"]] == [("running", False)]
    live_until(3650)
    finish(process, 0)
    assert is_gone(worker)
    assert {task["id"]: task["state"] for task in the_dag(berth)["tasks"]} == {
        "job(n=0)": "skipped",
        "job(n=0)#2": "succeeded",
    }


def test_ctrl_c_stops_the_jobs_and_cancels_the_dag(snakemake, berth, tmp_path):
    process = snakemake(FLAT % (5, "echo $$ > pid; sleep 300"), "--jobs", "1")
    worker = running_job(tmp_path)
    process.send_signal(signal.SIGINT)
    finish(process, 1)
    assert is_gone(worker)
    assert the_dag(berth)["state"] == "cancelled"
