"""Lets the pods of a burst share commits."""

import asyncio

_INTERVAL_SECONDS = 0.04


class Pacer:
    """Commands that wait for the same tick reach the writer together, and so are one commit.

    The scheduler decides one pod at a time, and each commit holds up the filter of the next. It does not wait
    for a bind, so delaying those costs it nothing.
    """

    def __init__(self) -> None:
        self._last_tick = -_INTERVAL_SECONDS
        self._next_tick: asyncio.Event | None = None

    async def tick(self) -> None:
        """Wait for the next tick. After a quiet spell that is at once."""
        if self._next_tick is None:
            self._next_tick = asyncio.Event()
            asyncio.get_running_loop().call_at(
                self._last_tick + _INTERVAL_SECONDS, self._fire, self._next_tick
            )
        await self._next_tick.wait()

    def _fire(self, tick: asyncio.Event) -> None:
        self._last_tick, self._next_tick = asyncio.get_running_loop().time(), None
        tick.set()
