"""Nodes that list their cards: sizes, islands, models, health and MIG instances."""

import pytest

from tests.harness import GI, at, expect

SMALL, LARGE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
ISLANDS = [{"uuid": f"GPU-{n}", "island": f"nv{n // 4}", "numa": n // 4, "memory": "80Gi"} for n in range(8)]
MIXED = [{"memory": "48Gi", "model": "A6000"}, {"memory": "4Gi", "model": "T400"}]


def mig(*profiles, **fields):
    instances = [{"profile": profile, "uuid": f"MIG-{n}"} for n, profile in enumerate(profiles)]
    return {"memory": "40Gi", "model": "A100", "instances": instances, **fields}


def put(berth, gpus, name="n", **capacity):
    response = berth.put(f"/v1/nodes/{name}", json={"capacity": {"cpu": 64, **capacity}, "gpus": gpus})
    assert response.is_success, response.text
    return response.json()


def patch(berth, gpus, name="n"):
    return expect(berth.patch(f"/v1/nodes/{name}", json={"gpus": gpus}), 200)


def cards(booking):
    return [card for placement in booking["placements"] for card in placement["gpu_indexes"]]


def uuids(booking):
    return [uuid for placement in booking["placements"] for uuid in placement["gpu_uuids"]]


def plan(berth, *tasks, status=201, **fields):
    numbered = [{"id": f"t{n}", "duration": 60, **task} for n, task in enumerate(tasks)]
    return expect(berth.post("/v1/dags", json={"tasks": numbered, **fields}), status)


def test_the_list_gives_the_capacity_and_outlasts_clients_that_do_not_know_it(berth):
    node = put(berth, [*MIXED, mig("3g.20gb", "1g.5gb", "1g.5gb")])
    assert node["capacity"] == {"cpu": 64, "gpu": 3, "gpu_memory": 48 * GI, LARGE: 1, SMALL: 2}
    assert (node["free"]["gpu"], node["gpu_free"]) == (2, [1, 1, 0])
    assert expect(berth.put("/v1/nodes/n", json=node), 200) == node
    assert berth.node("n", cpu=8, gpu=3)["gpus"] == node["gpus"]
    berth.restart()
    assert berth.read("nodes/n")["gpus"] == node["gpus"]
    assert LARGE not in expect(berth.put("/v1/nodes/n", json=node | {"gpus": [{}] * 3}), 200)["capacity"]
    assert berth.node("n", cpu=8, gpu=2)["gpus"] is None
    put(berth, MIXED)
    assert put(berth, None, gpu=2)["gpus"] is None


@pytest.mark.parametrize(
    ("body", "loc"),
    [
        ({"capacity": {"gpu": 3}, "gpus": MIXED}, "capacity.gpu"),
        ({"gpus": [{}] * 65}, "capacity"),
        ({"gpus": [{"uuid": "GPU-a"}] * 2}, "gpus"),
        ({"gpus": [{"uuid": "GPU-a,GPU-b"}]}, "gpus.0.uuid"),
        ({"gpus": [{"memory": 80}]}, "gpus.0.memory"),
        ({"gpus": [mig("large")]}, "gpus.0.instances.0.profile"),
        ({"gpus": [mig("4g.20gb", "4g.20gb")]}, "gpus"),
    ],
)
def test_a_list_that_cannot_be_is_refused(berth, body, loc):
    problem = expect(berth.put("/v1/nodes/n", json={"capacity": {}} | body), 422)
    assert [error["loc"] for error in problem["errors"]] == [loc]


def test_a_member_gets_the_tightest_island_that_serves(berth):
    put(berth, ISLANDS)
    first, four = berth.reserve({"gpu": 2}), berth.reserve({"gpu": 4})
    assert (cards(first), cards(four), uuids(first)) == ([0, 1], [4, 5, 6, 7], ["GPU-0", "GPU-1"])
    berth.release(four)
    assert cards(berth.reserve({"gpu": 0.5})) == [2]
    one = berth.reserve({"gpu": 1})
    assert (cards(one), cards(berth.reserve({"gpu": 2}))) == ([3], [4, 5])
    berth.release(one)
    problem = berth.refusal("insufficient_capacity", {"gpu": 3}, gpus_same="island")
    assert (problem["reasons"], problem["closest"]["short"]) == (
        [{"reason": "gpus_same", "nodes": 1}],
        {"gpu": 1},
    )
    berth.refusal("unsatisfiable", {"gpu": 5}, gpus_same="numa")
    assert cards(berth.reserve({"gpu": 3})) == [3, 6, 7]


def test_a_reservation_grows_within_its_island(berth):
    put(berth, ISLANDS)
    berth.reserve({"gpu": 3})
    path = f"/v1/reservations/{berth.reserve({'gpu': 2}, gpus_same='island')['id']}"
    assert cards(expect(berth.patch(path, json={"resources": {"gpu": 3}}), 200)) == [4, 5, 6]
    expect(berth.patch(path, json={"resources": {"gpu": 5}}), 409)
    assert uuids(expect(berth.patch(path, json={"resources": {"gpu": 1}}), 200)) == ["GPU-4"]


def test_each_card_has_its_own_size_and_model(berth):
    put(berth, MIXED)
    berth.node("flat", labels={"model": "V100"}, gpu=1, gpu_memory="16Gi")
    small = berth.reserve({"gpu_memory": "2Gi"}, gpu_model=["T400", "P4"])
    assert (cards(small), small["placements"][0]["granted"]["gpu"]) == ([1], 0.5)
    for _ in range(3):
        assert cards(berth.reserve({"gpu_memory": "16Gi"}, min_gpu_memory="20Gi")) == [0]
    assert berth.read("nodes/n")["gpu_free"] == [0, 0.5]
    assert berth.refusal("insufficient_capacity", {"gpu": 0.75}, nodes=["n"])["closest"]["short"] == {
        "gpu": 0.25
    }
    assert berth.reserve({"gpu": 1}, gpu_model="V100")["placements"][0]["node"] == "flat"
    problem = berth.refusal("unsatisfiable", {"gpu": 1}, gpu_model="H100")
    assert problem["reasons"] == [{"reason": "gpu_model", "nodes": 2}]
    berth.refusal("unsatisfiable", {"gpu": 2}, min_gpu_memory="8Gi")
    expect(berth.ask({"cpu": 1}, gpu_model="T400"), 422)


def test_a_quota_keeps_gpu_memory_to_the_card_that_it_can_pay_for(berth):
    put(berth, MIXED)
    berth.put("/v1/tenants/lab", json={"quotas": {"default": {"gpu": 0.1}}})
    assert cards(berth.reserve({"gpu_memory": "3Gi"}, tenant="lab")) == [0]


def test_a_tight_gang_gets_the_one_arrangement_that_fits(berth):
    models = ["A", "B", "C", "C", "A", "B"]
    put(berth, [{"model": model, "island": f"i{n // 3}"} for n, model in enumerate(models)])
    groups = [
        {"name": "ab", "resources": {"gpu": 2}, "gpu_model": ["A", "B", "C"], "gpus_same": "island"},
        {"name": "ac", "resources": {"gpu": 2}, "gpu_model": ["A", "C"], "gpus_same": "island"},
        {"name": "ends", "resources": {"gpu": 1}, "count": 2, "gpu_model": ["A", "C"]},
    ]
    berth.refusal("unsatisfiable", groups=groups)
    groups[2]["gpu_model"] = ["A", "B"]
    booked = berth.reserve(groups=groups)
    assert sorted(cards(booked)) == list(range(6))
    assert {models[card] for card in cards(booked)[4:]} <= {"A", "B"}


def test_an_unusable_card_takes_nothing_new_and_what_has_not_started_leaves_it(berth, clock):
    put(berth, ISLANDS[:2])
    running = berth.reserve({"gpu": 1}, duration=60)
    later = berth.reserve({"gpu": 1}, start=at(100), duration=60)
    dag = plan(berth, {"resources": {"gpu": 1}}, start=at(200))
    assert cards(running) == cards(later) == cards(dag["tasks"][0]) == [0]
    node = patch(berth, [{"usable": False, "reason": "fan"}, {}])
    assert (sorted(node["moved"]), node["overcommitted"]) == (sorted([later["id"], dag["id"]]), False)
    assert (cards(berth.now(running)), uuids(berth.now(later))) == ([0], ["GPU-1"])
    assert cards(berth.read(f"dags/{dag['id']}")["tasks"][0]) == [1]
    expect(berth.patch(f"/v1/reservations/{running['id']}", json={"duration": 90}), 409)
    berth.refusal("insufficient_capacity", {"gpu": 2}, duration=10)
    berth.release(running)
    queued = expect(berth.ask({"gpu": 2}, duration=10, when_full="queue"), 202)
    patch(berth, [{"usable": True}, {}])
    assert berth.now(queued)["state"] == "active"
    assert [
        event["type"] for event in berth.read("events", subject="n")["items"] if "card" in event["type"]
    ] == [
        "node.card_unusable",
        "node.card_usable",
    ]


def test_a_patch_outlasts_the_agent_and_hides_none_of_its_news(berth):
    sent_back = put(berth, ISLANDS[:2])["gpus"]
    patch(berth, [sent_back[0] | {"usable": False, "reason": "display"}, sent_back[1]])
    node = put(berth, [ISLANDS[0], ISLANDS[1] | {"usable": False, "reason": "errors"}])
    assert [card["reason"] for card in node["gpus"]] == ["display", "errors"]
    assert [card["usable"] for card in patch(berth, None)["gpus"]] == [True, False]
    berth.node("flat", gpu=2)
    assert patch(berth, [{"usable": False}, {}], "flat")["gpu_free"] == [0, 1]


def test_a_partitioned_card_offers_only_its_instances(berth):
    put(berth, [mig("3g.20gb", "1g.5gb", "1g.5gb")])
    berth.refusal("unsatisfiable", {"gpu": 0.1})
    berth.refusal("unsatisfiable", {SMALL: 1}, min_gpu_memory="10Gi")
    first = berth.reserve({SMALL: 1}, duration=10)
    assert first["placements"][0]["granted"] == {SMALL: 1}
    assert (uuids(first), cards(first)) == (["MIG-1"], [0])
    assert uuids(berth.reserve({SMALL: 1}, start=at(5), duration=15)) == ["MIG-2"]
    # One instance is free at each instant from 0 to 5 and from 10 to 20, but neither throughout.
    assert berth.reserve({SMALL: 1}, duration=8, when_full="later")["start"] == at(10)
    whole = berth.reserve(exclusive=True, start=at(100), duration=10)
    assert (uuids(whole), "gpu" in whole["placements"][0]["granted"]) == (["MIG-0", "MIG-1", "MIG-2"], False)


def test_partitioning_a_booked_card_gives_nobody_its_instances(berth):
    put(berth, [{}])
    whole = berth.reserve({"gpu": 1})
    put(berth, [mig("3g.20gb")])
    berth.refusal("insufficient_capacity", {LARGE: 1})
    berth.release(whole)
    berth.reserve({LARGE: 1})
    put(berth, [{}])
    berth.refusal("insufficient_capacity", {"gpu": 1})


def test_instances_count_as_gpu_in_quotas_budgets_and_usage(berth, clock):
    put(berth, [mig(*["1g.5gb"] * 7), {"model": "H100"}])
    put(berth, [{"model": "A30", "slices": 4, "instances": [{"profile": "2g.12gb"}]}], "other")
    limits = {"quotas": {"default": {"gpu": 1}}, "budgets": {"default": {"gpu": 10}}}
    assert expect(berth.put("/v1/tenants/lab", json=limits), 201)["warnings"] == []
    berth.refusal("budget_exceeded", {"nvidia.com/mig-2g.12gb": 1}, tenant="lab", duration="21h")
    task = {"resources": {"nvidia.com/mig-2g.12gb": 1}, "duration": "21h"}
    assert plan(berth, task, tenant="lab", status=409)["code"] == "budget_exceeded"
    berth.reserve({SMALL: 1}, count=7, tenant="lab", duration=100)
    berth.refusal("quota_exceeded", {"nvidia.com/mig-2g.12gb": 1}, tenant="lab", duration=100)
    assert plan(berth, task | {"duration": 10}, tenant="lab")["start"] == at(100)
    berth.reserve({"gpu": 1, "cpu": 2}, duration=100)
    clock.go_to(100)
    usage = berth.read("usage", by="model", start=at(0), end=at(100))["items"]
    used = {(entry["tenant"], entry["model"]): entry["resource_seconds"] for entry in usage}
    assert used["default", "H100"] == {"gpu": 100, "cpu": 200}
    assert used["lab", "A100"] == {"gpu": pytest.approx(100, abs=0.001), SMALL: 700}


def test_tasks_get_cards_as_reservations_do(berth):
    put(berth, ISLANDS)
    put(berth, [*MIXED, mig("1g.5gb", "1g.5gb")], "mixed")
    berth.reserve({"gpu": 2}, nodes=["n"], duration=1000)
    four = {"resources": {"gpu": 4}}
    assert cards(plan(berth, four)["tasks"][0]) == [4, 5, 6, 7]
    dag = plan(berth, *[{"resources": {"gpu": 3}, "gpus_same": "island"}] * 2, start=at(100))
    assert (dag["makespan"], [cards(task) for task in dag["tasks"]]) == (120, [[4, 5, 6]] * 2)
    tasks = [{"resources": {"gpu": 1}}] * 2 + [{"resources": {"cpu": 1}}]
    dag = plan(berth, *tasks, defaults={"gpu_model": "T400"})
    assert (dag["makespan"], [cards(task) for task in dag["tasks"]]) == (120, [[1], [1], []])
    dag = plan(berth, *[{"resources": {SMALL: 1}}] * 3)
    assert (dag["makespan"], {uuids(task)[0] for task in dag["tasks"]}) == (120, {"MIG-0", "MIG-1"})
    assert plan(berth, four | {"gpu_model": "T400"}, status=409)["code"] == "unsatisfiable"
    plan(berth, {"resources": {"cpu": 1}, "gpus_same": "numa"}, status=422)


def test_a_slice_names_its_instance_and_a_block_leaves_an_unusable_card(berth):
    put(berth, [mig("1g.5gb", "1g.5gb")])
    expect(berth.put("/v1/slice-banks/b", json={"block": {SMALL: 2}, "slice": {SMALL: 1}, "spare": 1}), 201)
    assert expect(berth.put("/v1/slice-banks/b/slices/one"), 201)["gpu_uuids"] == ["MIG-0"]
    patch(berth, [{"usable": False}])
    expect(berth.put("/v1/slice-banks/b/slices/two"), 409)


def test_imports_fill_in_what_they_know_and_keep_the_rest(berth):
    def imported(kind, **content):
        expect(berth.post(f"/v1/nodes/from/{kind}", **content), 200)
        return [(c["model"], c["numa"], c["memory"], c["uuid"]) for c in berth.read("nodes/n")["gpus"]]

    line = "NodeName=n CPUs=8 RealMemory=1000 Gres=gpu:a100:2(S:0-1),gpu:t4:1(S:1)"
    assert imported("slurm", content=line) == [
        ("a100", 0, None, None),
        ("a100", 1, None, None),
        ("t4", 1, None, None),
    ]
    labels = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.memory": "15360"}
    node = {"metadata": {"name": "n", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": "1"}}}
    assert imported("kubernetes", json=node) == [("Tesla-T4", None, 15 * GI, None)]
    put(berth, [{"uuid": "GPU-a", "model": "Tesla T4"}])
    assert imported("kubernetes", json=node) == [("Tesla T4", None, 15 * GI, "GPU-a")]
    assert imported("csv", content="name,cpu,gpu\nn,4,1") == [("Tesla T4", None, 15 * GI, "GPU-a")]


def test_a_running_reservation_gives_up_a_card_that_has_become_unusable(berth):
    put(berth, ISLANDS[:2])
    running = berth.reserve({"cpu": 1, "gpu": 1})
    patch(berth, [{"usable": False}, {}])
    reply = berth.patch(f"/v1/reservations/{running['id']}", json={"resources": {"cpu": 1, "gpu": 0}})
    assert cards(expect(reply, 200)) == []


def test_a_parent_that_holds_one_card_offers_no_instance_of_another(berth):
    held = {"cpu": 1, "gpu": 1}
    put(berth, [mig("3g.20gb", "1g.5gb", "1g.5gb"), {}])
    inside = {"within": berth.reserve(held, open_to=["default"])["id"]}
    expect(berth.ask({LARGE: 1}, **inside), 409, "unsatisfiable")
    assert berth.reserve(exclusive=True, **inside)["placements"][0]["granted"] == held
