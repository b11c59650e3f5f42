import threading

from tests.harness import GI, at, expect
from tests.steps import nodes_of


def patch(berth, reservation, **change):
    return berth.patch(f"/v1/reservations/{reservation['id']}", json=change)


def test_a_reservation_is_scheduled_then_active_then_expired(berth, clock):
    berth.node("n1", cpu=4, memory="8Gi")
    booked = berth.reserve(
        {"cpu": "500m", "memory": "1 GiB"}, start="2027-03-01T02:00:00+01:00", duration="PT30M"
    )
    assert (booked["state"], booked["start"], booked["end"]) == ("scheduled", at(3600), at(5400))
    assert (
        booked["groups"][0]["resources"] == booked["placements"][0]["granted"] == {"cpu": 0.5, "memory": GI}
    )
    assert berth.read("nodes/n1")["free"]["cpu"] == 4
    assert berth.read("nodes/n1", at=at(3600))["free"]["cpu"] == 3.5
    steps = berth.read("pools/default/availability")["items"]
    assert [(step["start"], step["end"], step["free"]["cpu"]) for step in steps] == [
        (at(0), at(3600), 4),
        (at(3600), at(5400), 3.5),
        (at(5400), None, 4),
    ]
    berth.restart()
    assert berth.now(booked) == booked
    clock.go_to(3600)
    assert berth.now(booked)["state"] == "active"
    clock.go_to(9000)
    assert (berth.now(booked)["state"], berth.now(booked)["finished_at"]) == ("expired", at(5400))


def test_a_refusal_counts_its_causes_and_names_the_closest_node(berth):
    berth.node("small", {"disk": "ssd"}, cpu=4, memory="2Gi")
    berth.node("busy", {"disk": "ssd"}, cpu=4, memory="8Gi")
    berth.node("slow", {"disk": "hdd"}, cpu=4, memory="8Gi")
    berth.node("taken", {"disk": "ssd"}, [{"key": "team", "value": "x"}], cpu=4, memory="8Gi")
    berth.node("leaving", {"disk": "ssd"}, cpu=4, memory="8Gi")
    berth.patch("/v1/nodes/leaving", json={"state": "draining"})
    berth.reserve({"memory": "4Gi"}, nodes=["busy"], duration=60)
    wanted = {"resources": {"cpu": 1, "memory": "5Gi"}, "selector": {"disk": "ssd"}}
    problem = berth.refusal("insufficient_capacity", **wanted)
    reasons = {reason["reason"]: reason["nodes"] for reason in problem["reasons"]}
    assert reasons == {"memory": 2, "selector": 1, "taint": 1, "state": 1}
    assert problem["closest"] == {"node": "busy", "short": {"memory": GI}}
    assert problem["earliest_start"] == at(60)
    assert nodes_of(berth.reserve(**wanted, tolerations=[{"key": "team"}])) == ["taken"]
    assert berth.refusal("unsatisfiable", {"fpga": 1})["reasons"] == [
        {"reason": "fpga", "nodes": 4},
        {"reason": "taint", "nodes": 1},
    ]


def test_gangs_keep_together_or_apart(berth):
    for name, rack in [("a1", "a"), ("b1", "b"), ("b2", "b"), ("c1", "c")]:
        berth.node(name, {"rack": rack}, cpu=4)
    dry = {"params": {"dry_run": "true"}}

    def tried(**body):
        return nodes_of(expect(berth.post("/v1/reservations", json=body, **dry), 200))

    assert tried(resources={"cpu": 3}, count=2, same="rack") == ["b1", "b2"]
    assert tried(resources={"cpu": 1}, count=3, apart="rack") == ["a1", "b1", "c1"]
    assert tried(resources={"cpu": 1}, count=2, same="rack", apart="node") == ["b1", "b2"]
    assert tried(resources={"cpu": 1}, count=4, same="node") == ["a1"] * 4
    assert (
        berth.refusal("unsatisfiable", {"cpu": 1}, count=4, apart="rack")["reasons"][0]["reason"] == "apart"
    )
    berth.refusal("unsatisfiable", {"cpu": 1}, count=5, same="node")
    berth.refusal("unsatisfiable", {"cpu": 1}, same="row")
    assert berth.read("reservations")["items"] == []


def test_a_gang_fits_whichever_group_is_written_first(berth):
    berth.node("a", {"gpu": "yes"}, cpu=4)
    berth.node("b", cpu=8)
    groups = [
        {"name": "driver", "resources": {"cpu": 4}},
        {"name": "worker", "resources": {"cpu": 4}, "selector": {"gpu": "yes"}},
    ]
    for written in (groups, groups[::-1]):
        gang = berth.reserve(groups=written)
        assert {p["group"]: p["node"] for p in gang["placements"]} == {"driver": "b", "worker": "a"}
        berth.release(gang)


