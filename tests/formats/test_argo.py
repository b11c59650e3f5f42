import pytest

from app.errors import InvalidGraphError, InvalidRequestError
from app.graph.model import Retry
from app.ledger.model import Demand, Toleration
from tests.formats.workflows import (
    asking,
    call,
    dag,
    needs_of,
    only_task,
    parameters,
    read,
    steps,
    tasks_of,
    workflow,
)


def test_every_task_in_a_depends_expression_is_a_predecessor():
    main = dag(
        "main",
        call("c", depends="(a.Failed||!b-1) && a"),
        call("b-1", dependencies=["a"]),
        call("a", when="x"),
    )
    assert needs_of(workflow(main)) == {"a": set(), "b-1": {"a"}, "c": {"a", "b-1"}}


def test_nested_templates_and_loops_flatten_to_leaves():
    main = steps("main", [call("a", "pair", withItems=[1, 2]), call("b")], [call("c")])
    pair = dag("pair", call("x"), call("y", depends="x"))
    assert needs_of(workflow(main, pair)) == {
        "a(0).x": set(),
        "a(0).y": {"a(0).x"},
        "a(1).x": set(),
        "a(1).y": {"a(1).x"},
        "b": set(),
        "c": {"a(0).y", "a(1).y", "b"},
    }


@pytest.mark.parametrize(
    ("loop", "count"),
    [
        ({"withSequence": {"count": "5"}}, 5),
        ({"withSequence": {"start": "100", "end": "105"}}, 6),
        ({"withSequence": {"start": 5, "end": 0}}, 6),
        ({"withSequence": {"start": "200", "count": "{{ workflow.parameters.n }}"}}, 3),
        ({"withParam": "{{workflow.parameters.list}}"}, 2),
    ],
)
def test_loops_expand(loop, count):
    arguments = parameters(n=3, list='[{"a": {"b": 1}}, 2]')
    assert len(read(workflow(steps("main", [call("a", **loop)]), arguments=arguments)).tasks) == count


@pytest.mark.parametrize("nothing", [{"withParam": "[]"}, {"template": "empty"}])
def test_a_call_that_runs_nothing_keeps_the_order_around_it(nothing):
    main = dag("main", call("a"), call("b", depends="a") | nothing, call("c", depends="b"))
    assert needs_of(workflow(main, dag("empty"))) == {"a": set(), "c": {"a"}}


@pytest.mark.parametrize("loop", [{"withItems": []}, {"withParam": ""}])
def test_a_loop_that_is_left_blank_runs_once(loop):
    assert set(needs_of(workflow(dag("main", call("a", **loop))))) == {"a"}


def test_an_inline_template_sees_its_callers_item_and_inputs():
    inline = {"container": {}, "nodeSelector": {"zone": "{{item}}", "rack": "{{inputs.parameters.rack}}"}}
    main = dag("main", {"name": "run", "withItems": ["a", "b"], "inline": inline})
    tasks = read(workflow(main | {"inputs": parameters(rack="r1")})).tasks
    assert [dict(task.demand.selector) for task in tasks] == [
        {"zone": (zone,), "rack": ("r1",)} for zone in "ab"
    ]


def test_parameters_inside_items_and_other_parameters_resolve():
    placed = {"name": "placed", "container": {}, "nodeSelector": {"zone": "{{inputs.parameters.zone}}"}}
    items = [{"zone": "{{workflow.parameters.near}}"}]
    main = steps("main", [call("a", "placed", withItems=items, arguments=parameters(zone="{{item.zone}}"))])
    arguments = parameters(near="{{workflow.parameters.home}}-1", home="eu")
    [task] = read(workflow(main, placed, arguments=arguments)).tasks
    assert task.demand.selector == (("zone", ("eu-1",)),)


def test_a_parameter_from_a_config_map_does_not_fall_back_to_the_default():
    placed = {"name": "placed", "container": {}, "nodeSelector": {"zone": "{{inputs.parameters.zone}}"}}
    outside = {"parameters": [{"name": "zone", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}]}
    main = steps("main", [call("a", "placed", arguments=outside)])
    with pytest.raises(InvalidGraphError, match="not known before run time"):
        read(workflow(main, placed | {"inputs": parameters(zone="a")}))


def test_a_tasks_kind_is_its_template():
    main = steps("main", [call("a", withItems=[1, 2]), {"name": "b", "inline": {"container": {}}}])
    assert {name: task.kind for name, task in tasks_of(workflow(main)).items()} == {
        "a(0)": "work",
        "a(1)": "work",
        "b": "b",
    }


