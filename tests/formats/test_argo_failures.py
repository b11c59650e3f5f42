"""What an Argo workflow says should follow a failure."""

from itertools import product

import pytest

from tests.formats.workflows import call, dag, needs_of, read, steps, tasks_of, workflow

TIDY = {"name": "tidy", "container": {}}


def flagged(flag, file):
    return {task.id for task in read(file).tasks if getattr(task, flag)}


def test_continue_on_covers_every_task_of_its_step():
    main = steps("main", [call("a", "pair", continueOn={"failed": True})], [call("b", continueOn={})])
    assert flagged("allow_failure", workflow(main, dag("pair", call("x"), call("y")))) == {"a.x", "a.y"}


@pytest.mark.parametrize(
    "depends",
    [
        "a && b",
        "a.Failed && b",
        "a || b",
        "(a.Succeeded || a.Failed) && b.Succeeded",
        "!a.Failed && !b.Succeeded",
        "!(a.Failed || b.Failed)",
        "!(a.Succeeded && b.Failed)",
        "a && b || a && c",
        "a && (b || c.Failed)",
    ],
)
def test_a_task_may_fail_if_depends_can_still_hold(depends):
    def holds(failed):
        text = depends.replace("&&", "and").replace("||", "or").replace("!", " not ")
        for name in "abc":
            text = text.replace(f"{name}.Failed", str(name in failed))
            text = text.replace(f"{name}.Succeeded", str(name not in failed))
        return eval(text.strip(), {name: name not in failed for name in "abc"})

    named = {name for name in "abc" if name in depends.replace("Failed", "").replace("Succeeded", "")}
    outcomes = [set("".join(choice)) for choice in product(*(("", name) for name in named))]
    main = dag("main", call("a"), call("b"), call("c"), call("z", depends=depends))
    assert flagged("allow_failure", workflow(main)) == set().union(*filter(holds, outcomes))


def test_a_task_that_follows_an_omitted_one_always_runs():
    main = dag("main", call("a"), call("b", depends="a"), call("c", depends="b || b.Omitted"))
    assert flagged("always_run", workflow(main)) == {"c"}


@pytest.mark.parametrize(("fields", "fail_fast"), [({}, True), ({"failFast": False}, False)])
def test_fail_fast_carries_over(fields, fail_fast):
    assert read(workflow(dag("main", call("a"), **fields))).fail_fast is fail_fast


@pytest.mark.parametrize("spec", [{"onExit": "last"}, {"hooks": {"exit": {"template": "last"}}}])
def test_an_exit_handler_comes_last_and_always_runs(spec):
    file = workflow(dag("main", call("a"), call("b")), steps("last", [call("x")], [call("y")]), **spec)
    assert needs_of(file) == {"a": set(), "b": set(), "last.x": {"a", "b"}, "last.y": {"last.x"}}
    assert flagged("always_run", file) == {"last.x", "last.y"}
    assert flagged("allow_failure", file) == set()


@pytest.mark.parametrize("hook", [{"onExit": "tidy"}, {"hooks": {"exit": {"template": "tidy"}}}])
def test_a_steps_hook_follows_each_round_and_precedes_the_next_step(hook):
    file = workflow(steps("main", [call("a", withItems=[1], **hook)], [call("b")]), TIDY)
    assert needs_of(file) == {"a(0)": set(), "a(0).tidy": {"a(0)"}, "b": {"a(0)", "a(0).tidy"}}
    assert flagged("always_run", file) == flagged("allow_failure", file) == {"a(0).tidy"}


def test_hooks_that_share_a_name_with_a_task_are_told_apart():
    hooks = {"bad": {"template": "tidy", "expression": 'workflow.status == "Failed"'}}
    file = workflow(dag("main", call("tidy")), TIDY, onExit="tidy", hooks=hooks)
    assert list(tasks_of(file)) == ["tidy", "tidy(bad)", "tidy(exit)"]
    assert "`hooks` other than `exit`" in read(file).warnings[0]


def test_a_handler_whose_shape_is_not_known_is_left_out_with_a_warning():
    last = steps("last", [call("x")], [call("y", withParam="{{workflow.failures}}")])
    graph = read(workflow(dag("main", call("a")), last, onExit="last"))
    assert [task.id for task in graph.tasks] == ["a"]
    assert "`onExit`" in graph.warnings[0]
    assert "workflow.failures" in graph.warnings[0]