def test_an_exclusive_member_takes_the_smallest_node_whole(berth):
    berth.node("large", cpu=16, gpu=2)
    berth.node("small", cpu=4)
    (placement,) = berth.reserve({"cpu": 1}, exclusive=True)["placements"]
    assert (placement["node"], placement["granted"]) == ("small", {"cpu": 4})
    berth.node("small", cpu=8)
    berth.refusal("insufficient_capacity", {"cpu": 1}, nodes=["small"])
    upkeep = berth.reserve(exclusive=True, nodes=["large"], start=at(100), duration=50)
    assert upkeep["placements"][0]["gpu_indexes"] == [0, 1]
    assert berth.reserve({"cpu": 1}, duration=101, when_full="later")["start"] == at(150)


def test_shared_resources_come_from_the_pool(berth):
    expect(berth.put("/v1/pools/default", json={"shared": {"licence": 3}}), 200)
    berth.node("n1", cpu=1)
    berth.node("n2", cpu=8)
    berth.reserve({"cpu": 1, "licence": 1}, count=2, duration=30)
    problem = berth.refusal("insufficient_capacity", {"licence": 2})
    assert (problem["reasons"][0]["reason"], problem["earliest_start"]) == ("licence", at(30))
    berth.refusal("unsatisfiable", {"licence": 4})
    assert berth.read("pools/default")["free"] == {"cpu": 7, "licence": 1}
    expect(berth.put("/v1/pools/default", json={}), 409, "in_use")


def test_a_deadline_binds_a_later_booking(berth):
    berth.node("n1", cpu=1)
    berth.reserve({"cpu": 1}, duration=10)
    later = {"duration": 5, "when_full": "later"}
    assert berth.refusal("deadline_unreachable", {"cpu": 1}, deadline=at(14), **later)["earliest_end"] == at(
        15
    )
    booked = berth.reserve({"cpu": 1}, deadline=at(15), **later)
    assert (booked["requested_start"], booked["start"]) == (at(0), at(10))
    berth.reserve({"cpu": 1}, when_full="later")
    assert berth.refusal("insufficient_capacity", {"cpu": 1}, **later)["earliest_start"] is None


def test_a_lease_lasts_while_it_is_renewed_and_through_berths_downtime(berth, clock):
    berth.node("n1", cpu=1, heartbeat_timeout=30)
    leased = berth.reserve({"cpu": 1}, ttl=10)
    renew = f"/v1/reservations/{leased['id']}/renew"
    clock.go_to(8)
    assert expect(berth.post(renew), 200)["expires_at"] == at(18)
    berth.restart(seconds_later=1000)
    assert (berth.now(leased)["state"], berth.now(leased)["expires_at"]) == ("active", at(1018))
    assert berth.read("nodes/n1")["state"] == "ready"
    clock.go_to(1018)
    assert expect(berth.post(renew), 409, "invalid_state")["state"] == "expired"
    assert [event["type"] for event in berth.read("events", subject=leased["id"])["items"]] == [
        "reservation.activated",
        "reservation.expired",
    ]


def test_a_patch_moves_only_what_has_not_started(berth, clock):
    berth.node("n1", cpu=4, gpu=2)
    berth.node("n2", cpu=8, gpu=2)
    planned = berth.reserve({"cpu": 2}, start=at(100), duration=10)
    assert nodes_of(expect(patch(berth, planned, resources={"cpu": 6}), 200)) == ["n2"]
    assert expect(patch(berth, planned, start=at(50)), 200)["end"] == at(60)
    running = berth.reserve({"cpu": 1, "gpu": 0.5}, nodes=["n1"], duration=10)
    clock.go_to(5)
    grown = expect(patch(berth, running, resources={"cpu": 4, "gpu": 2}, duration=20), 200)
    assert (grown["start"], grown["end"], grown["placements"][0]["gpu_indexes"]) == (at(0), at(20), [0, 1])
    expect(patch(berth, running, start=at(6)), 409, "invalid_state")
    expect(patch(berth, running, duration=3), 422, "invalid_request")
    assert expect(patch(berth, running, end=None, ttl=7), 200)["expires_at"] == at(12)
    assert expect(patch(berth, running, ttl=None), 200)["end"] is None
    berth.release(running)
    expect(patch(berth, running, ttl=5), 409, "invalid_state")


def test_a_batch_decides_each_item_as_if_it_came_alone(berth):
    berth.node("n1", cpu=2)
    one = {"resources": {"cpu": 1}}
    batch = {"requests": [one, {"resource": {}}, one, one, one | {"when_full": "queue"}]}

    def send(**options):
        return expect(berth.post("/v1/reservations/batch", json=batch, **options), 200)["results"]

    assert [result["status"] for result in send(params={"dry_run": "true"})] == [200, 422, 200, 409, 200]
    results = send(headers={"Idempotency-Key": "b"})
    assert [result["status"] for result in results] == [201, 422, 201, 409, 202]
    assert send(headers={"Idempotency-Key": "b"}) == results
    ids = [results[0]["reservation"]["id"], "unknown"]
    released = expect(berth.post("/v1/reservations/release", json={"ids": ids}), 200)["results"]
    assert [result["status"] for result in released] == [200, 404]
    assert berth.now(results[4]["reservation"])["state"] == "active"


