"""The real Snakemake, in its own environment, with jobs on this machine and through a real sshd."""

import os
import signal
import subprocess

import pytest

from tests import sshd
from tests.cli.faults import Proxy
from tests.cli.test_run import is_gone
from tests.harness import at, expect
from tests.integrations.environments import environment_of
from tests.steps import the_dag
from tests.waiting import eventually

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
    log: "logs/{n}"
    resources: licence=1
    shell: "%s"
"""
FOR_SLURM = """
rule train:
    output: "trained"
    resources:
        gres="gpu:2", gpu_model="a100", nodes=2, tasks=4, cpus_per_task=2, mem_mb_per_cpu=100,
        constraint="ib", slurm_partition="gpu", slurm_extra="--qos=long"
    shell: "echo $BERTH_TASK $BERTH_NODES $CUDA_VISIBLE_DEVICES >> {output}"
"""
OUTGROWING = """
rule all:
    input: "retried", "late", "steady"

rule retried:
    output: "retried"
    retries: 1
    resources: mem_mb=lambda wildcards, attempt: 100 ** attempt
    shell: "false"

rule first:
    output: "first"
    shell: "echo $$ > pid; until [ -e go ]; do sleep 0.1; done; touch {output}"

rule late:
    input: "first"
    output: "late"
    resources: mem_mb=lambda _, input: 90000 + input.size_mb
    shell: "touch {output}"

rule steady:
    output: "steady"
    shell: "touch {output}"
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
    assert log.count("Expected end: 2027-0") == 2
    dag = the_dag(berth)
    assert (dag["state"], dag["learn"], dag["max_parallel"]) == ("succeeded", True, 8)
    assert (dag["plan"], dag["margin"], dag["workflow"]) == ("forecast", 0.5, str(tmp_path / "Snakefile"))
    tasks = {task["id"]: task for task in dag["tasks"] if task["state"] == "succeeded"}
    assert tasks.keys() == {"split", "train(part=a)", "train(part=b)", "merge#2"}
    assert (tasks["split"]["resources"], tasks["split"]["duration"]) == ({"cpu": 2, "memory": 500e6}, 300)
    assert [name for name, task in tasks.items() if task["guaranteed"]] == ["split"]
    retried = tasks["train(part=b)"]
    assert (retried["kind"], retried["attempt"], retried["resources"]["memory"]) == ("train", 1, 200e6)
    assert tasks["merge#2"]["resources"]["memory"] >= 2000e6


@pytest.mark.long
def test_jobs_that_snakemake_holds_back_do_not_block_those_it_has_handed_over(snakemake, berth):
    finish(snakemake(FLAT % (3, "touch {output}"), "--jobs", "1", "--resources", "licence=1"), 0)
    assert (the_dag(berth)["state"], the_dag(berth)["counts"]["succeeded"]) == ("succeeded", 3)


@pytest.mark.long
def test_a_stated_runtime_is_kept_however_quick_the_rule_has_been(snakemake, berth):
    options = ("--jobs", "1", "--set-resources", "job:runtime=60", "--berth-deadline", at(86_400))
    finish(snakemake(FLAT % (4, "touch {output}"), *options), 0)
    dag = the_dag(berth)
    assert (dag["plan"], [task["duration"] for task in dag["tasks"]]) == ("promise", [3600] * 4)
    [kind] = berth.read("task-kinds")["items"]
    assert (kind["runs"], kind["workflow"]) == (4, dag["workflow"])


@pytest.mark.long
def test_after_a_failure_no_more_jobs_start(snakemake, berth):
    log = finish(snakemake(FLAT % (30, "false"), "--jobs", "1"), 1)
    assert "exited with code 1" in log
    assert (the_dag(berth)["state"], the_dag(berth)["counts"]["failed"]) == ("failed", 1)


@pytest.mark.long
def test_a_job_that_can_never_fit_is_named_before_anything_runs(snakemake, berth):
    log = finish(snakemake(FLAT % (1, "true"), "--jobs", "1", "--set-threads", "job=64"), 1)
    assert "job(n=0)" in log
    assert "Traceback" not in log
    assert berth.read("dags")["items"] == []


