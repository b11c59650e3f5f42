"""Reserving before some tasks, and releasing after them."""

import hashlib
import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseOperator, Context, Variable
from airflow.sdk.exceptions import AirflowFailException

from berth import defaults, times
from berth.airflow.hooks import BerthHook
from berth.airflow.triggers import BerthReservationTrigger
from berth.api.reservations import LIVE, PENDING
from berth.client import Client
from berth.errors import Refused
from berth.replies import Document

# Reservations are found again by label. An XCom is gone after a retry or a clear, and absent after a crash.
_TASK_LABEL, _INDEX_LABEL = "airflow-task", "airflow-map-index"
_NO_USE_RETRYING = ("unsatisfiable", "invalid_request")
_INSTALLATION = "berth_installation"
"""The Airflow variable that tells this installation from any other with a DAG of the same name."""
_DEFAULT_SECONDS = 86_400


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
                request = self._with_end(client, request, _seconds_left(context))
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

    def _with_end(self, client: Client, request: Document, seconds_left: int | None) -> Document:
        """No teardown runs after `dagrun_timeout`, or if Airflow is gone, so a hold must end by itself."""
        if seconds_left and request["when_full"] == "queue":
            request = {"queue_timeout": seconds_left, **request}
        if request.get("duration") or request.get("end") or _parent_ends(client, request.get("within")):
            return request
        pool = client.pools.get(request.get("pool") or defaults.POOL)
        seconds = seconds_left or pool.default_duration or pool.max_duration or _DEFAULT_SECONDS
        seconds = max(
            min(seconds, pool.max_duration or math.inf), times.seconds(request.get("min_duration") or 0)
        )
        self.log.warning("The request has no `duration`, so its hold ends after %g seconds.", seconds)
        return {**request, "duration": seconds}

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
    parts = [_installation(context), run.dag_id, run.run_id, task_id]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _installation(context: Context) -> str:
    """It starts as an id from Airflow's database, on which tasks of one run that race to set it agree."""
    if Variable.get(_INSTALLATION, None) is None:
        Variable.set(
            _INSTALLATION, str(context["ti"].dag_version_id), "Marks this Airflow's reservations in Berth."
        )
    return str(Variable.get(_INSTALLATION))


def _seconds_left(context: Context) -> int | None:
    """Until the run meets its `dagrun_timeout`."""
    timeout, start = context["dag"].dagrun_timeout, context["dag_run"].start_date
    if not (timeout and start):
        return None
    return max(math.ceil((start + timeout - datetime.now(UTC)).total_seconds()), 1)


def _parent_ends(client: Client, parent_id: str | None) -> bool:
    try:
        return parent_id is not None and client.reservations.get(parent_id).duration is not None
    except Refused:  # a series, whose occurrences all end
        return True


def _release(client: Client, labels: Mapping[str, str]) -> list[str]:
    live = list(client.reservations.list(label=labels, state=LIVE))
    return [client.reservations.release(reservation.id).id for reservation in live]
