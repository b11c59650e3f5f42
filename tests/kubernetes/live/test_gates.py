"""Gated pods as gangs, and the lengths and reservations of the extender's pods."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness import at, expect
from tests.kubernetes.control_plane import EXAMPLES, PODS, gated, job, pod
from tests.kubernetes.live.observing import booking_of, bookings, bound, hold_of, running, told, turned_away
from tests.waiting import eventually

NO_GRACE = {"terminationGracePeriodSeconds": 0}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def names(plane, namespace="default"):
    return {one["metadata"]["name"] for one in plane.http.get(PODS.format(namespace)).json()["items"]}


def test_gated_pods_of_two_shapes_start_together_and_are_replaced_in_place(plane, berth, launch, clock):
    launch(kubeconfig=plane.kubeconfig)
    timed = {"berth/duration": "1h"}
    with plane.scheduler():
        plane.add_pod(gated("leader", "team", 3, annotations=timed, cpu=1))
        assert "1 of its 3" in told(plane, "leader", "Queued")
        for name in ("a", "b", "extra"):
            plane.add_pod(gated(name, "team", 3, annotations=timed, cpu=7))
        nodes = {name: bound(plane, name) for name in ("leader", "a", "b")}
        (booking,) = bookings(berth)
        assert sorted(nodes.values()) == sorted(member["node"] for member in booking["placements"])
        assert plane.read_pod("extra")["spec"]["schedulingGates"]
        plane.end_pod("a", "Failed")
        assert bound(plane, "extra") == nodes["a"]

        plane.add_pod(gated("alone", cpu=8))
        assert at(3_600) in told(plane, "alone", "Queued")
        clock.go_to(3_600)
        bound(plane, "alone")
        assert names(plane) == {"a", "alone"}
        eventually(lambda: [one["name"] for one in bookings(berth)] == ["alone"])
        plane.delete_pods("alone")
        eventually(lambda: not bookings(berth))


@on_sqlite
def test_a_gated_gang_keeps_its_room_between_the_waves_of_its_controller(plane, berth):
    document = job(spec={"suspend": False, "completions": 3}, cpu=6)
    member = gated("", "waves", 2, spec={"restartPolicy": "Never"}, cpu=6)
    del document["metadata"]["labels"], member["metadata"]["name"]
    document["spec"]["template"] = member
    with plane.scheduler():
        plane.add_job(document)
        for size in (2, 1):
            for name in running(plane, "train", size):
                plane.end_pod(name)
        eventually(lambda: not bookings(berth))
    assert len(berth.read("reservations")["items"]) == 1


@on_sqlite
def test_a_gated_gang_that_does_not_bind_is_evicted_and_one_that_is_ill_made_is_told(plane, berth, clock):
    plane.add_pod(gated("unsized", "other", cpu=1))
    assert "berth/gang-size" in told(plane, "unsized", "CannotRun")
    plane.add_pod(gated("stuck", cpu=1))
    booking = booking_of(berth, "stuck")

    def is_evicted():
        clock.now_ms += 10_000
        return "stuck" not in names(plane)

    eventually(lambda: "schedulingGates" not in plane.read_pod("stuck")["spec"])
    eventually(is_evicted)
    eventually(lambda: berth.now(booking)["state"] == "released")


@on_sqlite
def test_the_extenders_pods_run_before_a_later_booking_and_are_evicted_for_it(plane, berth, schedule, clock):
    berth.reserve(exclusive=True, count=2, start=at(604_800), duration="1h")
    schedule()
    plane.add_pod(pod("endless", cpu=1))
    plane.add_pod(pod("deadline", spec={"activeDeadlineSeconds": 60}, cpu=1))
    plane.add_pod(pod("stated", annotations={"berth/duration": "30s"}, spec=NO_GRACE, cpu=1))
    plane.add_pod(
        pod("spot", annotations={"berth/duration": "1h", "berth/preemptible": "true"}, spec=NO_GRACE, cpu=8)
    )
    assert "booked whole" in turned_away(plane, "endless")
    node = [bound(plane, name) for name in ("deadline", "stated", "spot")][-1]
    assert (hold_of(berth, "deadline")["end"], hold_of(berth, "stated")["end"]) == (at(90), at(30))

    berth.reserve({"cpu": 8}, nodes=[node], duration="1h", when_full="preempt")
    berth.restart(seconds_later=31)
    eventually(lambda: names(plane) == {"endless", "deadline"})


@on_sqlite
def test_a_pod_in_its_tenants_reservation_is_counted_once(plane, berth, schedule):
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 8}}}), 201)
    room = berth.reserve({"cpu": 8}, nodes=["n2"], tenant="vision")
    inside = {"berth/reservation": room["id"]}
    schedule()
    plane.add_pod(pod("by-hand", "vision", inside, {"nodeName": "n2"}, cpu=2))
    assert hold_of(berth, "by-hand")["within"] == room["id"]
    plane.add_pod(pod("first", "vision", inside, NO_GRACE, cpu=5))
    assert bound(plane, "first", "vision") == "n2"
    plane.add_pod(pod("second", "vision", inside, cpu=2))
    assert "not in the pod's reservation" in turned_away(plane, "second", "vision")
    plane.add_pod(pod("stranger", annotations=inside, cpu=1))
    assert "open to this namespace" in turned_away(plane, "stranger")
    assert not berth.read("nodes/n2")["overcommitted"]
    assert berth.read("tenants/vision")["in_use"] == {"default": {"cpu": 8}}

    # Berth stops only the pod that it let in, and counts the other from now on.
    berth.release(room)
    eventually(lambda: names(plane, "vision") == {"by-hand", "second"})
    eventually(lambda: berth.read("nodes/n2")["free"]["cpu"] == 6)


@on_sqlite
def test_the_sample_policy_lets_no_pod_past_berth(plane, berth):
    path, made = PODS.format("vision"), []
    for document in yaml.safe_load_all((EXAMPLES / "policy.yaml").read_text()):
        plural = document["kind"].lower().replace("policy", "policie", document["kind"].endswith("y")) + "s"
        made.append(f"/apis/{document['apiVersion']}/{plural}/{document['metadata']['name']}")
        plane.create(made[-1].rpartition("/")[0], document)
    plane.patch("/api/v1/namespaces/vision", {"metadata": {"labels": {"berth/governed": "true"}}})
    try:
        plain = pod("plain", "vision", cpu=1)
        eventually(
            lambda: "berth/admission" in plane.http.post(path, json=plain, params={"dryRun": "All"}).text
        )
        plane.add_pod(gated("large", namespace="vision", cpu=9))
        with pytest.raises(RuntimeError, match="Only Berth"):
            plane.patch(f"{path}/large", {"spec": {"schedulingGates": None}})
        with plane.scheduler():
            plane.add_job(job(namespace="vision", cpu=1))
            name = min(running(plane, "train", 2, "vision"))
        with pytest.raises(RuntimeError, match="Only Berth"):
            plane.patch(f"{path}/{name}", {"metadata": {"annotations": {"berth/booking": None}}})
        plane.patch(f"{path}/{name}", {"metadata": {"annotations": {"note": "mine"}}})
    finally:
        plane.patch("/api/v1/namespaces/vision", {"metadata": {"labels": {"berth/governed": None}}})
        for each in made:
            plane.http.delete(each).raise_for_status()


@on_sqlite
@pytest.mark.parametrize("grace", [0, 20])
def test_a_firm_pod_takes_back_what_was_borrowed(plane, berth, schedule, clock, grace):
    expect(berth.put("/v1/pools/default", json={"max_grace": 60}), 200)
    expect(berth.put("/v1/tenants/finance", json={"quotas": {"default": {"cpu": 0}}}), 201)
    borrower = berth.reserve({"cpu": 8}, count=2, tenant="finance", preemptible=True, grace=grace)
    schedule()
    plane.add_pod(pod("firm", cpu=2))
    assert eventually(lambda: berth.now(borrower)["preempt_at"]) == at(grace)
    clock.go_to(grace)
    node = bound(plane, "firm")
    assert [(one["name"], one["placements"][0]["node"]) for one in bookings(berth)] == [("firm", node)]


@on_sqlite
def test_no_card_is_named_where_the_kubelet_picks_them(plane, launch):
    def cards(booking):
        return berth.now(booking)["placements"][0]["gpu_indexes"]

    for name in ("watched", "whole"):
        plane.add_node(name, cpu=8, **{"nvidia.com/gpu": 4})
    berth = launch(kubeconfig=plane.kubeconfig, kubernetes_node_pool="default")
    berth.node("by-hand", cpu=8, gpu=4)
    eventually(lambda: len(berth.read("nodes")["items"]) == 5)
    assert cards(berth.reserve({"gpu": 1}, nodes=["watched"])) == []
    assert cards(berth.reserve(exclusive=True, nodes=["whole"])) == [0, 1, 2, 3]
    parent = berth.reserve({"gpu": 2}, nodes=["watched"], open_to=["default"])
    assert cards(berth.reserve({"gpu": 2}, within=parent["id"])) == []

    earlier = berth.reserve({"gpu": 1}, nodes=["by-hand"])
    assert cards(earlier) == [0]
    plane.add_pod(pod(spec={"nodeName": "by-hand"}, **{"nvidia.com/gpu": 1}))
    assert cards(hold_of(berth, "web")) == cards(earlier) == []
    assert berth.read("nodes/by-hand")["free"]["gpu"] == 2

    berth.node(socket.gethostname(), labels={"berth/cards": "kubelet"}, cpu=8, memory="8Gi", gpu=2)
    command = [Path(sys.executable).with_name("berth"), "run", "--gpu", "1", "--", "true"]
    ran = subprocess.run(command, env=os.environ | {"BERTH_URL": berth.url}, capture_output=True, text=True)
    assert ran.returncode != 0
    assert "Kubernetes picks the cards" in ran.stderr