def test_a_templates_parallelism_limits_the_whole_dag_where_that_is_the_same():
    graph = read(
        workflow(steps("main", [call("a", withItems=[1, 2, 3])]) | {"parallelism": 2}, parallelism=5)
    )
    assert (graph.max_parallel, graph.warnings, [task.needs for task in graph.tasks]) == (2, (), [()] * 3)


def test_an_inner_templates_parallelism_makes_its_calls_take_turns():
    inner = steps("inner", [call("x", withItems=[1, 2, 3])], [call("y")]) | {"parallelism": 2}
    file = workflow(dag("main", call("a", "inner"), call("b")), inner)
    assert needs_of(file) == {
        "a.x(0)": set(),
        "a.x(1)": set(),
        "a.x(2)": {"a.x(0)"},
        "a.y": {"a.x(0)", "a.x(1)", "a.x(2)"},
        "b": set(),
    }
    assert read(file).max_parallel is None
    assert "`parallelism`" in read(file).warnings[0]


def test_parallelism_counts_a_nested_template_as_one_call():
    main = dag("main", call("a", "pair"), call("b", "pair")) | {"parallelism": 1}
    both = {"a.x", "a.y"}
    assert needs_of(workflow(main, dag("pair", call("x"), call("y")))) == {
        "a.x": set(),
        "a.y": set(),
        "b.x": both,
        "b.y": both,
    }


def test_parallelism_lets_independent_chains_run_side_by_side():
    chains = dag("chains", call("a1"), call("a2", depends="a1"), call("b1"), call("b2", depends="b1"))
    file = workflow(steps("main", [call("c", "chains")]), chains | {"parallelism": 2})
    assert needs_of(file) == {"c.a1": set(), "c.b1": set(), "c.a2": {"c.a1"}, "c.b2": {"c.b1"}}


def test_a_target_keeps_its_ancestors_only():
    main = dag(
        "main", call("a"), call("b", depends="a"), call("c", depends="b"), target="{{workflow.parameters.t}}"
    )
    assert set(needs_of(workflow(main, arguments=parameters(t="b")))) == {"a", "b"}


def test_parameters_reach_resources_and_durations():
    sized = {
        "name": "sized",
        "inputs": {"parameters": [{"name": "cpu"}, {"name": "time", "default": "2m"}]},
        "metadata": {"annotations": {"berth/duration": "{{inputs.parameters.time}}"}},
        "container": asking(cpu=1, memory="1Gi"),
        "podSpecPatch": "containers: [{name: main, resources: {requests: {cpu: {{inputs.parameters.cpu}}}}}]",
    }
    loop = call("a", "sized", withItems=[{"n": 2}, {"n": "500m"}], arguments=parameters(cpu="{{item.n}}"))
    assert [
        (task.demand, task.duration_ms) for task in read(workflow(steps("main", [loop]), sized)).tasks
    ] == [
        (Demand.of({"cpu": 2000, "memory": 2**30}), 120_000),
        (Demand.of({"cpu": 500, "memory": 2**30}), 120_000),
    ]


@pytest.mark.parametrize(
    ("template", "spec", "millicores"),
    [
        ({"container": {}}, {}, 1000),
        ({"script": asking(cpu=2), "sidecars": [asking(cpu=1)], "initContainers": [asking(cpu=2)]}, {}, 3000),
        ({"containerSet": {"containers": [asking(cpu=2), asking(cpu=3)]}}, {}, 5000),
        ({"container": {}}, {"podResources": {"limits": {"cpu": 4}}}, 4000),
        (
            {"container": {}, "podResources": {"limits": {"cpu": 2}}},
            {"podResources": {"limits": {"cpu": 4}}},
            2000,
        ),
        ({"container": {}}, {"templateDefaults": {"container": asking(cpu=6)}}, 6000),
        ({"suspend": {}}, {}, 0),
    ],
)
def test_resources_add_up_as_a_pods_do(template, spec, millicores):
    assert only_task(template, **spec).demand == Demand.of({"cpu": millicores})


def test_placement_and_retries_carry_over():
    task = only_task(
        {"container": {}, "nodeSelector": {"model": "H100"}, "activeDeadlineSeconds": "60"},
        nodeSelector={"rack": "r1"},
        tolerations=[{"key": "a", "operator": "Exists"}, {"key": "b", "value": "x"}],
        retryStrategy={"limit": "3", "backoff": {"duration": "1m"}},
    )
    assert task.demand == Demand.of(
        {"cpu": 1000}, {"model": ["H100"]}, [Toleration("a"), Toleration("b", "x")]
    )
    assert (task.duration_ms, task.timeout_ms, task.retry) == (60_000, 60_000, Retry(3, 60_000))


