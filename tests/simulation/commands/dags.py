"""Admitting DAGs in several commands, as the server does, and driving their runs badly."""

from functools import partial

from app.errors import BerthError
from app.graph import planner
from app.graph.model import Graph, Retry, Task
from app.graph.validation import build_graph
from app.ledger.model import Demand
from app.records.dags import DagOptions
from app.service.dags import admission, drafting, failures, refusals, reports
from app.settings import Limits
from tests.simulation.commands.world import Step, World

_LIMITS = Limits()
_MOST_LIVE = 3


def plan_dag(world):
    is_busy = _is_busy(world)
    if len(world.books.live["dag"]) >= _MOST_LIVE * (1 + is_busy):
        return None
    size = world.pick(0, 1, 3, 5, 5, 8)
    if is_busy and len(world.books.live["task"]) < 30 and world.chance(0.15):
        size = world.scale.tasks
    is_modest = size > 8 or world.chance(0.8 if is_busy else 0.5)
    tasks = [task(world, number, is_modest) for number in range(size)]
    limit = world.pick(None, None, 2)
    graph = build_graph(tasks, _LIMITS, max_parallel=limit) if tasks else Graph((), "", None, limit)
    plan = world.pick("promise", "forecast")
    ask = DagOptions(
        world.pool(),
        world.tenant(),
        world.new_name(),
        start_ms=world.pick(None, None, world.now_ms + world.span_ms()),
        deadline_ms=world.pick(None, world.now_ms + 3 * world.span_ms()) if plan == "promise" else None,
        margin=world.pick(0, 0.25),
        on_failure=world.pick("fail", "continue") if size <= 8 else "continue",
        idle_timeout_ms=world.span_ms(),
        priority=world.pick(None, None, -1, 1),
        when_full=world.pick("later", "queue"),
        open=not tasks or world.chance(0.3),
        ttl_ms=world.pick(None, None, 2 * world.span_ms()),
        user=world.user(),
        learn=world.chance(0.5),
        within=world.within(),
        plan=plan,
        workflow=world.pick(None, None, "other"),
    )

    if is_busy and is_modest:  # so that it is admitted, and lives long enough to meet others
        ask = DagOptions(
            name=ask.name,
            margin=ask.margin,
            on_failure="continue",
            when_full="queue",
            learn=ask.learn,
            plan=plan,
            idle_timeout_ms=60_000,
        )

    def draft(plan_input):
        try:
            return book(world, drafting.draft(plan_input), None)
        except planner.NoPlaceError as error:
            stuck = tasks[int(error.task_id)]
        except BerthError:
            return None
        return Step(lambda tx: refusals.no_room(tx, ask, stuck), "refuse dag", dry_run=True)

    return Step(lambda tx: drafting.plan_input(tx, ask, graph), "plan dag", draft, dry_run=True)


def _is_busy(world):
    """Whether DAGs are most of what this world does."""
    return world.scale.tasks > 8 and isinstance(world, World)


def report(world):
    if _is_busy(world) and world.chance(0.2) and (step := plan_dag(world)):
        return step
    if world.chance(0.6 if _is_busy(world) else 0.3):
        return _run_well(world)
    going = [one for one in world.books.live["task"].values() if one.state != "waiting"]
    chosen = world.pick(*going) if going and world.chance(0.9) else world.any_live("task")
    sent = chosen and report_on(world, chosen)
    return sent and Step(lambda tx: reports.take(tx, chosen.dag, [sent])[0])


def _run_well(world):
    """A scheduler that does its job, but lets tasks run for as long as they like."""
    dag = world.any_live("dag")
    own = [one for one in world.books.live["task"].values() if dag and one.dag == dag.id]
    ended = [
        one for one in own if one.state == "running" and one.started_ms < world.now_ms and world.chance(0.3)
    ]
    sent = [reports.Report(one.spec.id, "succeeded", one.attempt) for one in ended]
    sent += [reports.Report(one.spec.id, "started", one.attempt) for one in own if one.state == "ready"]
    return Step(lambda tx: reports.take(tx, dag.id, sent)) if sent else None


def report_on(world, chosen):
    usual = "succeeded" if chosen.state == "running" else "started"
    status = world.pick(*[usual] * 4, "started", "started", "succeeded", "failed", "skipped")
    figures = failures.RetryWith(world.pick(None, world.resources()), world.pick(None, world.span_ms()))
    retry_with = figures if status == "failed" and world.chance(0.5) else None
    return reports.Report(chosen.spec.id, status, chosen.attempt, retry_with)


def cancel_dag(world):
    dag = world.any_live("dag")
    return dag and Step(lambda tx: reports.cancel(tx, dag.id))


def book(world, draft, progress):
    if progress and progress.is_complete:
        return None
    if progress and world.chance(0.1):
        withdrawal = Step(lambda tx: admission.abandon(tx, progress), "withdraw dag")
        return world.pick(withdrawal, None)

    def book_some(tx):
        """The driver makes turns tiny, so a large DAG takes several in one command."""
        done = admission.book(tx, draft, progress)
        for _ in range(len(draft.tasks) // 10):
            done = done if done.is_complete else admission.book(tx, draft, done)
        return done

    return Step(book_some, "book dag", partial(book, world, draft))


def task(world, number, is_modest=False):
    """Modest ones fit nearly anywhere, so that a large DAG of them is admitted."""
    count = world.scale.members if world.chance(0.03) else world.pick(1, 1, 1, 2)
    cpu = {"cpu": 1_000 if count <= 2 else 250}
    return Task(
        str(number),
        world.pick(0, 1_000, 5_000, 5_000, 10_000, 20_000),
        Demand()
        if world.chance(0.1)
        else Demand.of(world.resources() if world.chance(0.4) and not is_modest else cpu),
        tuple(str(earlier) for earlier in range(number) if world.chance(min(0.3, 2 / number))),
        count,
        world.pick(None, world.span_ms()),
        Retry(world.pick(0, 2), world.pick(0, 3_000)),
        kind=world.pick(None, "align", "sort"),
        allow_failure=world.chance(0.15),
        guaranteed=world.chance(0.3),
        always_run=world.chance(0.15),
        **world.pick(*[{}] * 6, {"same": "rack"}, {"apart": "node"}, {"near": ("rack",)})
        if count <= 2
        else {},
    )
