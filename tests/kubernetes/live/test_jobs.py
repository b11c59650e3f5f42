"""Jobs as gangs, with the real Job controller and scheduler."""

import asyncio
import os
import time

import pytest

from app.kubernetes import cluster, credentials
from app.kubernetes.cluster import Cluster, ClusterError
from app.kubernetes.job import read_job
from tests.harness import at, expect
from tests.kubernetes.control_plane import JOBS, NODES, PODS, gated, job
from tests.kubernetes.live.observing import booking_of, bookings, pods_of, running, told
from tests.lengths import long_case, sized
from tests.waiting import eventually

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
ROUNDS = int(os.environ.get("DEADLOCK_ROUNDS", sized(1, 3)))


@pytest.fixture
def scheduler(plane):
    """With no extender, as on a managed cluster."""
    with plane.scheduler():
        yield


def import_nodes(plane, berth):
    expect(berth.post("/v1/nodes/from/kubernetes", content=plane.http.get(NODES).content), 200)


def change(plane, name, namespace="default", **spec):
    plane.patch(f"{JOBS.format(namespace)}/{name}", {"spec": spec})


def is_suspended(plane, name, namespace="default"):
    return plane.read_job(name, namespace)["spec"]["suspend"]


def nodes_of(booking):
    return sorted(member["node"] for member in booking["placements"])


def finish(plane, pods, namespace="default"):
    for name in pods:
        plane.end_pod(name, namespace=namespace)


@pytest.mark.parametrize("has_extender", [False, long_case(True)])
def test_a_job_waits_whole_runs_on_its_members_and_is_counted_once(
    plane, berth, schedule, request, has_extender
):
    schedule() if has_extender else request.getfixturevalue("scheduler")
    expect(berth.put("/v1/tenants/vision", json={"quotas": {"default": {"cpu": 12}}}), 201)
    blocker = berth.member("finance").reserve({"cpu": 4}, nodes=["n1"], duration="1h", name="payroll")
    plane.add_job(job(namespace="vision", spec={"completions": 3}, cpu=6))
    text = told(plane, "train", "Queued", "vision")
    assert all(part in text for part in ("position 1", "cpu", at(3_600))) and "payroll" not in text
    assert is_suspended(plane, "train", "vision") and not pods_of(plane, "train", "vision")

    berth.release(blocker)
    first = running(plane, "train", 2, "vision")
    (booking,) = bookings(berth)
    assert (booking["tenant"], booking["labels"]["kubernetes/job"]) == ("vision", "train")
    assert sorted(first.values()) == nodes_of(booking) == ["n1", "n2"]
    assert booking["id"] in told(plane, "train", "Admitted", "vision")

    # The third pod takes the room of the first, and what no pod is left for is given back.
    done, *_ = first
    finish(plane, [done], "vision")
    second = running(plane, "train", 2, "vision")
    assert sorted(second.values()) == ["n1", "n2"]
    finish(plane, [min(second)], "vision")
    eventually(lambda: nodes_of(berth.now(booking)) == [second[max(second)]])
    finish(plane, [max(second)], "vision")
    eventually(lambda: berth.now(booking)["state"] == "released")
    assert [one["id"] for one in berth.read("reservations", tenant="vision")["items"]] == [booking["id"]]


@pytest.mark.timeout(600 + 30 * ROUNDS)
def test_two_gangs_that_each_need_most_of_the_cluster_never_deadlock(plane, berth, launch, scheduler):
    launch(kubeconfig=plane.kubeconfig)
    for number in range(ROUNDS):
        waiting = {f"left-{number}", f"right-{number}"}
        for name in waiting:
            plane.add_job(job(name, 3, cpu=4))
        while waiting:
            (name,) = eventually(lambda names=waiting: [one for one in names if pods_of(plane, one)])
            pods = running(plane, name, 3)
            waiting.remove(name)
            assert not any(pods_of(plane, other) for other in waiting)
            finish(plane, pods)
    eventually(lambda: not bookings(berth))
    assert len(berth.read("reservations", limit=1_000)["items"]) == 2 * ROUNDS


