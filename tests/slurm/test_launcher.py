"""`--launcher slurm`: launched work runs as Slurm jobs in its booking."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_run import STUBBORN, is_gone
from tests.cli.test_run_anywhere import MEETING
from tests.integrations.environments import environment_of
from tests.waiting import eventually

BERTH = Path(sys.executable).with_name("berth")
UNBOOKED = """
import berth, berth.launch
client = berth.Client()
with client.reserve(resources={"cpu": 1}) as booking:
    raise SystemExit(berth.launch.Launcher(client).start(booking.placements, ["true"], hold="0").wait())
"""
MPI = """
rule spread:
    output: "nodes"
    resources: nodes=2, tasks=4, cpus_per_task=2, mem_mb=500, mpi="srun"
    shell: "{resources.mpi} -n {resources.tasks} printenv SLURMD_NODENAME | sort > {output}"
"""


@pytest.fixture
def spawn(slurm, bridge, berth):
    started = []

    def start(*words, program=BERTH, **variables):
        options = slurm.options("root", BERTH_URL=berth.url, BERTH_LAUNCHER="slurm", **variables)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([program, *words], **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, code=0, stdin=None):
    output, errors = process.communicate(stdin, timeout=180)
    assert process.returncode == code, errors
    return output + errors if code else output


def test_commands_gangs_and_tasks_run_as_jobs_in_their_bookings(spawn, berth, slurm):
    script = 'echo "${SLURM_JOB_ID:+job} $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"; exit 3'
    alone = spawn("run", "--cpu", "1", "--gpu", "2", "-s", "feature.t4=true", "bash", SLURM_JOB_ID="99999")
    assert finish(alone, 3, script).startswith("job s2 0,1\n")
    gang = spawn("run", "--count", "2", "--cpu", "8", "--memory", "1Gi", sys.executable, "-c", MEETING)
    assert finish(gang) == "0 of 2 met 1\n"
    task = {"id": "a b/%c", "resources": {"cpu": 1}, "duration": "5m", "command": "echo ${SLURM_JOB_ID:+job}"}
    assert finish(spawn("dag", "run", "-"), stdin=json.dumps({"tasks": [task]})) == "job\n"
    every = berth.read("reservations")["items"]
    booked = [each for each in every if "slurm/job" not in each["labels"]]
    assert [(each["state"], each["exit_code"]) for each in booked] == [("released", 3), ("released", 0)]
    # The bridge counts a job of theirs only if Slurm still shows it after its booking has ended.
    for job, booking in enumerate(booked, 1):
        counted = [each for each in every if each["labels"].get("slurm/job") == str(job)]
        assert all(each["created_at"] >= booking["finished_at"] for each in counted)


def test_a_killed_run_leaves_no_job_and_a_refused_one_says_why(spawn, berth, slurm):
    process = spawn("run", "--cpu", "1", "--grace", "0.2", "sh", "-c", STUBBORN)
    worker = int(process.stdout.readline())
    process.kill()
    eventually(lambda: berth.read("reservations")["items"][0]["state"] == "released")
    assert is_gone(worker)
    assert "whole cards" in finish(spawn("run", "--gpu", "0.5", "true"), 2)
    assert "names no booking" in finish(spawn("-c", UNBOOKED, program=sys.executable), 126)
    eventually(lambda: slurm.run("squeue", "-h") == "")


@pytest.mark.long
def test_a_snakemake_rule_can_srun_over_its_nodes(spawn, slurm, tmp_path):
    (slurm.work / "Snakefile").write_text(MPI)
    variables = environment_of("snakemake", tmp_path, slurm.environment)
    process = spawn(
        "--executor", "berth", "--jobs", "1", "--scheduler", "greedy", program="snakemake", **variables
    )
    _, log = process.communicate(timeout=300)
    assert process.returncode == 0, [log, *map(Path.read_text, slurm.work.glob(".snakemake/berth_logs/*/*"))]
    assert (slurm.work / "nodes").read_text().split() == ["s1", "s1", "s2", "s2"]
