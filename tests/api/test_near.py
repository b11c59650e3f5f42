"""`near`, for reservations and for tasks."""

from tests.harness import expect

CPU = {"cpu": 4}
NEAR = ["rack", "row"]


def hall(berth, **racks):
    """Racks such as `a1=4`: four nodes in row `a`. Nodes' names do not sort by rack."""
    nodes = [
        {"name": f"n{n}-{rack}", "capacity": CPU, "labels": {"rack": rack, "row": rack[0]}}
        for rack, size in racks.items()
        for n in range(size)
    ]
    expect(berth.post("/v1/nodes", json={"nodes": nodes}), 200)


def racks(booking, group="main"):
    return sorted({one["node"][-2:] for one in booking["placements"] if one["group"] == group})


def test_the_tightest_domain_of_the_first_level_with_room(berth):
    hall(berth, a1=3, a2=4, a3=1, b1=6, b2=2, b3=2, b4=2)
    for count, expected in (
        (1, ["a3"]),
        (4, ["a2"]),
        (5, ["b1"]),
        (7, ["a1", "a2"]),
        (13, ["a1", "a2", "b1"]),
    ):
        job = berth.reserve(CPU, count=count, near=NEAR)
        assert (racks(job), job["groups"][0]["near"]) == (expected, NEAR)
        berth.release(job)
    assert {rack[0] for rack in racks(berth.reserve(CPU, count=11, near=NEAR))} == {"b"}


def test_it_causes_no_refusal(berth):
    hall(berth, a1=2, b1=2)
    berth.node("unlabelled", **CPU)
    berth.release(berth.reserve(CPU, count=5, near=NEAR))
    berth.release(berth.reserve(CPU, count=5, near=["no-such-label"]))
    pinned = {"name": "pinned", "resources": CPU, "count": 2, "apart": "rack"}
    gang = berth.reserve(groups=[{"name": "main", "resources": CPU, "count": 3, "near": NEAR}, pinned])
    assert len(gang["placements"]) == 5


def test_each_group_of_a_gang_keeps_together(berth):
    hall(berth, a1=4, a2=4, a3=4)
    stages = [{"name": name, "resources": CPU, "count": 4, "near": NEAR} for name in "xy"]
    gang = berth.reserve(groups=[{"name": "loaders", "resources": CPU, "count": 3}, *stages])
    assert [len(racks(gang, name)) for name in "xy"] == [1, 1]


def test_it_holds_after_a_wait_and_after_a_drain(berth):
    hall(berth, a1=3, a2=3)
    berth.reserve(CPU, count=6, duration=100)
    job = berth.reserve(CPU, count=3, near=NEAR, when_full="later")
    assert racks(job) == ["a1"]
    expect(berth.patch("/v1/nodes/n0-a1", json={"state": "draining"}), 200)
    assert racks(berth.now(job)) == ["a2"]


def test_tasks_keep_together_and_end_no_later(berth):
    hall(berth, a1=4, a2=4, a3=4)
    tasks = [{"id": f"small-{n}"} for n in range(4)] + [
        {"id": name, "count": 4, "near": NEAR} for name in "xy"
    ]
    body = {"defaults": {"resources": CPU, "duration": 100}, "tasks": tasks}
    dag = expect(berth.post("/v1/dags", json=body), 201)
    together = [task for task in dag["tasks"] if task["near"] == NEAR]
    assert ([len(racks(task)) for task in together], dag["makespan"]) == ([1, 1], 100)
    body["tasks"] = [task | {"near": []} for task in tasks]
    assert expect(berth.post("/v1/dags", json=body), 201)["fingerprint"] != dag["fingerprint"]


def test_a_task_makes_the_best_of_what_the_plan_leaves(berth):
    hall(berth, a1=3, a2=3, a3=3)
    pinned = {"id": "pinned", "selector": {"rack": "a1"}}
    tasks = [pinned, {"id": "x", "count": 3, "near": NEAR}]
    dag = expect(
        berth.post("/v1/dags", json={"defaults": {"resources": CPU, "duration": 9}, "tasks": tasks}), 201
    )
    assert ([len(racks(task)) for task in dag["tasks"]], dag["makespan"]) == ([1, 1], 9)
