"""The few places in which DAGs are read and planned."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from app.errors import OverloadedError
from app.settings import Settings


class Planners:
    """Reading and planning take a core and much memory, so only a few requests are at it at once."""

    def __init__(self, settings: Settings) -> None:
        self._places_left = settings.max_pending_dags
        self._planning = asyncio.Semaphore(settings.max_parallel_plans)
        self._adding: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def slot(self, dag_id: str | None = None) -> AsyncIterator[None]:
        """Additions to one DAG go one after another, since each is planned around the last."""
        if self._places_left <= 0:
            raise OverloadedError("Too many DAGs are waiting to be planned; retry shortly.")
        self._places_left -= 1
        lock = asyncio.Lock()
        try:
            async with self._adding.setdefault(dag_id, lock) if dag_id else lock, self._planning:
                yield
        finally:
            self._places_left += 1
