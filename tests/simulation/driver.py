"""One episode: two replicas on a new database take batches of commands and faults, and all is audited."""

import logging
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from app.engine import searches, transaction
from app.engine.batch import Command, Deferred
from app.errors import BerthError, StoreUnavailableError
from app.ledger.times import DAY, HOUR, MINUTE, SECOND
from app.service import lifecycle
from app.service.dags import admission
from app.service.series import booking
from app.store import journal
from tests.simulation.auditor import consistency, order
from tests.simulation.auditor.books import Books
from tests.simulation.auditor.capacity import Capacity
from tests.simulation.auditor.dags import Dags
from tests.simulation.auditor.fairness import Fairness
from tests.simulation.auditor.memory import check_memory
from tests.simulation.auditor.parents import Parents
from tests.simulation.auditor.promises import Promises
from tests.simulation.auditor.tenants import Tenants
from tests.simulation.commands import clearance, cluster, parents, reservations, tenants
from tests.simulation.commands.mix import EVERYDAY, NEW_LIMITS
from tests.simulation.commands.world import TENANTS, Step, World
from tests.simulation.faults import STORE_FAULTS, PlannedCrashError, Replica

EPISODE_STEPS = 10_000
_MOST_PASSES = 1_000
_MOST_AHEAD_MS = 10 * SECOND
"""Skew alone takes the ledger some seconds ahead."""
YEAR = 365 * DAY
_RAM = Path("/dev/shm")


class SimulationError(AssertionError):
    pass


