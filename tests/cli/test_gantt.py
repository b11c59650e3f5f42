"""The chart: true to the plan, and inside any terminal."""

import random

import pytest
from rich.cells import cell_len

from berth.cli import gantt
from tests.harness import at


def task(name, start, end):
    return {"id": name, "state": "waiting", "start": at(start), "end": at(end)}


def draw(tasks, width, rows=30, critical=()):
    lines = gantt.chart(tasks, critical, width, rows, gantt.ASCII)
    return ["".join(piece if isinstance(piece, str) else piece[0] for piece in line) for line in lines]


def test_bars_are_to_scale_and_the_critical_path_is_marked():
    tasks = [task("b", 20, 40), task("a", 0, 20), task("c", 40, 40), task("d", 0, 0) | {"start": None}]
    assert [line.rstrip() for line in draw(tasks, 44, critical=["a", "b"])] == [
        "    |0             |15s           |30s",
        "* a ####################",
        "* b                     ####################",
        "  c                                        #",
        "* on the critical path",
        "Not drawn: 1 task with no window.",
    ]


def test_many_tasks_share_a_row_with_their_namesakes():
    tasks = [
        task(f"{stage}_ID{n:04}", t, t + 1) for t, stage in enumerate(("map", "fold")) for n in range(1000)
    ]
    assert [line.split()[:2] for line in draw(tasks, 80)[1:3]] == [["map", "x1000"], ["fold", "x1000"]]


@pytest.mark.parametrize("width", [20, 40, 80, 200])
@pytest.mark.parametrize("span_seconds", [0, 0.004, 90, 10**8])
def test_two_thousand_tasks_fit_any_terminal(width, span_seconds):
    rng = random.Random(width)
    names = ("".join(rng.choices("ab漢\x1b[", k=rng.randint(1, 60))) for _ in range(2000))
    tasks = [task(name, *sorted(rng.uniform(0, span_seconds) for _ in "se")) for name in names]
    lines = draw(tasks, width, rows=25)
    assert len(lines) == 28
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)
    assert all("#" in line for line in lines[1:26])
