"""Waiting for a reservation in the triggerer, where it takes no worker."""

from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from berth.airflow.hooks import BerthHook
from berth.errors import HoldLost


class BerthReservationTrigger(BaseTrigger):
    """Fires once the reservation is active or has ended."""

    def __init__(self, reservation_id: str, berth_conn_id: str) -> None:
        super().__init__()
        self.reservation_id, self.berth_conn_id = reservation_id, berth_conn_id

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"reservation_id": self.reservation_id, "berth_conn_id": self.berth_conn_id}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async with await BerthHook(self.berth_conn_id).get_async_conn() as client:
            try:
                state: str | None = (await client.reservations.wait(self.reservation_id)).state
            except HoldLost as loss:
                state = loss.state
        yield TriggerEvent({"id": self.reservation_id, "state": state})
