"""One rule for every kind of work: each scenario runs for each kind, in a pool and inside a parent.

A Slurm job and a Kubernetes Job wait as the reservations that mirror them; tests/slurm and tests/kubernetes
run those against the real schedulers.
"""

import pytest

from tests.harness import at, expect
from tests.matrix.kinds import KINDS, Block, Occurrence, Pod
from tests.queues import queue, states, tenant

DIFFERENCES = {
    "waits": {
        Occurrence: "it has its date or none",
        Pod: "it waits in Kubernetes, unless it is gated",
    },
    "has a priority": {Block: "a bank has its tenant's default priority"},
    "has a length": {Block: "a block lasts while it is needed", Pod: "a pod need not state one"},
    "has a user": {Block: "a bank is the whole tenant's", Pod: "a pod is its namespace's"},
    "books ahead": {Block: "a block is wanted now", Pod: "a pod is bound now"},
    "is placed by Berth": {Pod: "kube-scheduler places it, and asks Berth only which nodes may take it"},
    "goes in a parent": {Block: "a bank grows, which a parent cannot", Pod: "see tests/kubernetes"},
}
"""What a scenario may need, and why some kinds rightly lack it."""


def for_each_kind(*needs, in_parent=True):
    """Nothing is preemptible or limited inside a parent, which has paid for it all."""
    cases = [
        pytest.param(kind, is_inside, id=f"{kind.__name__}{' in a parent' * is_inside}")
        for kind in KINDS
        for is_inside in (False, True)[: 1 + in_parent]
        if not any(kind in DIFFERENCES[need] for need in (*needs, *["goes in a parent"] * is_inside))
    ]
    return pytest.mark.parametrize(("kind", "is_inside"), cases)


@pytest.fixture
def database_url(sqlite_url):
    """What is decided does not depend on the store."""
    return sqlite_url


@pytest.fixture
def lay_out(berth, is_inside):
    """Make nodes of four cores. Returns the fields that book there."""

    def make(*nodes, **policy):
        expect(berth.put("/v1/pools/default", json=policy), 200)
        for name in nodes:
            berth.node(name, cpu=4)
        if not is_inside:
            return {}
        tenants = [one["name"] for one in berth.read("tenants")["items"]]
        return {"within": berth.reserve({"cpu": 4}, count=len(nodes), open_to=tenants)["id"]}

    return make


@for_each_kind("waits")
def test_it_waits_through_a_restart_and_is_not_overtaken(berth, lay_out, kind):
    here = lay_out("a")
    running = [berth.reserve({"cpu": 2}, **here) for _ in range(2)]
    work = kind(berth, 4, **here)
    berth.restart()
    berth.release(running[0])
    assert berth.refusal("insufficient_capacity", {"cpu": 1}, **here)["reasons"][0]["reason"] == "queue"
    later = queue(berth, 1, **here)
    assert (work.read(), later["position"]) == (None, 2)
    berth.release(running[1])
    assert (work.read(), states(berth, later)) == ((at(0), {"a"}), ["queued"])


@for_each_kind()
def test_it_leaves_a_claim_alone(berth, lay_out, kind):
    here = lay_out("a")
    berth.reserve({"cpu": 2}, duration=10, **here)
    queue(berth, 4, **here)
    work = kind(berth, 1, **here)
    assert work.response.status_code == 409 or work.read() is None


@for_each_kind("waits", "has a priority")
@pytest.mark.parametrize("priority", [1, -1])
def test_it_takes_its_turn_by_priority(berth, lay_out, kind, priority):
    here = lay_out("a")
    running = berth.reserve({"cpu": 4}, **here)
    if priority > 0:
        other, work = queue(berth, 4, **here), kind(berth, 4, priority=priority, **here)
    else:
        work, other = kind(berth, 4, priority=priority, **here), queue(berth, 4, **here)
    berth.release(running)
    assert (bool(work.read()), states(berth, other)) == (
        priority > 0,
        ["queued" if priority > 0 else "active"],
    )


