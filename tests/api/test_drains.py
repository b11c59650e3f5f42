"""A drain of many nodes hides no failure."""

from tests.harness import at, expect
from tests.steps import node_states


def set_all(berth, state):
    return expect(berth.patch("/v1/nodes?pool=default", json={"state": state}), 200)


def test_neither_a_drain_nor_its_end_revives_a_down_node(berth, clock):
    for name in ("sound", "broken", "breaks"):
        berth.node(name, cpu=1)
    berth.node("silent", cpu=1, heartbeat_timeout=10)
    berth.node("falls-silent", cpu=1, heartbeat_timeout=100)
    expect(berth.patch("/v1/nodes/broken", json={"state": "down"}), 200)
    clock.go_to(20)
    drain = set_all(berth, "draining")
    assert (drain["unchanged"], len(drain["warnings"])) == (["broken", "silent"], 2)
    assert (node_states(berth)["broken"], node_states(berth)["silent"]) == ("down", "down")
    expect(berth.patch("/v1/nodes/breaks", json={"state": "down"}), 200)
    clock.go_to(200)
    berth.restart()
    set_all(berth, "ready")
    assert [name for name, state in node_states(berth).items() if state != "down"] == ["sound"]
    berth.refusal("insufficient_capacity", {"cpu": 1}, count=2)
    set_all(berth, "ready")  # this one ends no drain, and means what it says
    assert set(node_states(berth).values()) == {"ready"}


def test_a_node_that_comes_back_during_a_drain_takes_no_work(berth, clock):
    berth.node("a", cpu=1, heartbeat_timeout=10)
    clock.go_to(20)
    set_all(berth, "draining")
    assert expect(berth.post("/v1/nodes/a/heartbeat"), 200)["state"] == "draining"
    set_all(berth, "ready")
    assert node_states(berth) == {"a": "ready"}


def test_the_end_of_a_drain_keeps_down_what_an_import_has_since_found_down(berth):
    berth.node("a", cpu=1)
    set_all(berth, "draining")
    expect(berth.post("/v1/nodes/from/slurm", content="NodeName=a CPUs=1 State=DOWN\n"), 200)
    set_all(berth, "ready")
    assert node_states(berth) == {"a": "down"}


def test_an_import_names_the_nodes_that_it_drains(berth):
    berth.node("gone", cpu=1)
    for query in ("&dry_run=true", ""):
        reply = expect(berth.post(f"/v1/nodes/from/csv?missing=drain{query}", content="name,cpu\na,1\n"), 200)
        assert reply["drained"] == ["gone"]
    assert (
        expect(berth.post("/v1/nodes/from/csv?missing=drain", content="name,cpu\na,1\n"), 200)["drained"]
        == []
    )


def test_taking_a_card_out_tells_a_change_of_cards_from_a_change_of_nodes(berth):
    berth.node("a", gpu=2)
    booked = berth.reserve({"gpu": 1}, start=at(100), duration=10)
    berth.node("b", gpu=2)
    [card] = booked["placements"][0]["gpu_indexes"]
    one = [{"usable": index != card} for index in range(2)]
    reply = expect(berth.patch("/v1/nodes/a?dry_run=true", json={"gpus": one}), 200)
    assert reply["moved"] == reply["changed_cards"] == [booked["id"]]
    reply = expect(berth.patch("/v1/nodes/a?dry_run=true", json={"gpus": [{"usable": False}] * 2}), 200)
    assert (reply["moved"], reply["changed_cards"]) == ([booked["id"]], [])


def test_an_empty_filter_changes_no_node(berth):
    berth.node("a", cpu=1)
    for query, empty in (("pool=default&name=", "name"), ("selector=&pool=default", "selector")):
        refused = expect(berth.patch(f"/v1/nodes?{query}", json={"state": "down"}), 422)
        assert refused["errors"][0]["loc"] == empty
    assert berth.read("nodes/a")["state"] == "ready"


def test_a_node_with_more_cards_than_are_now_allowed_can_be_drained(launch):
    launch().node("a", gpu=8)
    berth = launch(max_node_gpus=4)
    assert expect(berth.patch("/v1/nodes/a", json={"state": "draining"}), 200)["state"] == "draining"
