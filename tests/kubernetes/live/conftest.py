from contextlib import ExitStack

import pytest

from tests.harness import ADMIN_TOKEN, expect
from tests.kubernetes.control_plane import NODES, PRIORITY_CLASSES, ControlPlane, missing_programs


@pytest.fixture(scope="package")
def control_plane():
    pytest.importorskip("kubernetes", reason="the extra `kubernetes` is not installed")
    if missing := missing_programs():
        pytest.skip(f"not on PATH: {', '.join(missing)}")
    with ControlPlane() as plane:
        plane.create("/api/v1/namespaces", {"metadata": {"name": "vision"}})
        plane.create(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 1_000})
        yield plane


@pytest.fixture
def plane(control_plane):
    for name in ("n1", "n2"):
        control_plane.add_node(name, cpu=8, memory="32Gi")
    yield control_plane
    control_plane.http.delete(NODES).raise_for_status()
    for namespace in ("default", "vision"):
        control_plane.delete_pods(namespace=namespace)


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
