"""Tools that speak to Slurm run unchanged, and their jobs keep off a booking made in Berth."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.integrations.environments import environment_of

DASK = """
import os
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

options = {"host": "127.0.0.1", "dashboard": False}
with SLURMCluster(cores=1, memory="1GB", scheduler_options=options) as cluster:
    cluster.scale(jobs=1)
    with Client(cluster) as client:
        print(client.submit(os.getenv, "SLURM_JOB_NODELIST").result())
"""
SUBMITIT = """
import os
import submitit

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, gpus_per_node=1, mem_gb=1)
print(*{job.result() for job in executor.map_array(os.getenv, ["SLURM_JOB_NODELIST"] * 2)})
"""
SNAKEFILE = """
rule where:
    output: "where"
    threads: 2
    resources: mem_mb=500, runtime=5, slurm_partition="main"
    shell: "echo $SLURM_JOB_NODELIST > {output}"
"""
SNAKEMAKE = """
import subprocess

words = "snakemake --executor slurm --jobs 1 --slurm-no-account --slurm-status-command squeue"
subprocess.run([*words.split(), "--slurm-init-seconds-before-status-checks", "1"], check=True)
print(open("where").read())
"""


@pytest.mark.parametrize("program", [DASK, SUBMITIT, SNAKEMAKE], ids=["dask", "submitit", "snakemake"])
@pytest.mark.long
def test_its_jobs_run_beside_a_booking(slurm, bridge, berth, program):
    options = slurm.options("root")
    options["env"] = environment_of("slurm-tools", slurm.work, options["env"])
    (slurm.work / "Snakefile").write_text(SNAKEFILE)
    # Snakemake clears SLURM_CONF before it calls srun, and this cluster's is not in the usual place.
    conf, srun = slurm.environment["SLURM_CONF"], slurm.work / "srun"
    srun.write_text(f'#!/bin/sh\nSLURM_CONF={conf} exec {shutil.which("srun")} "$@"\n')
    srun.chmod(0o755)
    options["env"]["PATH"] = f"{slurm.work}:{options['env']['PATH']}"
    berth.reserve(exclusive=True, nodes=["s1"])  # the node that Slurm would take
    done = subprocess.run(["python", "-c", program], capture_output=True, timeout=300, **options)
    assert done.stdout.split()[-1:] == ["s2"], [done.stderr, *map(Path.read_text, slurm.work.rglob("1.log"))]
    assert any("slurm/job" in one["labels"] for one in berth.read("reservations")["items"])
