"""`berth replay` of a live service's own history."""

from tests.cli.conftest import Command
from tests.harness import at, expect
from tests.replay.logs import swf


def test_history_replays_as_it_happened_and_another_node_ends_the_wait(berth, clock):
    berth.node("a", {"model": "H100"}, cpu=4, gpu=2)
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"gpu": 4}}}), 201)
    ask = {"resources": {"gpu": 2}, "selector": {"model": "H100"}, "duration": 1000, "when_full": "queue"}
    first = berth.reserve(**ask, tenant="vision")
    clock.go_to(20)
    second = expect(berth.ask(**ask, tenant="vision"), 202)
    withdrawn = expect(berth.ask(**ask), 202)
    clock.go_to(50)
    berth.release(withdrawn)
    clock.go_to(100)
    berth.release(first)
    clock.go_to(300)
    berth.release(second)
    cli, events = Command(berth), berth.read("events")["items"]

    found = cli.json("replay", "--history", "--add-nodes", "2:a", "--compare")
    baseline = found["baseline"]
    assert (baseline["jobs"], baseline["mean_wait"], found["logged"]["mean_wait"]) == (2, 40, 40)
    assert baseline["never_ran_causes"][0]["ids"] == [withdrawn["id"]]
    assert (found["jobs"], found["mean_wait"]) == (3, 0)
    assert "refused left no record" in found["notes"][0]
    tighter = cli.json("replay", "--history", "--add-nodes", "2:a", "--quota", "vision:gpu=2")
    assert tighter["tenants"]["vision"]["longest_wait"] == 80
    later = cli.json("replay", "--start", at(10), "--end", at(30))
    assert (later["jobs"], later["mean_wait"]) == (1, 80)
    assert "no jobs" in cli("replay", "--start", at(400), exits=2).stderr
    assert berth.read("events")["items"] == events


def test_history_keeps_the_pools_half_life(berth, clock):
    """With no memory of past use, the tenant that asked first goes first, although it has just run."""
    berth.node("a", cpu=1)
    expect(berth.put("/v1/pools/default", json={"queue": {"half_life": 0}}), 200)
    for tenant in ("heavy", "light"):
        expect(berth.put(f"/v1/tenants/{tenant}", json={}), 201)
    ask = {"resources": {"cpu": 1}, "duration": 1000, "when_full": "queue"}
    berth.reserve(**ask, tenant="heavy")
    for seconds, tenant in ((1, "heavy"), (2, "light")):
        clock.go_to(seconds)
        expect(berth.ask(**ask, tenant=tenant), 202)
    for seconds in (1000, 2000, 3000):
        clock.go_to(seconds)
        berth.read("pools/default")

    found = Command(berth).json("replay", "--history")
    assert found["tenants"]["light"]["longest_wait"] == found["logged"]["longest_wait"] == 1998


def test_tasks_follow_their_needs_and_evictions_are_counted(berth, clock):
    berth.node("a", cpu=2)
    tasks = [{"id": "x"}, {"id": "y"}, {"id": "z", "needs": ["x", "y"]}]
    graph = {"defaults": {"resources": {"cpu": 1}, "duration": 60}, "tasks": tasks}
    dag = expect(berth.post("/v1/dags", json=graph), 201)
    for seconds, status, task_ids in [
        (0, "started", "xy"),
        (60, "succeeded", "xy"),
        (60, "started", "z"),
        (90, "succeeded", "z"),
    ]:
        clock.go_to(seconds)
        for task_id in task_ids:
            expect(berth.post(f"/v1/dags/{dag['id']}/tasks/{task_id}/report", json={"status": status}), 200)
    clock.go_to(200)
    berth.reserve({"cpu": 1}, preemptible=True)
    berth.reserve({"cpu": 1}, when_full="preempt")
    clock.go_to(210)

    found = Command(berth).json(
        "replay", "--history", "--remove-nodes", "a", "--add-nodes", "cpu=1", "--compare"
    )
    assert (found["baseline"]["jobs"], found["baseline"]["longest_wait"], found["baseline"]["span"]) == (
        5,
        0,
        210,
    )
    assert (found["jobs"], found["longest_wait"], found["cut_short"]) == (5, 60, 1)


def test_a_log_runs_on_the_services_nodes_and_policy(berth, offline):
    expect(berth.put("/v1/pools/lab", json={"quantum": {"cpu": 2}}), 201)
    berth.node("a", cpu=2, pool="lab")
    log = swf((0, 10, 1, 10), (0, 10, 1, 10))
    assert Command(berth).json("replay", log, "--nodes", "berth", "--pool", "lab")["longest_wait"] == 10


def test_a_dag_inside_a_parent_takes_no_room_beside_it(berth, clock):
    berth.node("a", cpu=2)
    parent = berth.reserve({"cpu": 2}, duration=600, open_to=["default"])
    graph = {"tasks": [{"id": "x", "resources": {"cpu": 1}, "duration": 60}], "within": parent["id"]}
    dag = expect(berth.post("/v1/dags", json=graph), 201)
    expect(berth.post(f"/v1/dags/{dag['id']}/tasks/x/report", json={"status": "started"}), 200)
    clock.go_to(30)

    found = Command(berth).json("replay", "--history")
    assert (found["jobs"], found["longest_wait"]) == (1, 0)
    assert found["left_out"] == {"inside a parent reservation, which is replayed": 1}
