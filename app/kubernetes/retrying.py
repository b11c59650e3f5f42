"""Background work that outlasts outages."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from app.errors import BerthError

logger = logging.getLogger(__name__)
_INTERVAL_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8


async def repeat(
    task: str, step: Callable[[], Awaitable[None]], interval_seconds: float = _INTERVAL_SECONDS
) -> None:
    """Neither the cluster nor the store being away ends a task; it only slows down."""
    clock, pause_seconds = asyncio.get_running_loop().time, 0.0
    while True:
        began = clock()
        try:
            await step()
            pause_seconds = 0
        except Exception as error:
            is_fault = not isinstance(error, BerthError)
            logger.warning("Could not %s, and will try again: %s", task, error, exc_info=is_fault)
            ran_well = clock() - began > _LONGEST_PAUSE_SECONDS
            pause_seconds = min(
                _INTERVAL_SECONDS + (0 if ran_well else 2 * pause_seconds), _LONGEST_PAUSE_SECONDS
            )
        await asyncio.sleep(max(interval_seconds, pause_seconds))
