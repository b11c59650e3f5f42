"""Usage by user, project, model and interval."""

import csv
import io
import random

import pytest

from tests.dags import Driven, cpu_task
from tests.harness import at, expect

pytestmark = pytest.mark.both_databases

HOUR, DAY = 3600, 86400


def hours(berth, *fields, resource="cpu", **query):
    return [
        (*(entry[field] for field in fields), entry["resource_hours"][resource])
        for entry in berth.read("usage", **query)["items"]
    ]


def test_usage_splits_by_user_project_and_model(berth, clock):
    berth.node("a", {"model": "A100"}, cpu=4)
    berth.node("h", {"model": "H100"}, cpu=4)
    berth.reserve({"cpu": 2}, count=2, apart="node", user="ada", labels={"project": "fold"}, duration="1h")
    berth.reserve({"cpu": 1}, nodes=["h"], user="grace")
    Driven(berth, cpu_task("t", HOUR, selector={"model": "A100"}), labels={"project": "fold"}).report(
        "t", "started"
    )
    clock.go_to(HOUR / 2)
    berth.node("h", {"model": "H200"}, cpu=4)
    clock.go_to(HOUR)
    berth.restart()
    assert hours(berth) == [(6,)] and "user" not in berth.read("usage")["items"][0]
    assert hours(berth, "user", by="user") == [(None, 1), ("ada", 4), ("grace", 1)]
    assert hours(berth, "project", "model", by=["model", "project"]) == [
        (None, "H100", 0.5),
        (None, "H200", 0.5),
        ("fold", "A100", 3),
        ("fold", "H100", 1),
        ("fold", "H200", 1),
    ]
    expect(berth.get("/v1/usage", params={"by": "colour"}), 422, "invalid_request")


def test_usage_splits_by_day_and_month(berth, clock):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 1}, start=at(29 * DAY + 18 * HOUR), duration="2d")
    berth.reserve({"cpu": 2}, start=at(31 * DAY + HOUR), duration="1h")
    clock.go_to(40 * DAY)
    assert hours(berth, "start", interval="day") == [
        (at(29 * DAY), 6),
        (at(30 * DAY), 24),
        (at(31 * DAY), 20),
    ]
    assert hours(berth, "start", "end", interval="month", start=at(30 * DAY + 12 * HOUR)) == [
        (at(30 * DAY + 12 * HOUR), at(31 * DAY), 12),
        (at(31 * DAY), at(40 * DAY), 20),
    ]


def test_a_tenants_total_is_the_sum_of_its_parts_for_any_span(berth, clock):
    rng = random.Random(1)
    berth.node("n1", cpu=1000)
    for step in range(30):
        berth.reserve({"cpu": rng.randint(1, 9)}, user=f"u{step % 7}", duration=rng.randint(1, DAY))
        expect(berth.post("/v1/reservations?dry_run=true", json={"resources": {"cpu": 5}, "user": "no"}), 200)
        clock.now_ms += rng.choice([0, rng.randint(1, 5 * HOUR * 1000)])
    berth.restart()
    for _ in range(15):
        start, end = sorted(rng.uniform(-HOUR, 3 * DAY) for _ in range(2))
        query = {"start": at(start), "end": at(end), "interval": rng.choice(["", "day"])}
        parts = {}
        for entry in berth.read("usage", by="user", **query)["items"]:
            key = entry.get("start")
            parts[key] = parts.get(key, 0) + round(entry["resource_seconds"]["cpu"] * 1000)
        whole = berth.read("usage", **query)["items"]
        assert {
            entry.get("start"): round(entry["resource_seconds"]["cpu"] * 1000) for entry in whole
        } == parts


def test_usage_and_limits_roll_up_the_tree(secured, clock):
    secured.node("n1", cpu=8, memory="8Gi")
    tree = {
        "physics": {"quotas": {"default": {"cpu": 4}}},
        "optics": {"parent": "physics", "quotas": {"default": {"cpu": 6, "memory": 2**31}}},
        "lasers": {"parent": "optics"},
        "biology": {},
    }
    for name, limits in tree.items():
        expect(secured.put(f"/v1/tenants/{name}", json=limits), 201)
    limits = secured.read("tenants/lasers")["effective_limits"]
    assert [(one["resource"], one["limit"], one["tenant"]) for one in limits] == [
        ("cpu", 4, "physics"),
        ("memory", 2**31, "optics"),
    ]
    for name, cpu in (("optics", 1), ("lasers", 2), ("biology", 4)):
        secured.reserve({"cpu": cpu, "memory": "512Mi"}, tenant=name, user="ada", duration="1h")
    clock.go_to(2 * HOUR)
    expect(secured.delete("/v1/tenants/lasers"), 200)
    assert secured.read("usage")["deleted_tenants"] == ["lasers"]
    assert hours(secured, "tenant", rollup=True) == [
        ("biology", 4),
        ("lasers", 2),
        ("optics", 3),
        ("physics", 3),
    ]
    assert hours(secured, "tenant", tenant="physics", beneath=True) == [("lasers", 2), ("optics", 1)]
    query = {"tenant": "physics", "rollup": True, "by": "user"}
    assert hours(secured, "user", **query) == [("ada", 3)]
    text = secured.get(
        "/v1/usage", params=query | {"resource": "memory", "readable": True, "format": "csv"}
    ).text
    assert text.split("\r\n")[:-1] == [
        "tenant,pool,user,resource,hours,unit",
        "physics,default,ada,memory,1.000000,GiB h",
    ]

    head = secured.member("physics", "viewer")
    assert hours(head, "tenant", "user", beneath=True, **query) == [("physics", None, 3)]
    assert head.read("usage")["deleted_tenants"] == []


def test_no_cell_of_the_csv_is_a_formula(berth, clock):
    berth.node("n1", {"model": "@SUM(1)"}, cpu=4)
    berth.reserve({"cpu": 1}, user="ada", labels={"project": '=HYPERLINK("x");+1\n-2' + "é" * 1000})
    clock.go_to(HOUR)
    text = berth.get("/v1/usage", params={"format": "csv", "by": ["user", "project", "model"]}).text
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["project"].startswith("'=HYPERLINK(\"x\");'+1\n'-2")
    assert (row["user"], row["model"], float(row["resource_hours"])) == ("ada", "'@SUM(1)", 1)
