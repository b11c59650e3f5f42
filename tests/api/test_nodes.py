from tests.harness import at, expect
from tests.steps import nodes_of


def test_replies_can_be_sent_back(berth):
    pool = expect(
        berth.put("/v1/pools/gpu", json={"quantum": {"cpu": "500m"}, "shared": {"licence": 2}}), 201
    )
    assert expect(berth.put("/v1/pools/gpu", json=pool), 200) == pool
    capacity = {"cpu": 1.5, "gpu": 2, "gpu_memory": "80Gi", "membw_read": "1G", "membw_write": "1G"}
    node = berth.node("n1", {"rack": "r1"}, [{"key": "team"}], "gpu", "3m", **capacity)
    assert expect(berth.put("/v1/nodes/n1", json=node), 200) == node
    assert expect(berth.post("/v1/nodes", json={"nodes": [node]}), 200)["unchanged"] == ["n1"]
    expect(berth.delete("/v1/pools/gpu"), 409, "in_use")
    expect(berth.delete("/v1/nodes/n1"), 200)
    expect(berth.delete("/v1/pools/gpu"), 200)
    berth.restart()
    assert [pool["name"] for pool in berth.read("pools")["items"]] == ["default"]
    expect(berth.delete("/v1/pools/default"), 409, "in_use")


def test_a_name_with_bookings_keeps_its_machine_and_pool(berth):
    def put(**fields):
        return berth.put("/v1/nodes/n1", json={"capacity": {"cpu": 1}, **fields})

    berth.put("/v1/pools/other", json={})
    node = expect(put(machine_id="a"), 201)
    booked = berth.reserve({"cpu": 1})
    expect(put(), 200)
    expect(put(machine_id="b"), 409, "identity_conflict")
    expect(put(machine_id="a", pool="other"), 409, "in_use")
    expect(berth.delete("/v1/nodes/n1"), 409, "in_use")
    berth.release(booked)
    assert expect(put(machine_id="b", pool="other"), 200)["id"] == node["id"]
    assert (berth.read("pools/default")["nodes"], berth.read("pools/other")["nodes"]) == (0, 1)
    booked = berth.reserve({"cpu": 1}, pool="other")
    expect(berth.delete("/v1/nodes/n1?force=true"), 200)
    assert berth.now(booked)["state"] == "released"


def test_a_registration_is_all_or_none(berth):
    good = {"name": "good", "capacity": {"cpu": 1}}
    for bad in ({"pool": "nowhere"}, {"capacity": {"gpu": 65}}, {"name": "good"}):
        response = berth.post("/v1/nodes", json={"nodes": [good, good | {"name": "bad"} | bad]})
        assert response.status_code in (404, 422)
    names = {f"kind{number}": 1 for number in range(257)}
    expect(berth.put("/v1/nodes/wide", json={"capacity": names}), 422, "invalid_request")
    assert expect(berth.post("/v1/nodes?dry_run=true", json={"nodes": [good]}), 200)["created"] == ["good"]
    assert berth.read("nodes")["items"] == []


def test_what_an_operator_set_outlasts_imports_and_agents(berth):
    def imported(rows, **query):
        return berth.post("/v1/nodes/from/csv", content=f"name,cpu,label.os\n{rows}", params=query)

    assert expect(imported("a,8,old\nb,8,old"), 200)["created"] == ["a", "b"]
    change = {"state": "draining", "labels": {"rack": "r1"}, "capacity": {"cpu": 4}}
    expect(berth.patch("/v1/nodes/a", json=change), 200)
    report = expect(imported("a,16,new", missing="drain"), 200)
    assert (report["updated"], report["missing"]) == (["a"], ["b"])
    node = berth.node("a", {"os": "new"}, cpu=16)
    assert (node["state"], node["labels"], node["capacity"]) == (
        "draining",
        {"os": "new", "rack": "r1"},
        {"cpu": 4},
    )
    assert [node["name"] for node in berth.read("nodes", state="draining")["items"]] == ["a", "b"]
    expect(imported("a,16,new\nb,8,old"), 200)
    assert berth.read("nodes/b")["state"] == "ready"
    assert (
        expect(berth.put("/v1/nodes/a?reset=true", json={"capacity": {"cpu": 16}}), 200)["state"] == "ready"
    )

    berth.put("/v1/pools/other", json={})
    expect(imported("a,1,x", pool="other"), 409, "identity_conflict")
    assert expect(imported("a,1,x", pool="other", prefix="k-"), 200)["created"] == ["k-a"]