def run_episode(seed, steps):
    """Send at least that many commands, then release everything. Returns a count of all that happened."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(dir=_RAM if _RAM.is_dir() else None))
        # So that small DAGs and series, too, are booked over several commands.
        stack.enter_context(patch.object(admission, "TASKS_A_TURN", 4))
        stack.enter_context(patch.object(booking, "MEMBERS_A_TURN", 2))
        # The auditor reads after each batch, and expects every timer that has run out to have rung.
        stack.enter_context(patch.object(lifecycle, "_LATEST_TIMER_MS", 0))
        if seed % 2:  # so that easy searches, too, leave the writer
            stack.enter_context(patch.object(searches, "ON_WRITER", 600))
        if seed % 7 < 2:  # so that passes, and the changes of nodes, banks and parents, take several turns
            stack.enter_context(patch.object(transaction, "TURN", 4_000))
        stack.enter_context(patch.object(journal, "_TRIAL_BYTES", 16))  # no disk fills up here
        log = BufferingHandler(capacity=10**6)
        stack.enter_context(patch.multiple(logging.getLogger("app"), handlers=[log], propagate=False))
        episode = stack.enter_context(closing(Episode(seed, Path(folder) / "berth.db", log.buffer)))
        try:
            episode.run(steps)
        except Exception as error:
            raise SimulationError(
                f"Seed {seed}, step {episode.tally['steps']}: {error!r}\n"
                f"Reproduce it with: python -m tests.simulation --seed {seed} --steps {steps}"
            ) from error
        return episode.tally


def findings(seeds, steps=EPISODE_STEPS):
    """What the auditor finds in the episode of each seed. A planted bug may trip another check first."""
    for seed in seeds:
        try:
            run_episode(seed, steps)
        except SimulationError as error:
            yield str(error)


class Episode:
    def __init__(self, seed, path, logged):
        self.tally = Counter()
        self._logged = logged
        self._turns, self._rested_at = 0, None
        self._books = Books(path)
        self._world = World(seed, self._books)
        self._replicas = [Replica(f"sqlite:///{path}", lambda: self._world.now_ms) for _ in range(2)]
        self._replica = self._replicas[0]
        self._replica.database.migrate()
        self._capacity, self._promises = Capacity(self._books), Promises(self._books)
        self._fairness = Fairness(self._books, self._capacity, self.tally)
        self._dags = Dags(self._books, self._capacity, self.tally)
        self._tenants, self._parents = Tenants(self._books, self.tally), Parents(self._books, self.tally)

    def close(self):
        self._books.connection.close()
        for replica in self._replicas:
            replica.database.close()

    def run(self, steps):
        world = self._world
        self._send([cluster.put_pool(world, "default"), cluster.put_pool(world, "side")])
        self._send([cluster.register_nodes(world, world.nodes)])
        self._send([tenants.put_tenant(world, name) for name in TENANTS])
        while self.tally["steps"] < steps:
            self._turns += 1
            self._pass_time()
            self._read()
            self._take_turn()
        self._release_everything()

    def _pass_time(self):
        world = self._world
        world.now_ms += world.pick(0, 0, 1, 999, 1_000, 1_000, 2_000, 5_000, 5_000, 10_000)
        if world.chance(0.005):
            world.now_ms += 400_000  # the replicas were not told, so every lease runs out
        if world.chance(0.25):
            self._replica = self._replicas[self._replica is self._replicas[0]]
            self.tally["fault", "change of replica"] += 1
        if world.chance(0.03):
            world.pick(*self._replicas).skew_ms = world.pick(0, 0, 300, -300, 4_000, -4_000, -70_000)
            self.tally["fault", "skewed clock"] += 1
        if world.chance(0.02):
            self._step_clocks()
        if world.chance(0.002):
            world.now_ms += (step_ms := world.span_ms())
            for replica in self._replicas:
                replica.lasting_steps_ms += step_ms
            self.tally["fault", "lasting step"] += 1
        if world.chance(0.015):
            self._audit_in_full()
            world.pick(*self._replicas).restart()
            self.tally["fault", "restart"] += 1
        if world.chance(0.005):
            self._audit_in_full()
            world.now_ms += world.span_ms()
            for replica in self._replicas:
                replica.restart()
            self.tally["fault", "outage"] += 1

    def _step_clocks(self):
        """On one replica or on all, for up to ten minutes. One that has yet to write cannot know better."""
        world = self._world
        step_ms = world.pick(2 * SECOND, 200 * SECOND, HOUR, YEAR, 500 * YEAR, -2 * SECOND, -HOUR, -50 * YEAR)
        ends_ms = world.now_ms + world.pick(5 * SECOND, MINUTE, 8 * MINUTE)
        for replica in world.pick([self._replica], self._replicas):
            if (
                not replica.engine.interrupted
                and replica.step_ends_ms <= world.now_ms
                and not replica.engine.clock.step_ms
            ):
                replica.step_ms, replica.step_ends_ms = step_ms, ends_ms
                self.tally["fault", "clock step"] += 1

    def _read(self):
        """Without the lock, a replica sees every commit and nothing overdue, or leaves it to its writer."""

        def look(tx):
            dues = (record.due(tx.state.uptime) for record in tx.state.reservations.values())
            return tx.state.head, [due for due in dues if due and due.at_ms <= tx.now_ms]

        if outcomes := self._replica.engine.read([Command(look)]):
            assert outcomes[0].value == (self._books.head, []), "a read was stale"
            self.tally["audit", "read"] += 1

    def _take_turn(self):
        world = self._world
        fault = world.pick(*STORE_FAULTS) if world.chance(0.12) else None
        if world.chance(0.04):
            self._send_alone(world.pick(EVERYDAY, EVERYDAY, NEW_LIMITS).draw(world))
        if world.chance(0.3):
            self._come_to_rest()
            for step in filter(None, [reservations.reserve(world) for _ in range(3)]):
                self._send_alone(step)
        if world.scale.queueing > 2 and world.chance(0.15):
            for step in reservations.contend(world):
                self._send_alone(step)
        batch = [EVERYDAY.draw(world) for _ in range(world.pick(0, 2, 16, 48, 64, 96))]
        while world.follow_ups:
            batch.insert(world.dice.randint(0, len(batch)), world.follow_ups.popleft())
        if world.chance(0.25):
            self._run_until_idle()  # so that all that the batch books is booked under the new limits
            batch.insert(0, NEW_LIMITS.draw(world))
        elif batch and not fault and world.chance(0.01):
            batch.insert(world.dice.randrange(len(batch)), _crashing(EVERYDAY.draw(world)))
            self.tally["fault", "crashed command"] += 1
        self._send(batch, fault)
        if world.chance(0.4 if fault else 0.04):
            self._audit_in_full()

    def _send_alone(self, step):
        """With nothing else due, a refusal or a dry run must leave every record and the events alone."""
        now_ms = self._come_to_rest()
        expected = self._fairness.expect(step.request, now_ms) if step.request else None
        ((value, error),) = self._send([step])
        while isinstance(error, Deferred):
            ((value, error),) = self._send([self._world.follow_ups.pop()])
        if expected:
            self._fairness.check_answer(expected, value, error)
        if error or step.dry_run:
            assert not (self._books.changes or self._books.events), (
                f"a refused or dry {step.kind} left a trace"
            )
            self.tally["audit", "no trace"] += 1
            if self._world.chance(0.1):  # a trace in memory stays, so a later audit finds it too
                self._audit_in_full()

    def _come_to_rest(self):
        """Let each replica do all that it would before it sleeps. Returns the present one's time."""
        if self._rested_at == self._moment() and self._replica.engine.wait_ms():
            return self._replica.engine.state.now_ms
        for replica in sorted(self._replicas, key=lambda one: one is self._replica):
            self._replica = replica
            self._run_until_idle()
        now_ms = self._replica.engine.state.now_ms
        self._fairness.check_at_rest(now_ms)
        self._dags.check_at_rest(now_ms)
        self._parents.check_at_rest(now_ms)
        if self._world.chance(0.5):  # heads are chosen anew in a pass, and shares also move without one
            self._send([Step(lambda tx: tx.state.agenda.woken.update(tx.state.indexes), "wake")])
            self._run_until_idle()
            order.check(self._books, self._capacity, self.tally, now_ms)
        self._rested_at = self._moment()
        return now_ms

    def _moment(self):
        return self._turns, self._books.head

    def _run_until_idle(self):
        for _ in range(_MOST_PASSES):
            self._send([])
            if self._replica.engine.wait_ms():
                return
        raise AssertionError("the scheduling pass never comes to rest")

    def _send(self, batch, fault=None):
        database = self._replica.database
        database.arm(fault, after_statements=self._world.dice.randrange(14))
        outcomes = self._replica.engine.execute([step.resumed or Command(step.decide) for step in batch])
        struck = fault is not None and database.armed is None
        database.arm(None)
        self.tally.update({"steps": len(batch), "batches": 1} | ({("fault", fault): 1} if struck else {}))
        self._check_log(struck)
        self._books.observed = {step.books: step.observes for step in batch if step.observes}
        if not (self._books.read() or batch):
            return outcomes
        assert self._books.head.time_ms <= self._world.now_ms + _MOST_AHEAD_MS, (
            "the ledger followed a wrong clock"
        )
        if struck and fault != "unknown commit":
            assert self._books.head == self._books.previous_head, "a batch that failed was committed"
        answered = list(zip(batch, outcomes, strict=True))
        consistency.check_commit(self._books)
        self._tenants.check()
        self._capacity.check()
        self._promises.check(answered)
        self._dags.check()
        self._parents.check(answered)
        self.tally.update(("event", event.type) for event in self._books.events)
        for step, outcome in answered:
            self._follow_up(step, *outcome, struck)
        return outcomes

    def _follow_up(self, step, value, error, struck):
        has_failed = isinstance(error, StoreUnavailableError | PlannedCrashError)
        assert has_failed or not struck, "acknowledged despite a store fault"
        if struck and step.resent:
            self._world.follow_ups.append(step)
        elif isinstance(error, Deferred):
            self.tally["search", "off the writer"] += 1
            self._world.follow_ups.append(replace(step, resumed=error.resume()))
        elif isinstance(error, BerthError):
            self.tally["refusal", error.code] += 1
        elif error is None:
            self.tally["command", step.kind] += 1
            if step.then and (next_step := step.then(value)):
                self._world.follow_ups.append(next_step)

    def _check_log(self, struck):
        for record in self._logged:
            if record.exc_info and not isinstance(record.exc_info[1], PlannedCrashError):
                raise AssertionError(f"logged: {record.getMessage()}") from record.exc_info[1]
            assert struck or record.exc_info or record.levelno < logging.ERROR, (
                f"logged: {record.getMessage()}"
            )
        self._logged.clear()

    def _audit_in_full(self):
        consistency.check_totals(self._books)
        self._dags.check_totals()
        for replica in self._replicas:
            if replica.engine.state and replica.engine.state.head == self._books.head:
                check_memory(replica.engine)
                self.tally["audit", "memory"] += 1

    def _release_everything(self):
        self._send([])
        self._send(parents.clearance(self._books))
        self._send(clearance.steps(self._books))
        self._run_until_idle()
        consistency.check_empty(self._books)
        for replica in self._replicas:
            self._replica = replica
            self._send([])
            self._audit_in_full()


def _crashing(step):
    def decide(tx):
        step.decide(tx)
        raise PlannedCrashError

    return Step(decide, step.kind)
