"""Short ways to see what has become of pods."""

from tests.harness import expect
from tests.kubernetes.control_plane import eventually


def holds(berth):
    """The node of each pod's hold."""
    active = berth.read("reservations", state="active")["items"]
    held = [(each["name"], each["placements"][0]["node"]) for each in active if each["labels"]]
    assert len(held) == len(dict(held)), "a pod is counted twice"
    return dict(held)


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