def test_a_drain_moves_future_bookings_and_degrades_those_with_no_room(berth, clock):
    berth.node("a1", {"rack": "a"}, cpu=4)
    berth.node("a2", {"rack": "a"}, cpu=4)
    running = berth.reserve({"cpu": 1}, duration=50)
    older, newer = (berth.reserve({"cpu": 4}, start=at(100), duration=100) for _ in range(2))
    berth.node("b1", {"rack": "b"}, cpu=4)

    def drain(**query):
        return expect(
            berth.patch("/v1/nodes", params={"selector": "rack=a", **query}, json={"state": "draining"}), 200
        )

    preview = drain(dry_run="true")
    assert berth.now(newer) == newer
    assert drain() | {"preview": preview["preview"]} == preview
    assert (preview["updated"], preview["moved"], preview["degraded"]) == (
        ["a1", "a2"],
        [older["id"]],
        [newer["id"]],
    )
    assert berth.now(running) == running
    assert (nodes_of(berth.now(older)), berth.now(older)["start"]) == (["b1"], at(100))
    clock.go_to(120)
    queued = expect(berth.ask({"cpu": 4}, when_full="queue", priority=9), 202)
    assert (berth.now(newer)["state"], berth.now(newer)["degraded"]) == ("scheduled", True)
    berth.patch("/v1/nodes/a1", json={"state": "ready"})
    mended = berth.now(newer)
    assert (mended["state"], mended["degraded"], mended["end"]) == ("active", False, at(200))
    assert berth.now(queued)["state"] == "queued"


def test_a_shrunk_node_keeps_the_older_future_booking(berth):
    berth.node("n1", cpu=8, gpu=2)
    older, newer = (berth.reserve({"cpu": 4, "gpu": 1}, start=at(10), duration=10) for _ in range(2))
    assert not berth.node("n1", cpu=4, gpu=2)["overcommitted"]
    assert (berth.now(older)["degraded"], berth.now(newer)["degraded"]) == (False, True)


def test_a_silent_node_goes_down_and_its_next_heartbeat_revives_it(berth, clock):
    berth.node("n1", cpu=2, heartbeat_timeout=30)
    kept = berth.reserve({"cpu": 1})
    moving = berth.reserve({"cpu": 1}, on_node_loss="move")
    berth.node("n2", cpu=1)
    clock.go_to(29)
    expect(berth.post("/v1/nodes/n1/heartbeat"), 200)
    clock.go_to(58)
    assert berth.read("nodes/n1")["state"] == "ready"
    clock.go_to(59)
    assert (berth.read("nodes/n1")["state"], berth.read("nodes/n1")["free"]) == ("down", {"cpu": 1})
    assert (berth.now(kept)["degraded"], berth.now(kept)["placements"][0]["lost"]) == (True, True)
    assert (berth.now(moving)["degraded"], nodes_of(berth.now(moving))) == (False, ["n2"])
    assert expect(berth.post("/v1/nodes/n1/heartbeat"), 200)["state"] == "ready"
    assert berth.now(kept) == kept
    berth.patch("/v1/nodes/n1", json={"state": "down"})
    assert expect(berth.post("/v1/nodes/n1/heartbeat"), 200)["state"] == "down"


def test_a_lost_member_moves_only_where_its_gang_allows(berth):
    for name in ("a1", "a2"):
        berth.node(name, {"rack": "a"}, cpu=2)
    gang = berth.reserve({"cpu": 1}, count=2, same="rack", apart="node", on_node_loss="move")
    berth.node("b1", {"rack": "b"}, cpu=2)
    assert expect(berth.patch("/v1/nodes/a1", json={"state": "down"}), 200)["degraded"] == [gang["id"]]
    berth.node("a3", {"rack": "a"}, cpu=2)
    assert (nodes_of(berth.now(gang)), berth.now(gang)["degraded"]) == (["a3", "a2"], False)


def test_the_nodes_of_all_pools_are_paged_in_order_of_name(berth):
    expect(berth.put("/v1/pools/other", json={}), 201)
    for name in "dbeac":
        node = {"capacity": {"cpu": 1}, "pool": "other" if name in "bc" else "default"}
        expect(berth.put(f"/v1/nodes/{name}", json=node), 201)
    pages = [berth.read("nodes", limit=2, **after) for after in ({}, {"cursor": "b"}, {"cursor": "cc"})]
    listed = [("".join(node["name"] for node in page["items"]), page["next"]) for page in pages]
    assert listed == [("ab", "b"), ("cd", "d"), ("de", None)]
