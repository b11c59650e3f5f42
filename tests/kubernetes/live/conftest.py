from contextlib import ExitStack
from functools import partial

import pytest

from tests.harness import ADMIN_TOKEN, expect
from tests.kubernetes.control_plane import NODES, PODS, PRIORITY_CLASSES, ControlPlane, missing_programs
from tests.waiting import eventually


@pytest.fixture(scope="package")
def control_plane():
    pytest.importorskip("kubernetes", reason="the extra `kubernetes` is not installed")
    if missing := missing_programs():
        pytest.skip(f"not on PATH: {', '.join(missing)}")
    with ControlPlane() as plane:
        plane.create("/api/v1/namespaces", {"metadata": {"name": "vision"}})
        plane.create(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 1_000})
        with plane.job_controller():
            yield plane


@pytest.fixture
def plane(control_plane):
    for name in ("n1", "n2"):
        control_plane.add_node(name, cpu=8, memory="32Gi")
    yield control_plane
    control_plane.http.delete(NODES).raise_for_status()
    names = (one["metadata"]["name"] for one in control_plane.http.get("/api/v1/namespaces").json()["items"])
    for namespace in [name for name in names if not name.startswith(("kube-", "berth"))]:
        control_plane.delete_jobs(namespace=namespace)
        for kind in ("events", "limitranges"):
            control_plane.http.delete(f"/api/v1/namespaces/{namespace}/{kind}").raise_for_status()
        eventually(partial(is_emptied, control_plane, namespace))


def is_emptied(plane, namespace):
    """A Job's pod stays until the Job controller has taken its finalizer off."""
    plane.delete_pods(namespace=namespace)
    return not plane.http.get(PODS.format(namespace)).json()["items"]


@pytest.fixture
def berth(plane, launch):
    server = launch(admin_token=ADMIN_TOKEN, kubeconfig=plane.kubeconfig)
    expect(server.post("/v1/nodes/from/kubernetes", content=plane.http.get(NODES).content), 200)
    return server


@pytest.fixture
def schedule(plane, berth):
    """Starts a scheduler that calls Berth with an extender's token in its URL."""
    token = expect(berth.post("/v1/tokens", json={"tenant": "default", "role": "extender"}), 201)["token"]
    with ExitStack() as schedulers:

        def start(**options):
            url = berth.url.replace("//", f"//berth:{token}@")
            schedulers.enter_context(plane.scheduler(f"{url}/v1/kubernetes/default", **options))
            return token

        yield start
