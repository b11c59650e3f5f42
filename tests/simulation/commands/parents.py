"""Parents and series, and all that schedulers do inside a parent."""

from dataclasses import replace as replace_step
from functools import partial
from types import SimpleNamespace

from msgspec.structs import replace

from app.ledger.model import Demand, Gang, Group, Toleration
from app.records.parents import Within
from app.records.requests import Request
from app.records.reservations import Reservation
from app.records.series import Recurrence, Series
from app.service.reservations import admission, amendment
from app.service.series import booking, ending, planning
from tests.simulation.commands import dags, reservations
from tests.simulation.commands.world import CARD, GIB, Step

_MOST_PARENTS = 4
_MOST_INSIDE = 20


class SubPool:
    """The world as the other generators would find it, if a parent were all there is."""

    def __init__(self, world, parent=None):
        self._world = world
        self.books = SimpleNamespace(live=world.books.live | world.books.inside, nodes=world.books.nodes)
        self._parent = parent

    def __getattr__(self, name):
        return getattr(self._world, name)

    def any_live(self, kind):
        records = self.books.live[kind]
        return self.pick(*records.values()) if records else None

    def pool(self):
        return self._parent.pool

    def within(self):
        return Within(self._parent.id)

    def resources(self):
        extras = ({"gpu": self.pick(CARD // 2, CARD)}, {"memory": GIB}, {"licence": 1}, {"membw_write": 2})
        return {"cpu": self.pick(250, 500, 1_000)} | self.pick({}, {}, {}, extras[0], *extras)

    def demand(self, *, may_be_exclusive=False):
        tolerations = [Toleration("team")] if self.chance(0.8) else ()
        return Demand.of(
            self.resources(), None, tolerations, exclusive=may_be_exclusive and self.chance(0.04)
        )


def open_parent(world):
    if len(_parents(world)) >= _MOST_PARENTS:
        return None
    request = replace(
        _parent_request(world),
        start_ms=world.pick(None, world.now_ms + world.span_ms(), world.now_ms + 90_000),
        duration_ms=world.pick(None, 60_000, 120_000, 120_000, 240_000),
        when_full=world.pick("later", "later", "preempt"),
        ttl_ms=world.pick(None, None, None, 60_000),
    )
    return Step(lambda tx: admission.admit(tx, request), books=request.name, request=request)


def change_parent(world):
    if not (parents := _parents(world)):
        return None
    key, start_ms = world.pick(*parents).id, world.now_ms + world.span_ms()
    change = world.pick(
        {"start_ms": start_ms},
        {"start_ms": start_ms},
        {"duration_ms": 2 * world.span_ms()},
        {"resources": _whole_resources(world)},
        {"count": world.pick(1, 2, 3)},
    )
    return Step(lambda tx: amendment.amend(tx, tx.booking(Reservation, key), change), changes=key)


def reserve_inside(world):
    named = [*_parents(world), *(one for one in world.books.live["series"].values() if one.open_to)]
    if not named or len(world.books.inside["reservation"]) >= _MOST_INSIDE:
        return None
    inside = SubPool(world, world.pick(*named))
    request = reservations.any_request(inside)
    request = replace(
        request,
        gang=replace(request.gang, preemptible=False),
        grace_ms=0,
        when_full=request.when_full if request.when_full in ("reject", "later") else "queue",
        within=inside.within(),
    )
    return _apart(Step(lambda tx: admission.admit(tx, request), books=request.name))


def plan_dag_inside(world):
    parents = _parents(world)
    return _apart(dags.plan_dag(SubPool(world, world.pick(*parents)))) if parents else None


def act_inside(world):
    acts = (reservations.amend, reservations.release, reservations.renew, reservations.read)
    return _apart(
        world.pick(*acts, *[dags.report] * 4, *[dags.cancel_dag] * world.chance(0.1))(SubPool(world))
    )


def plan_series(world):
    if len(world.books.live["series"]) >= 2:
        return None
    request = _parent_request(world) if world.chance(0.5) else reservations.any_request(world)
    request = replace(request, start_ms=None, when_full="reject", deadline_ms=None, queue_timeout_ms=None)
    request = replace(request, duration_ms=request.duration_ms or 30_000)
    first_ms, gap_ms = world.now_ms + world.pick(0, world.span_ms()), world.pick(10_000, 40_000)
    starts_ms = [first_ms + number * gap_ms for number in range(world.pick(1, 3, 6))]
    rule = Recurrence("", "UTC", f"COUNT={len(starts_ms)}")
    series = Series(request.pool, request.gang.tenant, "", request, rule, world.pick("reject", "skip"), 0)

    def plan(given):
        dates = planning.plan(given, starts_ms, skips=series.on_conflict == "skip")
        return _book(world, dates, booking.Progress(series))

    return Step(lambda tx: planning.plan_input(tx, request, starts_ms), then=plan)


def release_series(world):
    series = world.any_live("series")
    if series is None or series.admitting_until_ms is not None:
        return None
    return Step(lambda tx: ending.release(tx, series.id), changes=series.id)


def clearance(books):
    """The series that are still staged. Everything else goes with the reservations."""

    def withdraw(key, tx):
        while not ending.withdraw(tx, key):
            pass

    staged = [key for key, series in books.live["series"].items() if series.admitting_until_ms is not None]
    return [Step(partial(withdraw, key), changes=key) for key in staged]


def _book(world, dates, progress):
    if progress.decided == len(dates):
        return None
    if progress.decided and world.chance(0.1):
        return world.pick(Step(lambda tx: ending.withdraw(tx, progress.series.id), "withdraw series"), None)
    then = partial(_book, world, dates)
    return Step(
        lambda tx: booking.book(tx, progress, dates), "book series", then, progress.series.request.name
    )


def _apart(step):
    """Its value is wrapped, so that the auditors of the pools do not take it for one of theirs."""
    if step is None:
        return None
    then = step.then and (lambda wrapped: _apart(step.then(wrapped.inside)))
    kind = step.kind and f"{step.kind} inside"
    return replace_step(
        step, decide=lambda tx: SimpleNamespace(inside=step.decide(tx)), kind=kind, then=then, dry_run=False
    )


def _parents(world):
    return [one for one in world.books.live["reservation"].values() if one.open_to]


def _parent_request(world):
    demand = Demand.of(_whole_resources(world), None, [Toleration("team")], exclusive=world.chance(0.05))
    return Request(
        Gang((Group(demand, world.pick(1, 1, 2)),), world.tenant()),
        world.pool(),
        world.new_name(),
        on_node_loss=world.pick("keep", "move"),
        open_to=world.pick(("default", "red"), ("default", "blue"), ("default",)),
    )


def _whole_resources(world):
    extras = ({"gpu": world.pick(CARD, 2 * CARD)}, {"memory": 2 * GIB}, {"licence": 1}, {"membw_read": 7})
    return {"cpu": world.pick(1_000, 2_000, 3_000)} | world.pick({}, extras[0], *extras)
