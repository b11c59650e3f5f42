"""Starting booked jobs: first each is pinned to its nodes, and in the next round checked and let through."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from berth.client import Client
from berth.mirror import JobPhase, Step
from berth.slurm import cards, text
from berth.slurm.bookings import timestamp
from berth.slurm.cases import START_SECONDS, Backoff, Case, Cases
from berth.slurm.commands import Commands
from berth.slurm.gate import Gate
from berth.slurm.hosts import Host
from berth.slurm.jobs import Job, Queue, Share
from berth.slurm.room import Room
from berth.slurm.shapes import CannotHonourError, Shape, even_spread, shapes

RETRY_SECONDS = 15
_PINS_A_ROUND = 100


class NotYetError(Exception):
    """Its text says what the job waits for."""


@dataclass
class Starter:
    client: Client
    commands: Commands
    queue: Queue
    gate: Gate
    cases: Cases
    guarded: Callable[[Case], AbstractContextManager[None]]
    """Keeps one job's trouble from the others."""

    def shapes_of(self, job: Job) -> list[Shape]:
        return shapes(job, self.queue.details(job), self.cases.cluster)

    def start(self, cases: list[Case], placeholders: list[Job]) -> int:
        """Returns how many jobs were pinned, and so are ready for the next round."""
        due = [case for case in cases if case.step is Step.START]
        ready: list[tuple[Case, dict[str, Share]]] = []
        for case in due:
            if case.job.is_admitted:
                with self.guarded(case):
                    ready.append((case, self._checked(case)))
        self._let_through(ready, cases, placeholders)
        pinned, full = 0, set[tuple[str, ...]]()
        shares = self._shares_by_host(cases) if any(case.is_hosted for case in due) else {}
        for case in due:
            if not case.job.is_admitted and pinned < _PINS_A_ROUND:
                with self.guarded(case):
                    if not (case.host and case.is_hosted):
                        self._pin(case)
                    elif case.job.asked in full or not self._pin_in_host(
                        case, case.host, shares[case.reference]
                    ):
                        full.add(case.job.asked)
                        case.step, case.why = Step.WAIT, "for other jobs in its booking to end"
                        continue
                    pinned += 1
        return pinned

    def _pin(self, case: Case) -> None:
        job, booking, cluster = case.job, case.booking, self.cases.cluster
        if booking is None:
            return
        end = timestamp(booking.end)
        limit = job.limit_seconds or (None if booking.within else self.cases.terms.limit(job))
        needed_end = time.time() + (limit or 0) + cluster.overrun_seconds
        is_late = limit and end and end < needed_end - START_SECONDS  # its time ran while no bridge did
        if is_late and not self.cases.bookings.extend(booking, needed_end):
            raise NotYetError("to be booked again, since it was not started in time")
        nodes, cpus = [one.node for one in booking.placements], int(booking.groups[0].resources.get("cpu", 0))
        limit = None if job.limit_seconds else limit or (end and end - time.time())
        self.gate.pin(job, booking.id, nodes, even_spread(self.queue.details(job), len(nodes), cpus), limit)

    def _shares_by_host(self, cases: list[Case]) -> dict[str | None, list[dict[str, Share]]]:
        """What the jobs that are already in each host have of it."""
        shares: dict[str | None, list[dict[str, Share]]] = defaultdict(list)
        for case in cases:
            if case.is_hosted and not case.job.is_pending:
                shares[case.reference].append(self.queue.shares(case.job))
            elif case.is_hosted and case.job.is_admitted:
                with self.guarded(case):
                    shares[case.reference].append(self._checked(case))
        return shares

    def _pin_in_host(self, case: Case, host: Host, others: list[dict[str, Share]]) -> bool:
        job, wanted = case.job, self.shapes_of(case.job)
        if not host.room.place(wanted):
            raise CannotHonourError("it asks for more than its booking holds, or for other nodes")
        left = host.end and host.end - time.time()
        is_cut = bool(left and (job.limit_seconds is None or job.limit_seconds > left + 60))
        if is_cut and not self._may_be_cut(job):
            raise CannotHonourError(
                "its --time passes the end of its booking; shorten it, or give --time-min"
            )
        if not (found := host.room.place(wanted, others)):
            return False
        shape, nodes = found
        spread = even_spread(self.queue.details(job), len(nodes), shape.share.amounts["cpu"])
        self.gate.pin(job, case.reference or "", nodes, spread, left if is_cut else None)
        others.append(dict.fromkeys(nodes, shape.share))
        return True

    def _may_be_cut(self, job: Job) -> bool:
        """Whether its owner stated no limit, or allowed a shorter one."""
        rules = self.cases.cluster.partitions.get(job.partitions[0], {})
        unstated = text.seconds(rules.get("DefaultTime") or rules.get("MaxTime", ""))
        return job.limit_seconds in (None, unstated) or bool(self.queue.details(job).get("TimeMin"))

    def _checked(self, case: Case) -> dict[str, Share]:
        """What a pinned job will take. Its owner may have changed it just before the pin, but cannot now."""
        job, booking, room = case.job, case.booking, case.host.room if case.host else Room()
        if booking and not case.is_hosted:
            room = Room.of(booking.placements, is_whole=booking.groups[0].exclusive)
            end = timestamp(booking.end)
            if end and not booking.within and time.time() + (job.limit_seconds or float("inf")) > end + 60:
                room = Room()
        found = room and room.place(one for one in self.shapes_of(job) if one.size == len(one.required))
        if not found:
            raise NotYetError("to be booked again, since it has changed")
        shape, nodes = found
        return {node: shape.share._replace(cards=room[node].cards) for node in nodes}

    def _let_through(
        self, ready: list[tuple[Case, dict[str, Share]]], cases: list[Case], placeholders: list[Job]
    ) -> None:
        """Jobs that take cards start on a node in waves, each of which waits until the last has its cards."""
        closed = nodes_awaiting_cards(cases)
        if spent := [
            job.id for job in placeholders if closed.isdisjoint(job.nodes) and job.state == "RUNNING"
        ]:
            self.commands.run("scancel", *spent)
        closed |= {node for job in placeholders for node in job.nodes}
        waves: dict[str, dict[str, tuple[Case, Share]]] = defaultdict(dict)
        going = []
        for case, shares in sorted(ready, key=lambda each: min(share.cards for share in each[1].values())):
            if any(share.amounts.get("gpu") for share in shares.values()):
                # Within a wave jobs may swap cards, which a parent's or a host's cannot do.
                is_alone = bool(case.is_hosted or (case.booking and case.booking.within) or len(shares) > 1)
                if not closed.isdisjoint(shares) or (is_alone and any(waves.get(node) for node in shares)):
                    continue
                closed.update(shares if is_alone else ())
                for node, share in shares.items():
                    waves[node][case.job.id] = case, share
            going.append(case)
        stuck = [wave for node, wave in waves.items() if not self._clear_cards(node, wave.values(), cases)]
        held_back = {key for wave in stuck for key in wave}
        if jobs := [case.job for case in going if case.job.id not in held_back]:
            self.gate.let_through(jobs)

    def _clear_cards(self, name: str, wave: Iterable[tuple[Case, Share]], cases: list[Case]) -> bool:
        """Take the cards that Slurm might give the wave in place of its own. False if it may not go yet."""
        node, wave = self.cases.cluster.nodes[name], list(wave)
        running = (case.job for case in cases if not case.job.is_pending and name in case.job.nodes)
        used = [shares[name] for job in running if name in (shares := self.queue.shares(job))]
        free = set(range(node.capacity["gpu"])).difference(*(share.cards for share in used))
        wanted = {
            card
            for _, share in wave
            for card in sorted(free.intersection(share.cards))[: share.amounts["gpu"]]
        }
        if len(wanted) < sum(share.amounts["gpu"] for _, share in wave):
            return False  # a job that is ending still has one
        job = wave[0][0].job
        spans_nodes = len(text.hostlist(job.fields["ReqNodes"])) > 1
        others = cards.in_the_way(
            node, free, wanted, spans_nodes=spans_nodes and bool(job.fields["tres-per-job"])
        )
        if not others or any(share.exclusive for _, share in wave):
            return True
        cpus = node.capacity["cpu"] - sum(
            share.amounts["cpu"] for share in (*used, *(one for _, one in wave))
        )
        partition = next(one for one in job.partitions if one in node.partitions)
        if cpus > 0 and cards.block(self.commands, node, partition, free, others, cpus):
            return True
        unbooked = self.client.nodes.get(name).gpu_free
        if all(unbooked[card] >= 1 for card in others):
            return True  # whichever Slurm picks is recorded as soon as the job runs
        why = f"since on {name} it leaves no core for the placeholder that keeps it off booked cards"
        until = time.time() + RETRY_SECONDS
        for case, _ in wave:
            self.cases.backoffs[case.job.record] = Backoff(why, until, nodes=frozenset([name]))
        return False


def nodes_awaiting_cards(cases: Iterable[Case]) -> set[str]:
    starting = (case.job for case in cases if case.phase is JobPhase.STARTING and case.job.takes_gres)
    return {node for job in starting for node in text.hostlist(job.fields["ReqNodes"])}
