"""Admission over several commands, for a DAG or a series, so that others are answered in between.

Until the last command, what is booked is staged: nobody sees it, and it is withdrawn if that never comes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.errors import BerthError, OverloadedError
from app.ledger.times import SECOND
from app.records.base import Staged
from app.service import idempotency

ABANDONED_MS = 10 * SECOND
"""With no further command for this long, a timer withdraws what is staged."""
_TRIES = 10
_FIRST_PAUSE_SECONDS = 0.02
_DECISIONS_A_COMMAND = 128


class Progress(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def is_complete(self) -> bool: ...


P = TypeVar("P", bound=Progress)
T = TypeVar("T")


class Replay(NamedTuple):
    """The request's key has already booked this."""

    id: str


class OvertakenError(OverloadedError):
    """Another admission must end first, and this one then be planned again."""


class _ReplayError(BerthError):
    pass


class Admission:
    def __init__(
        self, writer: Writer, caller: Caller, kind: type[Staged], tenant: str, key: idempotency.Key | None
    ) -> None:
        self.writer, self._caller, self._kind, self._tenant, self._key = writer, caller, kind, tenant, key
        self.key_id = key.record_id(tenant, caller.user) if key else None
        """For the staged record's `admitting_for`."""

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T | Replay:
        try:
            for tries in range(_TRIES):
                with suppress(OvertakenError):
                    return await attempt()
                await asyncio.sleep(_FIRST_PAUSE_SECONDS * 2**tries)
            return await attempt()
        except _ReplayError as replay:
            return Replay(replay.detail)

    async def command(self, decide: Callable[[Transaction], T], own_id: str | None = None) -> T:
        """The same request may have got further meanwhile, on any replica, so each looks for it first."""

        def unless_repeated(tx: Transaction) -> T:
            if outcomes := idempotency.recall(tx, self._key, self._tenant):
                raise _ReplayError(str(outcomes[0]))
            others = tx.state.all(self._kind).values() if self.key_id else ()
            if any(one.admitting_for == self.key_id and one.key != own_id for one in others):
                raise OvertakenError("A request with this key is being booked; retry shortly.")
            return decide(tx)

        return await self.writer.run(unless_repeated, self._caller, _DECISIONS_A_COMMAND)

    async def book(
        self,
        step: Callable[[Transaction, P | None], P],
        complete: Callable[[Transaction, P], T],
        withdraw: Callable[[Transaction, P], P | None],
    ) -> T:
        """Take steps until one is the last. `complete` runs in its command, and may raise to book nothing."""

        def take_step(before: P | None, tx: Transaction) -> tuple[P | None, list[T]]:
            if not (progress := step(tx, before)).is_complete:
                return progress, []
            idempotency.remember(tx, self._key, self._tenant, [progress.id])
            return None, [complete(tx, progress)]

        staged: P | None = None
        try:
            while True:
                staged, results = await self.command(
                    partial(take_step, staged), staged.id if staged else None
                )
                if results:
                    return results[0]
        finally:
            with suppress(BerthError):  # its timer withdraws it if this cannot
                while left := staged:
                    staged = await self.writer.run(lambda tx: withdraw(tx, left))
