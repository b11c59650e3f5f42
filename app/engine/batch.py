"""Deciding a batch of commands in memory. The server, the simulator and a replay all go through this."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from sqlalchemy.exc import DBAPIError

from app.engine.caller import ADMIN, BERTH, Caller
from app.engine.searches import DeferredSearchError, Submit
from app.engine.state import State
from app.engine.transaction import Transaction
from app.errors import BerthError, RejectedHoldError
from app.scheduler.proposal import Proposal

_MOST_CONFLICTS = 4


class Command(NamedTuple):
    """`decide` may be run again if its batch fails, so it changes nothing except through the transaction."""

    decide: Callable[[Transaction], Any]
    caller: Caller = ADMIN
    proposals: Mapping[Hashable, Proposal] = {}
    """What its searches off the writer have found so far."""
    conflicts: int = 0
    """How often the ledger has changed under such a proposal."""


class Deferred(Exception):  # noqa: N818
    """In place of an outcome: the command has changed nothing, and needs a search off the writer first."""

    def __init__(self, command: Command, search: DeferredSearchError) -> None:
        self._command, self._search = command, search

    def resume(self) -> Command:
        """Slow, and safe on any thread. Returns the command to execute next."""
        return self._command._replace(
            proposals={**self._command.proposals, self._search.key: self._search.search()}
        )


class CommandFaultError(Exception):
    """One command has met a fault in Berth, so memory cannot be trusted."""

    def __init__(self, position: int, fault: Exception) -> None:
        self.position, self.fault = position, fault


class Outcome(NamedTuple):
    value: Any = None
    error: Exception | None = None


class Lifecycle(Protocol):
    """The use cases that no request asks for."""

    def run_due(self, tx: Transaction) -> None: ...
    def run_scheduling_pass(self, tx: Transaction) -> None: ...


def decide(tx: Transaction, lifecycle: Lifecycle, commands: Sequence[Command]) -> list[Outcome]:
    """Run what is due, and then each command with a scheduling pass after it."""
    for scope, index in tx.state.active_indexes():
        if index.searches.has_finished:
            index.searches.collect()
            tx.state.agenda.woken.add(scope)
    # A pass that is under way ends with that work. Waking it each turn could keep it from getting so far.
    tx.state.agenda.woken.update(tx.state.freed_room.due() - tx.state.agenda.passes.keys())
    tx.state.agenda.take_over(tx.now_ms, tx.state.indexes)
    lifecycle.run_due(tx)
    outcomes = []
    for position, command in enumerate(commands):
        try:
            outcomes.append(outcome := decide_one(tx, command))
        except DBAPIError:
            raise
        except Exception as fault:
            raise CommandFaultError(position, fault) from fault
        if outcome.error is None and tx.state.agenda:
            tx.begin(BERTH)
            lifecycle.run_scheduling_pass(tx)
    tx.begin(BERTH)
    if tx.changes:
        tx.update_meters()
    return outcomes


def launch_searches(state: State, submit: Submit) -> None:
    """Once the batch is committed."""
    for _, index in state.active_indexes():
        index.searches.forget_all_but(state.get)
        index.searches.launch(submit, state.get)
    state.subpools.prune()


def has_work(state: State) -> bool:
    """Whether another batch is due at once, even with no command."""
    return bool(state.agenda) or any(index.searches.has_finished for _, index in state.active_indexes())


def decide_one(tx: Transaction, command: Command) -> Outcome:
    savepoint = tx.savepoint()
    tx.begin(command.caller, command.proposals)
    tx.may_search_again = bool(command.proposals) and command.conflicts < _MOST_CONFLICTS
    try:
        tx.caller.check_current(tx.state)
        return Outcome(command.decide(tx))
    except DeferredSearchError as search:
        tx.undo(savepoint)
        return Outcome(error=Deferred(command, search.with_traceback(None)))
    except BerthError as refusal:
        tx.undo(savepoint)
        if isinstance(refusal, RejectedHoldError) and tx.may_search_again:
            return decide_one(tx, command._replace(proposals={}, conflicts=command.conflicts + 1))
        return Outcome(error=refusal.with_traceback(None))
