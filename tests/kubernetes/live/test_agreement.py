"""Berth agrees with the scheduler about evictions, daemons and resizes, and with the cluster about nodes."""

import pytest

from app.kubernetes.cluster import Cluster
from tests.harness import ADMIN_TOKEN, expect
from tests.kubernetes.control_plane import NODES, PODS, daemon, pod
from tests.kubernetes.live.observing import bound, hold_of, holds, turned_away
from tests.lengths import long_case
from tests.steps import node_states
from tests.waiting import eventually

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
URGENT = {"priorityClassName": "urgent"}


def fill(plane, berth):
    """A pod of low priority takes 6 cores of each node. With no kubelet, it ends as soon as it is evicted."""
    for node in ("n1", "n2"):
        plane.add_pod(pod(f"on-{node}", spec={"nodeName": node, "terminationGracePeriodSeconds": 0}, cpu=6))
    eventually(lambda: len(holds(berth)) == 2)


def survivors(plane):
    return {each["spec"]["nodeName"] for each in plane.http.get(PODS.format("default")).json()["items"]}


def imported(plane, berth):
    return berth.post("/v1/nodes/from/kubernetes", content=plane.http.get(NODES).content)


@pytest.mark.parametrize("sends_names", [True, long_case(False)])
def test_nobody_is_evicted_for_a_pod_that_berth_would_refuse(plane, berth, schedule, sends_names):
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 4}}}), 201)
    berth.reserve({"cpu": 2}, nodes=["n1"])
    fill(plane, berth)
    schedule(nodeCacheCapable=sends_names)
    plane.add_pod(pod("large", "vision", spec=URGENT, cpu=7))
    assert "no candidate node for preemption" in turned_away(plane, "large", "vision")
    assert survivors(plane) == {"n1", "n2"}

    # Evicting would do on either node for the scheduler, but on n1 the reservation is in the way.
    expect(berth.put("/v1/tenants/vision", json={}), 200)
    plane.delete_pods("large", "vision")
    plane.add_pod(pod("large", "vision", spec=URGENT, cpu=7))
    assert bound(plane, "large", "vision") == "n2"
    assert survivors(plane) == {"n1"}
    eventually(lambda: holds(berth) == {"on-n1": "n1", "large": "n2"})


def test_nobody_is_evicted_for_room_that_the_queue_would_take(plane, berth, schedule):
    fill(plane, berth)
    queued = [expect(berth.ask({"cpu": 5}, when_full="queue"), 202) for _ in range(2)]
    schedule()
    plane.add_pod(pod("large", "vision", spec=URGENT, cpu=6))
    assert "no candidate node for preemption" in turned_away(plane, "large", "vision")
    assert survivors(plane) == {"n1", "n2"}
    assert [berth.now(each)["state"] for each in queued] == ["queued", "queued"]


def test_a_watch_that_lags_causes_no_second_eviction(plane, berth, schedule, monkeypatch):
    fill(plane, berth)
    watch = Cluster.watch

    async def deaf_to_deletions(*arguments):
        async for seen, is_gone in watch(*arguments):
            if not is_gone:
                yield seen, is_gone

    monkeypatch.setattr(Cluster, "watch", deaf_to_deletions)
    berth.restart()
    schedule()
    plane.add_pod(pod("large", "vision", spec=URGENT, cpu=6))
    node = bound(plane, "large", "vision")
    assert survivors(plane) == {"n1", "n2"} - {node}


