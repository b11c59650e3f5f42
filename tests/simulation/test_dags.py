"""Large DAGs pass the audit, which catches faults in how tasks wait, give way and are staged."""

import pytest
from msgspec.structs import replace

from app.service.dags import compression, overruns, replanning
from app.service.dags.run import Run
from tests.simulation.driver import findings, run_episode

SEEDS, STEPS = range(10, 90, 10), 3_000


@pytest.mark.long
def test_large_dags_and_wide_tasks_pass_the_audit():
    assert any(run_episode(seed, STEPS)["audit", "large dag"] for seed in SEEDS)


def staged_tasks_are_metered(monkeypatch):
    put = Run.put
    monkeypatch.setattr(
        Run,
        "put",
        lambda run, task, claims=None: put(run, replace(task, begun=True) if task.staged else task, claims),
    )


def promises_give_way(monkeypatch):
    def everyone(run, window):
        for dag in list(run.tx.state.all(type(run.dag)).values()):
            if dag.scope == run.dag.scope:
                yield from replanning.planned_during(other := Run(run.tx, dag), other.table.movable(), window)

    monkeypatch.setattr(overruns, "_postponable", everyone)


def freed_room_is_not_offered(monkeypatch):
    monkeypatch.setattr(compression, "_move_up", lambda *_, **__: False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (staged_tasks_are_metered, "metered while staged"),
        (promises_give_way, "a promise gave way"),
        (freed_room_is_not_offered, "left waiting: Task"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    assert any(finding in found for found in findings(SEEDS, STEPS))
