"""A task as a waiter: it has its turn in the queue, or its node lets it down."""

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import quoted
from app.ledger.model import Window
from app.ledger.times import FOREVER
from app.ledger.verifier import infeasible_nodes
from app.records.base import Fate
from app.records.dags import Dag, Task
from app.scheduler.moving import place_instead
from app.scheduler.scored_ledger import NO_CLAIMS
from app.scheduler.steps import ON_WRITER, StepBudget
from app.service import queue
from app.service.dags import failures, replanning
from app.service.dags.finder import Finder
from app.service.dags.settling import editing


def start(tx: Transaction, task: Task, offer: queue.Offer) -> queue.Outcome:
    """Book its earliest window, however far off. It leaves the queue too if a need has lost its own."""
    with editing(tx, task.dag) as run:
        finder = Finder(run, task, offer.claims.on(Window.lasting(tx.now_ms, task.booked_ms)))
        if run.dag.has_ended or finder.not_before_ms == FOREVER:
            run.put(task.without_window())
            return "started"
        if replanning.book_found(run, task, finder, found := finder.anew()):
            return "started"
    is_like_others = run.dag.max_parallel is None and finder.not_before_ms == tx.now_ms
    return "no room" if is_like_others and not (found.hold or found.is_unfinished) else "unfinished"


def recover(tx: Transaction, dag: Dag) -> None:
    with editing(tx, dag.id):
        pass


def node_changed(tx: Transaction, task: Task, may_move: bool) -> Fate | None:
    """One that has not started is placed anew, and one that runs on a lost node has failed."""
    if task.hold is None:  # it gave way to a task that answered before it
        return None
    if task.state != "running":
        must_move = infeasible_nodes(tx.ledger(task.scope), task.owner, task.gang)
        return _move(tx, task, sorted(must_move), may_move) if must_move else None
    lost = [placement.node for placement in task.placements if tx.state.nodes[placement.node].is_lost]
    return _lose(tx, task, f"Its node {quoted(lost[0])} went down.") if lost else None


def node_removed(tx: Transaction, task: Task, node: str) -> None:
    if task.state == "running":
        _lose(tx, task, f"Its node {quoted(node)} was removed by force.")
    elif any(placement.node == node for placement in task.placements):
        _move(tx, task, [node], may_move=True)


def _lose(tx: Transaction, task: Task, reason: str) -> Fate:
    with editing(tx, task.dag) as run:
        failures.fail(run, replace(task, displaced=True), reason)
    return _fate(tx, task)


def _move(tx: Transaction, task: Task, nodes: list[str], may_move: bool) -> Fate:
    with editing(tx, task.dag) as run:
        run.blame(task, "no_room")
        task = run.put(replace(task, lost_node=nodes[0], displaced=True))
        run.defers_placing = not may_move or (run.is_large and run.dag.resume_ms is not None)
        if run.dag.has_ended:
            run.change(task, "dropped")
        elif run.dag.is_staged or (run.defers_placing and run.is_large):
            run.unschedule(task)
        elif run.defers_placing:
            replanning.unschedule(run, [task.ordinal], displaced=True)
        else:
            # On other nodes at the same time, it disturbs no other task.
            window, ledger, steps = task.window, tx.ledger(task.scope), StepBudget(ON_WRITER)
            ahead = window if window and window.start_ms >= tx.now_ms else None
            hold = ahead and place_instead(ledger, task.owner, task.gang, ahead, steps=steps)
            if not (hold and run.book(task, hold, NO_CLAIMS)):
                replanning.unschedule(run, [task.ordinal], displaced=True)
                replanning.reschedule(run)
        if not run.dag.is_staged and (run.defers_placing or (run.is_large and run.unscheduled)):
            run.resume_later()  # its other tasks on these nodes wait for the commands that follow
        fate = "moved" if run.defers_placing else _fate(tx, task)
        run.emit("displaced", task, nodes=nodes, placed=fate == "moved")
    return fate


def _fate(tx: Transaction, task: Task) -> Fate:
    now = tx.state.all(Task).get(task.key)
    return "moved" if now and now.window else "degraded"
