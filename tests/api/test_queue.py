"""The queue, quotas and preemption."""

from tests.harness import at, expect


def queue(berth, cpu, **fields):
    return expect(berth.ask({"cpu": cpu}, when_full="queue", **fields), 202)


def states(berth, *reservations):
    return [berth.now(reservation)["state"] for reservation in reservations]


def tenant(berth, name, **limits):
    expect(berth.put(f"/v1/tenants/{name}", json=limits), 201)


def test_the_queue_goes_by_priority_then_fair_share_then_arrival(berth):
    tenant(berth, "heavy", weight=4, max_priority=5)
    tenant(berth, "light")
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 2}, tenant="heavy")
    berth.reserve({"cpu": 1}, tenant="light")
    slot = berth.reserve({"cpu": 1})
    light = queue(berth, 1, tenant="light")
    heavy, heavy_too = queue(berth, 1, tenant="heavy"), queue(berth, 1, tenant="heavy")
    urgent = queue(berth, 1, tenant="heavy", priority=5)
    berth.restart()
    assert [berth.now(r)["position"] for r in (urgent, heavy, heavy_too, light)] == [1, 2, 3, 4]
    assert (light["start"], light["waiting_for"]) == (None, [{"reason": "cpu", "nodes": 1}])
    for following in (urgent, heavy, heavy_too, light):
        assert states(berth, following) == ["queued"]
        berth.release(slot)
        assert states(berth, following) == ["active"]
        slot = following
    expect(berth.ask({"cpu": 1}, tenant="heavy", priority=6), 403, "forbidden")


def test_nothing_later_may_delay_the_head(berth, clock):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 2}, duration=10)
    head = queue(berth, 4, duration=10)
    assert (head["position"], head["estimated_start"]) == (1, at(10))
    refused = berth.refusal("insufficient_capacity", {"cpu": 1}, duration=11)
    assert (refused["earliest_start"], "head of the queue" in refused["detail"]) == (at(20), True)
    assert "queue" not in berth.refusal("insufficient_capacity", {"cpu": 3}, duration=11)["detail"]
    assert berth.reserve({"cpu": 1}, duration=11, when_full="later")["start"] == at(20)
    behind = queue(berth, 1, duration=11)
    assert (behind["waiting_for"][0]["reason"], behind["estimated_start"]) == ("queue", at(20))
    assert berth.reserve({"cpu": 1}, duration=10, when_full="queue")["state"] == "active"
    berth.release(berth.reserve({"cpu": 1}, priority=1))
    assert berth.read("nodes/n1", at=at(15))["free"] == {"cpu": 4}
    clock.go_to(10)
    assert states(berth, head, behind) == ["active", "queued"]


def test_a_head_that_is_outranked_claims_its_next_room(berth):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 2}, duration=10)
    queue(berth, 4, duration=10)
    berth.reserve({"cpu": 1}, duration=30, priority=1)
    berth.refusal("insufficient_capacity", {"cpu": 1}, start=at(30), duration=5)
    berth.reserve({"cpu": 1}, duration=30)


def test_a_head_behind_open_ended_work_is_protected_too(berth):
    berth.node("n1", cpu=4)
    berth.node("n2", cpu=1)
    holder = berth.reserve({"cpu": 3})
    head = queue(berth, 4)
    assert head["estimated_start"] is None
    assert berth.reserve({"cpu": 1})["placements"][0]["node"] == "n2"
    berth.refusal("insufficient_capacity", {"cpu": 1})
    berth.release(head)
    berth.release(berth.reserve({"cpu": 1}))
    head = queue(berth, 4)
    berth.release(holder)
    assert states(berth, head) == ["active"]


def test_backfill_takes_the_shortest_first(berth):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 2}, duration=100)
    blocker = berth.reserve({"cpu": 2}, duration=100)
    waiting = [queue(berth, 4, duration=10), queue(berth, 2, duration=50), queue(berth, 1.5, duration=20)]
    berth.release(blocker)
    assert states(berth, *waiting) == ["queued", "queued", "active"]


def test_a_queued_request_gives_up_at_its_timeout_or_deadline(berth, clock):
    berth.node("n1", cpu=1)
    holder = berth.reserve({"cpu": 1})
    waiting = [queue(berth, 1, queue_timeout=5), queue(berth, 1, duration=10, deadline=at(20))]
    dated = queue(berth, 1, start=at(50), duration=5)
    berth.refusal("unsatisfiable", {"cpu": 2}, when_full="queue")
    clock.go_to(10)
    assert states(berth, *waiting) == ["expired", "queued"]
    clock.go_to(11)
    assert states(berth, *waiting) == ["expired", "expired"]
    berth.release(holder)
    assert (berth.now(dated)["state"], berth.now(dated)["start"]) == ("scheduled", at(50))


def test_a_tenant_at_its_quota_holds_up_nobody(berth):
    tenant(berth, "team", quotas={"default": {"cpu": 2}})
    berth.node("n1", cpu=4)
    own = berth.reserve({"cpu": 2}, tenant="team")
    waiting = queue(berth, 2, tenant="team")
    assert waiting["waiting_for"][0]["reason"] == "quota"
    berth.reserve({"cpu": 2})
    berth.release(own)
    assert states(berth, waiting) == ["active"]


