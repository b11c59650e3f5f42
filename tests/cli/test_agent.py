"""`berth agent`, with a stand-in for nvidia-smi."""

import os

import psutil
import pytest

from tests.cli.faults import Proxy, eventually
from tests.harness import GI


@pytest.fixture
def register(cli, tmp_path):
    def with_nvidia_smi(script, *options):
        if script is not None:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        return cli.json("agent", "--once", "--name", "here", *options, PATH=str(tmp_path))

    return with_nvidia_smi


def test_cards_are_registered_with_their_model_and_smallest_memory(register, cli):
    cli("pools", "set", "lab")
    node = register("echo 'NVIDIA H100, 81920'; echo 'NVIDIA A100, 40960'", "--pool", "lab", "-l", "rack=r1")
    assert (node["capacity"]["gpu"], node["capacity"]["gpu_memory"]) == (2, 40 * GI)
    assert node["labels"] == {"model": "NVIDIA A100,NVIDIA H100", "rack": "r1"}
    assert (node["pool"], node["heartbeat_timeout"]) == ("lab", None)
    assert register("echo 'NVIDIA GB10, [N/A]'")["capacity"].keys() == {"cpu", "memory", "gpu"}


@pytest.mark.parametrize("script", [None, "echo 'No devices were found'", "echo 'No driver, sorry'; exit 9"])
def test_a_machine_without_working_cards_has_cores_and_memory(register, script):
    capacity = register(script, "-r", "cpu=3")["capacity"]
    assert capacity == {"cpu": 3, "memory": psutil.virtual_memory().total}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_only_the_cores_that_it_may_use_are_offered(register):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert register(None)["capacity"]["cpu"] == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_it_outlasts_outages_revives_its_node_and_registers_it_again(cli, berth, clock):
    def state():
        return berth.get("/v1/nodes/here").json().get("state")

    with Proxy(berth) as proxy:
        proxy.is_down = True
        agent = cli.spawn("agent", "--name", "here", "--interval", "0.1", "--url", proxy.url)
        assert "Still trying" in agent.stderr.readline()
        proxy.is_down = False
        eventually(lambda: state() == "ready")
        proxy.is_down, proxy.turned_away = True, 0
        eventually(lambda: proxy.turned_away)
        clock.go_to(10)
        assert state() == "down"
        proxy.is_down = False
        eventually(lambda: state() == "ready")
        berth.delete("/v1/nodes/here").raise_for_status()
        eventually(lambda: state() == "ready")
        agent.terminate()
        assert agent.wait() == 0


def test_a_refusal_ends_it(cli, berth):
    assert "absent" in cli("agent", "--name", "here", "--pool", "absent", exits=2).stderr
    cli("agent", "--interval", "1m", "--heartbeat-timeout", "30s", exits=2)
