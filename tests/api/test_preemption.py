"""Who is evicted, and when."""

from app.engine import searches
from app.service.reservations import flexible, search
from tests.harness import at, expect
from tests.queues import DAY, events, queue, states, tenant
from tests.waiting import eventually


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


def test_a_borrowers_queued_request_does_not_keep_the_owner_out(berth):
    tenant(berth, "borrower", quotas={"default": {"cpu": 0}})
    berth.node("n1", cpu=4)
    borrowed = berth.reserve({"cpu": 4}, tenant="borrower", preemptible=True, duration=100)
    queue(berth, 4, tenant="borrower", preemptible=True, duration=100)
    owner = berth.reserve({"cpu": 4}, when_full="preempt", duration=500)
    assert [victim["id"] for victim in owner["evicts"]] == [borrowed["id"]]


def test_a_victim_keeps_its_room_until_it_is_needed(berth, clock):
    berth.node("n1", cpu=4)
    victim = berth.reserve({"cpu": 4}, preemptible=True)
    body = {"resources": {"cpu": 4}, "when_full": "preempt", "start": at(7 * DAY), "duration": 60}
    assert len(expect(berth.post("/v1/reservations?dry_run=true", json=body), 200)["evicts"]) == 1
    assert berth.now(victim)["preempt_at"] is None
    evicting = berth.reserve(**body)
    berth.restart()
    path = f"/v1/reservations/{victim['id']}"
    renewed = expect(berth.post(f"{path}/renew"), 200)
    assert (renewed["state"], renewed["preempt_at"]) == ("active", at(7 * DAY))
    expect(berth.patch(path, json={"resources": {"cpu": 5}}), 409, "invalid_state")
    expect(berth.patch(path, json={"resources": {"cpu": 3}}), 200)
    clock.go_to(7 * DAY - 1)
    assert states(berth, victim, evicting) == ["active", "scheduled"]
    clock.go_to(7 * DAY)
    assert states(berth, victim, evicting) == ["preempted", "active"]
    assert "reservation.preempting" in events(berth, victim)


def test_a_victim_gets_its_window_back_if_the_evicting_booking_goes(berth, clock):
    berth.node("n1", cpu=4)
    victim = berth.reserve({"cpu": 4}, preemptible=True, duration=100)
    berth.release(berth.reserve({"cpu": 4}, when_full="preempt", start=at(50), duration=10))
    clock.go_to(60)
    restored = berth.now(victim)
    assert (restored["state"], restored["preempt_at"], restored["end"]) == ("active", None, at(100))
    berth.refusal("insufficient_capacity", {"cpu": 1}, duration=1)


def test_grace_puts_the_evicting_booking_off_until_its_victims_leave(berth, clock):
    berth.node("n1", cpu=4)
    expect(berth.ask({"cpu": 4}, preemptible=True, grace=60), 422, "invalid_request")
    expect(berth.put("/v1/pools/default", json={"max_grace": 60}), 200)
    victim = berth.reserve({"cpu": 4}, preemptible=True, grace=60)
    evicting = berth.reserve({"cpu": 4}, when_full="preempt", duration=100)
    assert (evicting["state"], evicting["start"], evicting["end"]) == ("scheduled", at(60), at(160))
    assert berth.now(victim)["preempt_at"] == at(60)
    clock.go_to(20)
    berth.release(victim)
    begun = berth.now(evicting)
    assert (begun["state"], begun["start"], begun["end"]) == ("active", at(20), at(120))


def test_a_booking_that_grace_puts_off_keeps_the_end_that_it_named(berth):
    berth.node("n1", cpu=4)
    expect(berth.put("/v1/pools/default", json={"max_grace": 60}), 200)
    berth.reserve({"cpu": 4}, preemptible=True, grace=60)
    berth.refusal("insufficient_capacity", {"cpu": 4}, when_full="preempt", end=at(50))
    evicting = berth.reserve({"cpu": 4}, when_full="preempt", end=at(100))
    assert (evicting["start"], evicting["end"]) == (at(60), at(100))


def test_with_auto_preempt_firm_work_evicts_and_is_served_first(berth):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n1", cpu=4)
    borrowed = berth.reserve({"cpu": 4}, preemptible=True, duration=100)
    firm = berth.reserve({"cpu": 4}, duration=100)
    assert states(berth, borrowed) == ["preempted"]
    soft, hard = queue(berth, 4, preemptible=True, duration=10), queue(berth, 4, duration=10)
    berth.release(firm)
    assert states(berth, soft, hard) == ["queued", "active"]


