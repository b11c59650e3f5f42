import pytest
from msgspec.structs import replace

from app.graph.identity import fingerprint
from app.graph.model import Retry, Task
from app.graph.validation import build_graph
from app.ledger.model import Demand
from app.settings import Limits

A, B = Task("a", 1), Task("b", 2)
C = Task("c", 3, Demand.of({"cpu": 1}), needs=("a", "b"), tags=("x", "y"))


def test_order_and_name_do_not_change_the_fingerprint():
    shuffled = [replace(C, needs=("b", "a", "b"), tags=("y", "x")), B, A]
    assert build_graph(shuffled, Limits(), name="other").fingerprint == fingerprint([A, B, C])


def test_a_default_that_is_spelled_out_does_not_change_the_fingerprint():
    spelled_out = Task("a", 1, Demand.of({"cpu": 0}, {}), (), 1, None, Retry(0, 0))
    assert fingerprint([spelled_out]) == fingerprint([A])


@pytest.mark.parametrize(
    "change",
    [
        {"id": "d"},
        {"duration_ms": 4},
        {"demand": Demand.of({"cpu": 2})},
        {"needs": ("a",)},
        {"count": 2},
        {"timeout_ms": 9},
        {"retry": Retry(1)},
        {"tags": ()},
        {"allow_failure": True},
        {"always_run": True},
    ],
)
def test_any_change_to_the_work_changes_the_fingerprint(change):
    assert fingerprint([A, B, replace(C, **change)]) != fingerprint([A, B, C])


def test_max_parallel_changes_the_fingerprint():
    assert fingerprint([A], max_parallel=1) != fingerprint([A])


def test_a_kind_does_not_change_the_fingerprint():
    assert fingerprint([replace(A, kind="align")]) == fingerprint([A])


def test_a_graph_keeps_the_fingerprint_that_the_first_release_gave_it():
    assert fingerprint([A, B, C]) == "08368ed713976684e8135fe42a4d9ef3c2de378f6d6491b44166ad5e510a2d22"