@for_each_kind("waits")
@pytest.mark.parametrize("owner", ["idle", "busy"])
def test_it_takes_its_turn_by_share(berth, lay_out, kind, owner):
    tenant(berth, "idle")
    tenant(berth, "busy")
    here = lay_out("a", "b")
    berth.reserve({"cpu": 4}, tenant="busy", **here)
    running = berth.reserve({"cpu": 4}, **here)
    if owner == "idle":
        other, work = queue(berth, 4, tenant="busy", **here), kind(berth, 4, tenant="idle", **here)
    else:
        work, other = kind(berth, 4, tenant="busy", **here), queue(berth, 4, tenant="idle", **here)
    berth.release(running)
    assert bool(work.read()) == (owner == "idle") == (states(berth, other) == ["queued"])


@for_each_kind("waits", "has a length")
@pytest.mark.parametrize("is_smaller", [True, False])
def test_it_takes_its_turn_by_size(berth, lay_out, kind, is_smaller):
    here = lay_out("a", queue={"order": "smallest"})
    running = berth.reserve({"cpu": 4}, **here)
    if is_smaller:
        _, work = queue(berth, 4, duration=50, **here), kind(berth, 4, 10, **here)
    else:
        work, _ = kind(berth, 4, 100, **here), queue(berth, 4, duration=50, **here)
    berth.release(running)
    assert (work.read() == (at(0), {"a"})) == is_smaller


@for_each_kind("is placed by Berth", in_parent=False)
@pytest.mark.parametrize("grace", [0, 20])
@pytest.mark.parametrize("cause", ["auto_preempt", "borrowing"])
def test_it_evicts(berth, clock, lay_out, kind, cause, grace):
    tenant(berth, "other", quotas={"default": {"cpu": 4 if cause == "auto_preempt" else 0}})
    lay_out("a", auto_preempt=cause == "auto_preempt", max_grace=60)
    victim = berth.reserve({"cpu": 4}, tenant="other", preemptible=True, grace=grace)
    work = kind(berth, 4)
    assert berth.now(victim)["preempt_at"] == at(grace)
    clock.go_to(grace)
    assert (work.read(), states(berth, victim)) == ((at(grace), {"a"}), ["preempted"])


@for_each_kind(in_parent=False)
def test_it_evicts_nobody_who_is_within_a_quota(berth, lay_out, kind):
    tenant(berth, "other", quotas={"default": {"cpu": 4}})
    lay_out("a")
    running = berth.reserve({"cpu": 4}, tenant="other", preemptible=True)
    work = kind(berth, 4)
    assert work.response.status_code == 409 or work.read() is None
    assert berth.now(running)["preempt_at"] is None


@for_each_kind("waits", in_parent=False)
@pytest.mark.parametrize("limited", ["team", "department"])
def test_it_waits_for_a_quota(berth, lay_out, kind, limited):
    limits = {limited: {"quotas": {"default": {"cpu": 4}}}}
    tenant(berth, "department", **limits.get("department", {}))
    tenant(berth, "team", parent="department", **limits.get("team", {}))
    lay_out("a", "b")
    running = berth.reserve({"cpu": 1}, tenant="team")
    work = kind(berth, 4, tenant="team")
    assert work.read() is None
    berth.release(berth.reserve({"cpu": 4}))  # it claims nothing meanwhile
    berth.release(running)
    assert work.read()


@for_each_kind("is placed by Berth", in_parent=False)
def test_it_is_refused_what_its_quota_never_allows(berth, lay_out, kind):
    tenant(berth, "team", quotas={"default": {"cpu": 2}})
    lay_out("a")
    assert kind(berth, 4, tenant="team").refusal("quota_exceeded")["tenant"] == "team"


