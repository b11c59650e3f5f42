"""Files through the routes that import them."""

import json

import pytest
import yaml

from tests.formats.workflows import call, dag, steps, workflow
from tests.harness import expect


@pytest.fixture
def database_url(sqlite_url):
    """Nothing here depends on the database."""
    return sqlite_url


def send(berth, file, headers=None, **query):
    query = {"default_duration": 60, **query}
    return berth.post("/v1/dags/from/argo", content=yaml.safe_dump(file), params=query, headers=headers)


def states_after(berth, file, *reports, **query):
    """The DAG's state and its tasks', after these reports."""
    berth.node("n", cpu=8)
    dag_id = expect(send(berth, file, **query), 201)["id"]
    for task, status in reports:
        berth.clock.now_ms += 1
        expect(berth.post(f"/v1/dags/{dag_id}/tasks/{task}/report", json={"status": status}), 200)
    now = berth.read(f"dags/{dag_id}")
    return now["state"], {task["id"]: task["state"] for task in now["tasks"]}


def test_a_workflows_warnings_come_with_every_reply_to_its_import(berth):
    berth.node("n", cpu=8)
    file, key = workflow(dag("main", call("a")), priority=5), {"Idempotency-Key": "k"}
    replies = [send(berth, file, dry_run=True), send(berth, file, key), send(berth, file, key)]
    warnings = ["`spec.priority` is left out: Argo's priorities are not Berth's."]
    assert [reply.json()["warnings"] for reply in replies] == [warnings] * 3
    assert replies[1].json()["tasks"][0]["kind"] == "work"


def test_a_templates_parallelism_lengthens_the_plan(berth):
    berth.node("n", cpu=8)
    inner = steps("inner", [call("part", withItems=[1, 2, 3, 4])]) | {"parallelism": 2}
    for file in (workflow(inner), workflow(dag("main", call("a", "inner")), inner)):
        assert expect(send(berth, file, dry_run=True), 200)["makespan"] == 120


@pytest.mark.parametrize(("query", "state"), [({}, "ready"), ({"on_failure": "fail"}, "cancelled")])
def test_without_fail_fast_other_branches_keep_their_holds_unless_the_request_objects(berth, query, state):
    file = workflow(dag("main", call("a"), call("b"), failFast=False))
    assert states_after(berth, file, ("a", "failed"), **query)[1] == {"a": "failed", "b": state}


@pytest.mark.parametrize(
    "main",
    [
        steps("main", [call("a", continueOn={"failed": True})], [call("b")]),
        dag("main", call("a"), call("b", depends="a.Failed")),
    ],
)
def test_a_workflow_goes_on_and_succeeds_after_a_failure_that_it_expects(berth, main):
    assert states_after(berth, workflow(main), ("a", "failed"))[1] == {"a": "failed", "b": "ready"}
    assert states_after(berth, workflow(main), ("a", "failed"), ("b", "succeeded"))[0] == "succeeded"


@pytest.mark.parametrize(
    ("hook", "spec", "handler"), [({}, {"onExit": "work"}, "work"), ({"onExit": "work"}, {}, "a.work")]
)
def test_an_exit_handler_runs_after_a_failure_and_the_workflow_then_fails(berth, hook, spec, handler):
    file = workflow(steps("main", [call("a", **hook)], [call("b")]), **spec)
    assert states_after(berth, file, ("a", "failed"))[1] == {
        "a": "failed",
        "b": "cancelled",
        handler: "ready",
    }
    assert states_after(berth, file, ("a", "failed"), (handler, "succeeded"))[0] == "failed"


def test_an_exit_handler_waits_for_what_is_still_running_after_a_failure(berth):
    file = workflow(steps("main", [call("a"), call("b")], [call("c")]), onExit="work")
    reports = [("b", "started"), ("a", "failed")]
    assert states_after(berth, file, *reports)[1]["work"] == "waiting"
    assert states_after(berth, file, *reports, ("b", "succeeded"))[1]["work"] == "ready"


def test_a_slurm_conf_is_imported_with_its_warnings(berth):
    conf = "Include more.conf\nNodeName=n[1-2] CPUs=4 RealMemory=1024"
    reply = expect(berth.post("/v1/nodes/from/slurm", content=conf), 200)
    assert reply["created"] == ["n1", "n2"]
    assert "'more.conf'" in reply["warnings"][0]
    assert berth.read("nodes/n2")["capacity"] == {"cpu": 4, "memory": 2**30}


