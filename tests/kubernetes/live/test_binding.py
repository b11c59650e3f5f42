"""Berth as the extender of a real kube-scheduler: booking pods, binding them and following them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from app.kubernetes.cluster import Cluster, ClusterError
from tests.harness import GI, expect
from tests.kubernetes.control_plane import PODS, pod
from tests.kubernetes.live.observing import bind, bound, hold_of, holds, turned_away
from tests.lengths import long_case
from tests.waiting import eventually

ELSEWHERE = {"schedulerName": "nobody"}


@pytest.mark.parametrize("sends_names", [True, long_case(False)])
def test_a_pod_keeps_off_a_booked_node_and_is_bound_soon_after_it_frees(plane, berth, schedule, sends_names):
    theirs = berth.member("finance").reserve(exclusive=True, nodes=["n1"], name="payroll")
    token = schedule(nodeCacheCapable=sends_names)
    plane.add_pod(pod("first", cpu=6))
    assert bound(plane, "first") == "n2"
    assert berth.read("nodes/n2")["free"]["cpu"] == 2

    # The scheduler itself rules out n2, and Berth n1. Left alone, it would not look again for five minutes.
    plane.add_pod(pod("second", cpu=6))
    message = turned_away(plane, "second")
    assert "Berth: the node is booked whole" in message
    assert not any(secret in message for secret in (token, "finance", "payroll"))
    berth.release(theirs)
    assert bound(plane, "second") == "n1"
    assert holds(berth) == {"first": "n2", "second": "n1"}

    plane.delete_pods("first")
    eventually(lambda: holds(berth) == {"second": "n1"})
    assert berth.read("nodes/n2")["free"]["cpu"] == 8


def test_a_pod_keeps_off_a_node_whose_bandwidth_is_used_up(plane, berth, schedule):
    for node in ("n1", "n2"):
        limits = {"capacity": {"membw_read": "100G", "membw_write": "50G"}}
        expect(berth.patch(f"/v1/nodes/{node}", json=limits), 200)
    berth.reserve({"membw_write": "40G"}, nodes=["n1"])
    schedule()
    plane.add_pod(pod("stream", annotations={"berth/membw-read": "60G"}, cpu=1))
    assert bound(plane, "stream") == "n2"

    plane.add_pod(pod("another", annotations={"berth/membw-read": "60G"}, cpu=1))
    assert "2 Berth: too little memory bandwidth" in turned_away(plane, "another")
    plane.patch(f"{PODS.format('default')}/stream/status", {"status": {"phase": "Succeeded"}})
    assert bound(plane, "another") == "n2"
    assert holds(berth) == {"another": "n2"}


def test_a_namespace_pays_from_its_tenants_quota_and_trouble_shows_no_token(plane, berth, schedule):
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 4}}}), 201)
    token = schedule()
    plane.add_pod(pod("within", "vision", cpu=3))
    bound(plane, "within", "vision")
    plane.add_pod(pod("beyond", "vision", cpu=3))
    assert "quota of cpu" in turned_away(plane, "beyond", "vision")

    held = hold_of(berth, "within")
    assert held["tenant"] == "vision"
    expect(berth.member("vision").delete(f"/v1/reservations/{held['id']}"), 409, "in_use")
    expect(berth.put("/v1/tenants/vision", json={}), 200)
    bound(plane, "beyond", "vision")

    plane.add_pod(pod("typo", annotations={"berth/membw-read": "lots"}, cpu=1))
    message = turned_away(plane, "typo")
    assert "berth/membw-read" in message
    assert token not in message


def test_pods_that_others_placed_are_counted_even_where_they_do_not_fit(plane, berth):
    berth.reserve({"cpu": 4}, nodes=["n1"])
    berth.reserve({"cpu": 8}, nodes=["n2"], duration="1h")
    promised = berth.reserve({"cpu": 4}, start="2027-03-01T02:00:00Z", duration="1h")
    assert promised["placements"][0]["node"] == "n1"

    plane.add_pod(pod("idle", spec={"nodeName": "n1"}))
    plane.add_pod(pod("early", spec={"nodeName": "n3"}, cpu=1, **{"nvidia.com/gpu": 3}))
    plane.add_pod(pod("squatter", spec={"nodeName": "n1"}, cpu=6, memory="1Gi"))
    assert hold_of(berth, "squatter")["placements"][0]["granted"] == {"cpu": 6, "memory": GI}
    assert berth.read("nodes/n1")["overcommitted"]
    assert berth.now(promised)["placements"][0]["node"] == "n2"
    assert holds(berth) == {"squatter": "n1"}

    berth.node("n3", cpu=4, gpu=2)
    assert hold_of(berth, "early")["placements"][0]["gpu_indexes"] == [0, 1, 2]
    assert berth.read("nodes/n3")["overcommitted"]
    plane.delete_pods("squatter")
    eventually(lambda: not berth.read("nodes/n1")["overcommitted"])


def test_a_restart_reconciles_what_happened_meanwhile(plane, launch):
    first = launch(kubeconfig=plane.kubeconfig)
    first.node("n1", cpu=8)
    for name in ("stays", "goes", "returns"):
        plane.add_pod(pod(name, spec={"nodeName": "n1"}, cpu=1))
    before = {name: hold_of(first, name)["id"] for name in ("stays", "goes", "returns")}
    first.close()

    plane.delete_pods("goes")
    plane.delete_pods("returns")
    for name in ("returns", "comes"):
        plane.add_pod(pod(name, spec={"nodeName": "n1"}, cpu=2))
    second = launch(kubeconfig=plane.kubeconfig)
    eventually(lambda: second.read("nodes/n1")["free"]["cpu"] == 3)
    assert holds(second) == {"stays": "n1", "returns": "n1", "comes": "n1"}
    assert hold_of(second, "stays")["id"] == before["stays"]
    assert hold_of(second, "returns")["id"] != before["returns"]


def test_a_pod_that_waited_through_a_restart_is_tried_again(plane, berth, launch):
    """The scheduler's Berth has no cluster here, so only the one that starts later can wake the pod."""
    blocker = berth.reserve(exclusive=True, count=2)
    with plane.scheduler(f"{launch().url}/v1/kubernetes/default", bindVerb=""):
        plane.add_pod(pod("patient", cpu=1))
        turned_away(plane, "patient")
        berth.release(blocker)
        berth.restart()
        node = bound(plane, "patient")
        eventually(lambda: holds(berth) == {"patient": node})