@for_each_kind("has a user", in_parent=False)
def test_it_is_refused_what_its_users_quota_never_allows(berth, lay_out, kind):
    tenant(berth, "team", user_quotas={"default": {"cpu": 2}})
    lay_out("a")
    assert kind(berth, 4, tenant="team", user="ada").refusal("quota_exceeded")["user"] == "ada"


@for_each_kind("has a length", in_parent=False)
def test_it_is_refused_what_its_budget_cannot_pay_for(berth, lay_out, kind):
    tenant(berth, "team", budgets={"default": {"cpu": 1}})
    lay_out("a")
    assert kind(berth, 4, 3_600, tenant="team").refusal("budget_exceeded")["tenant"] == "team"


@for_each_kind("has a length", in_parent=False)
@pytest.mark.usefixtures("is_inside")
def test_it_is_refused_more_than_its_tenants_max_duration(secured, kind):
    tenant(secured, "department", max_duration=60)
    tenant(secured, "team", parent="department")
    secured.node("a", cpu=4)
    team = secured.member("team")
    assert "max_duration" in kind(team, 4, 61).refusal("invalid_request")["detail"]
    assert kind(team, 4, 60).read()


@for_each_kind("waits", "has a user")
def test_it_is_refused_a_place_past_max_queued(berth, lay_out, kind):
    tenant(berth, "team", max_queued=1)
    here = lay_out("a") | {"tenant": "team"}
    berth.reserve({"cpu": 4}, **here)
    assert kind(berth, 4, user="ada", **here).read() is None
    assert kind(berth, 4, user="ada", **here).refusal("quota_exceeded")["user"] == "ada"
    assert kind(berth, 4, user="bob", **here).read() is None


@for_each_kind("books ahead")
def test_it_loses_its_node_before_its_start_and_goes_before_the_queue(berth, lay_out, kind):
    here = lay_out("a", "b")
    work = kind(berth, 4, start=at(100), **here)
    _, (lost,) = work.read()
    (other,) = {"a", "b"} - {lost}
    berth.reserve({"cpu": 4}, nodes=[other], duration=100, **here)
    claimant = queue(berth, 4, nodes=[other], duration=36_000, **here)
    assert claimant["estimated_start"] == at(100)
    expect(berth.patch(f"/v1/nodes/{lost}", json={"state": "draining"}), 200)
    assert work.read() == (at(100), {other})
    assert berth.now(claimant)["estimated_start"] == at(200)


@for_each_kind("is placed by Berth")
def test_it_loses_its_node_after_its_start(berth, lay_out, kind):
    here = lay_out("a", "b")
    work = kind(berth, 4, **here)
    work.begin()
    _, (lost,) = work.read()
    expect(berth.patch(f"/v1/nodes/{lost}", json={"state": "down"}), 200)
    assert work.read() == (at(0), {"a", "b"} - {lost})


@for_each_kind("books ahead", in_parent=False)
def test_it_takes_back_borrowed_room_when_it_has_lost_its_own(berth, lay_out, kind):
    tenant(berth, "other", quotas={"default": {"cpu": 0}})
    lay_out("a", "b")
    work = kind(berth, 4, start=at(100))
    _, (lost,) = work.read()
    borrower = berth.reserve({"cpu": 4}, tenant="other", preemptible=True)
    expect(berth.patch(f"/v1/nodes/{lost}", json={"state": "draining"}), 200)
    assert (work.read(), berth.now(borrower)["preempt_at"]) == ((at(100), {"a", "b"} - {lost}), at(100))


@for_each_kind("is placed by Berth")
def test_it_is_refused_with_its_cause(berth, lay_out, kind, is_inside):
    refusal = kind(berth, 8, **lay_out("a")).refusal("unsatisfiable")
    assert refusal["reasons"] == [{"reason": "cpu", "nodes": 1}]
    assert ("the parent" in refusal["detail"], "add nodes" in refusal["detail"]) == (is_inside, not is_inside)
