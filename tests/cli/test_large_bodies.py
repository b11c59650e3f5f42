"""Bodies that are too large, for Berth or for a proxy in front of it."""

import json

import pytest

from tests.cli.faults import Proxy


def kubectl_node(number):
    """About 15 KB when indented, as a real node is: mostly images, annotations and conditions."""
    images = [
        {"names": [f"registry.example.org/app-{i}@sha256:{'0' * 64}"], "sizeBytes": 1} for i in range(45)
    ]
    conditions = [
        {"type": kind, "status": "False" if kind != "Ready" or number == 7 else "True", "message": "x" * 80}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    return {
        "kind": "Node",
        "metadata": {
            "name": f"node-{number}",
            "labels": {f"feature.example.org/flag-{i}": "true" for i in range(20)},
            "annotations": {"note": "x" * 1000},
        },
        "status": {"allocatable": {"cpu": "8", "memory": "32Gi"}, "conditions": conditions, "images": images},
    }


@pytest.mark.long
def test_five_thousand_kubernetes_nodes_are_imported_in_one_go(cli, berth, tmp_path):
    berth.node("gone", cpu=1)
    file = tmp_path / "nodes.json"
    file.write_text(json.dumps({"kind": "List", "items": list(map(kubectl_node, range(5000)))}, indent=4))
    assert file.stat().st_size > 2 * berth.settings.max_body_bytes
    changes = cli.json("nodes", "import", "kubernetes", file, "--missing", "drain")
    assert (len(changes["created"]), changes["missing"]) == (5000, ["gone"])
    healthy, broken = berth.read("nodes/node-4999"), berth.read("nodes/node-7")
    assert (healthy["state"], broken["state"]) == ("ready", "down")
    assert (healthy["capacity"]["cpu"], len(healthy["labels"])) == (8, 20)


def test_a_proxy_that_refuses_a_body_is_named_as_the_cause(cli, berth):
    with Proxy(berth) as proxy:
        proxy.faults = [413]
        message = cli("nodes", "add", "a", "--cpu", "1", "--url", proxy.url, exits=2).stderr
    assert "proxy" in message
    assert "too large" in message
    assert "Cannot reach" not in message
