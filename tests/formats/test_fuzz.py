"""Whatever the bytes are, a reader returns a sound result or raises InvalidRequestError."""

import json
from itertools import permutations

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.errors import InvalidRequestError
from app.formats import DAG_READERS, NODE_READERS
from app.graph.validation import topological_order
from app.settings import Limits
from tests.lengths import sized

LIMITS = Limits(max_dag_tasks=200)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=sized(20, 100))

SAMPLES = {
    "wfformat": """{"name": "w", "workflow": {
        "specification": {"tasks": [{"id": "a", "children": ["b"]}, {"id": "b", "parents": ["a"]}]},
        "execution": {"tasks": [{"id": "a", "runtimeInSeconds": 1.5, "coreCount": 2,
            "memoryInBytes": 9}]}}}""",
    "bijux": """{"defaults": {"retry": {"max_attempts": 1, "backoff_ms": 5}}, "graph": {"spec": "v1",
        "inputs": {"l": {"type": "array", "items": {"type": "integer"}, "default": [1]},
                   "o": {"type": "object", "properties": {"p": 1}}},
        "subgraphs": {"s": {"outputs": {"r": {"node_id": "a", "output_name": "o"}}, "graph": {
            "spec": "v1", "inputs": {"x": 1}, "edges": [], "nodes": [{"id": "a", "kind": "const",
            "params": {"v": {"graph_input": "x"}}, "outputs": [{"name": "o", "path": "o"}]}]}}},
        "subgraph_instances": [{"id": "i", "subgraph": "s",
            "input_bindings": {"x": {"path_var": "run_dir"}}}],
        "nodes": [{"id": "b", "kind": "shell", "inputs": ["in"], "timeout_ms": 5, "tags": ["gpu:1"],
            "resources": {"cpu": 1, "mem_mb": 2, "named_resources": {"db": 1}}}],
        "edges": [{"from": {"node_id": "i", "port": "r"}, "to": {"node_id": "b", "port": "in"}}]}}""",
    "argo": """{"kind": "Workflow", "metadata": {"name": "w"}, "spec": {"entrypoint": "m", "parallelism": 2,
        "onExit": "w", "templateDefaults": {"sidecars": [{"name": "s"}], "nodeSelector": {"c": "d"}},
        "arguments": {"parameters": [{"name": "n", "value": "[1]"}]}, "templates": [
        {"name": "m", "dag": {"target": "b", "tasks": [
            {"name": "a", "template": "w", "withSequence": {"count": "2", "format": "%02d"}},
            {"name": "b", "template": "s", "depends": "a", "withParam": "{{workflow.parameters.n}}"}]}},
        {"name": "s", "parallelism": 1, "affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
                {"matchExpressions": [{"key": "z", "operator": "In", "values": ["1"]}]}]}}},
         "steps": [[{"name": "c", "inline": {"container": {}}, "withItems": [{"k": 1}],
            "continueOn": {"failed": true}, "hooks": {"exit": {"template": "w"}}}]]},
        {"name": "w", "container": {"resources": {"limits": {"cpu": 1, "memory": "1Gi"}}},
         "podSpecPatch": "nodeSelector: {a: b}", "tolerations": [{"key": "k", "value": "v"}],
         "metadata": {"annotations": {"berth/duration": "5m"}}, "activeDeadlineSeconds": 9,
         "retryStrategy": {"limit": 1, "backoff": {"duration": "1s"}}}]}}""",
    "kubernetes": """{"kind": "List", "items": [{"metadata": {"name": "n", "labels": {"a": "b"}},
        "spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}, "status": {"allocatable": {"cpu": "1"},
        "conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"machineID": "m"}}}]}""",
    "slurm": """{"nodes": [{"name": "n", "cpus": {"set": true, "number": 4}, "real_memory": 64,
        "specialized_memory": 1, "gres": "gpu:a:2(S:0)", "features": "a,b", "state": ["IDLE"]}]}""",
    "csv": 'sep=,\nname,cpu,memory,label.a,state\n"n",1.5,2Gi,b,down\nm,1,,,\n',
}
SLURM_TEXTS = [
    "NodeName=DEFAULT Sockets=2 CpuSpecList=0\nNodeName=n[01-03] RealMemory=64 \\\n Gres=gpu:1 "
    'NodeAddr=a[1-3]\nNodeSet=s Feature=f\nPartitionName=p Nodes=s,n01\nDownNodes=n02 Reason="a b"',
    "NodeName=n CoresPerSocket=2\n CPUTot=4 Sockets=2 CoreSpecCount=1\n RealMemory=64 State=IDLE Gres=gpu:1",
]
ODD_VALUES = [None, True, 0, -1, 1.5, 1e308, 10**400, float("nan"), [], [[]], [None], {}, {"type": 1}]
ODD_VALUES += ["", " ", "a", "m", "\0", "\ud800", "{{item}}", "%s%", "1e999", "gpu::", "9" * 5000, "["]


def check(format_name, data):
    """Whether the file was read."""
    try:
        if format_name in DAG_READERS:
            result = DAG_READERS[format_name](data, LIMITS, 1)
            assert len(topological_order(result.tasks)) == len(result.tasks)
            amounts = [units for task in result.tasks for _, units in task.demand.resources]
        else:
            result = NODE_READERS[format_name](data, LIMITS, "default")
            amounts = [units for node in result for units in node.capacity.values()]
    except InvalidRequestError as refusal:
        assert b"\0" not in refusal.detail.encode()
        return False
    assert all(0 < units <= 2**53 for units in amounts)
    assert b"\\u0000" not in msgspec.json.encode(result)
    return True


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("format_name", SAMPLES)
def test_each_sample_is_read_by_its_own_reader_only(format_name):
    assert [name for name in SAMPLES if check(name, SAMPLES[format_name].encode())] == [format_name]


@pytest.mark.parametrize(("sent", "route"), list(permutations(SAMPLES, 2)))
def test_a_file_sent_to_the_wrong_route_is_told_its_own(sent, route):
    read, last = (DAG_READERS[route], 1) if route in DAG_READERS else (NODE_READERS[route], "default")
    sample = SAMPLES[sent].replace('"v1"', '"bijux-dag/v0.1"').encode()
    with pytest.raises(InvalidRequestError, match=f"looks like .*/from/{sent}; send "):
        read(sample, LIMITS, last)


@pytest.mark.parametrize("format_name", [name for name in SAMPLES if name != "csv"])
def test_any_value_in_any_place_is_read_or_refused(format_name):
    document = json.loads(SAMPLES[format_name])
    for parent, key in places(document):
        original = parent[key]
        for parent[key] in ODD_VALUES:
            check(format_name, json.dumps(document).encode())
        parent[key] = original


@pytest.mark.parametrize(
    ("format_name", "text"),
    [*SAMPLES.items(), *(("slurm", text) for text in SLURM_TEXTS)],
    ids=[*SAMPLES, "slurm.conf", "scontrol"],
)
@seeded
@given(
    st.integers(0, 2000),
    st.integers(0, 12),
    st.binary(max_size=4) | st.text('",;:\n[]{}*&-!#9').map(str.encode),
)
def test_any_damage_to_the_bytes_is_read_or_refused(format_name, text, position, removed, inserted):
    sample = text.encode()
    position %= len(sample)
    check(format_name, sample[:position] + inserted + sample[position + removed :])
