"""What a pod's status and its pod-level resources do to its request."""

import pytest

from app.formats.pods import pod_resources

INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}


def container(name, cpu, **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def reported(name, allocated, in_force):
    return container(name, in_force, allocatedResources={"cpu": allocated})


@pytest.mark.parametrize(
    ("asked", "allocated", "in_force", "status", "cores"),
    [
        (5, 2, 2, {}, 5),
        (1, 7, 3, {}, 7),
        (1, 1, 7, {}, 7),
        (100, 2, 3, INFEASIBLE, 3),
        (100, 2, 2, {"resize": "Infeasible"}, 2),
        (6, 2, 2, {"conditions": [{"type": "PodResizePending", "reason": "Deferred"}]}, 6),
    ],
)
def test_a_resize_counts_for_the_most_that_may_be_held(asked, allocated, in_force, status, cores):
    expected, report = {"cpu": cores * 1000}, reported("a", allocated, in_force)
    assert (
        pod_resources({"containers": [container("a", asked)]}, status | {"containerStatuses": [report]})
        == expected
    )
    sidecar = container("a", asked, restartPolicy="Always")
    assert (
        pod_resources({"initContainers": [sidecar]}, status | {"initContainerStatuses": [report]}) == expected
    )
    assert pod_resources({"resources": {"requests": {"cpu": asked}}}, status | report) == expected


def test_an_init_container_and_one_that_has_not_started_count_as_asked():
    spec = {"initContainers": [container("setup", 3)], "containers": [container("main", 2)]}
    status = {"initContainerStatuses": [reported("setup", 9, 9)], "containerStatuses": [{"name": "main"}]}
    assert pod_resources(spec, status | INFEASIBLE) == {"cpu": 3000}


@pytest.mark.parametrize("kind", ["requests", "limits"])
def test_pod_level_huge_pages_replace_the_containers(kind):
    spec = {
        "containers": [{"resources": {"limits": {"hugepages-2Mi": "4Mi"}}}],
        "resources": {kind: {"hugepages-2Mi": "1Gi", "hugepages-1Gi": "2Gi"}},
    }
    assert pod_resources(spec) == {"hugepages-2Mi": 2**30, "hugepages-1Gi": 2**31}
