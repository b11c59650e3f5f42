"""Clients whose bookings span commits or share a limit, and an audit of what faults left of them."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from app.service.dags.run import TASKS_A_TURN
from app.service.series.booking import MEMBERS_A_TURN
from tests.harness import expect
from tests.resilience.crowd import Crowd
from tests.waiting import eventually

POOL = {"pool": "workflows"}
CAPACITY = {"step": 10**6, "room": 10**6, "desk": 10**6, "meter": 10**6}
TASKS = TASKS_A_TURN + 10
OCCURRENCES = MEMBERS_A_TURN + 10
DESKS = 3
BUDGET_HOURS = 3
KEPT_ROUNDS = 3
"""Older rounds are cancelled, so that cancelling meets faults too."""


def tasks(prefix, count, resource="step"):
    return [{"id": f"{prefix}{n}", "resources": {resource: 1}, "duration": "1h"} for n in range(count)]


class Workflows(Crowd):
    def __init__(self, servers, pause_seconds):
        self._rounds = (self._grow_a_dag, self._book_a_series, self._fill_a_parent, self._spend)
        super().__init__(servers, len(self._rounds), pause_seconds)
        self.later = (datetime.now(UTC) + timedelta(days=40)).replace(day=10, hour=0, microsecond=0)
        self.dags, self.series, self.parents, self.spent = {}, {}, {}, {}
        http = self.servers[0].http
        expect(http.put(f"/v1/pools/{POOL['pool']}", json={}), 201)
        expect(http.put("/v1/nodes/w1", json={"capacity": CAPACITY, **POOL}), 201)
        budget = {"budgets": {POOL["pool"]: {"meter": BUDGET_HOURS}}}
        expect(http.put("/v1/tenants/department", json=budget), 201)
        expect(http.put("/v1/tenants/team", json={"parent": "department"}), 201)

    def take_turn(self, client, turn):
        self._rounds[client](self.bookers[client], turn)
        self.rest(client)

    def _grow_a_dag(self, booker, turn):
        body = {"name": f"dag-{turn}", "tasks": tasks("a", TASKS), "open": True, "idle_timeout": "1d", **POOL}
        self.dags[turn] = booked = booker.expect(201, "POST", "dags", body["name"], body)["id"]
        booker.expect(200, "POST", f"dags/{booked}/tasks", f"more-{turn}", {"tasks": tasks("b", TASKS)})
        if old := self.dags.get(turn - KEPT_ROUNDS):
            booker.expect(200, "DELETE", f"dags/{old}")

    def _book_a_series(self, booker, turn):
        body = {
            "first": f"{self.later:%Y-%m-%dT%H:%M}",
            "timezone": "UTC",
            "rrule": f"FREQ=HOURLY;COUNT={OCCURRENCES}",
            "reservation": {"name": f"series-{turn}", "resources": {"room": 1}, "duration": "1h", **POOL},
        }
        self.series[turn] = booker.expect(201, "POST", "series", f"series-{turn}", body)["id"]
        if old := self.series.get(turn - KEPT_ROUNDS):
            booker.expect(200, "DELETE", f"series/{old}")

    def _fill_a_parent(self, booker, turn):
        body = {"name": f"parent-{turn}", "resources": {"desk": DESKS}, "open_to": ["default"], **POOL}
        self.parents[turn] = parent = booker.expect(201, "POST", "reservations", body["name"], body)["id"]
        for desk in range(DESKS + 1):
            body = {"name": f"desk-{turn}-{desk}", "resources": {"desk": 1}, "within": parent}
            booker.expect(201 if desk < DESKS else 409, "POST", "reservations", body["name"], body)
        if old := self.parents.get(turn - KEPT_ROUNDS):
            booker.expect(200, "DELETE", f"reservations/{old}")

    def _spend(self, booker, turn):
        """An hour a turn, by reservation or by DAG. Every fourth is given back."""
        work = (
            {"tasks": tasks("a", 1, "meter")} if turn % 2 else {"resources": {"meter": 1}, "duration": "1h"}
        )
        path = "dags" if turn % 2 else "reservations"
        body = {"name": f"spend-{turn}", "tenant": "team", "start": self.later.isoformat(), **work, **POOL}
        reply = booker.expect(
            201 if len(self.spent) < BUDGET_HOURS else 409, "POST", path, body["name"], body
        )
        if "id" in reply:
            self.spent[body["name"]] = f"{path}/{reply['id']}"
        else:
            assert reply["code"] == "budget_exceeded", reply
        if turn % 4 == 3:
            booker.expect(200, "DELETE", self.spent.pop(next(iter(self.spent))))

    def audit(self):
        server = self.servers[0]
        dags, series, parents = (
            dict(list(booked.items())[-KEPT_ROUNDS:]) for booked in (self.dags, self.series, self.parents)
        )
        held = {"step": 2 * TASKS * len(dags), "room": 0, "desk": DESKS * len(parents), "meter": 0}
        free = {name: CAPACITY[name] - amount for name, amount in held.items()}
        for replica in self.servers:
            eventually(
                lambda replica=replica: expect(replica.http.get("/v1/nodes/w1"), 200)["free"] == free,
                "what broke off half-way has been withdrawn",
            )
        stored = list(server.listing("/v1/dags", tenant="default"))
        assert sorted(dag["id"] for dag in stored) == sorted(self.dags.values())
        for dag in dags.values():
            assert len(list(server.listing(f"/v1/dags/{dag}/tasks", state="ready"))) == 2 * TASKS
        assert sorted(one["id"] for one in server.listing("/v1/series")) == sorted(self.series.values())

        def live(path, states):
            return [one["name"] for one in server.listing(f"/v1/{path}", state=states, **POOL)]

        expected = Counter({f"series-{turn}": OCCURRENCES for turn in series})
        expected.update([*self.spent, *(f"dag-{turn}" for turn in dags)])
        for turn in parents:
            expected.update([f"parent-{turn}", *(f"desk-{turn}-{desk}" for desk in range(DESKS))])
        assert (
            Counter(live("reservations", "scheduled,active") + live("dags", "scheduled,running")) == expected
        )
        print(f"{len(self.dags)} DAGs, {len(self.series)} series and {len(self.parents)} parents")
