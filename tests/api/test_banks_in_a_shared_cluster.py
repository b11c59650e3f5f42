"""Slice banks among tenants, quotas, a queue, and nodes that fail."""

from app.engine import searches
from tests.banks import Bank
from tests.harness import GI, expect
from tests.queues import tenant
from tests.steps import set_state
from tests.waiting import eventually


def layout(bank):
    return [(block["node"], block["state"], block["slices"]) for block in bank.read()["blocks"]]


def test_a_silent_node_loses_its_slices_and_its_block_goes_when_it_returns(berth):
    berth.node("n1", memory="2Gi", heartbeat_timeout=30)
    bank = Bank(berth)
    bank.create()
    berth.node("n2", memory="8Gi")
    lost = bank.take("a")
    bank.take("b")
    berth.clock.go_to(30)
    assert layout(bank) == [("n1", "lost", 0), ("n2", "ready", 5)]
    assert bank.events("slice")[2:] == [("lost", "drivers/a"), ("lost", "drivers/b")]
    berth.restart()
    assert (bank.read()["slices_total"], bank.holders()) == (5, [])
    assert bank.take("a")["node"] == "n2"
    assert berth.read(f"reservations/{lost['block']}")["degraded"]
    expect(berth.post("/v1/nodes/n1/heartbeat"), 200)
    assert layout(bank) == [("n2", "ready", 5)]
    assert berth.read("nodes/n1")["free"]["memory"] == 2 * GI


def test_a_bank_with_nowhere_else_to_go_starts_again_on_the_node_that_returns(berth):
    berth.node("n1", memory="2Gi")
    bank = Bank(berth)
    bank.create()
    before = bank.take("a")
    set_state(berth, "n1", "down")
    assert expect(bank.ask("a"), 409, "insufficient_capacity")["reasons"] == [{"reason": "state", "nodes": 1}]
    set_state(berth, "n1", "ready")
    assert bank.take("a")["block"] != before["block"]


def test_a_draining_node_keeps_its_holders_and_takes_no_more(berth):
    berth.node("n1", memory="4Gi")
    bank = Bank(berth)
    bank.create(spare=6)
    bank.take("a")
    berth.node("n2", memory="8Gi")
    set_state(berth, "n1", "draining")
    assert layout(bank) == [("n1", "draining", 1), ("n2", "ready", 5), ("n2", "ready", 5)]
    assert bank.take("b")["node"] == "n2"
    set_state(berth, "n1", "ready")
    assert layout(bank) == [("n1", "ready", 5), ("n2", "ready", 5)]
    set_state(berth, "n1", "draining")
    bank.release("a")
    expect(berth.delete("/v1/nodes/n1"), 200)


def test_removing_a_node_by_force_loses_its_slices(berth):
    berth.node("n1", memory="8Gi")
    bank = Bank(berth)
    bank.create(spare=6)
    bank.take("a")
    berth.node("n2", memory="8Gi")
    expect(berth.delete("/v1/nodes/n1"), 409, "in_use")
    expect(berth.delete("/v1/nodes/n1?force=true"), 200)
    assert layout(bank) == [("n2", "ready", 5)] * 2
    assert bank.events("slice")[-1] == ("lost", "drivers/a")


def test_blocks_count_against_the_quota(secured):
    secured.node("n1", memory="64Gi")
    bank = Bank(secured.member("vision"))
    expect(secured.put("/v1/tenants/vision", json={"quotas": {"default": {"memory": "3Gi"}}}), 200)
    expect(bank.put(block={"memory": "4Gi"}), 409, "quota_exceeded")
    bank.create()
    bank.client.refusal("quota_exceeded", {"memory": "2Gi"})
    for holder in "abcde":
        bank.take(holder)
    expect(bank.ask("f"), 409, "quota_exceeded")
    expect(secured.put("/v1/tenants/vision", json={"quotas": {"default": {"memory": "4Gi"}}}), 200)
    assert bank.used() == [5, 0]


def test_growth_does_not_delay_the_head_of_the_queue(berth):
    berth.node("n1", memory="4Gi")
    running = berth.reserve({"memory": "2Gi"}, duration=60)
    head = expect(berth.ask({"memory": "4Gi"}, when_full="queue"), 202)
    bank = Bank(berth)
    assert bank.create()["blocks"] == []
    berth.release(running)
    assert berth.now(head)["state"] == "active"
    berth.release(head)
    assert bank.used() == [0]


def test_a_bank_belongs_to_its_tenant(secured):
    secured.node("n1", memory="64Gi")
    own, viewed = Bank(secured.member("vision")), Bank(secured.member("vision", "viewer"))
    other = Bank(secured.member("speech"))
    absent = expect(other.client.get(other.path), 404, "not_found")
    own.create()
    own.take("a")
    assert viewed.read() == own.read()
    expect(viewed.ask("b"), 403, "forbidden")
    expect(own.put(tenant="speech"), 403, "forbidden")
    for response in (
        other.put(),
        other.ask("a"),
        other.client.delete(other.path),
        other.client.delete(f"{other.path}/slices/a"),
        *(other.client.get(other.path + rest) for rest in ("", "/slices", "/slices/a")),
    ):
        assert expect(response, 404) == absent
    assert other.client.read("slice-banks")["items"] == other.events("slice") == other.events("bank") == []
    assert expect(Bank(secured).put(spare=3), 200)["tenant"] == "vision"
    expect(secured.delete("/v1/tenants/vision"), 409, "in_use")


def test_a_victim_is_reprieved_once_the_bank_no_longer_needs_its_room(berth):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True, "max_grace": 600}), 200)
    berth.node("n", memory="4Gi")
    bank = Bank(berth)
    bank.create(spare=3)
    victim = berth.reserve({"memory": "2Gi"}, preemptible=True, grace=300)
    for holder in "abc":
        bank.take(holder)
    bank.release("a")
    assert berth.now(victim)["preempt_at"] is not None
    bank.release("b")
    assert (berth.now(victim)["preempt_at"], bank.used()) == (None, [1])


def test_a_spent_budget_does_not_bind_blocks_that_no_longer_draw_on_it(berth, clock):
    berth.node("n", cpu=8, memory="16Gi")
    tenant(berth, "lab", budgets={"default": {"cpu": 1}})
    bank = Bank(berth)
    bank.create(tenant="lab", block={"cpu": 1, "memory": "2Gi"})
    bank.take("first")
    clock.go_to(7_200)
    expect(bank.ask("second"), 409, "budget_exceeded")
    expect(bank.put(tenant="lab"), 200)
    bank.take("second")


def test_a_bank_evicts_even_if_the_search_for_victims_is_long(berth, monkeypatch):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n", memory="2Gi")
    victim = berth.reserve({"memory": "2Gi"}, preemptible=True, grace=0)
    monkeypatch.setattr(searches, "ON_WRITER", 1)
    bank = Bank(berth)
    bank.create()
    eventually(lambda: bank.used() == [0])
    assert berth.now(victim)["state"] == "preempted"
