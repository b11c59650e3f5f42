"""What flows from Slurm into Berth: nodes, Slurm's reservations, and what each running job really has."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial

from berth.api.reservations import LIVE
from berth.client import Client
from berth.mirror import JobPhase, Step
from berth.models import Problem, Reservation
from berth.replies import Document
from berth.slurm import text
from berth.slurm.bookings import RESERVATION, instant, placements, timestamp
from berth.slurm.cases import Case, Cases, facts
from berth.slurm.commands import SlurmError
from berth.slurm.gate import Gate
from berth.slurm.jobs import Queue, Share
from berth.slurm.room import Room
from berth.slurm.starting import nodes_awaiting_cards

logger = logging.getLogger(__name__)
_IMPORT_SECONDS = 300
_READ_A_ROUND = 200
_MOST_WARNINGS = 1_000
_YEAR_SECONDS = 364 * 86_400
"""Slurm ends what has no end after a year."""
_ANEW = (Step.OBSERVE, Step.REQUEST, Step.REFUSE, Step.NOTHING)
"""With these steps, a booking that has ended is of no more use."""


@dataclass
class Recorder:
    client: Client
    queue: Queue
    gate: Gate
    cases: Cases
    _imported: object = None
    _import_at: float = 0.0
    _reserved: dict[str, object] = field(default_factory=dict)
    _warned: dict[str, str] = field(default_factory=dict)

    def import_nodes(self) -> None:
        cluster = self.cases.cluster
        if cluster.nodes and (cluster.nodes != self._imported or time.monotonic() >= self._import_at):
            send = partial(
                self.client.nodes.import_file, "slurm", cluster.inventory.encode(), pool=self.cases.pool
            )
            changes = send()
            if changes.missing:
                others = [
                    node
                    for node in self.client.nodes.list(pool=self.cases.pool)
                    if node.name in changes.missing
                ]
                if all(any(label.startswith("partition.") for label in node.labels) for node in others):
                    send(missing="drain")
                else:
                    logger.warning(
                        "The pool has nodes that are not Slurm's, so drain by hand any that Slurm loses."
                    )
            if changes.created or changes.updated:
                logger.info("Nodes: %d new and %d changed.", len(changes.created), len(changes.updated))
            self._imported, self._import_at = cluster.nodes, time.monotonic() + _IMPORT_SECONDS

    def count_reservations(self) -> None:
        bookings, now = self.cases.bookings, time.time()
        known, holds, names = bookings.by_label(RESERVATION), [], []
        for name, one in self.cases.cluster.reservations.items():
            if not one.shares or one.end <= now + 1:
                continue
            live = [booking for booking in known.get(name, ()) if booking.state in LIVE][:1]
            known[name] = [booking for booking in known.get(name, ()) if booking not in live]
            if not live or self._reserved.get(name) != one:
                window = {"start": instant(one.start), "end": _end(one.end, one.start)}
                hold = {"name": name, "labels": {RESERVATION: name}, "placements": placements(one.shares)}
                holds.append(hold | window | {"id": live[0].id if live else None})
                names.append(name)
        results = bookings.report(holds, [booking.id for spare in known.values() for booking in spare])
        self._reserved = dict(self.cases.cluster.reservations)
        for name, result in zip(names, results, strict=True):
            self._warn_once(f"Reservation {name}", result.problem)

    def count_jobs(self, cases: list[Case], spare: list[Reservation]) -> bool:
        """Record and release in one report. True if room was freed."""
        awaiting, seen, holds = nodes_awaiting_cards(cases), list[Case](), list[Document]()
        # A starting job may yet get the cards that another has just left, so nobody else is to be named them.
        ended = [
            one.id for one in spare if not any(m.gpu_indexes and m.node in awaiting for m in one.placements)
        ]
        for case in cases:
            booking = case.booking
            if booking and (case.step is Step.RELEASE or (booking.state not in LIVE and case.step in _ANEW)):
                ended.append(booking.id)
                case.booking = None
            if case.step is Step.OBSERVE and len(seen) < _READ_A_ROUND:
                try:
                    hold = self._hold(case)
                except SlurmError:  # it has ended meanwhile, or else it is read in the next round
                    continue
                if hold:
                    seen.append(case)
                    holds.append(hold)
                elif case.phase is JobPhase.RUNNING:  # another's hold counts all of it
                    ended += [case.booking.id] if case.booking else []
                    case.booking = None
                    self.cases.recorded[case.job.id] = facts(case)
        for case, result in zip(seen, self.cases.bookings.report(holds, ended), strict=True):
            case.booking = result.reservation or case.booking
            self.cases.recorded[case.job.id] = facts(case)
            self._warn_once(f"Job {case.job.id}", result.problem)
        return bool(ended)

    def _hold(self, case: Case) -> Document | None:
        job, booking = case.job, case.booking
        shares = {
            node: one for node, one in self.queue.shares(job).items() if node in self.cases.cluster.nodes
        }
        if reservation := self.cases.cluster.reservations.get(job.fields["Reservation"]):
            shares = _beyond_reservation(shares, reservation.shares)
        if case.host and case.is_hosted:
            self._follow(case, case.host.end)
            shares = _cards_outside(shares, case.host.room)
        elif booking and booking.within and booking.state == "active":
            self._adjust_inner(case, booking)
            room = Room.of(booking.placements)
            shares = {node: _held_part(share, room.get(node)) for node, share in shares.items()}
        if not shares:
            return None
        hold = self.cases.terms.identity(job) | {
            "id": booking and booking.id,
            "placements": placements(shares),
        }
        return hold | {"end": self._end(case)}

    def _end(self, case: Case) -> object:
        """A booking that covers the job's end stays, so that what is booked behind it need not move."""
        now, job_end = time.time(), text.number(case.job.fields["EndTime"])
        overrun = self.cases.cluster.overrun_seconds
        if case.phase is JobPhase.RUNNING and (case.job.limit_seconds is None or not job_end):
            return None
        booked = case.booking and timestamp(case.booking.end)
        if case.booking and booked and max(job_end, now + 10) <= booked <= job_end + overrun + 60:
            return case.booking["end"]
        end = job_end + (overrun if case.governed else 0)
        return _end(end if end > now + 10 and case.phase is JobPhase.RUNNING else now + overrun, now)

    def _adjust_inner(self, case: Case, booking: Reservation) -> None:
        """Inside a parent a longer limit must fit. If it does not, the job ends with its booking."""
        end, job_end = timestamp(booking.end), text.number(case.job.fields["EndTime"])
        overrun = self.cases.cluster.overrun_seconds
        if not self._follow(case, end) and end and job_end and not job_end <= end <= job_end + overrun + 60:
            self.cases.bookings.extend(booking, job_end + overrun)

    def _follow(self, case: Case, end: float | None) -> bool:
        """A limit that the bridge cut to a booking's end grows with that booking. False if it cut none."""
        job = case.job
        asked = dict(job.note.asked).get("TimeLimit") if job.note else None
        job_end, limit = text.number(job.fields["EndTime"]), job.limit_seconds
        if case.governed and asked and end and limit and end > job_end + 1:
            longer = min(limit + end - job_end, text.seconds(asked) or float("inf"))
            if longer > limit:
                self.gate.set_limit(job, longer)
        return bool(asked)

    def _warn_once(self, subject: str, problem: Problem | None) -> None:
        if problem and self._warned.get(subject) != (detail := problem.detail):
            logger.warning("%s is not counted: %s", subject, detail)
            self._warned[subject] = detail
            if len(self._warned) > _MOST_WARNINGS:  # jobs come and go
                del self._warned[next(iter(self._warned))]


def _end(end: float, start: float) -> object:
    return instant(end) if end - start < _YEAR_SECONDS else None


def _beyond_reservation(shares: dict[str, Share], reserved: dict[str, Share]) -> dict[str, Share]:
    """What a job in a Slurm reservation has that the reservation's own hold does not count."""
    beyond = {}
    for node, share in shares.items():
        if node not in reserved:
            beyond[node] = share
        elif not reserved[node].exclusive and any((rest := share.amounts | {"cpu": 0}).values()):
            beyond[node] = Share(rest, share.cards)
    return beyond


def _cards_outside(shares: dict[str, Share], room: dict[str, Share]) -> dict[str, Share]:
    """The cards that Slurm gave a job and that its host does not hold."""
    cards = {
        node: set(share.cards) - set(room[node].cards if node in room else ())
        for node, share in shares.items()
    }
    return {node: Share({}, tuple(sorted(some))) for node, some in cards.items() if some}


def _held_part(share: Share, room: Share | None) -> Share:
    if room is None or share.cards != room.cards:
        return share
    return share._replace(
        amounts={name: amount for name, amount in share.amounts.items() if name in room.amounts}
    )