def test_a_task_with_no_duration_is_named():
    with pytest.raises(InvalidRequestError, match="task 'a' has no duration"):
        read(workflow(dag("main", call("a"))), default_ms=None)


def test_templates_may_come_from_another_document():
    library = workflow(dag("pair", call("x"), call("y", depends="x")), kind="WorkflowTemplate")
    by_template = workflow(dag("main", {"name": "a", "templateRef": {"name": "demo", "template": "pair"}}))
    whole = {"kind": "Workflow", "spec": {"workflowTemplateRef": {"name": "demo"}}}
    assert set(needs_of(library, {"kind": "ConfigMap"}, by_template)) == {"a.x", "a.y"}
    assert needs_of(whole, library) == needs_of(library) == {"x": set(), "y": {"x"}}


def test_of_several_workflow_templates_the_outermost_is_planned():
    library = workflow(dag("pair", call("x"), call("y")), kind="WorkflowTemplate")
    outer = workflow(dag("main", {"name": "a", "templateRef": {"name": "demo", "template": "pair"}}))
    outer |= {"kind": "WorkflowTemplate", "metadata": {"name": "outer"}}
    assert set(needs_of(library, outer)) == {"a.x", "a.y"}


def test_a_submitted_workflow_carries_its_template_in_its_status():
    status = {"storedWorkflowTemplateSpec": workflow(dag("main", call("a")))["spec"]}
    file = {"kind": "Workflow", "spec": {"workflowTemplateRef": {"name": "far"}}, "status": status}
    assert set(needs_of(file)) == {"a"}


def test_a_cron_workflow_is_planned_once():
    spec = workflow(steps("main", [{"name": "a", "inline": {"container": {}}}]), parallelism=2)["spec"]
    graph = read(
        {"kind": "CronWorkflow", "metadata": {"generateName": "tick-"}, "spec": {"workflowSpec": spec}}
    )
    assert (graph.name, graph.max_parallel, len(graph.tasks)) == ("tick", 2, 1)


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([call("a", withParam="{{tasks.b.outputs.result}}")], "task 'a': withParam .* run time"),
        ([call("a", "main")], "task 'a': .*recursion"),
        (
            [{"name": "a", "templateRef": {"name": "far", "template": "t"}}],
            "task 'a': .*'far' is not in the file",
        ),
        ([call("a", "gone")], "task 'a': .*'gone' is not defined"),
        ([call("a", depends="b"), call("b", depends="a")], "'a' -> 'b' -> 'a'"),
        ([call("a", depends="gone.Failed")], "'a' needs 'gone'"),
        ([call("a"), call("b"), call("c", depends="a b")], "task 'c' depends on 'a b'; join"),
        ([{"name": "a", "inline": {"container": {}, "daemon": True}}], "task 'a': a daemon"),
    ],
)
def test_what_has_no_shape_yet_is_refused_by_name(tasks, cause):
    with pytest.raises(InvalidGraphError, match=cause):
        read(workflow(dag("main", *tasks)), default_ms=None)


def loop(name, template, count):
    return call(name, template, withSequence={"count": count})


@pytest.mark.parametrize(
    ("templates", "cause"),
    [
        ([steps("main", [loop("a", "work", 10**15)])], "a DAG has at most 5,000 tasks"),
        (
            [steps("main", [loop("a", "in", 999)]), steps("in", [loop("b", "work", 999)])],
            "a DAG has at most 5,000 tasks",
        ),
        ([steps("main", [loop("a", "work", 2000)], [loop("b", "work", 2000)])], "1,000,000 edges"),
        ([steps(f"t{n}", [call("a", f"t{n + 1}")]) for n in range(100)], "64 levels"),
        (
            [steps("main", [loop("a", "in", 999)]), steps("in", [loop("b", "no", 999)]), steps("no")],
            "too much",
        ),
    ],
)
def test_expansion_stops_at_the_limits(templates, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(workflow(*templates), max_body_bytes=2**16, max_dag_tasks=5000)


def test_a_parameter_that_doubles_at_each_level_is_refused():
    doubled = parameters(p="{{inputs.parameters.p}}" * 2)
    levels = [steps(f"t{n}", [call("a", f"t{n + 1}", arguments=doubled)]) for n in range(50)]
    leaf = {"name": "t50", "container": {}, "nodeSelector": {"k": "{{inputs.parameters.p}}"}}
    with pytest.raises(InvalidRequestError, match="too much"):
        read(workflow(*levels, leaf, arguments=parameters(p="x")), max_dag_tasks=10)