def test_a_job_follows_a_failed_pod_its_parallelism_and_a_lost_node(plane, berth, scheduler):
    plane.add_node("n3", cpu=8, memory="32Gi")
    import_nodes(plane, berth)
    ignored = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    plane.add_job(job(size=1, spec={"completions": 20, "podFailurePolicy": ignored}, cpu=6))
    running(plane, "train", 1)
    booking = booking_of(berth, "train")

    change(plane, "train", parallelism=4)
    assert "1 of 4" in told(plane, "train", "Degraded")
    change(plane, "train", parallelism=3)
    assert sorted(running(plane, "train", 3).values()) == nodes_of(berth.now(booking)) == ["n1", "n2", "n3"]
    change(plane, "train", parallelism=2)
    pods = running(plane, "train", 2)
    eventually(lambda: nodes_of(berth.now(booking)) == sorted(pods.values()))

    (spare,), victim = {"n1", "n2", "n3"} - set(pods.values()), min(pods)
    plane.patch(
        f"{NODES}/{pods[victim]}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    )
    import_nodes(plane, berth)
    eventually(lambda: victim not in pods_of(plane, "train"))
    plane.end_pod(victim, "Failed")
    assert sorted(running(plane, "train", 2).values()) == sorted([spare, pods[max(pods)]])
    assert [one["id"] for one in bookings(berth)] == [booking["id"]]


def test_an_index_that_has_failed_for_good_needs_no_member(plane, berth, scheduler):
    plane.add_job(job(size=4, spec={"completionMode": "Indexed", "backoffLimitPerIndex": 0}, cpu=2))
    *failed, _ = sorted(running(plane, "train", 4))
    booking = booking_of(berth, "train")
    for name in failed:
        plane.end_pod(name, "Failed")
    eventually(lambda: len(berth.now(booking)["placements"]) == 1)


def test_a_booking_outlasts_the_pods_of_a_job_that_is_suspended_or_deleted(plane, berth, scheduler):
    plane.add_job(job(pod_spec={"terminationGracePeriodSeconds": 600}, cpu=6))
    pods, booking = running(plane, "train", 2), booking_of(berth, "train")
    change(plane, "train", suspend=True)
    eventually(lambda: not pods_of(plane, "train"))
    plane.delete_pods(min(pods))
    berth.restart()
    plane.add_job(job("next", 1, cpu=6))
    told(plane, "next", "Queued")
    assert berth.now(booking)["state"] == "active"
    plane.delete_pods(max(pods))
    others = running(plane, "next", 1)
    assert berth.now(booking)["state"] == "released"
    assert [one["name"] for one in bookings(berth)] == ["next"]

    # Its owner's resume puts it back in the queue, and starts nothing.
    change(plane, "train", suspend=False)
    booking_of(berth, "train", "queued")
    assert is_suspended(plane, "train") and not any(pods_of(plane, "train").values())
    plane.delete_jobs("next")
    plane.delete_pods(min(others))
    running(plane, "train", 2)
    assert [one["name"] for one in bookings(berth)] == ["train"]


def test_a_job_runs_before_a_later_booking_and_is_stopped_in_time(plane, berth, scheduler, clock):
    later = berth.reserve(exclusive=True, count=2, start=at(1_000), duration="1h")
    plane.add_job(job("endless", cpu=1))
    assert at(4_600) in told(plane, "endless", "Queued")
    grace = {"terminationGracePeriodSeconds": 20}
    plane.add_job(job(annotations={"berth/duration": "5m"}, pod_spec=grace, cpu=6))
    running(plane, "train", 2)
    booking = booking_of(berth, "train")
    assert booking["end"] == at(320)
    plane.patch(f"{JOBS.format('default')}/train", {"metadata": {"annotations": {"berth/duration": "10m"}}})
    eventually(lambda: berth.now(booking)["end"] == at(620))

    clock.go_to(600)
    assert "ended" in told(plane, "train", "Stopped")
    eventually(lambda: is_suspended(plane, "train") and not pods_of(plane, "train"))
    assert berth.now(booking)["state"] == "active"
    plane.delete_pods()
    eventually(lambda: berth.now(booking)["state"] == "expired")
    assert [one["id"] for one in bookings(berth) if one["name"] != "endless"] == [later["id"]]


def test_a_preempted_job_gets_its_grace_and_queues_again(plane, berth, scheduler):
    marks, grace = (
        {"berth/preemptible": "true", "berth/priority": "-5"},
        {"terminationGracePeriodSeconds": 20},
    )
    expect(berth.put("/v1/pools/default", json={"max_grace": 60}), 200)
    plane.add_job(job(annotations=marks, pod_spec=grace, cpu=6))
    pods, booking = running(plane, "train", 2), booking_of(berth, "train")
    assert (booking["priority"], booking["grace"]) == (-5, 20)
    firm = berth.reserve({"cpu": 8}, when_full="preempt")
    assert "preempted" in told(plane, "train", "Stopped")
    eventually(lambda: not pods_of(plane, "train"))
    assert berth.now(firm)["state"] == "scheduled"
    plane.delete_pods()
    booking_of(berth, "train", "queued")
    assert (berth.now(booking)["state"], berth.now(firm)["state"]) == ("preempted", "active")
    berth.release(firm)
    running(plane, "train", 2, without=pods)


def test_a_gang_that_half_binds_is_queued_again_and_tries_other_nodes(plane, berth, scheduler, clock):
    plane.add_node("n3", cpu=8, memory="32Gi")
    import_nodes(plane, berth)
    plane.patch(f"{NODES}/n1/status", {"status": {"allocatable": {"cpu": 1}}})  # of which Berth is not told
    plane.add_job(job(cpu=6))
    eventually(lambda: sorted(pods_of(plane, "train").values(), key=str) == [None, "n2"])
    first = booking_of(berth, "train")

    def is_stopped():
        clock.now_ms += 10_000
        return plane.events("train").get("Stopped")

    assert "did not all bind" in eventually(is_stopped)
    assert sorted(running(plane, "train", 2).values()) == ["n2", "n3"]
    assert berth.now(first)["state"] == "released"


def test_a_job_is_placed_as_the_scheduler_reads_it_or_told_why_not(plane, berth, scheduler):
    taint = {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}
    for name, generation, spec in (
        ("old", "3", None),
        ("kept", "9", taint),
        ("a", "5", None),
        ("b", "7", None),
    ):
        plane.add_node(
            name, labels={"generation": generation, "kubernetes.io/hostname": name}, spec=spec, cpu=8
        )
    import_nodes(plane, berth)
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    newer = {"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["4"]}]}
    own = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"job-name": "train"}}}
    pod_spec = {
        "affinity": {
            "nodeAffinity": {required: {"nodeSelectorTerms": [newer]}},
            "podAntiAffinity": {required: [own]},
        },
        "tolerations": [{"key": "team", "operator": "Exists", "effect": "NoExecute"}],
        "containers": [{"name": "main", "image": "none", "ports": [{"containerPort": 1, "hostPort": 9}]}],
    }
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": 3}}]}
    plane.create("/api/v1/namespaces/default/limitranges", {"metadata": {"name": "floor"}, "spec": limits})
    plane.add_job(job(pod_spec=pod_spec))
    assert sorted(running(plane, "train", 2).values()) == ["a", "b"]
    assert [member["granted"]["cpu"] for member in booking_of(berth, "train")["placements"]] == [3, 3]
    assert "hostPort" in told(plane, "train", "NotChecked")

    expect(berth.put("/v1/tenants/vision", json={}), 201)
    refused = {
        "would not fit": job("huge", cpu=9),
        "nodeSelector": job(
            "choosy", pod_spec={"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [{}]}}}}
        ),
        "example.com/fpga": job("exotic", **{"example.com/fpga": 1}),
        "berth/duration": job("typo", annotations={"berth/duration": "soon"}, cpu=1),
        "priorities up to 0": job("pushy", namespace="vision", annotations={"berth/priority": "9"}, cpu=1),
        "suspend: true": job("hasty", 1, spec={"suspend": False}, cpu=1),
    }
    for document in refused.values():
        plane.add_job(document)
    for reason, document in refused.items():
        assert reason in told(
            plane, document["metadata"]["name"], "CannotRun", document["metadata"]["namespace"]
        )
    expect(berth.put("/v1/tenants/vision", json={"max_priority": 9}), 200)
    running(plane, "pushy", 2, "vision")


@pytest.mark.parametrize("open_to", [None, long_case(["vision"])])
def test_jobs_take_turns_in_their_tenants_reservation(plane, berth, scheduler, open_to):
    expect(berth.put("/v1/tenants/vision", json={}), 201)
    owner = "default" if open_to else "vision"
    room = berth.reserve({"cpu": 8}, count=2, tenant=owner, open_to=open_to, duration="1h")
    inside = {"berth/reservation": room["id"]}
    plane.add_job(job(namespace="vision", annotations=inside, cpu=6))
    pods = running(plane, "train", 2, "vision")
    plane.add_job(job("next", namespace="vision", annotations=inside, cpu=6))
    told(plane, "next", "Queued", "vision")
    assert not any(node["overcommitted"] for node in berth.read("nodes")["items"])
    assert berth.read(f"tenants/{owner}")["in_use"] == {"default": {"cpu": 16}}
    if not open_to:
        plane.add_job(job("stranger", annotations=inside, cpu=1))
        assert "open to this namespace" in told(plane, "stranger", "CannotRun")
    finish(plane, pods, "vision")
    running(plane, "next", 2, "vision")
    berth.release(room)
    eventually(lambda: is_suspended(plane, "next", "vision"))


def test_a_queue_that_changes_does_not_rewrite_the_job(plane, berth):
    berth.reserve(exclusive=True, count=2)
    plane.add_job(job(cpu=1))
    told(plane, "train", "Queued")
    eventually(lambda: plane.read_job("train")["status"].get("conditions"))
    version = eventually(lambda: (found := plane.read_job("train")["metadata"])["generation"] == 2 and found)
    for _ in range(3):
        expect(berth.ask({"cpu": 1}, when_full="queue", priority=1), 202)
    eventually(lambda: "position 4" in plane.events("train")["Queued"])
    assert plane.read_job("train")["metadata"]["resourceVersion"] == version["resourceVersion"]

    # Without the label it is Berth's no more.
    plane.patch(f"{JOBS.format('default')}/train", {"metadata": {"labels": {"berth/pool": None}}})
    eventually(lambda: "schedulingGates" not in plane.read_job("train")["spec"]["template"]["spec"])
    assert not bookings(berth, name="train")


@pytest.mark.parametrize("lands", [long_case(False), True])
def test_a_restart_at_each_write_loses_nothing(plane, berth, scheduler, monkeypatch, lands):
    """Each write is cut off once, before or after it has landed, and Berth is then started anew."""
    write, tried, cut = Cluster.write, set(), []

    async def interrupted(self, what):
        step = what.target.uid, repr(what.patch.get("spec"))
        if step in tried and not cut:
            return await write(self, what)
        if not cut:
            tried.add(step)
            cut.append(lands and await write(self, what))
        raise ClusterError("No answer.")

    def restarted(look):
        if cut:
            berth.restart()
            cut.clear()
        return look()

    monkeypatch.setattr(Cluster, "write", interrupted)
    plane.add_job(job(annotations={"berth/preemptible": "true"}, cpu=6))
    eventually(lambda: restarted(lambda: sorted(map(str, pods_of(plane, "train").values())) == ["n1", "n2"]))
    berth.reserve({"cpu": 8}, when_full="preempt")
    eventually(lambda: restarted(lambda: berth.read("reservations", name="train", state="queued")["items"]))
    eventually(lambda: not plane.http.get(PODS.format("default")).json()["items"])
    assert sorted(one["state"] for one in berth.read("reservations", name="train")["items"]) == [
        "preempted",
        "queued",
    ]


def test_a_watch_that_stalls_stops_no_job_whose_pods_are_bound(plane, berth, scheduler, clock, monkeypatch):
    watch, find, read = Cluster.watch, Cluster.find, set()

    async def deaf_to_bindings(*arguments):
        async for seen, is_gone in watch(*arguments):
            if not getattr(seen, "node", None):
                yield seen, is_gone

    async def noted(self, path, uid):
        found = await find(self, path, uid)
        read.add(path.rpartition("/")[2])
        return found

    monkeypatch.setattr(Cluster, "watch", deaf_to_bindings)
    monkeypatch.setattr(Cluster, "find", noted)
    berth.restart()
    plane.add_job(job(cpu=6))
    pods = running(plane, "train", 2)

    def has_checked():
        clock.now_ms += 10_000
        return read >= pods.keys()

    eventually(has_checked)
    plane.add_job(job("next", cpu=6))
    told(plane, "next", "Queued")
    assert pods_of(plane, "train") == pods


@pytest.mark.parametrize("ends", [1, 2])
def test_a_replica_that_has_not_heard_of_a_jobs_end_neither_counts_nor_stops_it(
    plane, berth, launch, scheduler, monkeypatch, ends
):
    """Another replica gives back the first pod's member, or the whole booking."""
    watch, find, clusters, is_deaf, read = Cluster.watch, Cluster.find, [], [], set()

    async def first_goes_deaf(self, *arguments):
        clusters.append(self)
        async for event in watch(self, *arguments):
            if not (is_deaf and self is clusters[0]):
                yield event

    async def noted(self, path, uid):
        found = await find(self, path, uid)
        read.add(path.rpartition("/")[2])
        return found

    plane.add_job(job(cpu=6))
    pods, booking = running(plane, "train", 2), booking_of(berth, "train")
    monkeypatch.setattr(Cluster, "watch", first_goes_deaf)
    monkeypatch.setattr(Cluster, "find", noted)
    berth.restart()
    eventually(lambda: len(clusters) == 3, "it watches Jobs, pods and nodes")
    is_deaf.append(True)
    launch(kubeconfig=plane.kubeconfig)
    read.clear()
    ended = sorted(pods)[:ends]
    finish(plane, ended)
    doubted = {*ended, "train"} if ends == 2 else {*ended}
    eventually(lambda: read >= doubted or len(berth.read("reservations")["items"]) > 1)
    assert [one["id"] for one in berth.read("reservations")["items"]] == [booking["id"]]
    assert "Stopped" not in plane.events("train")


def test_a_job_that_is_newer_than_a_slow_list_is_not_taken_for_one_that_has_gone(
    plane, berth, launch, scheduler, monkeypatch
):
    """One replica lists the Jobs. Before the answer arrives, another has started one more."""
    list_all, watch, slow, may_answer, watched = Cluster.list_all, Cluster.watch, [], [], []

    async def first_is_slow(self, collection):
        listed = await list_all(self, collection)
        if collection is cluster.JOBS and not slow:
            slow.append(self)
            while not may_answer:
                await asyncio.sleep(0.02)
        return listed

    async def first_hears_of_no_job(self, collection, version):
        if self in slow:
            watched.append(collection)
        async for event in watch(self, collection, version):
            if not (self in slow and collection is cluster.JOBS):
                yield event

    monkeypatch.setattr(Cluster, "list_all", first_is_slow)
    monkeypatch.setattr(Cluster, "watch", first_hears_of_no_job)
    launch(kubeconfig=plane.kubeconfig)
    eventually(lambda: slow)
    plane.add_job(job(size=1, spec={"completions": 2}, cpu=6))
    pods, booking = running(plane, "train", 1), booking_of(berth, "train")
    may_answer.append(True)
    eventually(lambda: cluster.JOBS in watched)
    finish(plane, pods)
    running(plane, "train", 1, without=pods)
    assert [one["id"] for one in bookings(berth)] == [booking["id"]]


def test_a_job_whose_pods_are_listed_before_it_is_suspended_and_loses_none(
    plane, berth, scheduler, monkeypatch
):
    """Pods that Berth deletes count against `backoffLimit`."""
    list_all, may_answer = Cluster.list_all, []

    async def slow_for_jobs(self, collection):
        while collection is cluster.JOBS and not may_answer:
            await asyncio.sleep(0.02)
        return await list_all(self, collection)

    plane.add_job(job(spec={"backoffLimit": 0}, cpu=6))
    pods, booking = running(plane, "train", 2), booking_of(berth, "train")
    monkeypatch.setattr(Cluster, "list_all", slow_for_jobs)
    berth.restart()
    berth.release(booking)
    time.sleep(1)  # five scans
    assert pods_of(plane, "train") == pods
    may_answer.append(True)
    eventually(lambda: is_suspended(plane, "train"))


def test_gated_pods_are_admitted_without_the_right_to_list_jobs(plane, berth, monkeypatch):
    list_all = Cluster.list_all

    async def forbids_jobs(self, collection):
        if collection is cluster.JOBS:
            raise ClusterError("Forbidden.", 403)
        return await list_all(self, collection)

    monkeypatch.setattr(Cluster, "list_all", forbids_jobs)
    berth.restart()
    plane.add_pod(gated("lone", cpu=1))
    booking_of(berth, "lone")


def test_a_replica_that_first_hears_of_a_job_after_its_end_evicts_nobody_for_it(
    plane, berth, launch, scheduler, monkeypatch
):
    watch, find, first, may_hear, read = Cluster.watch, Cluster.find, [], [], []

    async def first_lags(self, collection, version):
        first.append(self)
        async for event in watch(self, collection, version):
            while self is first[0] and not may_hear:
                await asyncio.sleep(0.02)
            yield event
            if self is first[0]:
                await asyncio.Event().wait()

    async def noted(self, path, uid):
        found = await find(self, path, uid)
        read.append((self, path.rpartition("/")[2]))
        return found

    monkeypatch.setattr(Cluster, "watch", first_lags)
    monkeypatch.setattr(Cluster, "find", noted)
    berth.restart()
    eventually(lambda: len(first) == 2, "it watches Jobs and pods")
    launch(kubeconfig=plane.kubeconfig)
    plane.add_job(job(cpu=6))
    finish(plane, running(plane, "train", 2))
    booking_of(berth, "train", "released")
    expect(berth.put("/v1/pools/default", json={"auto_preempt": True, "max_grace": 0}), 200)
    borrower = berth.reserve({"cpu": 8}, preemptible=True)
    may_hear.append(True)
    eventually(lambda: (first[0], "train") in read)
    assert berth.now(borrower)["state"] == "active"
    assert len(berth.read("reservations", name="train")["items"]) == 1


def test_old_news_of_a_job_that_has_ended_books_nothing(plane, berth, scheduler, monkeypatch):
    """As when a read overtakes the watch."""
    watch, told_again = Cluster.watch, []

    async def repeats_the_creation(self, collection, version):
        async for seen, is_gone in watch(self, collection, version):
            yield seen, is_gone
            if collection is cluster.JOBS and is_gone:
                await asyncio.to_thread(booking_of, berth, "train", "released")
                yield read_job(created), False
                told_again.append(True)

    monkeypatch.setattr(Cluster, "watch", repeats_the_creation)
    berth.restart()
    berth.reserve(exclusive=True, count=2)
    created = plane.add_job(job(cpu=1))
    told(plane, "train", "Queued")
    plane.delete_jobs("train")
    eventually(lambda: told_again)
    plane.add_job(job("next", cpu=1))
    told(plane, "next", "Queued")
    assert len(berth.read("reservations", name="train")["items"]) == 1


def test_credentials_that_cannot_be_renewed_serve_while_they_last(plane, berth, scheduler, monkeypatch):
    def fail(_):
        raise RuntimeError("The identity provider is away.")

    monkeypatch.setattr(credentials, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(credentials.Credentials, "_read", fail)
    plane.add_job(job(cpu=1))
    running(plane, "train", 2)
