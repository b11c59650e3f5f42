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
        Task("A.b_1", 53, Demand.of({"cpu": 4000, "memory": 3_000_000})),
        Task("c", 0, Demand.of({"cpu": 1000, "memory": 2**20}), ("A.b_1",)),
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
