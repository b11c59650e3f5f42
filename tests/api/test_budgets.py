"""Budgets of resource-hours. The clock starts on Monday 1 March 2027."""

import pytest

from tests.banks import Bank
from tests.dags import Driven, cpu_task
from tests.harness import at, expect
from tests.queues import queue, states, tenant

HOUR, DAY = 3600, 86400
APRIL = 31 * DAY


@pytest.fixture
def lab(berth):
    """Team `lab`, in a department that has 10 core-hours a month."""
    berth.node("n1", cpu=64, memory="64Gi")
    expect(berth.put("/v1/tenants/physics", json={"budgets": {"default": {"cpu": 10}}}), 201)
    expect(berth.put("/v1/tenants/lab", json={"parent": "physics"}), 201)
    return berth


def left(berth, tenant="lab"):
    return berth.read(f"tenants/{tenant}")["budget_left"]["default"]["cpu"]


def book(berth, cpu, hours, **fields):
    return berth.reserve({"cpu": cpu}, tenant="lab", duration=hours * HOUR, **fields)


def test_what_is_used_and_booked_counts_and_an_early_end_gives_the_rest_back(lab, clock):
    running = book(lab, 2, 3, preemptible=True)
    upcoming = book(lab, 1, 4, start=at(HOUR))
    for when_full in ("reject", "later", "queue", "preempt"):
        refusal = lab.refusal("budget_exceeded", {"cpu": 1}, tenant="lab", duration=1, when_full=when_full)
        assert (refusal["tenant"], refusal["resource"], refusal["above_limit"]) == ("physics", "cpu", False)
    lab.reserve({"memory": "1Gi"}, tenant="lab")
    clock.go_to(2 * HOUR)
    assert left(lab) == 0
    lab.release(running)
    lab.restart()
    assert left(lab) == 2
    path = f"/v1/reservations/{upcoming['id']}"
    for change in ({"duration": "6h1s"}, {"resources": {"cpu": 2}}, {"end": None}):
        expect(lab.patch(path, json=change), 409, "budget_exceeded")
    expect(lab.patch(path, json={"duration": "6h"}), 200)
    assert left(lab) == 0
    expect(lab.put("/v1/tenants/physics", json={"budgets": {"default": {"cpu": 1}}}), 200)
    expect(lab.patch(path, json={"duration": "5h"}), 200)


def test_a_budgeted_resource_needs_an_end_even_as_part_of_a_whole_node(lab):
    assert "needs an end" in lab.refusal("budget_exceeded", {"cpu": 1}, tenant="lab")["detail"]
    lab.refusal("budget_exceeded", tenant="lab", exclusive=True)
    lab.refusal("budget_exceeded", tenant="lab", exclusive=True, duration="1h")
    lab.reserve(tenant="lab", exclusive=True, duration="9m")


def test_a_window_is_charged_to_each_period_that_it_crosses(lab, clock):
    book(lab, 1, 16, start=at(APRIL - 7 * HOUR))
    assert left(lab) == 3
    lab.refusal("budget_exceeded", {"cpu": 1}, tenant="lab", duration="2h", start=at(APRIL + DAY))
    clock.go_to(APRIL + 2 * HOUR)
    assert left(lab) == 1
    clock.go_to(APRIL + DAY)
    lab.restart()
    assert left(lab) == 1
    for period, hours in (("quarter", 1), ("year", 0), ("week", 0), ("month", 1)):
        expect(lab.put("/v1/tenants/physics", json={"budget_period": period}), 200)
        assert left(lab) == hours
    clock.go_to(APRIL + 30 * DAY)
    assert left(lab) == 10


def test_the_least_along_the_path_binds_and_a_deleted_team_still_counts(lab, clock):
    book(lab, 4, 1)
    clock.go_to(HOUR)
    expect(lab.put("/v1/tenants/lab", json={"budgets": {"default": {"cpu": 5}}}), 200)
    assert (left(lab), left(lab, "physics")) == (1, 6)
    assert lab.refusal("budget_exceeded", {"cpu": 2}, tenant="lab", duration="1h")["tenant"] == "lab"
    expect(lab.delete("/v1/tenants/lab"), 200)
    lab.restart()
    assert left(lab, "physics") == 6


def test_a_queued_request_that_has_lost_its_budget_waits_for_the_next_period(lab, clock):
    full = lab.reserve({"cpu": 63})
    waiting = expect(lab.ask({"cpu": 2}, tenant="lab", duration="4h", when_full="queue"), 202)
    book(lab, 1, 5)
    lab.release(full)
    assert [why["reason"] for why in lab.now(waiting)["waiting_for"]] == ["budget"]
    clock.go_to(APRIL)
    assert lab.now(waiting)["state"] == "active"


def test_a_bank_is_charged_as_it_runs_and_stops_at_zero(lab, clock):
    bank = Bank(lab)
    bank.create(tenant="lab", block={"cpu": 2}, slice={"cpu": 1}, spare=2)
    bank.take("first")
    assert bank.used() == [1, 0]
    clock.go_to(2 * HOUR)
    assert left(lab) == 2
    clock.go_to(3 * HOUR)
    assert (left(lab), bank.used()) == (0, [1])
    assert expect(bank.ask("second"), 409, "budget_exceeded")["earliest_start"] == at(APRIL)
    expect(bank.ask("first"), 200)
    bank.release("first")
    assert bank.used() == []
    expect(bank.ask("second"), 409, "budget_exceeded")
    clock.go_to(APRIL)
    assert bank.used() == [0]


def test_a_retry_that_the_budget_cannot_pay_for_does_not_run(lab, clock):
    dag = Driven(lab, cpu_task("a", 6 * HOUR, retry={"max_retries": 1}), tenant="lab")
    dag.report("a", "started")
    clock.go_to(5 * HOUR)
    dag.report("a", "failed")
    assert (dag.states(), left(lab)) == ({"a": "waiting"}, 5)


def test_a_new_period_lets_a_request_behind_the_head_start(berth, clock):
    berth.node("n", cpu=4)
    tenant(berth, "lab", budgets={"default": {"cpu": 2}})
    berth.reserve({"cpu": 2})
    filler = berth.reserve({"cpu": 2})
    queue(berth, 4, priority=1)
    first, second = (queue(berth, 2, tenant="lab", duration="1h") for _ in range(2))
    berth.release(filler)
    clock.go_to(DAY)
    assert states(berth, first, second) == ["expired", "queued"]
    clock.go_to(APRIL)
    assert states(berth, second) == ["active"]


def test_an_open_ended_victim_that_predates_a_budget_is_reprieved_whole(berth):
    berth.node("a", cpu=1)
    expect(berth.put("/v1/tenants/lab", json={}), 201)
    victim = berth.reserve({"cpu": 1}, preemptible=True, tenant="lab")
    expect(berth.put("/v1/tenants/lab", json={"budgets": {"default": {"cpu": 10}}}), 200)
    berth.release(berth.reserve({"cpu": 1}, start=at(150), duration=10, when_full="preempt"))
    assert berth.now(victim)["preempt_at"] is None