def test_bind_books_once_across_replicas_and_leaves_nothing_when_it_fails(plane, berth, launch, clock):
    replicas = [berth, launch(kubeconfig=plane.kubeconfig)]
    created = plane.add_pod(pod("once", spec=ELSEWHERE, cpu=5))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda replica: bind(replica, created, "n1"), replicas * 2)) == [""] * 4
    assert "already bound" in bind(berth, created, "n2")
    assert len(berth.read("reservations")["items"]) == 1

    assert "too little cpu" in bind(berth, plane.add_pod(pod("large", spec=ELSEWHERE, cpu=5)), "n1")
    gated = plane.add_pod(pod("gated", spec={"schedulingGates": [{"name": "wait"}]}, cpu=1))
    assert "schedulingGates" in bind(berth, gated, "n2")
    assert "another" in bind(berth, {"metadata": gated["metadata"] | {"uid": "earlier"}}, "n2")
    assert "404" in bind(berth, {"metadata": gated["metadata"] | {"name": "absent"}}, "n2")
    assert bind(berth, plane.add_pod(pod("idle", spec=ELSEWHERE)), "n2") == ""
    assert holds(berth) == {"once": "n1"}

    eventually(lambda: hold_of(berth, "once")["ttl"] is None)
    clock.go_to(3_600)
    assert holds(berth) == {"once": "n1"}
    berth.release(hold_of(berth, "once"))


def test_a_binding_of_unknown_outcome_keeps_its_hold_until_that_is_known(plane, berth, clock, monkeypatch):
    async def time_out(*_):
        raise ClusterError("No answer.")

    monkeypatch.setattr(Cluster, "bind", time_out)
    lost, late = (plane.add_pod(pod(name, spec=ELSEWHERE, cpu=8)) for name in ("lost", "late"))
    assert "No answer" in bind(berth, lost, "n1")
    assert "No answer" in bind(berth, late, "n2")
    assert holds(berth) == {"lost": "n1", "late": "n2"}
    offer = berth.post("/v1/kubernetes/default/filter", json={"Pod": lost, "NodeNames": ["n1", "n2"]})
    assert offer.json()["NodeNames"] == ["n1"]

    binding = {"metadata": {"name": "late"}, "target": {"name": "n2"}}
    plane.create(f"{PODS.format('default')}/late/binding", binding)
    eventually(lambda: hold_of(berth, "late")["ttl"] is None)
    clock.go_to(121)
    assert holds(berth) == {"late": "n2"}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_client_certificate_serves_and_a_server_that_is_not_trusted_is_told_nothing(
    plane, launch, tmp_path
):
    config = yaml.safe_load(plane.kubeconfig.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    created = plane.add_pod(pod(spec=ELSEWHERE, cpu=1))
    assert "CertificateError" in bind(launch(kubeconfig=tmp_path / "kubeconfig"), created, "n1")

    berth = launch(kubeconfig=plane.kubeconfig_with_certificate)
    berth.node("n1", cpu=8)
    assert bind(berth, created, "n1") == ""


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.long
def test_the_watch_comes_back_after_the_api_server_does(plane, berth):
    created = plane.add_pod(pod("before", spec={"nodeName": "n1"}, cpu=1))
    hold_of(berth, "before")
    plane.stop_api_server()
    try:
        assert "did not answer" in bind(berth, created, "n1")
        assert holds(berth) == {"before": "n1"}
    finally:
        plane.start_api_server()
    plane.delete_pods("before")
    plane.add_pod(pod("after", spec={"nodeName": "n2"}, cpu=1))
    eventually(lambda: holds(berth) == {"after": "n2"})
