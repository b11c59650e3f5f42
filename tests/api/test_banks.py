"""Slice banks: cutting, growing, shrinking, leases and changes of terms."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.banks import FIVE_SLICES, Bank
from tests.harness import GI, at, expect


def test_a_block_is_cut_by_what_was_granted(berth):
    expect(berth.put("/v1/pools/coarse", json={"quantum": {"memory": "15Gi"}}), 201)
    berth.node("n1", memory="64Gi", cpu=8)
    berth.node("n2", memory="64Gi", pool="coarse")
    assert Bank(berth, "plain").create()["slices_total"] == 5
    (block,) = Bank(berth, "rounded").create(pool="coarse")["blocks"]
    assert (block["granted"], block["slices"], block["node"]) == ({"memory": 15 * GI}, 38, "n2")
    assert (
        Bank(berth, "wide").create(block={"memory": "30Gi"}, slice={"memory": "300Mi"})["slices_total"] == 102
    )
    by_cpu = Bank(berth, "least").create(
        block={"memory": "2Gi", "cpu": 3}, slice={"memory": "400Mi", "cpu": 1}
    )
    assert by_cpu["slices_total"] == 3


def test_slices_of_cards_never_span_two(berth):
    berth.node("n1", gpu=2)
    bank = Bank(berth)
    assert bank.create(block={"gpu": 2}, slice={"gpu": 0.4})["slices_total"] == 4
    assert [bank.take(holder)["gpu_indexes"] for holder in "abcd"] == [[0], [0], [1], [1]]


def test_it_grows_below_spare_and_shrinks_only_strictly_above(berth):
    berth.node("n1", memory="16Gi")
    bank = Bank(berth)
    bank.create(spare=3)
    bank.take("a"), bank.take("b")
    assert bank.used() == [2]
    bank.take("c")
    assert bank.used() == [3, 0]
    bank.release("c")
    assert bank.used() == [2, 0]
    bank.release("b")
    assert bank.used() == [1]
    bank.release("a")
    assert bank.used() == [0]
    assert berth.read("nodes/n1")["free"]["memory"] == 14 * GI


def test_a_holder_gets_one_slice_in_the_fullest_block_and_keeps_it_over_a_restart(berth):
    berth.node("n1", memory="16Gi")
    bank = Bank(berth)
    bank.create()
    taken = {holder: bank.take(holder) for holder in "abcdefgh"}
    assert [taken[holder]["index"] for holder in "abcdefgh"] == [0, 1, 2, 3, 4, 0, 1, 2]
    for holder in "abcg":
        assert bank.release(holder)["released"]
    assert not bank.release("a")["released"]
    bank.release("d")
    before = bank.read()
    berth.restart()
    assert bank.read() == before
    newcomer = bank.take("i")
    assert (newcomer["block"], newcomer["index"]) == (taken["f"]["block"], 1)
    assert expect(bank.ask("e"), 200) == taken["e"] == berth.read("slice-banks/drivers/slices/e")
    page = berth.read("slice-banks/drivers/slices", limit=3)
    rest = berth.read("slice-banks/drivers/slices", cursor=page["next"])
    assert [item["holder"] for item in page["items"] + rest["items"]] == list("efhi")
    expect(berth.get("/v1/slice-banks/drivers/slices/a"), 404, "not_found")


def test_terms_are_read_as_documented(berth):
    berth.node("n1", memory="64Gi")
    bank = Bank(berth)
    assert bank.create()["spare"] == 2
    for given, meant in [(0, 2), (-3, 2), (None, 2), (0.5, 2), (1, 1), ("7", 7)]:
        assert expect(bank.put(spare=given), 200)["spare"] == meant
    for terms, loc in [
        *(({"spare": spare}, "spare") for spare in ("many", "", "nan", 2.5, True, [3], 10_001)),
        ({"slice": {"memory": "3Gi"}}, "block.memory"),
        ({"slice": {"cpu": 1}}, "block.cpu"),
        ({"slice": {"memory": 0}}, "slice"),
    ]:
        assert expect(bank.put(**terms), 422, "invalid_request")["errors"][0]["loc"] == loc
    expect(bank.put(pool="nowhere"), 404, "not_found")
    held, reply = bank.take("a", ttl=60), bank.read()
    assert expect(berth.put(bank.path, json=reply), 200) == reply
    assert expect(berth.put(f"{bank.path}/slices/a", json=held), 200) == held


def test_a_bank_that_cannot_grow_says_why_and_grows_when_capacity_frees(berth):
    berth.node("n1", memory="4Gi")
    bank = Bank(berth)
    expect(bank.put(block={"memory": "5Gi"}), 409, "unsatisfiable")
    expect(berth.get(bank.path), 404, "not_found")
    first, second = berth.reserve({"memory": "2Gi"}), berth.reserve({"memory": "2Gi"}, duration=60)
    stalled = bank.create()
    assert (stalled["blocks"], stalled["cannot_grow"]["earliest_start"]) == ([], at(60))
    berth.clock.go_to(60)
    assert berth.now(second)["state"] == "expired"
    assert bank.read()["cannot_grow"] is None
    for holder in "abcde":
        bank.take(holder)
    refusal = expect(bank.ask("f"), 409, "insufficient_capacity")
    assert refusal["reasons"] == bank.read()["cannot_grow"]["reasons"] == [{"reason": "memory", "nodes": 1}]
    berth.release(first)
    assert bank.used() == [5, 0]
    assert [kind for kind, _ in bank.events("bank")] == ["created", *["stalled", "recovered"] * 2]


def test_a_slice_expires_unless_renewed_and_downtime_does_not_count(berth):
    berth.node("n1", memory="16Gi")
    bank = Bank(berth)
    bank.create()
    assert bank.take("a", ttl="1m")["expires_at"] == at(60)
    assert expect(berth.put(f"{bank.path}/slices/b?ttl=60"), 201)["ttl"] == 60
    bank.take("c", ttl=60)
    berth.clock.go_to(50)
    assert expect(bank.ask("a"), 200)["expires_at"] == at(110)
    assert expect(bank.ask("c", ttl=None), 200)["expires_at"] is None
    berth.clock.go_to(60)
    assert bank.holders() == ["a", "c"]
    berth.restart(seconds_later=1000)
    berth.clock.go_to(1109)
    assert bank.holders() == ["a", "c"]
    berth.clock.go_to(1110)
    assert bank.holders() == ["c"]
    assert bank.events("slice")[3:] == [("expired", "drivers/b"), ("expired", "drivers/a")]


def test_no_change_takes_a_slice_in_use(berth):
    expect(berth.put("/v1/pools/other", json={}), 201)
    berth.node("n1", memory="16Gi")
    berth.node("n2", memory="16Gi", pool="other")
    bank = Bank(berth)
    bank.create(spare=6)
    held = bank.take("a")
    block = f"/v1/reservations/{held['block']}"
    for response in (
        bank.put(slice={"memory": "1Gi"}),
        bank.put(pool="other"),
        berth.delete(bank.path),
        berth.delete(block),
        berth.patch(block, json={"duration": 5}),
    ):
        expect(response, 409, "in_use")
    changed = expect(bank.put(block={"memory": "4Gi"}), 200)
    assert [(b["state"], b["slices"]) for b in changed["blocks"]] == [("draining", 1), ("ready", 10)]
    assert expect(bank.ask("a"), 200) == held
    bank.release("a")
    assert bank.used() == [0]
    moved = expect(bank.put(pool="other", slice={"memory": "1Gi"}), 200)
    assert [(b["node"], b["slices"]) for b in moved["blocks"]] == [("n2", 2)]
    expect(berth.delete(bank.path), 200)
    assert berth.read("reservations", state="active")["items"] == berth.read("slice-banks")["items"] == []


def test_a_dry_run_changes_nothing(berth):
    berth.node("n1", memory="16Gi")
    bank = Bank(berth)
    preview = expect(berth.put(f"{bank.path}?dry_run=true", json=FIVE_SLICES), 200)
    assert [(block["reservation"], block["slices"]) for block in preview["blocks"]] == [(None, 5)]
    assert berth.read("slice-banks")["items"] == []
    before = bank.create(spare=5)
    assert expect(berth.put(f"{bank.path}/slices/a?dry_run=true"), 200)["node"] == "n1"
    assert bank.read() == before


@pytest.mark.parametrize("replicas", [1, 2])
def test_racing_clients_never_share_a_slice(launch, replicas):
    banks = [Bank(launch()) for _ in range(replicas)]
    banks[0].client.node("n1", memory="20Gi")
    banks[0].create()
    with ThreadPoolExecutor(64) as clients:
        responses = list(clients.map(lambda n: banks[n % replicas].ask(f"job-{n // 2}"), range(128)))
    assert Counter(response.status_code for response in responses) == {201: 50, 200: 50, 409: 28}
    seats = {(s["holder"], s["block"], s["index"]) for s in (r.json() for r in responses if r.is_success)}
    assert len(seats) == len({seat[1:] for seat in seats}) == 50