@pytest.mark.parametrize(
    ("route", "content", "advice"),
    [
        (
            "nodes/from/kubernetes",
            "NAME   STATUS   ROLES\nn1   Ready   <none>",
            "send the output of `kubectl",
        ),
        ("nodes/from/kubernetes", "kind: Pod\nmetadata: {name: p}", "of the kind 'Pod'; send"),
        ("nodes/from/csv", b"PK\x03\x04\xff", "a spreadsheet's own file; send CSV"),
        ("nodes/from/slurm", "some words", "send slurm.conf"),
        ("dags/from/argo", "kind: Sensor\nspec: {}", "of the kind 'Sensor'; send a Workflow"),
        ("dags/from/auto", "```yaml\nkind: Workflow\n```", "Markdown fence"),
        ("dags/from/argo", "pipelineInfo: {name: p}", "Kubeflow"),
        ("dags/from/argo", "{{- if .Values.on }}\nkind: Workflow\n{{- end }}", "render it first"),
        ("dags/from/argo", "kind: Workflow\nspec:\n  entrypoint: {{ .Values.start }}", "render it first"),
        ("dags/from/argo", "```yaml\nkind: Workflow\n```", "Markdown fence"),
        ("dags/from/argo", "kind: Workflow\nspec:\n\tentrypoint: a", "not tabs"),
        ("nodes/from/kubernetes", "kind:\u00a0Node\nstatus: {allocatable: {}}", "no-break space"),
        ("nodes/from/slurm", "# cgroup.conf: limits\nConstrainCores=yes", "no NodeName line"),
        ("dags/from/wfformat", '// a run\n{"workflow": {}}', "JSON has no comments"),
        ("dags/from/wfformat", '<?xml version="1.0"?><adag/>', "XML; send a WfCommons instance"),
    ],
)
def test_a_file_of_the_wrong_kind_is_told_what_to_send(berth, route, content, advice):
    assert advice in expect(berth.post(f"/v1/{route}", content=content), 422, "invalid_request")["detail"]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_the_server_tells_a_dag_of_its_own_whatever_its_labels_and_the_query_comes_first(berth, dump):
    expect(berth.put("/v1/pools/lab", json={}), 201)
    expect(berth.put("/v1/tenants/vision", json={}), 201)
    expect(berth.put("/v1/nodes/n", json={"pool": "lab", "capacity": {"cpu": 4}}), 201)
    own = {"pool": "lab", "tenant": "vision", "name": "file", "workflow": "nightly"}
    own |= {"labels": {"workflow": "etl", "kind": "argoproj.io", "nodes": "2"}}
    file = dump(own | {"tasks": [{"id": "a", "resources": {"cpu": 1}}]})
    query = {
        "name": "query",
        "default_duration": 80,
        "margin": 0.25,
        "priority": 0,
        "ttl": 600,
        "learn": False,
    }
    dag = expect(berth.post("/v1/dags/from/auto", content=file, params=query), 201)
    assert (dag["pool"], dag["tenant"], dag["name"], dag["labels"]) == (
        "lab",
        "vision",
        "query",
        own["labels"],
    )
    assert dag["makespan"] == 100
    assert expect(berth.post("/v1/dags/from/auto", content=dump(own | {"open": True})), 201)["pool"] == "lab"
    assert "one YAML or JSON object" in expect(berth.post("/v1/dags/from/auto", content="[]"), 422)["detail"]


def test_a_gang_keeps_to_an_imported_switch(berth):
    conf = """NodeName=n[1-5] CPUs=1 RealMemory=64
    SwitchName=a Nodes=n[1-2]
    SwitchName=b Nodes=n[3-5]
    SwitchName=top Switches=a,b"""
    expect(berth.post("/v1/nodes/from/slurm", content=conf), 200)
    expect(berth.ask({"cpu": 1}, count=4, same="switch"), 409, "unsatisfiable")
    gang = berth.reserve({"cpu": 1}, count=3, same="switch.1", near=["switch", "switch.1"])
    assert sorted(member["node"] for member in gang["placements"]) == ["n3", "n4", "n5"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("```yaml\ntasks: []\n```", "remove the Markdown fence"),
        ('// nightly\n{\n  "tasks": []\n}', "JSON has no comments"),
        ('// nightly\n{"spec":"bijux-dag/v0.1","nodes":[],"edges":[]}', "JSON has no comments"),
    ],
)
def test_a_slip_in_a_workflows_syntax_is_named_whatever_its_format(berth, text, advice):
    assert advice in expect(berth.post("/v1/dags/from/auto", content=text), 422)["detail"]


def test_an_empty_cell_for_cores_is_warned_of(berth):
    table = "name,cpu,memory,gpu\na,8,1Gi,\nb,,1Gi,1"
    (warning,) = expect(berth.post("/v1/nodes/from/csv", content=table), 200)["warnings"]
    assert "`cpu`" in warning
    assert "(node 'b')" in warning