def test_a_quota_holds_at_every_instant_on_what_is_granted(berth):
    berth.put("/v1/pools/default", json={"quantum": {"cpu": 2}})
    tenant(berth, "team", quotas={"default": {"cpu": 4, "gpu": 0.25, "fpga": 0}})
    berth.node("big-card", cpu=64, gpu=1, gpu_memory="80Gi", fpga=1)
    berth.node("a-small-card", cpu=2, gpu=1, gpu_memory="16Gi")
    berth.reserve({"cpu": 3}, tenant="team", start=at(100), duration=100)
    assert berth.refusal("quota_exceeded", {"cpu": 1}, tenant="team", duration=101)["earliest_start"] == at(
        200
    )
    assert berth.reserve({"cpu": 1}, tenant="team", duration=101, when_full="later")["start"] == at(200)
    berth.refusal("quota_exceeded", {"fpga": 1}, tenant="team", when_full="queue")
    berth.refusal("quota_exceeded", {"cpu": 1}, tenant="team", exclusive=True, duration=1)
    assert berth.reserve({"gpu_memory": "16Gi"}, tenant="team")["placements"][0]["node"] == "big-card"
    berth.reserve({"cpu": 32}, tenant="team", preemptible=True)
    berth.put("/v1/tenants/team", json={"quotas": {"default": {"cpu": 33}}, "may_borrow": False})
    berth.refusal("quota_exceeded", {"cpu": 2}, tenant="team", duration=1)


def test_preemption_evicts_the_fewest_and_tells_them_why(berth):
    berth.node("n1", cpu=4)
    berth.node("n2", cpu=4)
    small = [berth.reserve({"cpu": 1}, nodes=["n1"], preemptible=True) for _ in range(4)]
    large = berth.reserve({"cpu": 3}, nodes=["n2"], preemptible=True, priority=5)
    tiny = berth.reserve({"cpu": 1}, nodes=["n2"], preemptible=True)
    body = {"resources": {"cpu": 3}, "when_full": "preempt"}
    expect(berth.post("/v1/reservations?dry_run=true", json=body), 200)
    berth.refusal("insufficient_capacity", **body, preemptible=True)
    assert states(berth, large) == ["active"]
    berth.reserve(**body)
    assert states(berth, large, tiny, *small) == ["preempted"] + ["active"] * 5
    assert "firm request" in berth.now(large)["reason"]
    berth.reserve({"cpu": 2}, when_full="preempt", preemptible=True, priority=1)
    assert states(berth, tiny, *small) == ["active", "active", "active", "preempted", "preempted"]


def test_preemption_frees_a_whole_card_among_many_shares(berth):
    berth.node("n1", gpu=4)
    for count in (5, 4, 2, 5):
        for _ in range(count):
            berth.reserve({"gpu": 1 / count}, preemptible=True)
    berth.reserve({"gpu": 1}, when_full="preempt")
    assert len(berth.read("reservations", state="preempted")["items"]) == 2


def test_one_large_victim_on_the_last_node_is_preferred_to_small_ones_on_all_others(berth):
    for number in range(4):
        berth.node(f"n{number}", cpu=8, gpu=2)
    large = berth.reserve({"cpu": 6, "gpu": 2}, nodes=["n3"], preemptible=True, priority=3)
    small = [
        berth.reserve({"cpu": 2, "gpu": 0.5}, nodes=[f"n{number}"], preemptible=True)
        for number in range(3)
        for _ in range(4)
    ]
    berth.reserve({"cpu": 4, "gpu": 1}, when_full="preempt")
    assert states(berth, large, *small) == ["preempted"] + ["active"] * 12
    berth.reserve({"cpu": 6}, count=2, apart="node", when_full="preempt")
    assert states(berth, *small).count("preempted") == 6


def test_preempting_for_a_shared_resource_evicts_one_large_holder_and_not_many_small(berth):
    expect(berth.put("/v1/pools/default", json={"shared": {"licence": 14}}), 200)
    berth.node("n1", cpu=64)
    holders = [berth.reserve({"cpu": 1, "licence": units}, preemptible=True) for units in [4] + [1] * 10]
    berth.reserve({"cpu": 1, "licence": 4}, when_full="preempt")
    assert states(berth, *holders) == ["preempted"] + ["active"] * 10


def test_a_backlog_that_waits_for_its_quota_hides_no_other_tenants_head(berth):
    tenant(berth, "capped", quotas={"default": {"cpu": 1}})
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 1}, tenant="capped")
    berth.reserve({"cpu": 2}, duration=10)
    for _ in range(20):
        queue(berth, 1, tenant="capped")
    head = queue(berth, 3, duration=10)
    assert head["position"] == 21
    assert berth.refusal("insufficient_capacity", {"cpu": 1}, duration=11)["earliest_start"] == at(20)


def test_a_shortfall_does_not_count_the_heads_claim(berth):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 3})
    queue(berth, 4)
    assert berth.refusal("insufficient_capacity", {"cpu": 2})["closest"]["short"] == {"cpu": 1}
