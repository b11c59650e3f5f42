"""Preemptible work may pass a quota, and firm work takes that room back."""

import pytest

from tests.harness import expect
from tests.queues import queue, states, tenant


@pytest.fixture
def teams(berth):
    berth.node("n1", cpu=4)
    berth.node("n2", cpu=4)
    for name in ("a", "b"):
        tenant(berth, name, quotas={"default": {"cpu": 4}})


def borrow(berth, cpu, name="a", **fields):
    return berth.reserve({"cpu": cpu}, tenant=name, preemptible=True, **fields)


@pytest.mark.usefixtures("teams")
@pytest.mark.parametrize("when_full", ["reject", "later", "queue"])
def test_a_team_gets_its_quota_back_and_no_more_is_taken(berth, when_full):
    borrowed = [borrow(berth, 1) for _ in range(8)]
    assert len(berth.reserve({"cpu": 4}, tenant="b", when_full=when_full)["evicts"]) == 4
    berth.refusal("insufficient_capacity", {"cpu": 1})
    assert sorted(states(berth, *borrowed)) == ["active"] * 4 + ["preempted"] * 4


@pytest.mark.usefixtures("teams")
def test_work_that_needs_more_than_was_borrowed_evicts_nobody(berth):
    borrowed = [borrow(berth, 1) for _ in range(6)]
    berth.refusal("insufficient_capacity", {"cpu": 1}, count=5)
    assert states(berth, *borrowed) == ["active"] * 6
    assert len(berth.reserve({"cpu": 1}, count=4)["evicts"]) == 2


@pytest.mark.usefixtures("teams")
def test_a_borrower_that_has_notice_counts_as_gone(berth):
    expect(berth.put("/v1/pools/default", json={"max_grace": 60}), 200)
    borrow(berth, 4, grace=60, nodes=["n1"])
    kept = borrow(berth, 4, nodes=["n2"])
    assert berth.reserve({"cpu": 4}, tenant="b", nodes=["n1"])["state"] == "scheduled"
    berth.refusal("insufficient_capacity", {"cpu": 4})
    assert states(berth, kept) == ["active"]


@pytest.mark.usefixtures("teams")
def test_neither_preemptible_work_nor_work_past_its_own_quota_takes_room_back(berth):
    tenant(berth, "small", quotas={"default": {"cpu": 1}})
    borrowed = [borrow(berth, 4), borrow(berth, 4)]
    berth.refusal("insufficient_capacity", {"cpu": 1}, tenant="b", preemptible=True)
    berth.refusal("quota_exceeded", {"cpu": 2}, tenant="small")
    assert states(berth, *borrowed) == ["active"] * 2


@pytest.mark.usefixtures("teams")
def test_a_borrowers_place_in_the_queue_keeps_no_firm_work_out(berth):
    borrow(berth, 4), borrow(berth, 4)
    queue(berth, 4, count=2, tenant="a", preemptible=True)
    assert berth.reserve({"cpu": 4}, tenant="b")["state"] == "active"


@pytest.mark.usefixtures("teams")
def test_work_that_waits_takes_the_room_once_its_holder_becomes_a_borrower(berth):
    running = borrow(berth, 4, nodes=["n1"])
    waiting = queue(berth, 4, tenant="b", nodes=["n1"])
    berth.reserve({"cpu": 1}, tenant="a", nodes=["n2"])
    assert states(berth, running, waiting) == ["preempted", "active"]


def test_passing_a_departments_quota_is_borrowing(berth):
    berth.node("n1", cpu=8)
    tenant(berth, "department", quotas={"default": {"cpu": 4}})
    for name in ("a", "b"):
        tenant(berth, name, parent="department", quotas={"default": {"cpu": 4}})
        borrow(berth, 4, name)
    assert len(berth.reserve({"cpu": 4})["evicts"]) == 1
    berth.refusal("insufficient_capacity", {"cpu": 4})


def test_a_borrow_limit_binds_only_new_preemptible_work(berth):
    berth.node("n1", cpu=16)
    tenant(berth, "department", quotas={"default": {"cpu": 4}}, borrow_limits={"default": {"cpu": 2}})
    tenant(berth, "a", parent="department")
    berth.reserve({"cpu": 2}, tenant="a")
    borrow(berth, 4)
    refusal = berth.refusal("quota_exceeded", {"cpu": 1}, tenant="a", preemptible=True)
    assert (refusal["tenant"], "borrow limit" in refusal["detail"]) == ("department", True)
    firm = berth.reserve({"cpu": 2}, tenant="a")
    waiting = queue(berth, 1, tenant="a", preemptible=True)
    berth.release(firm)
    assert states(berth, waiting) == ["queued"]
    limits = berth.read("tenants/department") | {"borrow_limits": None}
    expect(berth.put("/v1/tenants/department", json=limits), 200)
    assert states(berth, waiting) == ["active"]


@pytest.mark.parametrize("asked", [{"gpu": 0.5}, {"gpu_memory": "8Gi"}])
def test_work_that_waits_for_its_own_gpu_quota_keeps_nobody_off_a_card(berth, asked):
    berth.node("n1", gpu=2, gpu_memory="16Gi")
    tenant(berth, "a", quotas={"default": {"gpu": 1}})
    berth.reserve({"gpu": 1}, tenant="a")
    assert berth.ask(asked, tenant="a", when_full="queue").status_code == 202
    assert berth.reserve({"gpu": 1})["state"] == "active"