def test_a_queued_evictor_of_a_resource_that_has_left_the_pool_troubles_nobody(berth):
    berth.node("a", cpu=1)
    berth.node("b", cpu=1, fpga=1)
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.reserve({"cpu": 1, "fpga": 1})
    berth.reserve({"cpu": 1}, preemptible=True)
    waiting = expect(berth.ask({"cpu": 1, "fpga": 1}, when_full="queue", min_count=1, count=2), 202)
    expect(berth.delete("/v1/nodes/b?force=true"), 200)
    berth.restart()
    assert berth.now(waiting)["state"] == "queued"


def test_a_victim_that_begins_during_the_search_still_has_its_grace(berth, clock, monkeypatch):
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True}), 200)
    berth.node("n1", cpu=4)
    running = berth.reserve({"cpu": 4}, duration=10)
    blocker = berth.reserve({"cpu": 4}, start=at(50), duration=10)
    victim = berth.reserve({"cpu": 4}, start=at(10), duration=40, preemptible=True, grace=20)
    gang, start = queue(berth, 2, count=2, duration=100), flexible.Options._start
    berth.release(running)

    def slowly(*arguments):
        if (found := start(*arguments)).victims:
            clock.go_to(10)
        return found

    monkeypatch.setattr(searches, "ON_WRITER", 1)
    monkeypatch.setattr(flexible.Options, "_start", slowly)
    berth.release(blocker)
    assert (eventually(lambda: berth.now(gang)["start"]), berth.now(victim)["preempt_at"]) == (at(30), at(30))


def test_nobody_is_evicted_for_a_request_whose_end_the_grace_has_come_to_outlast(berth, clock, monkeypatch):
    berth.node("n1", cpu=4)
    victim, evict = berth.reserve({"cpu": 4}, preemptible=True, grace=20), search.evict

    def slowly(*arguments):
        if (found := evict(*arguments)).victims:
            clock.go_to(5)
        return found

    monkeypatch.setattr(searches, "ON_WRITER", 1)
    monkeypatch.setattr(search, "evict", slowly)
    berth.refusal("insufficient_capacity", {"cpu": 2}, count=2, when_full="preempt", end=at(22))
    assert berth.now(victim) == victim


def test_a_victim_that_moves_during_the_search_is_left_alone(berth, monkeypatch):
    berth.node("n1", cpu=4)
    victim, evict = berth.reserve({"cpu": 4}, start=at(10), duration=50, preemptible=True), search.evict

    def slowly(*arguments):
        if (found := evict(*arguments)).victims:
            berth.node("n2", cpu=4)
            for state in ("draining", "ready"):
                expect(berth.patch("/v1/nodes/n1", json={"state": state}), 200)
        return found

    monkeypatch.setattr(searches, "ON_WRITER", 1)
    monkeypatch.setattr(search, "evict", slowly)
    berth.reserve({"cpu": 2}, count=2, when_full="preempt", duration=100)
    moved = berth.now(victim)
    assert (moved["state"], moved["preempt_at"]) == ("scheduled", None)
    assert moved["placements"][0]["node"] == "n2"


def test_a_victim_that_has_no_nodes_any_more_is_reprieved(berth):
    berth.node("n1", cpu=4)
    victim = berth.reserve({"cpu": 4}, start=at(20), duration=50, preemptible=True)
    firm = berth.reserve({"cpu": 4}, start=at(10), duration=100, when_full="preempt")
    shrunk = expect(berth.patch(f"/v1/reservations/{victim['id']}", json={"duration": 40}), 200)
    assert (shrunk["preempt_at"], shrunk["placements"]) == (at(10), [])
    berth.release(firm)
    back = berth.now(victim)
    assert (back["preempt_at"], back["degraded"], back["end"]) == (None, False, at(60))
    assert back["placements"][0]["node"] == "n1"


def test_a_victim_may_shrink_to_begin_after_its_eviction(berth):
    berth.node("a", cpu=2)
    victim = berth.reserve({"cpu": 2}, start=at(100), duration=100, preemptible=True)
    berth.reserve({"cpu": 2}, start=at(150), duration=10, when_full="preempt")
    change = {"start": at(170), "end": at(200), "resources": {"cpu": 1}}
    smaller = expect(berth.patch(f"/v1/reservations/{victim['id']}", json=change), 200)
    assert (smaller["start"], smaller["preempt_at"], smaller["degraded"]) == (at(170), None, False)


def test_an_evictor_that_evicts_again_to_move_still_lists_its_first_victims(berth):
    later = {"start": at(100), "duration": 100}
    victims = {}
    for name in "abc":
        berth.node(name, cpu=1)
        victims[name] = berth.reserve({"cpu": 1}, nodes=[name], preemptible=True, **later)["id"]
    evictor = berth.reserve({"cpu": 1}, count=2, when_full="preempt", **later)
    expect(berth.patch(f"/v1/nodes/{evictor['placements'][0]['node']}", json={"state": "draining"}), 200)
    assert sorted(one["id"] for one in berth.now(evictor)["evicts"]) == sorted(victims.values())