def test_a_key_is_bound_to_its_request_and_not_spent_by_a_refusal(berth):
    def send(cpu):
        return berth.post(
            "/v1/reservations", json={"resources": {"cpu": cpu}}, headers={"Idempotency-Key": "k"}
        )

    expect(send(1), 409)
    berth.node("n1", cpu=4)
    berth.release(expect(send(1), 201))
    expect(send(2), 422, "idempotency_mismatch")
    assert expect(send(1), 201)["state"] == "released"


def test_lists_filter_and_page(berth):
    berth.node("n1", cpu=8)
    berth.node("N1", cpu=8)
    first = berth.reserve({"cpu": 1}, nodes=["n1"], name="a", labels={"run": "7", "note": "50% 'off'"})
    second = berth.reserve({"cpu": 1}, nodes=["N1"], name="b", labels={"run": "77"})
    third = berth.release(berth.reserve({"cpu": 1}, nodes=["n1"]))

    def found(**query):
        return [item["id"] for item in berth.read("reservations", **query)["items"]]

    assert found(label="run=7") == found(label="note=50% 'off'") == found(name="a") == [first["id"]]
    assert found(node="n1") == [first["id"], third["id"]]
    assert found(state="active", order="newest") == [second["id"], first["id"]]
    page = berth.read("reservations", limit=2)
    assert berth.read("reservations", cursor=page["next"]) == {"items": [third], "next": None}
    expect(berth.get("/v1/reservations?state=running"), 422, "invalid_request")


def test_a_long_poll_hears_of_a_release_on_another_replica(launch):
    here, there = launch(), launch()
    here.node("n1", cpu=1)
    holder = here.reserve({"cpu": 1})
    waiting = expect(there.ask({"cpu": 1}, when_full="queue"), 202)
    assert here.read(f"reservations/{waiting['id']}", wait=0.05)["state"] == "queued"
    release = threading.Timer(0.2, there.release, [holder])
    release.start()
    assert here.read(f"reservations/{waiting['id']}", wait=60)["state"] == "active"
    release.join()


def test_a_degraded_reservation_can_always_ask_for_less(berth):
    berth.node("n1", cpu=8)
    berth.node("n2", cpu=8)
    gang = berth.reserve({"cpu": 8}, count=2, start=at(10), duration=10)
    expect(berth.patch("/v1/nodes/n2", json={"capacity": {"cpu": 2}}), 200)

    def change(status, **fields):
        return expect(berth.patch(f"/v1/reservations/{gang['id']}", json=fields), status)

    reduced = change(200, resources={"cpu": 6}, duration=5)
    assert (reduced["degraded"], reduced["end"]) == (True, at(15))
    assert berth.read("nodes/n1", at=at(12))["free"] == {"cpu": 2}
    change(409, resources={"cpu": 7})
    change(409, duration=6)
    whole = change(200, resources={"cpu": 4})
    assert (whole["degraded"], len(whole["placements"])) == (False, 2)


def test_a_refusal_names_what_the_pool_has_never_heard_of(berth):
    berth.node("n1", labels={"rack": "r1"}, cpu=4)
    for fields, advice in (
        ({"resources": {"cpus": 1}}, "check the resource 'cpus'"),
        ({"nodes": ["n9"]}, "no node 'n9'"),
        ({"selector": {"rak": "r1"}}, "check the label 'rak'"),
        ({"same": "row"}, "check the label 'row'"),
        ({"count": 5}, "at most 4 of its 5 members"),
    ):
        assert advice in berth.refusal("unsatisfiable", **{"resources": {"cpu": 1}} | fields)["detail"]


def test_a_gang_of_many_small_groups_gets_its_earliest_start(berth):
    nodes = [{"name": f"n{number}", "capacity": {"cpu": 1}} for number in range(150)]
    expect(berth.post("/v1/nodes", json={"nodes": nodes}), 200)
    requests = [{"resources": {"cpu": 1}, "duration": seconds} for seconds in range(1, 151)]
    expect(berth.post("/v1/reservations/batch", json={"requests": requests}), 200)
    groups = [
        {"name": f"g{number}", "resources": {"cpu": 1}, "count": 1 + number % 2} for number in range(80)
    ]
    gang = berth.reserve(groups=groups, duration=5, when_full="later")
    assert gang["start"] == at(120)
    assert [p["group"] for p in gang["placements"]] == [g["name"] for g in groups for _ in range(g["count"])]
    assert len({placement["node"] for placement in gang["placements"]}) == 120


def test_a_reduction_works_after_the_quantum_has_grown(berth):
    berth.node("n1", cpu=4)
    running = berth.reserve({"cpu": 2})
    berth.reserve({"cpu": 2})
    expect(berth.put("/v1/pools/default", json={"quantum": {"cpu": 4}}), 200)
    reduced = expect(berth.patch(f"/v1/reservations/{running['id']}", json={"resources": {"cpu": 1}}), 200)
    assert reduced["placements"][0]["granted"] == {"cpu": 2}