@pytest.mark.long
def test_a_job_with_no_runtime_runs_on_and_is_booked_again_if_its_room_is_taken(
    snakemake, berth, clock, tmp_path
):
    script = (
        "if [ -e pid ]; then touch {output}; else echo first run | tee {log}; echo $$ > pid; sleep 300; fi"
    )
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
    assert "It will run again" in finish(process, 0)
    assert is_gone(worker)
    assert (tmp_path / "logs/0.stopped-1").read_text() == "first run\n"
    logs = [file.read_text() for file in tmp_path.glob(".snakemake/berth_logs/job/*")]
    assert sorted("first run\n" in text for text in logs) == [False, True]
    assert {task["id"]: task["state"] for task in the_dag(berth)["tasks"]} == {
        "job(n=0)": "skipped",
        "job(n=0)#2": "succeeded",
    }


@pytest.mark.long
def test_a_rule_that_was_written_for_slurm_gets_what_it_asks_for(snakemake, berth, tmp_path):
    labels = {"feature.ib": "true", "partition.gpu": "true"}
    for name, model, its_labels in (
        ("a", "T4", labels),
        ("b", "A100", {}),
        *((n, "A100", labels) for n in "cd"),
    ):
        node = {"capacity": {"cpu": 8, "memory": "8Gi"}, "gpus": [{"model": model}] * 2, "labels": its_labels}
        expect(berth.put(f"/v1/nodes/{name}", json=node | {"address": "127.0.0.1"}), 201)
    log = finish(snakemake(FOR_SLURM, "--jobs", "4"), 0)
    assert (tmp_path / "trained").read_text() == "train c,d 0,1\n"
    assert the_dag(berth)["tasks"][0]["resources"] == {"cpu": 4, "gpu": 2, "memory": 400e6}
    assert log.count("without regard to") == log.count("without regard to the resource slurm_extra") == 1


@pytest.mark.parametrize("has_disk", [True, False])
@pytest.mark.long
def test_disk_that_a_rule_states_is_booked_or_warned_of(snakemake, berth, tmp_path, has_disk):
    capacity = {"cpu": 2} | ({"disk": "3G"} if has_disk else {})
    expect(berth.put("/v1/nodes/here", json={"capacity": capacity}), 200)
    rules = (
        'rule stated:\n    input: "guessed"\n    output: touch("stated")\n    resources: disk="2GB"\n'
        '    shell: "true"\nrule guessed:\n    output: touch("guessed")\n    shell: "true"\n'
    )
    log = finish(snakemake(rules, "--jobs", "2"), 0)
    booked = {task["id"]: task["resources"].get("disk") for task in the_dag(berth)["tasks"]}
    assert booked == {"stated": 2e9 if has_disk else None, "guessed": None}
    assert ("without regard to the resource disk_mb (first seen in rule stated)" in log) != has_disk


@pytest.mark.long
def test_a_job_that_outgrows_every_node_fails_alone_and_is_told_why(snakemake, berth, tmp_path):
    (tmp_path / "go").touch()
    log = finish(snakemake(OUTGROWING, "--jobs", "4", "--keep-going"), 1)
    assert "Berth cannot book what this retry asks for" in log
    assert "Berth cannot book it" in log
    assert "old figures" not in log
    assert (tmp_path / "steady").exists()
    assert the_dag(berth)["finished_at"]


@pytest.mark.long
def test_jobs_outlast_an_outage_and_the_plan_grows_afterwards(snakemake, berth, tmp_path):
    snakefile = OUTGROWING.replace("90000", "2000")
    with Proxy(berth) as proxy:
        process = snakemake(snakefile, "late", "--jobs", "4", BERTH_URL=proxy.url)
        running_job(tmp_path)
        proxy.is_down = True
        (tmp_path / "go").touch()
        eventually(lambda: "Finished job" in process.stderr.readline())
        turned_away = proxy.turned_away
        eventually(lambda: proxy.turned_away > turned_away + 3)
        proxy.is_down = False
        finish(process, 0)
    assert {task["id"]: task["state"] for task in the_dag(berth)["tasks"]} == {
        "first": "succeeded",
        "late": "skipped",
        "late#2": "succeeded",
    }


@pytest.mark.long
def test_ctrl_c_stops_the_jobs_and_cancels_the_dag(snakemake, berth, tmp_path):
    process = snakemake(FLAT % (5, "echo $$ > pid; sleep 300"), "--jobs", "1")
    worker = running_job(tmp_path)
    process.send_signal(signal.SIGINT)
    finish(process, 1)
    assert is_gone(worker)
    assert the_dag(berth)["state"] == "cancelled"
