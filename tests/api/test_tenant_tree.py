"""Departments and teams: limits that bind from above, and quotas for each user."""

from tests.banks import Bank
from tests.dags import cpu_task
from tests.harness import at, expect


def tenant(berth, name, status=201, /, **limits):
    return expect(berth.put(f"/v1/tenants/{name}", json=limits), status)


def cpu(amount):
    return {"default": {"cpu": amount}}


def test_an_ancestors_quota_binds_the_sum_beneath_it_by_every_way_in(berth):
    berth.node("n1", cpu=64, memory="64Gi")
    tenant(berth, "physics", quotas=cpu(4))
    tenant(berth, "optics", parent="physics")
    tenant(berth, "lasers", parent="optics", quotas=cpu(3))
    tenant(berth, "plasma", parent="physics")
    berth.reserve({"cpu": 3}, tenant="lasers")
    small = berth.reserve({"cpu": 1}, tenant="plasma", duration=60)
    berth.reserve({"cpu": 1}, tenant="physics", start=at(60))
    berth.restart()
    assert berth.refusal("quota_exceeded", {"cpu": 1}, tenant="lasers")["tenant"] == "lasers"
    batch = berth.post(
        "/v1/reservations/batch", json={"requests": [{"resources": {"cpu": 1}, "tenant": "plasma"}]}
    )
    refusals = [
        berth.refusal("quota_exceeded", {"cpu": 1}, tenant="plasma"),
        expect(batch, 200)["results"][0]["problem"],
        expect(berth.patch(f"/v1/reservations/{small['id']}", json={"duration": 90}), 409),
        expect(berth.patch(f"/v1/reservations/{small['id']}", json={"resources": {"cpu": 2}}), 409),
        expect(berth.post("/v1/dags", json={"tasks": [cpu_task("a", 10)], "tenant": "plasma"}), 409),
    ]
    bank = Bank(berth)
    bank.create(tenant="plasma", block={"cpu": 1}, slice={"cpu": 0.5})
    refusals.append(expect(bank.ask("one"), 409))
    assert {(refusal["code"], refusal["tenant"]) for refusal in refusals} == {("quota_exceeded", "physics")}
    assert berth.read("tenants/physics")["in_use"] == cpu(4)


def test_a_tenant_that_moves_takes_what_it_holds_along(berth):
    berth.node("n1", cpu=64)
    for department in ("physics", "biology"):
        tenant(berth, department, quotas=cpu(4))
    tenant(berth, "imaging", parent="physics")
    berth.reserve({"cpu": 4}, tenant="imaging")
    waiting = expect(berth.ask({"cpu": 4}, tenant="physics", when_full="queue"), 202)
    assert tenant(berth, "imaging", 200, weight=2)["parent"] == "physics"
    tenant(berth, "imaging", 200, parent="biology")
    assert berth.now(waiting)["state"] == "active"
    berth.refusal("quota_exceeded", {"cpu": 1}, tenant="biology")
    assert tenant(berth, "imaging", 200, parent=None)["parent"] is None
    berth.reserve({"cpu": 4}, tenant="biology")


def test_the_tree_has_no_cycles_no_orphans_and_eight_levels(berth):
    for level in range(8):
        tenant(berth, f"t{level}", parent=f"t{level - 1}" if level else None)
    tenant(berth, "top")
    for name, parent, words in [
        ("t8", "t7", "8 deep"),
        ("t0", "top", "8 deep"),
        ("t0", "t5", "cycle"),
        ("new", "new", "cycle"),
        ("new", "topp", "did you mean 'top'"),
        ("default", "top", "no limits"),
    ]:
        assert words in tenant(berth, name, 422, parent=parent)["detail"]
    expect(berth.delete("/v1/tenants/t6"), 409, "in_use")
    expect(berth.delete("/v1/tenants/t7"), 200)
    expect(berth.delete("/v1/tenants/t6"), 200)
    tenant(berth, "t0", 200, parent="top")


def test_priority_and_borrowing_are_bound_from_above(berth):
    berth.node("n1", cpu=64)
    tenant(berth, "physics", max_priority=5, quotas=cpu(2))
    assert "over 5" in tenant(berth, "optics", parent="physics", max_priority=9)["warnings"][0]
    assert expect(berth.ask({"cpu": 1}, tenant="optics", priority=6), 403)["tenant"] == "physics"
    berth.reserve({"cpu": 1}, tenant="optics", priority=5)
    berth.reserve({"cpu": 8}, tenant="optics", preemptible=True)
    physics = berth.read("tenants/physics")
    assert (physics["in_use"], physics["borrowed"]) == (cpu(9), cpu(8))
    assert tenant(berth, "physics", 200, **physics | {"may_borrow": False})["borrowed"] == {"default": {}}
    berth.refusal("quota_exceeded", {"cpu": 1}, tenant="optics", preemptible=True)


def test_each_user_has_a_quota_across_the_teams_beneath(berth):
    berth.node("n1", gpu=8, gpu_memory="40Gi")
    tenant(berth, "physics", user_quotas={"default": {"gpu": 1}})
    tenant(berth, "optics", parent="physics")
    berth.reserve({"gpu": 0.75}, tenant="physics", user="ada")
    refusal = berth.refusal("quota_exceeded", {"gpu_memory": "20Gi"}, tenant="optics", user="ada")
    assert (refusal["tenant"], refusal["user"], refusal["above_limit"]) == ("physics", "ada", False)
    berth.reserve({"gpu_memory": "10Gi"}, tenant="optics", user="ada")
    berth.reserve({"gpu": 1}, tenant="optics", user="grace")
    berth.reserve({"gpu": 2}, tenant="optics")
    berth.reserve({"gpu": 2}, tenant="optics", user="ada", preemptible=True)


def test_a_department_gains_no_turns_by_having_more_teams(berth):
    berth.node("n1", cpu=4)
    tenant(berth, "large")
    tenant(berth, "small")
    for team in "abc":
        tenant(berth, team, parent="large")
    slots = [berth.reserve({"cpu": 1}) for _ in range(4)]
    teams = ["a", "a", "b", "c", "small", "small", "small"]
    waiting = [expect(berth.ask({"cpu": 1}, tenant=team, when_full="queue"), 202) for team in teams]
    for slot in slots:
        berth.release(slot)
    started = [one["tenant"] for one in waiting if berth.now(one)["state"] == "active"]
    assert started == ["a", "b", "small", "small"]


def test_a_limit_that_would_not_bind_is_accepted_with_a_warning(berth):
    berth.node("n1", cpu=4, gpu=1, **{"amd.com/gpu": 2})
    assert tenant(berth, "plain", quotas=cpu(2))["warnings"] == []
    assert "did you mean 'gpu'" in tenant(berth, "typo", budgets={"default": {"gpus": 5}})["warnings"][0]
    assert "'amd.com/gpu'" in tenant(berth, "partial", user_quotas={"default": {"gpu": 1}})["warnings"][0]
    assert (
        tenant(berth, "lost", 422, budgets={"defualt": {"gpu": 5}})["errors"][0]["loc"] == "budgets.defualt"
    )
