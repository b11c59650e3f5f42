"""Grids, budgets, containers, slots and config text. The grid and container figures are SystemML's."""

from fractions import Fraction

import pytest

from app.ledger.amounts import MIB
from app.sizing.budgets import MemoryRules
from app.sizing.config import Config
from app.sizing.grids import grids_for, least_worker_heap, points_mb
from app.sizing.program import Block, Plan, Slot, slots_of

UNROUNDED = MemoryRules(MIB, 12_288 * MIB)
ESTIMATES = [Slot("step", tuple(Plan(driver_bytes=mb * MIB) for mb in (100, 1000, 10_000)))]


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("equi", [512, 1060, 1609, 2157, 2706, 3254, 3803, 4351, 4900, 5449, 5997, 6546, 7094, 7643, 8191]),
        ("memory", [512, 1320, 1724, 8192]),
        ("hybrid", [512, 1024, 1320, 1724, 2048, 4096, 8192]),
    ],
)
def test_the_grids_from_512_to_8192(name, points):
    assert grids_for(name, ESTIMATES, UNROUNDED, Fraction(4)).driver_mb == points


def test_the_exponential_grid_ends_at_the_maximum():
    assert points_mb("exp", 512 * MIB, 5000 * MIB, []) == [512, 1024, 2048, 4096, 5000]


@pytest.mark.parametrize("name", ["equi", "exp", "memory", "hybrid"])
def test_a_range_of_one_size_gives_one_point(name):
    assert points_mb(name, 512 * MIB, 512 * MIB, [0, 512 * MIB, 900 * MIB]) == [512]


def test_the_worker_grid_starts_at_a_cores_part_and_allows_for_the_sort_buffer_in_map_work():
    rules = UNROUNDED._replace(sort_buffer_bytes=700 * MIB)

    def grid(**work):
        return grids_for("memory", [Slot("s", (Plan(0, 2000 * MIB, **work),))], rules, Fraction(4)).worker_mb

    assert grid(reduce_seconds=1) == [2694, 3018]
    assert grid(map_seconds=1) == [3341, 3664]


@pytest.mark.parametrize(
    ("least", "most", "cores", "result"),
    [
        (512, 8192, 4, 2048),
        (512, 8192, 3, 2560),
        (1024, 81920, 24, 3072),
        (1024, 4096, 16, 1024),
        (1000, 9999, 2, 4000),
    ],
)
def test_the_least_worker(least, most, cores, result):
    assert least_worker_heap(least, most, Fraction(cores)) == result


def test_a_container_adds_half_up_to_2048_and_rounds_up_to_the_minimum_allocation():
    heaps = [512, 1001, 4095, 4096, 8192]
    assert [UNROUNDED.container_bytes(heap) / MIB for heap in heaps] == [768, 1501, 6142, 6144, 10240]
    rounded = UNROUNDED._replace(min_allocation_bytes=1024 * MIB)
    assert [rounded.container_bytes(heap) / MIB for heap in heaps] == [1024, 2048, 6144, 6144, 10240]


def test_the_sort_buffer_comes_off_the_heap_for_map_work_only():
    rules = UNROUNDED._replace(sort_buffer_bytes=100 * MIB)
    assert (rules.budget_bytes(1000), rules.budget_bytes(1000, maps=True)) == (700 * MIB, 630 * MIB)


def test_config_text_is_whole_megabytes_with_the_driver_first():
    sizes = [points_mb("exp", size, size, [])[0] for size in (2048 * MIB, 1024 * MIB, 1536 * MIB + 1)]
    config = Config(sizes[0], tuple(sizes[1:]))
    assert str(config) == "2048,1024,1536"
    assert Config.parse(" 2048, 1024 ,1536 ", slots=2) == config
    assert str(Config.parse("2048", slots=0)) == "2048"


@pytest.mark.parametrize("text", ["1,", "1,0", "1,-5", "1,1.5", "1,2Gi", "1,1_0", "1," + "9" * 5000])
def test_a_size_that_is_not_whole_megabytes_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        Config.parse(text, slots=1)


def test_slots_are_depth_first_and_know_how_often_they_run():
    def step(name):
        return (Block("step", name, (Plan(),)),)

    branch = Block("if", None, (), step("yes"), 0.25, step("no"))
    loops = Block("for", "outer", (), (Block("while", "inner", (), (branch,), 4),), 10)
    assert [
        (slot.name, slot.runs) for slot in slots_of([Block("function", body=(loops, *step("last")))])
    ] == [
        ("outer", 1),
        ("inner", 40),
        ("program.0.body.0.body.0.body.0", 40),
        ("yes", 10),
        ("no", 30),
        ("last", 1),
    ]
