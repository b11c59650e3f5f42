"""Sizing a program over HTTP: the answer, the reservation that it returns, and refusals."""

import pytest

from tests.harness import GI, expect


def step(name, *plans):
    return {"kind": "step", "name": name, "plans": list(plans)}


def size(client, *blocks, **options):
    return client.post("/v1/sizing", json={"program": list(blocks), **options})


LOAD = step(
    "load",
    {"driver_memory": "6Gi", "seconds": 40},
    {"worker_memory": "500Mi", "seconds": 20, "map_seconds": 900},
)
FIT = step(
    "fit",
    {"worker_memory": "2Gi", "seconds": 5, "map_seconds": 600},
    {"worker_memory": "300Mi", "seconds": 20, "map_seconds": 900, "reduce_seconds": 200},
)
PROGRAM = (LOAD, {"kind": "for", "iterations": 10, "body": [FIT]})
SPREAD = step("spread", {"map_seconds": "1h"})


def test_the_chosen_config_costs_the_same_when_given_and_its_reservation_is_admitted(berth):
    for number in range(4):
        berth.node(f"n{number}", cpu=16, memory="32Gi")
    busy = berth.reserve({"memory": "30Gi"})
    options = {"grid": "hybrid", "min_allocation": "1Gi", "sort_buffer": "100Mi", "max_reducers": 10}
    sized = expect(size(berth, *PROGRAM, **options), 200)
    load, condition, fit = sized["slots"]
    assert [(slot["name"], slot["plan"], slot["workers"]) for slot in sized["slots"]] == [
        ("load", 1, 63),
        ("program.1", None, 0),
        ("fit", 0, 20),
    ]
    assert sized["seconds"] == pytest.approx(20 + 900 / 63 + 10 * (5 + 600 / 20))
    assert (condition["seconds"], fit["runs"], sized["max_worker_memory"]) == (0, 10, fit["worker_memory"])
    assert sized["config"].split(",")[:2] == ["682", str(load["worker_memory"] // 2**20)]
    assert expect(size(berth, *PROGRAM, **options, config=sized["config"].replace(",", ", ")), 200) == sized
    berth.refusal("insufficient_capacity", **sized["reservation"])
    berth.release(busy)
    placements = berth.reserve(**sized["reservation"])["placements"]
    assert sum(placement["granted"]["memory"] for placement in placements) == sized["reserved"]["memory"]


def test_only_ready_nodes_that_the_program_may_use_count_up_to_the_member_limit(launch):
    berth = launch(max_reservation_members=12)
    expect(berth.put("/v1/pools/default", json={"quantum": {"memory": "4Gi"}}), 200)
    berth.node("plain", cpu=64, memory="18Gi", labels={"rack": "r1"})
    berth.node("tainted", cpu=64, memory="16Gi", labels={"rack": "r1"}, taints=[{"key": "team"}])
    berth.node("drained", cpu=64, memory="64Gi", labels={"rack": "r1"})
    berth.node("elsewhere", cpu=64, memory="64Gi")
    expect(berth.patch("/v1/nodes/drained", json={"state": "draining"}), 200)
    rack, team = {"selector": {"rack": "r1"}}, {"tolerations": [{"key": "team"}]}
    for options, workers in [(rack, 3), (rack | team, 7), ({}, 11)]:
        sized = expect(size(berth, SPREAD, **options), 200)
        assert (sized["slots"][0]["workers"], sized["seconds"]) == (workers, 3600 / workers)
        berth.release(berth.reserve(**sized["reservation"]))
    expect(size(berth, SPREAD, selector={"rack": "r9"}), 409, "unsatisfiable")
    expect(size(berth, SPREAD, pool="nowhere"), 404, "not_found")
    alone = expect(size(berth), 200)
    assert (alone["config"], alone["seconds"], len(alone["reservation"]["groups"])) == ("2730", 0, 1)


def test_a_program_that_cannot_run_is_refused_with_the_step_and_what_it_lacks(berth):
    berth.node("n1", cpu=8, memory="12Gi")
    refusal = expect(size(berth, LOAD, step("huge", {"driver_memory": "10Gi"})), 409, "unsatisfiable")
    assert (refusal["step"], refusal["short"]) == ("huge", {"driver_memory": 10 * GI - 8 * GI * 7 // 10})
    assert "'huge'" in refusal["detail"] and "4.4Gi more" in refusal["detail"]
    rivals = (
        step("collect", {"driver_memory": "4Gi"}),
        step("join", {"worker_memory": "4Gi", "map_seconds": 1}),
    )
    refusal = expect(size(berth, *rivals), 409, "unsatisfiable")
    assert (refusal["step"], list(refusal["short"])) == ("join", ["worker_memory"])
    assert "'collect'" in refusal["detail"]
    assert expect(size(berth, FIT, config="1024,300"), 409, "unsatisfiable")["step"] == "fit"
    assert "no worker fits" in expect(size(berth, FIT, config="1024,99999"), 409)["detail"]
    assert expect(size(berth, config="12288"), 409)["short"] == {"driver_memory": 2 * GI}


def nested(depth, iterations=1):
    block = step("inner", {"seconds": 1})
    for _ in range(depth):
        block = {"kind": "for", "iterations": iterations, "body": [block]}
    return block


def test_bad_programs_and_programs_past_a_limit_say_what_to_change(launch):
    berth = launch(max_sizing_slots=40)
    berth.node("n1", cpu=8, memory="12Gi")
    expect(size(berth, nested(29)), 200)
    branch = {"kind": "if", "then": [], "else": [step("s", {"secnds": 1})]}
    for response, loc, words in [
        (size(berth, *PROGRAM, config="2048,1024"), "config", "has 3 slots and this gives 1"),
        (size(berth, branch), "program.0.else.0.plans.0.secnds", "did you mean 'seconds'"),
        (size(berth, step("s", {"seconds": -1})), "program.0.plans.0.seconds", "give 0 to"),
        (size(berth, step("s", {"worker_memory": 512})), "program.0.plans.0.worker_memory", "512Mi"),
        (size(berth, step("s")), "program.0.plans", "at least 1"),
        (size(berth, {"kind": "loop"}), "program.0", "'while'"),
        (size(berth, {"kind": "while", "body": []}), "program.0.iterations", "required"),
        (size(berth, program="load"), "program", "list"),
        (size(berth, min_allocation="2Gi", max_allocation="1Gi"), "max_allocation", "min_allocation"),
        (size(berth, nested(30)), "", "64 levels"),
        (size(berth, nested(29, iterations=10**15)), "program", "fewer iterations"),
        (size(berth, *[SPREAD] * 41), "program", "at most 40 slots"),
        (size(berth, step("s", *[{}] * 401)), "program", "at most 400 plans"),
    ]:
        (error,) = expect(response, 422, "invalid_request")["errors"]
        assert error["loc"] == loc and words in error["message"], error
