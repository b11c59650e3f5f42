"""Usage by user, project, model and interval."""

import csv
import io

from tests.dags import Driven, cpu_task
from tests.harness import at, expect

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


def test_no_cell_of_the_csv_is_a_formula(berth, clock):
    berth.node("n1", {"model": "@SUM(1)"}, cpu=4)
    berth.reserve({"cpu": 1}, user="ada", labels={"project": '=HYPERLINK("x");+1\n-2' + "é" * 1000})
    clock.go_to(HOUR)
    text = berth.get("/v1/usage", params={"format": "csv", "by": ["user", "project", "model"]}).text
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["project"].startswith("'=HYPERLINK(\"x\");'+1\n'-2")
    assert (row["user"], row["model"], float(row["resource_hours"])) == ("ada", "'@SUM(1)", 1)
