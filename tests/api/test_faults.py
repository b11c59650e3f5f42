"""Faults that users of other admission systems have met, and the result that Berth gives."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import at, expect


def where(reservation):
    return [(placement["node"], *placement["gpu_indexes"]) for placement in reservation["placements"]]


def race(servers, clients, body):
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda n: servers[n % len(servers)].ask(**body), range(clients)))


@pytest.mark.parametrize(
    "body",
    [
        {"resources": {"gpu": 2**62}, "count": 4},
        {"resources": {"gpu": 4}, "count": 2**62},
        {"groups": [{"resources": {"gpu": 2**63 - 1}}, {"resources": {"gpu": 2**63 - 1}}]},
        {"resources": {"widgets": 2**53}, "count": 2048},
    ],
)
def test_a_sum_never_wraps(berth, body):
    berth.node("n1", gpu=4, widgets=2**53)
    assert berth.ask(**body).status_code in (409, 422)
    berth.reserve({"gpu": 4, "widgets": 2**53})


def test_shares_never_pool_across_cards(berth):
    berth.node("n1", gpu=8)
    berth.node("n2", gpu=8)
    assert len({where(berth.reserve({"gpu": 0.6}))[0] for _ in range(16)}) == 16
    berth.refusal("insufficient_capacity", {"gpu": 0.6})


def test_a_burst_of_shares_fills_each_card_twice(berth):
    berth.node("n1", gpu=8)
    responses = race([berth], 20, {"resources": {"gpu": 0.5}})
    assert Counter(response.status_code for response in responses) == {201: 16, 409: 4}
    assert set(Counter(where(r.json())[0] for r in responses if r.status_code == 201).values()) == {2}


@pytest.mark.parametrize("replicas", [1, 3])
def test_room_for_ten_gives_ten_winners(launch, replicas):
    servers = [launch() for _ in range(replicas)]
    servers[0].node("n1", cpu=10)
    responses = race(servers, 64, {"resources": {"cpu": 1}})
    assert Counter(response.status_code for response in responses) == {201: 10, 409: 54}


def test_a_cards_memory_is_not_overbooked(berth):
    berth.node("n1", gpu=1, gpu_memory="46068Mi")
    assert [berth.ask({"gpu_memory": "2000Mi"}).status_code for _ in range(24)] == [201] * 23 + [409]


def test_thirds_of_a_card_fit_exactly(berth):
    berth.node("n1", gpu=1, gpu_memory="24Gi")
    for _ in range(3):
        berth.reserve({"gpu_memory": "8Gi"})
    assert berth.read("nodes/n1")["gpu_free"] == [0]


def test_capacity_is_free_at_the_end_of_a_window(berth):
    berth.node("n1", cpu=1)
    berth.reserve({"cpu": 1}, duration=10)
    assert berth.refusal("insufficient_capacity", {"cpu": 1}, start=at(9), end=at(19))[
        "earliest_start"
    ] == at(10)
    berth.reserve({"cpu": 1}, start=at(10), end=at(20))


def test_at_a_hand_over_the_end_comes_before_the_start(berth, clock):
    berth.node("n1", cpu=1)
    second = berth.reserve({"cpu": 1}, start=at(10), duration=10)
    first = berth.reserve({"cpu": 1}, duration=10)
    cursor = berth.read("events")["next"]
    clock.go_to(10)
    events = [(event["type"], event["subject"]) for event in berth.read("events", cursor=cursor)["items"]]
    assert events == [("reservation.expired", first["id"]), ("reservation.activated", second["id"])]


def test_an_extension_never_moves_running_work(berth):
    berth.node("n1", cpu=1)
    running = berth.reserve({"cpu": 1}, duration=10)
    berth.reserve({"cpu": 1}, start=at(10), duration=10)
    berth.node("n2", cpu=1)
    expect(
        berth.patch(f"/v1/reservations/{running['id']}", json={"end": at(15)}), 409, "insufficient_capacity"
    )
    assert berth.now(running) == running


def test_a_shrunk_node_lets_its_tenants_shrink(berth):
    berth.node("n1", cpu=8, memory="8Gi")
    path = f"/v1/reservations/{berth.reserve({'cpu': 8})['id']}"
    assert berth.node("n1", cpu=4, memory="8Gi")["overcommitted"]
    expect(berth.patch(path, json={"resources": {"cpu": 6}}), 200)
    expect(berth.patch(path, json={"resources": {"cpu": 7}}), 409)
    berth.refusal("insufficient_capacity", {"cpu": 1})
    berth.reserve({"memory": "1Gi"})
    expect(berth.delete(path), 200)
    assert not berth.read("nodes/n1")["overcommitted"]


def test_a_refused_gang_leaves_nothing_behind(berth):
    berth.node("n1", cpu=8)
    berth.refusal("unsatisfiable", groups=[{"resources": {"cpu": 4}}, {"resources": {"cpu": 5}}])
    assert berth.read("nodes/n1")["free"] == {"cpu": 8}
    berth.reserve(groups=[{"resources": {"cpu": 4}}, {"resources": {"cpu": 4}}])


def test_a_late_release_leaves_the_next_hold_alone(berth, clock):
    berth.node("n1", cpu=1)
    first = berth.reserve({"cpu": 1}, duration=10)
    clock.go_to(11)
    second = berth.reserve({"cpu": 1})
    clock.go_to(12)
    assert berth.release(first)["state"] == "expired"
    assert berth.now(second)["state"] == "active"
    assert berth.read("nodes/n1")["free"] == {"cpu": 0}


def test_a_lost_reply_books_once_even_across_a_restart(berth):
    def send(key):
        return berth.post(
            "/v1/reservations", json={"resources": {"cpu": 1}}, headers={"Idempotency-Key": key}
        )

    berth.node("n1", cpu=8)
    first, again = send("K"), send('"K"')
    berth.restart()
    after = send("K")
    assert expect(first, 201) == expect(again, 201) == expect(after, 201)
    assert [r.headers.get("Idempotency-Replayed") for r in (first, again, after)] == [None, "true", "true"]
    assert berth.read("nodes/n1")["free"] == {"cpu": 7}


def test_holds_still_count_when_a_quota_is_removed_and_lowered(berth):
    def set_quota(**limits):
        berth.put("/v1/tenants/team", json={"quotas": {"default": limits}}).raise_for_status()

    berth.node("n1", cpu=16)
    set_quota(cpu=4)
    first = berth.reserve({"cpu": 4}, tenant="team")
    set_quota()
    berth.reserve({"cpu": 2}, tenant="team")
    set_quota(cpu=3)
    berth.refusal("quota_exceeded", {"cpu": 1}, tenant="team")
    berth.release(first)
    berth.refusal("quota_exceeded", {"cpu": 2}, tenant="team")
    berth.reserve({"cpu": 1}, tenant="team")


def test_nobody_is_evicted_when_it_would_not_help(berth):
    for name in ("n1", "n2", "n3", "n4"):
        berth.node(name, gpu=8)
        berth.reserve({"gpu": 6}, nodes=[name])
        berth.reserve({"gpu": 2}, nodes=[name], preemptible=True)
    berth.refusal("insufficient_capacity", {"gpu": 8}, when_full="preempt")
    assert len(berth.read("reservations", state="active")["items"]) == 8


def test_small_work_does_not_starve_a_large_booking(berth):
    berth.node("n1", cpu=4)
    berth.reserve({"cpu": 2}, duration=10)
    large = berth.reserve({"cpu": 4}, duration=10, when_full="later")
    assert (large["start"], large["end"]) == (at(10), at(20))
    assert berth.reserve({"cpu": 2}, duration=5, when_full="later")["start"] == at(0)
    assert berth.reserve({"cpu": 2}, duration=15, when_full="later")["start"] == at(20)


def test_all_cards_of_a_node_are_taken_without_a_search(berth):
    nodes = [{"name": f"n{number:04}", "capacity": {"gpu": 8}} for number in range(1000)]
    expect(berth.post("/v1/nodes", json={"nodes": nodes}), 200)
    assert where(berth.reserve({"gpu": 8})) == [("n0000", *range(8))]
    assert len(set(where(berth.reserve({"gpu": 8}, count=999)))) == 999
    assert berth.refusal("insufficient_capacity", {"gpu": 8})["reasons"] == [{"reason": "gpu", "nodes": 1000}]
