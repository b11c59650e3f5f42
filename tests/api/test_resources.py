"""The worked examples of coupled bandwidth and of the quantum, and the strategies."""

from tests.harness import GI, expect

TASK = {"cpu": 1, "memory": "1Gi", "membw_read": "10G", "membw_write": "5G"}
AEP = {"cpu": 40, "memory": "1000Gi", "membw_read": "40G", "membw_write": "10G"}


def free(berth, node):
    amounts = berth.read(f"nodes/{node}")["free"]
    return amounts["cpu"], amounts["memory"] / GI, amounts["membw_read"] / 1e9, amounts["membw_write"] / 1e9


def test_reads_and_writes_share_one_budget(berth):
    berth.node("aep", **AEP)
    first = berth.reserve(TASK)
    assert free(berth, "aep") == (39, 999, 10, 2.5)
    assert berth.read("nodes/aep")["share"]["membw"] == 0.75
    assert berth.refusal("insufficient_capacity", TASK)["reasons"] == [{"reason": "membw", "nodes": 1}]
    berth.release(first)

    whole = berth.reserve({"cpu": 40, "memory": "1000Gi", "membw_read": "20G", "membw_write": "5G"})
    assert free(berth, "aep") == (0, 0, 0, 0)
    berth.release(whole)
    berth.reserve({"cpu": 1, "memory": "1Gi", "membw_read": "40G"})
    assert berth.read("nodes/aep")["share"]["membw"] == 1

    berth.node("dram", cpu=80, memory="192Gi", membw_read="150G", membw_write="150G")
    berth.reserve(TASK)
    assert free(berth, "dram") == (79, 191, 135, 135)


def test_bandwidth_is_exact_and_may_be_absent(berth):
    berth.node("none", cpu=1)
    berth.node("zero", cpu=1, membw_read=0, membw_write=0)
    berth.reserve({"cpu": 1}, count=2)
    berth.refusal("unsatisfiable", {"membw_read": "1M"})
    berth.node("odd", membw_read="21G", membw_write="19G")
    berth.reserve({"membw_write": "19G"})
    expect(berth.put("/v1/nodes/half", json={"capacity": {"membw_read": "1G"}}), 422, "invalid_request")


def test_a_hold_is_counted_anew_when_its_nodes_limits_change(berth):
    berth.node("n1", **AEP, gpu=1, gpu_memory="16Gi")
    berth.reserve(TASK | {"gpu_memory": "8Gi"})
    node = berth.node("n1", **AEP | {"membw_write": "20G"}, gpu=1, gpu_memory="32Gi")
    assert (node["share"]["membw"], node["gpu_free"]) == (0.5, [0.75])


def test_requests_round_up_and_nodes_round_down_to_the_quantum(berth):
    expect(berth.put("/v1/pools/default", json={"quantum": {"memory": "15Gi"}}), 200)
    offered = [berth.node(f"n{size}", memory=f"{size}Gi")["free"]["memory"] for size in (14, 47, 128)]
    assert offered == [0, 3 * 15 * GI, 8 * 15 * GI]
    granted = [berth.reserve({"memory": f"{size}Gi"})["placements"][0] for size in (14, 15, 16, 28, 31)]
    assert [placement["quanta"]["memory"] for placement in granted] == [1, 1, 2, 2, 3]
    assert granted[-1]["granted"] == {"memory": 45 * GI}


def test_best_fit_fills_the_tightest_node_first(berth):
    expect(berth.put("/v1/pools/default", json={"quantum": {"memory": "15Gi"}, "strategy": "best_fit"}), 200)
    for name, slices in [("a", 8), ("b", 1), ("c", 3)]:
        berth.node(name, memory=f"{slices * 15}Gi")
    berth.refusal("unsatisfiable", {"memory": "30Gi"}, count=6)
    assert [p["node"] for p in berth.reserve({"memory": "30Gi"}, count=5)["placements"]] == ["c", *"aaaa"]


def test_a_new_quantum_leaves_old_bookings_alone(berth):
    berth.node("n1", memory="20Gi")
    booked = berth.reserve({"memory": "20Gi"})
    expect(berth.put("/v1/pools/default", json={"quantum": {"memory": "15Gi"}}), 200)
    assert berth.now(booked) == booked
    assert not berth.read("nodes/n1")["overcommitted"]


def test_each_strategy_picks_its_own_node(berth):
    berth.node("gpu", cpu=3, memory="3Gi", gpu=1)
    berth.node("lopsided", cpu=6, memory="400Gi")
    berth.node("even", cpu=11, memory="11Gi")
    berth.node("snug", cpu=4, memory="4Gi")
    chosen = {}
    for strategy in ("pack", "best_fit", "spread", "balanced"):
        expect(berth.put("/v1/pools/default", json={"strategy": strategy}), 200)
        booked = berth.release(berth.reserve({"cpu": 2, "memory": "2Gi"}))
        chosen[strategy] = booked["placements"][0]["node"]
    assert chosen == {"pack": "snug", "best_fit": "snug", "spread": "lopsided", "balanced": "even"}
