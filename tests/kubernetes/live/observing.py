"""Short ways to see what has become of pods."""

from tests.harness import expect
from tests.kubernetes.control_plane import PODS
from tests.waiting import eventually

LIVE = ("queued", "scheduled", "active")


def holds(berth):
    """The node of each pod's hold."""
    active = berth.read("reservations", state="active")["items"]
    held = [(each["name"], each["placements"][0]["node"]) for each in active if each["labels"]]
    assert len(held) == len(dict(held)), "a pod is counted twice"
    return dict(held)


def bookings(berth, **query):
    """The reservations that have not ended, oldest first."""
    found = berth.read("reservations", **query)["items"]
    return sorted((one for one in found if one["state"] in LIVE), key=lambda one: one["id"])


def booking_of(berth, name, state="active"):
    (booking,) = eventually(lambda: berth.read("reservations", state=state, name=name)["items"])
    return booking


def pods_of(plane, name, namespace="default"):
    """The node, or None, of each pod of a Job that is neither over nor being deleted."""
    found = plane.http.get(PODS.format(namespace), params={"labelSelector": f"job-name={name}"}).json()[
        "items"
    ]
    return {
        one["metadata"]["name"]: one["spec"].get("nodeName")
        for one in found
        if one["status"]["phase"] == "Pending" and "deletionTimestamp" not in one["metadata"]
    }


def running(plane, name, size, namespace="default", without=()):
    """The Job's pods and their nodes, once it has just so many and all are bound."""

    def look():
        pods = pods_of(plane, name, namespace)
        return len(pods) == size and all(pods.values()) and not pods.keys() & set(without) and pods

    return eventually(look)


def told(plane, name, reason, namespace="default"):
    return eventually(lambda: plane.events(name, namespace).get(reason))


def hold_of(berth, name):
    return eventually(lambda: berth.read("reservations", state="active", name=name)["items"])[0]


def bound(plane, name, namespace="default"):
    return eventually(lambda: plane.read_pod(name, namespace)["spec"].get("nodeName"))


def turned_away(plane, name, namespace="default"):
    """The scheduler's message on a pod that it could not place."""
    (condition,) = eventually(lambda: plane.read_pod(name, namespace)["status"].get("conditions"))
    assert condition["status"] == "False"
    return condition["message"]


def bind(berth, created, node):
    metadata = created["metadata"]
    body = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"], "PodUID": metadata["uid"]}
    return expect(berth.post("/v1/kubernetes/default/bind", json=body | {"Node": node}), 200)["Error"]
