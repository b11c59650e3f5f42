import graphlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.errors import InvalidGraphError, InvalidRequestError
from app.graph.model import Task
from app.graph.validation import build_graph, find_cycles, topological_order
from app.settings import Limits

LIMITS = Limits()


def task(task_id, *needs, count=1):
    return Task(task_id, 1, needs=needs, count=count)


def findings_of(tasks):
    with pytest.raises(InvalidGraphError) as refusal:
        build_graph(tasks, LIMITS)
    return refusal.value.findings


def test_a_graph_needs_a_task():
    assert findings_of([])[0].loc == "tasks"


@pytest.mark.parametrize("task_id", ["", "x" * 513])
def test_an_id_that_no_report_could_name_is_refused(task_id):
    assert findings_of([task(task_id)])[0].loc == "tasks.0.id"


def test_all_faults_are_reported_at_once():
    tasks = [task("Extract"), task("x", "extrct"), task("x"), task("s", "s"), task("p", "q"), task("q", "p")]
    found = dict(findings_of(tasks))
    assert set(found) == {"tasks.1.needs", "tasks.2.id", "tasks.3.needs", "tasks.4.needs"}
    assert "did you mean 'Extract'?" in found["tasks.1.needs"]
    assert "needs itself" in found["tasks.3.needs"]
    assert "'p' -> 'q' -> 'p'" in found["tasks.4.needs"]


def test_a_cycle_is_named_without_the_tasks_that_only_follow_it():
    [finding] = findings_of([task("after", "a"), task("a", "c"), task("b", "a"), task("c", "b")])
    assert finding.message.startswith("'a' -> 'b' -> 'c' -> 'a' ")


def test_a_long_cycle_is_found_without_recursion_and_told_briefly():
    [finding] = findings_of([task(f"t{n}", f"t{(n + 1) % 5000}") for n in range(5000)])
    assert "4,950 more" in finding.message


def test_findings_are_bounded_and_a_large_graph_still_gets_a_suggestion():
    found = findings_of([task(f"step-{n}-run", f"step-{n}-rnu") for n in range(3000)])
    assert len(found) == 1000
    assert "did you mean 'step-0-run'?" in found[0].message


def test_repeated_needs_are_one_edge():
    graph = build_graph([task("a"), task("b", "a", "a")], Limits(max_dag_edges=1))
    assert graph.tasks[1].needs == ("a",)


@pytest.mark.parametrize(
    ("tasks", "limits"),
    [
        ([task("a"), task("b")], Limits(max_dag_tasks=1)),
        ([task("a"), task("b", "a"), task("c", "a")], Limits(max_dag_edges=1)),
        ([task("a", count=3)], Limits(max_reservation_members=2)),
        ([task("a", count=2), task("b", count=2)], Limits(max_dag_tasks=3)),
    ],
)
def test_a_count_past_a_limit_is_an_invalid_request(tasks, limits):
    with pytest.raises(InvalidRequestError) as refusal:
        build_graph(tasks, limits)
    assert refusal.value.code == "invalid_request"


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([task("z"), task("b", "a"), task("a")], ["a", "b", "z"]),
        ([task("n2"), task("n10"), task("Z")], ["Z", "n10", "n2"]),
    ],
)
def test_the_smallest_ready_id_goes_first(tasks, expected):
    assert [tasks[position].id for position in topological_order(tasks)] == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(0, 7), max_size=2), min_size=8, max_size=8))
def test_cycles_are_real_and_found_whenever_graphlib_finds_one(needs):
    cycles = list(find_cycles(needs))
    for cycle in cycles:
        assert all(cycle[at - 1] in needs[cycle[at]] for at in range(len(cycle)))
    try:
        graphlib.TopologicalSorter(dict(enumerate(needs))).prepare()
    except graphlib.CycleError:
        assert cycles
    else:
        assert not cycles
