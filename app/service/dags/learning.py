"""What is known of how long each tenant's kinds of task run."""

from collections.abc import Iterable

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.graph import model
from app.ledger.times import SECOND
from app.records.dags import DagOptions, Task, TaskKind
from app.service.dags.run import longest_hold_ms

_FEWEST_RUNS = 3
_RUNS_KEPT = 64
_KINDS_A_TENANT = 2_000
_BOOKED_PERCENTILE = 70
_TOLERATED_PERCENTILES = 60, 80
"""A learned figure stays while it lies between these, since every change books tasks anew."""


def record(tx: Transaction, task: Task, workflow: str | None) -> None:
    """Count the run of a task that was reported to have started, and has now succeeded."""
    if task.spec.kind is None or task.started_ms is None:
        return
    kind = tx.state.all(TaskKind).get(TaskKind.key_of(task.tenant, task.spec.kind, workflow))
    if kind is None:
        kind = TaskKind(task.tenant, task.spec.kind, workflow=workflow)
        if len(known := kinds_of(tx, task.tenant)) >= _KINDS_A_TENANT:
            tx.delete(min(known, key=lambda other: (other.last_run_ms, other.name)))
    recent_ms = (*kind.recent_ms, tx.at_ms - task.started_ms)[-_RUNS_KEPT:]
    learned_ms = kind.learned_ms
    least_ms, most_ms = (_bookable_ms(percentile(recent_ms, percent)) for percent in _TOLERATED_PERCENTILES)
    if len(recent_ms) >= _FEWEST_RUNS and not least_ms <= (learned_ms or 0) <= most_ms:
        learned_ms = _bookable_ms(percentile(recent_ms, _BOOKED_PERCENTILE))
    tx.put(
        replace(kind, runs=kind.runs + 1, recent_ms=recent_ms, learned_ms=learned_ms, last_run_ms=tx.at_ms)
    )
    tx.state.agenda.woken.update(tx.state.freed_room.due())


def kinds_of(tx: Transaction, tenant: str | None) -> list[TaskKind]:
    return [kind for kind in tx.state.all(TaskKind).values() if tenant in (None, kind.tenant)]


def learned_by_kind(
    tx: Transaction, options: DagOptions, names: Iterable[str | None]
) -> dict[str | None, int]:
    """The learned figures of those of the kinds that have one, as far as the DAG may hold room."""
    most_ms = int(longest_hold_ms(tx, options) / (1 + options.margin))
    known = tx.state.all(TaskKind)
    kinds = (
        known.get(TaskKind.key_of(options.tenant, name, options.workflow)) for name in set(names) if name
    )
    return {kind.name: min(kind.learned_ms, most_ms) for kind in kinds if kind and kind.learned_ms}


def learned_for(tx: Transaction, options: DagOptions, task: Task) -> int | None:
    """What a task of a DAG that learns is to be booked for, if not for its stated duration."""
    if task.keeps_duration:
        return None
    spec = task.spec
    return in_place_of(spec, learned_by_kind(tx, options, [spec.kind]).get(spec.kind, task.learned_ms))


def in_place_of(spec: model.Task, learned_ms: int | None) -> int | None:
    """The learned figure, unless the task takes no time or is guaranteed as much."""
    is_covered = spec.guaranteed and (learned_ms or 0) <= spec.duration_ms
    return learned_ms if spec.duration_ms and not is_covered else None


def percentile(times_ms: tuple[int, ...], percent: int) -> int:
    """The shortest of the times that so many in a hundred do not exceed."""
    return sorted(times_ms)[-(-len(times_ms) * percent // 100) - 1]


def _bookable_ms(time_ms: int) -> int:
    """Rounded up to a tenth of a second, and a second at least."""
    return max(-(-time_ms // 100) * 100, SECOND)
