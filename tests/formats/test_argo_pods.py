"""How an Argo template's pod is put together, and the warnings for what is left out."""

import pytest

from app.errors import InvalidGraphError, InvalidRequestError
from app.graph.model import Retry
from app.ledger.model import Demand, Toleration
from tests.formats.workflows import asking, call, dag, only_task, parameters, read, tasks_of, workflow


def required(*terms):
    terms = [{"matchExpressions": list(term)} for term in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def among(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def test_placement_comes_from_the_template_else_its_caller_else_the_workflow():
    own = {"name": "own", "container": {}, "nodeSelector": {"from": "own"}}
    main = dag("main", call("a"), call("b", "own"), call("c", "inner")) | {
        "inputs": parameters(who="caller"),
        "nodeSelector": {"from": "{{inputs.parameters.who}}"},
        "tolerations": [{"key": "t", "operator": "Exists"}],
    }
    tasks = tasks_of(workflow(main, own, dag("inner", call("x")), nodeSelector={"from": "workflow"}))
    assert {name: task.demand for name, task in tasks.items()} == {
        "a": Demand.of({"cpu": 1000}, {"from": ["caller"]}, [Toleration("t")]),
        "b": Demand.of({"cpu": 1000}, {"from": ["own"]}, [Toleration("t")]),
        "c.x": Demand.of({"cpu": 1000}, {"from": ["workflow"]}),
    }


BELOW = {
    "nodeSelector": {"os": "linux", "disk": "hdd"},
    "tolerations": [{"key": "a", "operator": "Exists"}],
    "retryStrategy": {"limit": 2},
}
ABOVE = {
    "nodeSelector": {"disk": "nvme"},
    "tolerations": [{"key": "b", "operator": "Exists"}],
    "retryStrategy": {"backoff": {"duration": "5s"}},
}
MERGED = Demand.of({"cpu": 1000}, {"os": ["linux"], "disk": ["nvme"]}, [Toleration("a"), Toleration("b")])


def test_template_defaults_merge_field_by_field():
    task = only_task({"container": {}, **ABOVE}, templateDefaults=BELOW)
    assert (task.demand, task.retry) == (MERGED, Retry(2, 5000))


def test_a_workflow_merges_into_its_workflow_template():
    base = workflow(dag("main", call("a")), kind="WorkflowTemplate", **BELOW)
    extra = [{"name": "unused", "container": {}}]
    file = {
        "kind": "Workflow",
        "spec": {"workflowTemplateRef": {"name": "demo"}, "templates": extra, **ABOVE},
    }
    [task] = read(file, base).tasks
    assert (task.demand, task.retry) == (MERGED, Retry(2, 5000))


def test_default_sidecars_merge_by_name():
    defaults = {
        "sidecars": [{"name": "x", **asking(cpu=2)}, {"name": "y", **asking(cpu=4)}],
        "script": asking(cpu=64),
    }
    own = {
        "container": asking(cpu=1),
        "sidecars": [{"name": "y", **asking(cpu=8)}, {"name": "z", **asking(cpu=16)}],
    }
    assert only_task(own, templateDefaults=defaults).demand == Demand.of({"cpu": 27_000})


@pytest.mark.parametrize(
    ("affinity", "selector"),
    [
        (required([among("zone", "a", "b"), among("disk", "ssd")]), {"zone": ["a", "b"], "disk": ["ssd"]}),
        (required([among("zone", "a")], [among("zone", "b")]), {"zone": ["a", "b"]}),
    ],
)
def test_required_node_affinity_becomes_a_selector(affinity, selector):
    graph = read(workflow({"name": "main", "container": {}}, affinity=affinity))
    assert (graph.tasks[0].demand, graph.warnings) == (Demand.of({"cpu": 1000}, selector), ())


def test_a_selector_that_contradicts_the_affinity_is_refused():
    with pytest.raises(InvalidRequestError, match="no value for 'zone'"):
        only_task(
            {"container": {}, "nodeSelector": {"zone": "a"}, "affinity": required([among("zone", "b")])}
        )


def test_a_patch_may_hold_unknowns_in_fields_that_are_not_read():
    patch = "hostname: {{pod.name}}\nnodeName: n1\noverhead: {cpu: 2}\nvolumes: {{=x}}"
    task = only_task({"container": asking(cpu=1), "podSpecPatch": patch})
    assert task.demand == Demand.of({"cpu": 3000}, nodes=["n1"])


def test_an_amount_that_only_the_run_knows_is_refused():
    patch = '{"containers":[{"name":"main","resources":{"limits":{"cpu":"{{tasks.a.outputs.result}}"}}}]}'
    with pytest.raises(
        InvalidGraphError, match=r"podSpecPatch .*tasks\.a\.outputs.* not known before run time"
    ):
        only_task({"container": {}, "podSpecPatch": patch})


@pytest.mark.parametrize(
    ("template", "spec", "named"),
    [
        ({"podSpecPatch": "{{tasks.a.outputs.result}}"}, {}, "`podSpecPatch` is not known before the run"),
        ({"podSpecPatch": "resourceClaims: [{name: gpu}]"}, {}, "`resourceClaims`"),
        ({"tolerations": [{"key": "k", "operator": "Exists", "effect": "NoExecute"}]}, {}, "no effects"),
        ({"tolerations": [{"operator": "Exists"}]}, {}, "toleration with no `key`"),
        ({"affinity": required([among("zone", "a", operator="NotIn")])}, {}, "`affinity` on 'zone'"),
        ({"affinity": required([among("zone", "a")], [among("rack", "b")])}, {}, "several terms"),
        ({"affinity": {"podAntiAffinity": {"x": 1}}}, {}, "`affinity` to other pods"),
        ({"retryStrategy": {}}, {}, "no `limit`"),
        ({"retryStrategy": {"limit": 1, "backoff": {"factor": 2}}}, {}, "backoff.factor"),
        ({"retryStrategy": {"limit": 1, "retryPolicy": "OnError"}}, {}, "retryPolicy"),
        ({"synchronization": {"mutexes": [{"name": "m"}]}}, {}, "`synchronization`"),
        ({"memoize": {"key": "k"}}, {}, "`memoize`"),
        ({"priorityClassName": "high"}, {}, "`priorityClassName`"),
        ({"container": asking(**{"nvidia.com/mig-1g.5gb": 1})}, {}, "`gpu` quota"),
        ({"container": None, "resource": {"action": "create"}}, {}, "`resource` template"),
        (
            {"steps": [[call("a")]], "retryStrategy": {"limit": 1}},
            {},
            "`retryStrategy` on a `dag` or `steps`",
        ),
        ({"steps": [[call("a", withitems=[1, 2])]]}, {}, "'withitems'"),
        ({}, {"activeDeadlineSeconds": 60}, "`spec.activeDeadlineSeconds`"),
        ({}, {"suspend": True}, "`spec.suspend`"),
        ({}, {"priority": 3}, "`spec.priority`"),
    ],
)
def test_what_is_left_out_is_named(template, spec, named):
    [warning] = read(workflow({"name": "main", "container": {}, **template}, **spec)).warnings
    assert named in warning


def test_what_has_no_bearing_on_the_plan_gets_no_warning():
    unused = {"name": "unused", "container": {}, "memoize": {"key": "k"}}
    main = dag("main", call("a", when="x")) | {"outputs": {"parameters": []}}
    assert read(workflow(main, unused, serviceAccountName="s", suspend=False)).warnings == ()
