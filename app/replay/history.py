"""The jobs of a live Berth, read through its API."""

from collections import Counter
from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter
from typing import Any

from pydantic import ValidationError

from app.api.schemas.groups import GroupInput
from app.api.schemas.reservation_requests import ReservationRequest
from app.engine.caller import ADMIN
from app.ledger.model import Window
from app.ledger.times import SECOND, parse_instant
from app.records.requests import Request
from app.replay.model import Caveats, Job, Scenario
from berth.client import Client
from berth.replies import Document

_ASKED = (
    "pool",
    "tenant",
    "user",
    "when_full",
    "deadline",
    "queue_timeout",
    "priority",
    "preemptible",
    "grace",
)
_NOTES = [
    "Requests that Berth refused left no record, so demand that was turned away is not replayed.",
    "History goes back only as far as the service's retention, and has only what this token may see.",
    "Each booking is replayed as it last stood: extensions, resizes and nodes' outages are not.",
]
_NOTES_BY_FINDING = {
    "running": "Bookings that still run ({:,}) are taken to end now.",
    "preempted": "Preempted bookings ({:,}) run for as long as they did; what more they needed is not known.",
    "unstarted": "Requests that never started ({:,}) run for their whole duration if they get room in time.",
    "rejecting": "Bookings that would not wait ({:,}) never run if they find no room; a retry is not known.",
    "tasks": "DAG tasks ({:,}) queue singly as their needs end, without their selectors, plan or retries.",
    "earlier": "Bookings from before the span ({:,}) take their room, and are not in the waits.",
}


class HistorySource:
    """What was asked of one pool within a span."""

    def __init__(
        self, client: Client, pool: str, span: Window, now_ms: int, on_progress: Callable[[int], object]
    ) -> None:
        self._span, self._now_ms = span, now_ms
        self._jobs: list[Job] = []
        self._left_out: Counter[str] = Counter()
        self._found: Counter[str] = Counter()
        for reservation in client.reservations.list(pool=pool):
            self._now_ms = max(self._now_ms, parse_instant(reservation["created_at"]))
            if parse_instant(reservation["created_at"]) >= span.end_ms:
                break
            if self._is_replayed(reservation):
                self._add_reservation(reservation)
                on_progress(len(self._jobs))
        for dag in filter(self._is_replayed, client.dags.list(pool=pool)):
            self._add_dag(client.dags.get(dag["id"]))
            on_progress(len(self._jobs))
        self._found["earlier"] = sum(not job.is_counted for job in self._jobs)
        notes = [
            note.format(self._found[name]) for name, note in _NOTES_BY_FINDING.items() if self._found[name]
        ]
        self.caveats = Caveats(self._left_out, [*_NOTES, *notes])

    @property
    def tenants(self) -> set[str]:
        return {job.tenant for job in self._jobs}

    def jobs(self, _: Scenario) -> list[Job]:
        return self._jobs

    def _is_replayed(self, booking: Document) -> bool:
        created_ms, (finished_ms,) = parse_instant(booking["created_at"]), _instants(booking, "finished_at")
        ended_before = finished_ms is not None and max(created_ms + 1, finished_ms) <= self._span.start_ms
        if ended_before or created_ms >= self._span.end_ms:
            return False
        if booking["within"]:
            self._left_out["inside a parent reservation, which is replayed"] += 1
        return not booking["within"]

    def _add_reservation(self, reservation: Document) -> None:
        created_ms, asked_ms = map(parse_instant, (reservation["created_at"], reservation["requested_start"]))
        start_ms, finished_ms = _instants(reservation, "start", "finished_at")
        fields = {name: reservation[name] for name in _ASKED if reservation[name]}
        fields |= {"groups": list(map(_group, reservation["groups"])), "duration": reservation["duration"]}
        if asked_ms > created_ms:
            fields["start"] = reservation["requested_start"]
        has_run = reservation["state"] == "active" or (
            start_ms is not None and finished_ms is not None and start_ms < finished_ms
        )
        if has_run and start_ms is not None:
            run_ms, wait_ms = max((finished_ms or self._now_ms) - start_ms, 1), max(start_ms - asked_ms, 0)
            self._found["running"] += finished_ms is None
            self._found["preempted"] += reservation["state"] == "preempted"
        elif (start_ms is None or finished_ms is None) and reservation["duration"]:
            run_ms, wait_ms = round(reservation["duration"] * SECOND), None
            self._found["unstarted"] += 1
            if finished_ms is not None:
                fields["queue_timeout"] = max(finished_ms - created_ms, 1) / SECOND
        else:
            self._left_out["no run time"] += 1
            return
        self._found["rejecting"] += reservation["when_full"] == "reject"
        if request := self._request(fields):
            self._add(reservation["id"], created_ms, run_ms, request, wait_ms)

    def _add_dag(self, dag: Document) -> None:
        created_ms, tasks = parse_instant(dag["created_at"]), {task["id"]: task for task in dag["tasks"]}
        shared = {name: dag[name] for name in ("pool", "tenant", "user", "priority") if dag[name]}
        stands_for: dict[str, set[int]] = {}
        """The jobs whose end is a task's end: its own or, if it is not replayed, those of its needs."""
        for task_id in TopologicalSorter({key: task["needs"] for key, task in tasks.items()}).static_order():
            task = tasks[task_id]
            needs = stands_for[task_id] = {at for need in task["needs"] for at in stands_for[need]}
            started_ms, finished_ms = _instants(task, "started_at", "finished_at")
            if started_ms is None or not task["resources"]:
                self._left_out[
                    "a task that did not run" if started_ms is None else "a task that holds nothing"
                ] += 1
                continue
            run_ms = max((finished_ms or self._now_ms) - started_ms, 1)
            fields = {
                **shared,
                "resources": task["resources"],
                "count": task["count"],
                "duration": max(task["duration"], run_ms / SECOND),
                "when_full": "queue",
            }
            if request := self._request(fields):
                ends = (tasks[need]["finished_at"] for need in task["needs"])
                ready_ms = max([created_ms, *map(parse_instant, filter(None, ends))])
                self._found["tasks"] += 1
                stands_for[task_id] = {len(self._jobs)}
                wait_ms = max(started_ms - ready_ms, 0)
                self._add(
                    f"{dag['id']}/{task_id}", created_ms, run_ms, request, wait_ms, tuple(sorted(needs))
                )

    def _request(self, fields: Document) -> Request | None:
        try:
            return ReservationRequest.model_validate(fields).to_request(ADMIN)
        except ValidationError:
            self._left_out["a form of request that cannot be rebuilt"] += 1
            return None

    def _add(
        self,
        job_id: str,
        submit_ms: int,
        run_ms: int,
        request: Request,
        wait_ms: int | None,
        needs: tuple[int, ...] = (),
    ) -> None:
        run_ms, is_counted = min(run_ms, request.duration_ms or run_ms), submit_ms >= self._span.start_ms
        self._jobs.append(
            Job(job_id, submit_ms, run_ms, request, request.gang.tenant, wait_ms, needs, is_counted)
        )


def _instants(reply: Document, *names: str) -> Iterator[int | None]:
    return (parse_instant(reply[name]) if reply[name] else None for name in names)


def _group(shown: Document) -> dict[str, Any]:
    return {name: value for name, value in shown.items() if value and name in GroupInput.model_fields}