def test_a_daemon_is_bound_to_a_node_that_is_not_ready_cordoned_or_unknown(plane, berth, schedule):
    not_ready = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
    plane.add_node("booting", ready=False, spec={"taints": [not_ready]}, cpu=8)
    plane.add_node("cordoned", spec={"unschedulable": True}, cpu=8)
    expect(imported(plane, berth), 200)
    plane.add_node("unknown", ready=False, spec={"taints": [not_ready]}, cpu=8)
    schedule()
    nodes = ("booting", "cordoned", "unknown")
    for node in nodes:
        plane.add_pod(daemon(f"on-{node}", node, cpu="100m"))
    assert tuple(bound(plane, f"on-{node}") for node in nodes) == nodes
    assert holds(berth) == {"on-booting": "booting", "on-cordoned": "cordoned"}

    plane.patch(f"{NODES}/booting/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    expect(imported(plane, berth), 200)
    assert hold_of(berth, "on-unknown")["placements"][0]["node"] == "unknown"
    assert not hold_of(berth, "on-booting")["degraded"]


def test_a_pod_that_is_being_resized_counts_as_it_does_for_the_scheduler(plane, berth):
    path = f"{PODS.format('default')}/resized"

    def ask(cpu):
        resources = {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}
        plane.patch(f"{path}/resize", {"spec": {"containers": [{"name": "main", "resources": resources}]}})

    def report(allocated, in_force, pending=None):
        """As a kubelet would."""
        container = {"name": "main", "image": "none", "allocatedResources": {"cpu": allocated}}
        container["resources"] = {"requests": {"cpu": in_force}}
        condition = {"status": "True", "reason": pending} if pending else {"$patch": "delete"}
        conditions = [condition | {"type": "PodResizePending"}]
        plane.patch(
            f"{path}/status", {"status": {"containerStatuses": [container], "conditions": conditions}}
        )

    def held():
        """Once Berth has heard all that came before: the watch delivers in order."""
        plane.add_pod(pod("marker", spec={"nodeName": "n2"}, cpu=1))
        hold_of(berth, "marker")
        plane.delete_pods("marker")
        eventually(lambda: "marker" not in holds(berth))
        return hold_of(berth, "resized")["placements"][0]["granted"]["cpu"]

    plane.add_pod(pod("resized", spec={"nodeName": "n1"}, cpu=2))
    report(2, 2)
    ask(100)
    report(2, 2, "Infeasible")
    assert held() == 2
    ask(7)
    report(2, 2, "Deferred")
    assert held() == 7
    report(7, 7)
    ask(1)
    assert held() == 7
    report(1, 7)
    assert held() == 7
    report(1, 1)
    assert held() == 1


def test_a_node_that_returns_as_another_machine_does_not_stop_an_import(plane, berth):
    for name in ("with-pod", "with-reservation"):
        plane.add_node(name, machine_id=f"old-{name}", cpu=8)
    expect(imported(plane, berth), 200)
    plane.add_pod(pod("network", spec={"nodeName": "with-pod"}, cpu=1))
    hold_of(berth, "network")
    booked = berth.reserve({"cpu": 1}, nodes=["with-reservation"])
    for name in ("with-pod", "with-reservation"):
        plane.http.delete(f"{NODES}/{name}").raise_for_status()
        plane.add_node(name, machine_id=f"new-{name}", cpu=16)
    plane.add_node("newcomer", cpu=8)

    changes = expect(imported(plane, berth), 200)
    assert (changes["created"], changes["updated"], changes["missing"]) == (["newcomer"], ["with-pod"], [])
    (warning,) = changes["warnings"]
    assert "with-reservation" in warning
    assert berth.read("nodes/with-pod")["free"]["cpu"] == 15
    assert berth.read("nodes/with-reservation")["capacity"]["cpu"] == 8
    berth.release(booked)
    assert expect(imported(plane, berth), 200)["updated"] == ["with-reservation"]


def test_a_pod_holds_one_replicas_share_of_a_time_sliced_card(plane, berth, schedule):
    plane.add_node("sliced", labels={"nvidia.com/gpu.replicas": "3"}, cpu=8, **{"nvidia.com/gpu": 3})
    expect(imported(plane, berth), 200)
    schedule()
    for name in ("a", "b", "c"):
        plane.add_pod(pod(name, **{"nvidia.com/gpu": 1}))
    for name in ("a", "b", "c"):
        assert bound(plane, name) == "sliced"
        assert hold_of(berth, name)["placements"][0]["granted"] == {"gpu": 0.333333}
    assert not berth.read("nodes/sliced")["overcommitted"]


def test_a_watched_pool_keeps_in_step_with_the_cluster(plane, launch):
    settings = {"kubernetes_node_pool": "default", "kubernetes_node_selector": "!ignored"}
    berth = launch(admin_token=ADMIN_TOKEN, kubeconfig=plane.kubeconfig, **settings)
    expect(berth.put("/v1/pools/other", json={}), 201)
    berth.node("taken", pool="other", cpu=1)
    berth.node("by-hand", cpu=1)
    plane.create(NODES, {"metadata": {"name": "unreported"}})
    plane.add_node("ignored", labels={"ignored": "yes"}, cpu=8)
    for name in ("taken", "joins", "patched"):
        plane.add_node(name, cpu=8)
    expected = dict.fromkeys(("n1", "n2", "by-hand", "taken", "joins", "patched"), "ready")
    eventually(lambda: node_states(berth) == expected)
    assert berth.read("nodes/taken")["pool"] == "other"

    running = berth.reserve({"cpu": 1}, nodes=["n2"])
    expect(berth.patch("/v1/nodes/patched", json={"labels": {"rack": "r1"}}), 200)
    plane.patch(f"{NODES}/n1", {"spec": {"unschedulable": True}})
    plane.patch(f"{NODES}/joins/status", {"status": {"allocatable": {"cpu": 4}}})
    for name in ("n2", "patched", "taken"):
        plane.http.delete(f"{NODES}/{name}").raise_for_status()
    expected |= {"n1": "draining", "n2": "down", "patched": "down"}
    eventually(lambda: node_states(berth) == expected)
    assert berth.read("nodes/joins")["capacity"]["cpu"] == 4
    assert berth.now(running)["degraded"]
    berth.release(running)
    del expected["n2"]
    eventually(lambda: node_states(berth) == expected)

    berth.close()
    plane.http.delete(f"{NODES}/joins").raise_for_status()
    plane.add_node("patched", cpu=8)
    restarted = launch(kubeconfig=plane.kubeconfig, **settings)
    del expected["joins"]
    eventually(lambda: node_states(restarted) == expected | {"patched": "ready"})
    assert restarted.read("nodes/patched")["labels"]["rack"] == "r1"
