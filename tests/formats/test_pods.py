import pytest

from app.errors import InvalidRequestError
from app.formats.pods import pod_resources
from tests.formats.workflows import asking

SIDECAR, INIT = {**asking(cpu=1), "restartPolicy": "Always"}, asking(cpu=4)


@pytest.mark.parametrize(
    ("init_containers", "millicores"), [([SIDECAR, INIT], 5250), ([INIT, SIDECAR], 4250)]
)
def test_an_init_container_runs_beside_the_sidecars_before_it(init_containers, millicores):
    pod = {"initContainers": init_containers, "containers": [asking(cpu=2)], "overhead": {"cpu": "250m"}}
    assert pod_resources(pod) == {"cpu": millicores}


def test_a_limit_with_no_request_is_the_request():
    resources = {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "nvidia.com/gpu": "2", "fpga": "0"}}
    assert pod_resources({"containers": [{"resources": resources}]}) == {"cpu": 1000, "gpu": 2_000_000}


def test_the_pods_own_requests_replace_cpu_and_memory_only():
    own = {"requests": {"cpu": 8, "fpga": 5}, "limits": {"memory": "1Gi"}}
    pod = {"containers": [asking(cpu=1, fpga=1)], "resources": own}
    assert pod_resources(pod) == {"cpu": 8000, "memory": 2**30, "fpga": 1}


def test_tiny_memory_rounds_up_and_nulls_are_absent():
    pod = {"containers": [asking(memory="100Ki"), {"resources": None}], "initContainers": None}
    assert pod_resources(pod) == {"memory": 2**20}


@pytest.mark.parametrize("containers", [[asking(cpu="lots")], [asking(fpga=2**53)] * 2, "main"])
def test_a_bad_pod_is_refused(containers):
    with pytest.raises(InvalidRequestError):
        pod_resources({"containers": containers})
