"""The summaries by which people find bookings, and learn what befell them."""

import pytest

from tests.harness import at, expect

pytestmark = pytest.mark.both_databases


def names(client, kind="reservations", **query):
    return [item["name"] for item in client.read(f"summaries/{kind}", **query)["items"]]


def test_reservations_are_searched_counted_and_sorted(berth):
    berth.node("a", cpu=8)
    berth.reserve({"cpu": 1}, name="big-39", start=at(900), duration=60, user="Ada")
    berth.reserve({"cpu": 1}, name="Big-4", start=at(70), duration=9000)
    gone = berth.release(berth.reserve({"cpu": 1}, name="Über 100%"))
    expect(berth.ask({"cpu": 8}, name="waits", when_full="queue"), 202)

    assert names(berth) == ["waits", "Über 100%", "Big-4", "big-39"]
    assert names(berth, search="BIG", sort="name") == ["Big-4", "big-39"]
    assert names(berth, search="ada") == ["big-39"]
    for text in ("über", "%", gone["id"].upper()):
        assert names(berth, search=text) == ["Über 100%"]
    assert names(berth, sort="start", descending=True) == ["big-39", "Big-4", "Über 100%", "waits"]
    assert names(berth, sort="end") == ["Über 100%", "big-39", "Big-4", "waits"]
    assert names(berth, id=[gone["id"], "none"]) == ["Über 100%"]
    page = berth.read("summaries/reservations", state="scheduled,queued", sort="name", offset=2, limit=1)
    assert (page["total"], [item["position"] for item in page["items"]]) == (3, [1])
    expect(berth.get("/v1/summaries/reservations?search=%00"), 422)


def test_a_nodes_loss_is_told_by_the_node_and_by_its_bookings(secured):
    secured.node("a", cpu=8)
    team = secured.member("vision")
    running = team.reserve({"cpu": 1}, name="running")
    moving = secured.reserve({"cpu": 1}, name="moving", start=at(600), duration=60)
    tasks = [{"id": "first"}, {"id": "later"}]
    request = {"name": "etl", "tasks": tasks, "defaults": {"resources": {"cpu": 1}, "duration": 60}}
    dag = expect(secured.post("/v1/dags", json=request | {"on_failure": "continue"}), 201)
    expect(secured.post(f"/v1/dags/{dag['id']}/tasks/first/report", json={"status": "started"}), 200)
    holds = secured.read("summaries/holds", name="a", duration=300)
    assert sorted(hold["kind"] for hold in holds["items"]) == ["reservation", "task", "task"]
    assert [hold["name"] for hold in team.read("summaries/holds")["items"]] == ["running"]

    secured.node("b", cpu=8)
    secured.node("c", cpu=8)
    assert expect(secured.patch("/v1/nodes?name=a&name=c", json={"state": "down"}), 200)["updated"] == [
        "a",
        "c",
    ]

    def fates(client, node):
        return {
            one["task"] or one["name"]: one["fate"]
            for one in client.read(f"summaries/nodes/{node}")["displaced"]
        }

    assert fates(secured, "a") == {
        "running": "degraded",
        "moving": "moved",
        "first": "failed",
        "later": "moved",
    }
    assert (fates(team, "a"), fates(secured, "c")) == ({"running": "degraded"}, {})
    assert [task["lost_node"] for task in secured.read(f"dags/{dag['id']}")["tasks"]] == ["a", "a"]
    assert names(secured, degraded=True) == [running["name"]]
    assert names(secured, "dags", search="ET") == ["etl"]
    history = secured.read("summaries/history", subject=moving["id"], limit=1)
    assert (history["items"][0]["data"], history["more"]) == ({"nodes": ["a"]}, True)
    assert team.read("summaries/history", subject=moving["id"])["items"] == []

    expect(secured.patch("/v1/nodes/a", json={"state": "ready"}), 200)
    assert fates(secured, "a") == {}
    expect(secured.patch("/v1/nodes?name=a&name=typo", json={"state": "down"}), 404)


def test_a_waiting_request_is_told_the_limit_or_the_bookings_in_its_way(berth):
    def obstacle(reservation):
        return berth.read(f"summaries/reservations/{reservation['id']}/obstacle")["problem"]

    berth.node("a", gpu=4)
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"gpu": 2}}}), 201)
    holder = berth.reserve({"gpu": 2}, tenant="vision", duration="1h")
    limited = expect(berth.ask({"gpu": 1}, tenant="vision", duration="1h", when_full="queue"), 202)
    crowded = expect(berth.ask({"gpu": 4}, duration="1h", when_full="queue"), 202)

    assert (obstacle(limited)["code"], obstacle(limited)["tenant"]) == ("quota_exceeded", "vision")
    assert [conflict["id"] for conflict in obstacle(crowded)["conflicts"]] == [holder["id"]]
    assert obstacle(holder) is None


def test_a_task_remembers_the_window_that_it_was_first_given(berth, clock):
    berth.node("a", cpu=1)
    tasks = [{"id": "first"}, {"id": "second", "needs": ["first"]}]
    dag = berth.post(
        "/v1/dags", json={"tasks": tasks, "defaults": {"resources": {"cpu": 1}, "duration": 60}}
    ).json()
    for seconds, status in ((0, "started"), (20, "succeeded")):
        clock.go_to(seconds)
        expect(berth.post(f"/v1/dags/{dag['id']}/tasks/first/report", json={"status": status}), 200)
    berth.restart()

    fields = ("start", "end", "planned_start", "planned_end")
    shown = [[task[field] for field in fields] for task in berth.read(f"dags/{dag['id']}")["tasks"]]
    assert shown == [list(map(at, (0, 20, 0, 60))), list(map(at, (20, 80, 60, 120)))]


def test_a_job_is_found_by_the_id_that_its_own_scheduler_gave_it(berth):
    berth.node("a", cpu=8)
    berth.reserve({"cpu": 1}, name="train", labels={"slurm/job": "90210_7"})
    berth.reserve({"cpu": 1}, name="serve", labels={"kubernetes/namespace": "ml-prod"})
    for text, found in (
        ("90210", ["train"]),
        ("slurm/job=90210_7", ["train"]),
        ("ML-prod", ["serve"]),
        ("job", []),
    ):
        assert names(berth, search=text) == found
