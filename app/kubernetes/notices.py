"""What Berth tells the owner of a Job or a pod. None of it names another tenant or its bookings."""

from app.engine.transaction import Transaction
from app.kubernetes.gang_request import GangSpec, is_padded
from app.kubernetes.outcome import Notice
from app.kubernetes.pod import Pod
from app.ledger.times import format_instant, instant_or_none, to_seconds
from app.records.requests import Request
from app.records.reservations import Reservation
from app.service.queue_status import QueueReport
from berth.mirror import BookingPhase, JobPhase

_CAUSES = {
    "quota": "its tenant's quota",
    "budget": "its tenant's budget",
    "queue": "the requests ahead of it",
    "state": "nodes that are cordoned or not ready",
    "exclusive": "nodes that are booked whole",
}
_NOT_CAUSES = ("selector", "taint")


def waiting(tx: Transaction, booking: Reservation) -> Notice:
    if booking.window is not None:
        return Notice(
            "Queued", f"Reservation {booking.id} starts at {format_instant(booking.window.start_ms)}."
        )
    if booking.reason:
        return Notice("CannotRun", booking.reason)
    place = QueueReport(tx).of(booking)
    reasons = (one["reason"] for one in place.waiting_for)
    causes = [_CAUSES.get(reason, reason) for reason in reasons if reason not in _NOT_CAUSES]
    position, start_ms = place.position, place.estimated_start_ms
    text = (
        f"Reservation {booking.id} has position {position} in the queue, and is waiting for "
        f"{', '.join(causes) or 'room'}. Expected start: {instant_or_none(start_ms) or 'unknown'}."
    )
    return Notice("Queued", text, position)


def admitted(booking: Reservation) -> Notice:
    end = instant_or_none(booking.window.end_ms if booking.window else None)
    return Notice("Admitted", f"Reservation {booking.id} holds its room{f' until {end}' if end else ''}.")


def not_checked(wanted: GangSpec, request: Request) -> list[Notice]:
    unchecked = dict.fromkeys(name for pod, _ in wanted.shapes for name in pod.rules.unchecked)
    texts = [f"Berth picks nodes without regard to {', '.join(unchecked)}."] if unchecked else []
    if request.gang.preemptible and request.grace_ms < wanted.pod.grace_ms:
        texts.append(f"A preemption gives it the pool's max_grace, {to_seconds(request.grace_ms)} seconds.")
    if is_padded(wanted):
        texts.append(
            "Its pods differ in size and must be placed together or apart, so each is booked as the largest."
        )
    return [Notice("NotChecked", " ".join(texts))] if texts else []


def degraded(booking: Reservation) -> Notice:
    lost = sorted({member.node for member in booking.placements if member.lost})
    return Notice("Degraded", f"It has lost {', '.join(lost[:8])}, and waits for other room.")


def unsuited(pod: Pod) -> Notice:
    return Notice("Degraded", f"Pod {pod.name} is too large for each free member, or cannot run on its node.")


def stopped(job: JobPhase, booking: BookingPhase, *, is_job: bool) -> list[Notice]:
    again = " It queues again." if is_job else ""
    if booking is BookingPhase.PREEMPTED:
        return [Notice("Stopped", f"Its booking was preempted.{again}")]
    if booking is BookingPhase.ENDED:
        return [Notice("Stopped", f"Its booking has ended.{' Resume it to queue again.' if is_job else ''}")]
    if job is JobPhase.STALLED and booking is BookingPhase.ACTIVE:
        return [Notice("Stopped", f"Its pods did not all bind in time.{again}")]
    return []
