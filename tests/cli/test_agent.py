"""`berth agent`, with a stand-in for NVIDIA's library."""

import os

import psutil
import pynvml
import pytest

from berth.cli import machine
from tests.cli.fake_nvml import MPS_SERVER, Gpu, Library
from tests.cli.faults import Proxy
from tests.harness import GI
from tests.waiting import eventually


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """It has no cards yet, and no cgroup or variable narrows the machine."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "cgroups")
    return Library(monkeypatch, [])


@pytest.fixture
def register(cli, driver):
    return lambda *options, **environment: cli.json(
        "agent", "--once", "--name", "here", *options, **environment
    )


def each(node, field):
    return [card[field] for card in node["gpus"]]


def test_each_card_is_registered_as_it_is(register, driver, cli):
    driver.gpus += [
        Gpu("GPU-a", "RTX A6000", 48 * GI),
        Gpu("GPU-b", "T400", 4 * GI, numa=1),
        Gpu("GPU-c", "A100", 40 * GI, profiles=["3g.20gb", "1g.5gb"]),
        Gpu("GPU-d", "A100", 40 * GI, profiles=[]),
        Gpu("GPU-e", "GB10", 0),
        Gpu("GPU-denied", error=pynvml.NVML_ERROR_NO_PERMISSION),
    ]
    cli("pools", "set", "lab")
    node = register("--pool", "lab", "-l", "rack=r1")
    assert each(node, "uuid") == ["GPU-a", "GPU-b", "GPU-c", "GPU-d", "GPU-e"]
    assert each(node, "memory") == [48 * GI, 4 * GI, 40 * GI, 40 * GI, None]
    assert (each(node, "numa"), each(node, "usable")) == ([0, 1, 0, 0, 0], [True, True, True, False, True])
    assert node["gpus"][2]["instances"] == [
        {"profile": "3g.20gb", "uuid": "MIG-c-0"},
        {"profile": "1g.5gb", "uuid": "MIG-c-1"},
    ]
    assert node["labels"] == {"model": "A100,GB10,RTX A6000,T400", "rack": "r1"}
    assert (node["pool"], node["heartbeat_timeout"]) == ("lab", None)
    assert each(register("--pool", "lab", "-r", "gpu=2"), "uuid") == ["GPU-a", "GPU-b"]
    assert register("--pool", "lab", "-r", "gpu=8")["gpus"] is None


@pytest.mark.parametrize(
    ("wiring", "islands"),
    [
        ([{"links": ["switch"]}] * 4, ["nv0"] * 4),
        (
            [{"links": [2]}, {"links": [None, 3]}, {"links": [0]}, {"links": [1]}],
            ["nv0", "nv1", "nv0", "nv1"],
        ),
        (
            [{"links": [1]}, {"links": [0, 2]}, {"links": [1]}, {"links": [None]}],
            ["nv0", "nv0", "nv0", "pci3"],
        ),
        ([{"switch": 1}, {"switch": 1}, {"switch": 2}, {}], ["pci0", "pci0", "pci2", "pci3"]),
        ([{"switch": 1, "links": [1]}, {"switch": 1, "links": [0]}, {"switch": 1}], ["nv0", "nv0", "pci2"]),
    ],
)
def test_islands_come_from_nvlink_or_else_a_switch(register, driver, wiring, islands):
    driver.gpus += [Gpu(f"GPU-{index}", **wires) for index, wires in enumerate(wiring)]
    assert each(register(), "island") == islands


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [("2,3", "cd"), ("GPU-dd, 0", "ad"), ("1,9,0", "b"), ("MIG-ddd-1", "d"), ("", ""), ("-1", "")],
)
def test_it_keeps_to_the_visible_cards(register, driver, visible, uuids):
    driver.gpus += [Gpu("GPU-aaa"), Gpu("GPU-bbb"), Gpu("GPU-ccc"), Gpu("GPU-ddd", profiles=["1g.10gb"] * 2)]
    node = register(CUDA_VISIBLE_DEVICES=visible)
    assert [card["uuid"][-1] for card in node["gpus"] or ()] == list(uuids)
    assert node["capacity"].get("nvidia.com/mig-1g.10gb", 0) == ("d" in uuids) * (
        1 if "MIG" in visible else 2
    )


def test_a_failing_card_keeps_its_place_and_comes_back(register, driver):
    a, b, c = driver.gpus = [Gpu("GPU-a"), Gpu("GPU-b"), Gpu("GPU-c")]
    healthy = register()["gpus"]
    a.error, c.ecc_errors = pynvml.NVML_ERROR_GPU_IS_LOST, 2
    node = register()
    assert (each(node, "uuid"), each(node, "usable")) == (["GPU-a", "GPU-b", "GPU-c"], [False, True, False])
    assert "off the bus" in node["gpus"][0]["reason"]
    assert "2 uncorrectable" in node["gpus"][2]["reason"]
    driver.gpus, c.ecc_errors = [b, c], 0  # after a restart the driver no longer counts it
    node = register()
    assert (each(node, "uuid"), each(node, "usable")) == (["GPU-a", "GPU-b", "GPU-c"], [False, True, True])
    driver.gpus, a.error = [a, b, c], pynvml.NVML_SUCCESS
    assert register()["gpus"] == healthy
    driver.gpus = [a, c, Gpu("GPU-new")]
    assert each(register(), "uuid") == ["GPU-a", "GPU-new", "GPU-c"]


def test_a_process_closes_only_a_card_that_is_not_booked(register, driver, berth):
    driver.gpus += [Gpu("GPU-a", processes=[41]), Gpu("GPU-b")]
    assert "Process 41" in register()["gpus"][0]["reason"]
    assert each(register("--ignore-processes"), "usable") == [True, True]
    booking = berth.reserve({"gpu": 2})
    assert each(register(), "usable") == [True, True]
    berth.release(booking)
    assert each(register(), "usable") == [False, True]
    driver.gpus[0].processes = []
    assert each(register(), "usable") == [True, True]


@pytest.mark.parametrize("status", [pynvml.NVML_ERROR_DRIVER_NOT_LOADED, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND])
def test_a_failed_reading_wipes_nothing(register, driver, berth, status):
    driver.init_status = status
    assert register("-r", "cpu=3")["capacity"] == {"cpu": 3, "memory": psutil.virtual_memory().total}
    berth.node("here", gpu=2, gpu_memory="16Gi")
    assert each(register(), "memory") == [16 * GI] * 2
    driver.init_status, driver.gpus = pynvml.NVML_SUCCESS, [Gpu("GPU-a"), Gpu("GPU-b")]
    before = register()
    driver.init_status = status
    assert each(register(), "uuid") == ["GPU-a", "GPU-b"]
    assert each(register(), "usable") == [status == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND] * 2
    driver.init_status = pynvml.NVML_SUCCESS
    assert register()["gpus"] == before["gpus"]


def test_a_card_that_the_driver_reports_as_failed_takes_no_work_even_after_a_reset(register, driver, berth):
    failed = [
        {"recovery_action": pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET},
        {"recovery_action": pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET},
        {"lifetime_errors": 1, "rows": (0, 1, True, False)},
        {"lifetime_errors": 9, "rows": (0, 8, False, True)},
        {"lifetime_errors": 1, "rows": (0, 0, False, False)},
        {"lifetime_errors": 1, "retired_pages": 0},
        {"retired_pages": 60},
        {"has_bad_sram": True},
    ]
    mended = [
        {"lifetime_errors": 1, "rows": (0, 1, False, False)},
        {"lifetime_errors": 1, "retired_pages": 1},
        {"rows": (1, 0, True, False)},
    ]
    driver.gpus += [Gpu(f"GPU-{index}", **health) for index, health in enumerate(failed + mended)]
    assert each(register(), "usable") == [False] * len(failed) + [True] * len(mended)
    assert [berth.ask({"gpu": gpus}).status_code for gpus in (4, 3)] == [409, 201]


def test_an_mps_server_is_no_work_but_its_clients_are(register, driver):
    driver.gpus += [
        Gpu("GPU-a", processes=[MPS_SERVER]),
        Gpu("GPU-b", processes=[MPS_SERVER], mps_clients=[41]),
    ]
    node = register()
    assert (each(node, "usable"), "Process 41" in node["gpus"][1]["reason"]) == ([True, False], True)


def test_a_model_means_the_same_card_whoever_described_it(register, driver, cli):
    driver.gpus += [Gpu("GPU-a", "NVIDIA H100 80GB HBM3"), Gpu("GPU-b", "NVIDIA GH200 480GB")]
    register()
    kubernetes = """{"metadata": {"name": "k", "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-PCIe"}},
        "status": {"allocatable": {"cpu": "4", "nvidia.com/gpu": "1"}}}"""
    cli("nodes", "import", "kubernetes", "-", stdin=kubernetes)
    cli("nodes", "import", "slurm", "-", stdin="NodeName=s CPUs=4 Gres=gpu:h100:1,gpu:a100:1")
    cli("nodes", "import", "csv", "-", stdin="Name,CPU,GPU,GPU model\nc,4,1,Nvidia H100\n")
    for _ in range(4):
        cli("reserve", "--gpu", 1, "--gpu-model", "H100")
    assert cli.json("reserve", "--gpu", 1, "--gpu-model", "H100", exits=75)["code"] == "insufficient_capacity"


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "50000 100000", "a/b/memory.max": "max", "a/memory.max": str(GI)}),
        ("0::/not/mounted", {"cpu.max": "50000 100000", "memory.max": str(GI)}),
        (
            "4:cpu,cpuacct:/a\n3:memory:/a",
            {
                "cpu/a/cpu.cfs_quota_us": "50000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/a/memory.limit_in_bytes": str(GI),
            },
        ),
    ],
)
def test_it_keeps_to_its_cgroup(register, tmp_path, own, files):
    (tmp_path / "cgroup").write_text(own + "\n")
    for name, text in files.items():
        (tmp_path / "cgroups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cgroups" / name).write_text(text + "\n")
    assert register()["capacity"] == {"cpu": 0.5, "memory": GI}
    whole = {"cpu": os.cpu_count(), "memory": psutil.virtual_memory().total}
    assert register("--whole-machine")["capacity"] == whole


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_only_the_cores_that_it_may_use_are_offered(register):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert register()["capacity"]["cpu"] == 1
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
