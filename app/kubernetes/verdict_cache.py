"""Spares the writer from judging a pool again for `prioritize`, or for the next pod of a job."""

import time
from typing import NamedTuple

from app.engine.caller import Caller
from app.engine.transaction import Transaction
from app.engine.writer import Writer
from app.kubernetes.pod import Pod
from app.kubernetes.screening import screening
from app.kubernetes.verdict import Verdict
from app.records.base import Head

_FRESH_MS = 50
"""How long another replica's commit can go unseen. That costs at worst a retry, since bind checks again."""
_MOST_KEPT = 32


class _Entry(NamedTuple):
    verdict: Verdict
    uid: str
    head: Head
    now_ms: int
    monotonic_ms: float


class VerdictCache:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._entries: dict[object, _Entry] = {}

    async def get(self, caller: Caller, pool: str, pod: Pod, *, is_new_attempt: bool) -> Verdict:
        """A pod that is tried again is judged again, and so is any pod after a commit."""
        key = (caller.actor, caller.tenant, pool, pod.shape)
        entry = self._entries.get(key)
        if entry and self._is_fresh(entry, pod) and not (is_new_attempt and entry.uid == pod.uid):
            return entry.verdict

        def decide(tx: Transaction) -> tuple[_Entry, bool]:
            with screening(tx, pool, pod) as screen:
                entry = _Entry(screen.verdict(), pod.uid, tx.state.head, tx.now_ms, time.monotonic() * 1000)
            return entry, pod.uid in tx.state.pods

        entry, counts_own_hold_as_free = await self._writer.run(decide, caller)
        if len(self._entries) >= _MOST_KEPT:
            self._entries.clear()
        if not counts_own_hold_as_free:
            self._entries[key] = entry
        return entry.verdict

    def _is_fresh(self, entry: _Entry, pod: Pod) -> bool:
        engine = self._writer.engine
        state = engine.state
        return (
            state is not None
            and state.head == entry.head
            and pod.uid not in state.pods
            and max(engine.clock() - entry.now_ms, time.monotonic() * 1000 - entry.monotonic_ms) < _FRESH_MS
        )
