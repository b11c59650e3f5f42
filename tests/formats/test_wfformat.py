import json

import pytest

from app.errors import InvalidGraphError, InvalidRequestError
from app.formats import wfformat
from app.graph.model import Task
from app.ledger.model import Demand
from app.settings import Limits


def read(steps, runs, default_ms=None):
    file = {"name": "run", "workflow": {"specification": {"tasks": steps}, "execution": {"tasks": runs}}}
    return wfformat.read(json.dumps(file).encode(), Limits(), default_ms)


def test_runs_are_joined_to_tasks_by_id():
    graph = read(
        [{"id": "A.b_1", "parents": []}, {"id": "c", "parents": ["A.b_1"]}],
        [
            {"id": "c", "runtimeInSeconds": 0, "memoryInBytes": 5},
            {"id": "A.b_1", "runtimeInSeconds": 0.0522, "coreCount": 4, "memoryInBytes": 3_000_000},
        ],
        default_ms=9,
    )
    assert graph.name == "run"
    assert graph.tasks == (
        Task("A.b_1", 53, Demand.of({"cpu": 4000, "memory": 3_000_000}), kind="A.b"),
        Task("c", 0, Demand.of({"cpu": 1000, "memory": 2**20}), ("A.b_1",), kind="c"),
    )


def test_children_stand_in_where_parents_are_left_out():
    assert read([{"id": "a", "children": ["b"]}, {"id": "b"}], [], 1).tasks[1].needs == ("a",)


def test_a_task_with_no_run_takes_the_default_duration_or_is_named():
    assert read([{"id": "a"}], [], 7).tasks[0].duration_ms == 7
    with pytest.raises(InvalidRequestError, match="task 'a' has no duration"):
        read([{"id": "a"}], [])


def test_an_unknown_parent_is_a_fault_of_the_graph():
    with pytest.raises(InvalidGraphError, match="'a' needs 'gone'"):
        read([{"id": "a", "parents": ["gone"]}], [])


@pytest.mark.parametrize("run", [{"runtimeInSeconds": -1}, {"coreCount": "two"}, {"memoryInBytes": 10**30}])
def test_a_bad_figure_names_its_task(run):
    with pytest.raises(InvalidRequestError, match="'a'"):
        read([{"id": "a"}], [{"id": "a", **run}], 1)


def test_a_file_of_another_format_is_named_as_such():
    with pytest.raises(InvalidRequestError, match="not a WfFormat"):
        wfformat.read(b'{"nodes": []}', Limits(), None)


def read_older(tasks, key="tasks"):
    return wfformat.read(json.dumps({"workflow": {key: tasks}}).encode(), Limits(), None)


@pytest.mark.parametrize(
    ("key", "figures"),
    [
        ("jobs", {"runtime": 10, "memory": 2_000}),
        ("tasks", {"runtime": 10, "memory": 2_000, "id": "ID1"}),
        ("tasks", {"runtimeInSeconds": 10, "memoryInBytes": 2_000_000, "id": "ID1"}),
    ],
    ids=["1.0 to 1.2", "1.3", "1.4"],
)
def test_older_versions_name_their_parents(key, figures):
    tasks = [{"name": "cut", "cores": 2.0, **figures}, {"name": "join", "parents": ["cut"], "runtime": 0.5}]
    assert read_older(tasks, key).tasks == (
        Task("cut", 10_000, Demand.of({"cpu": 2000, "memory": 2_000_000}), kind="cut"),
        Task("join", 500, Demand.of({"cpu": 1000}), ("cut",), kind="join"),
    )


def test_tasks_that_share_a_name_are_told_apart_by_id():
    parts = [{"name": "part", "id": f"ID{number}", "runtime": 1} for number in (1, 2)]
    after = [
        {"name": name, "parents": [parent], "runtime": 1}
        for name, parent in [("all", "part"), ("one", "ID2")]
    ]
    assert {task.id: task.needs for task in read_older(parts + after).tasks} == {
        "part_ID1": (),
        "part_ID2": (),
        "all": ("part_ID1", "part_ID2"),
        "one": ("part_ID2",),
    }


def test_an_edge_counts_at_whichever_end_it_is_written():
    assert read([{"id": "a", "children": ["b"]}, {"id": "b", "parents": []}], [], 1).tasks[1].needs == ("a",)


def test_a_run_or_a_child_that_is_no_task_gets_a_warning():
    child, run = read([{"id": "a", "children": ["gone"]}], [{"id": "stray"}], 1).warnings
    assert "`children`" in child
    assert "'stray'" in run


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"name": "align_ID0000004"}, "align"),
        ({"name": "align_lane_1_ID0000004", "command": {"program": "align"}}, "align"),
        ({"name": "PIPELINE.ALIGN", "command": {"program": "mkdir out; align"}}, "PIPELINE.ALIGN"),
        ({"name": "x_1", "category": "align"}, "align"),
    ],
)
def test_a_tasks_kind_is_what_its_runs_have_in_common(fields, kind):
    assert read_older([{"runtime": 1, **fields}]).tasks[0].kind == kind
