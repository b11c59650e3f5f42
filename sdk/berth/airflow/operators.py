"""Reserving before some tasks, and releasing after them."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from berth.airflow.hooks import BerthHook
from berth.airflow.triggers import BerthReservationTrigger
from berth.api.reservations import PENDING
from berth.client import Client
from berth.errors import Refused
from berth.replies import Document

# Reservations are found again by label. An XCom is gone after a retry or a clear, and absent after a crash.
_TASK_LABEL, _INDEX_LABEL = "airflow-task", "airflow-map-index"
_NO_USE_RETRYING = ("unsatisfiable", "invalid_request")


class BerthReserveOperator(BaseOperator):
    """Books `request`, a reservation's fields, and succeeds once it is active. It queues by default.

    Its result is the reservation. The XComs `id` and `placements` have those fields alone.
    """

    template_fields = ("request", "berth_conn_id")
    template_fields_renderers = {"request": "json"}

    def __init__(
        self,
        *,
        request: Mapping[str, Any],
        berth_conn_id: str = BerthHook.default_conn_name,
        deferrable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.request, self.berth_conn_id, self.deferrable = request, berth_conn_id, deferrable

    def teardown(self, task_id: str | None = None, **kwargs: Any) -> "BerthReleaseOperator":
        """The task that releases it. As a context manager, it puts the tasks inside between the two."""
        release = BerthReleaseOperator(
            task_id=task_id or f"release_{self.label}",
            reserve_task_id=self.task_id,
            berth_conn_id=self.berth_conn_id,
            **{"dag": self.get_dag(), **kwargs},
        )
        release.as_teardown(setups=self)
        # Airflow's own rule skips a teardown whose setup failed, which may have left a request queued.
        release.trigger_rule = type(release.trigger_rule).ALL_DONE
        return release

    def execute(self, context: Context) -> Document:
        if self.request.get("ttl"):
            raise AirflowFailException("Nothing renews a `ttl` between tasks; give a `duration` instead.")
        labels = {_TASK_LABEL: _identity(context, self.task_id), _INDEX_LABEL: str(context["ti"].map_index)}
        request = {"name": f"{self.dag_id}.{self.task_id}", "when_full": "queue", **self.request}
        with BerthHook(self.berth_conn_id).get_conn() as client:
            _release(client, labels)  # what an earlier try left
            try:
                reservation = client.reservations.create(
                    request, labels={**(request.get("labels") or {}), **labels}
                )
            except Refused as refusal:
                if refusal.code in _NO_USE_RETRYING:
                    raise AirflowFailException(f"{refusal.code}: {refusal}") from refusal
                raise
        self.log.info("Reservation %s is %s.", reservation.id, reservation.state)
        if self.deferrable and reservation.state in PENDING:
            trigger = BerthReservationTrigger(reservation.id, self.berth_conn_id)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=self.execution_timeout)
        return self.execute_complete(context, reservation)

    def execute_complete(self, context: Context, event: Document) -> Document:
        """It is read anew, since it may have ended while this task waited for a worker."""
        with BerthHook(self.berth_conn_id).get_conn() as client:
            reservation = dict(client.reservations.wait(event["id"]))
        for key in ("id", "placements"):
            context["ti"].xcom_push(key, reservation[key])
        return reservation


class BerthReleaseOperator(BaseOperator):
    """Releases all that the task `reserve_task_id` has booked in this run, whatever became of that task."""

    template_fields = ("berth_conn_id",)

    def __init__(
        self, *, reserve_task_id: str, berth_conn_id: str = BerthHook.default_conn_name, **kwargs: Any
    ) -> None:
        super().__init__(**{"trigger_rule": "all_done", **kwargs})
        self.reserve_task_id, self.berth_conn_id = reserve_task_id, berth_conn_id

    def execute(self, context: Context) -> list[str]:
        with BerthHook(self.berth_conn_id).get_conn() as client:
            return _release(client, {_TASK_LABEL: _identity(context, self.reserve_task_id)})


def _identity(context: Context, task_id: str) -> str:
    """A digest, as the names together can be longer than a label."""
    run = context["dag_run"]
    parts = [run.dag_id, run.run_id, task_id]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _release(client: Client, labels: Mapping[str, str]) -> list[str]:
    live = list(client.reservations.list(label=labels, state=[*PENDING, "active"]))
    return [client.reservations.release(reservation.id).id for reservation in live]
