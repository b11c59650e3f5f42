"""Clients that book through faults, the faults, and an audit of what the clients were told."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg

from tests.harness import expect
from tests.resilience.clients import Booker
from tests.resilience.crowd import Crowd
from tests.waiting import eventually

CLIENTS = 64
SEATS = 50
CORES = 10**6
HOLDS_THE_LOCK = (
    "SELECT 1 FROM head, pg_stat_activity WHERE backend_xid = head.xmax AND application_name = %s"
)


class Load(Crowd):
    """Clients that book until they are stopped. One request in four also wants one of a few seats."""

    def __init__(self, servers, pause_seconds=2):
        super().__init__(servers, CLIENTS, pause_seconds)
        self.answers = {}
        self._probes = itertools.count()

    def take_turn(self, client, turn):
        seats = (client + turn) % 4 == 3
        key = f"{client}-{turn}{'-seat' * seats}"
        self.answers[key] = self.bookers[client].book(key, cpu=1, seat=int(seats))
        self.rest(client)

    def goes_on_at(self, servers):
        for server in servers:
            key = f"probe-{next(self._probes)}"
            with closing(Booker([server])) as booker:
                self.answers[key] = booker.book(key, cpu=1)
            assert self.answers[key]

    def audit(self):
        acknowledged = {key: booked for key, booked in self.answers.items() if booked}
        stored = list(self.servers[0].listing("/v1/reservations", pool="default"))
        found = {(item["name"], item["id"], item["state"]) for item in stored}
        wanted = {(key, booked, "active") for key, booked in acknowledged.items()}
        assert found == wanted, f"more bookings: {found - wanted}; missing: {wanted - found}"
        seats = sum(item["placements"][0]["granted"].get("seat", 0) for item in stored)
        assert seats == min(SEATS, sum(key.endswith("seat") for key in self.answers))
        for server in self.servers:
            free = expect(server.http.get("/v1/nodes/n1"), 200)["free"]
            assert (free["cpu"], free.get("seat", 0)) == (CORES - len(stored), SEATS - seats)
        print(f"{len(stored)} bookings; {sum(b.replays for b in self.bookers)} answers were replays")


def kill(load, victim):
    victim.stop(signal.SIGKILL)
    victim.spawn()
    load.goes_on_at([server for server in load.servers if server is not victim])
    victim.wait_until_ready()


def freeze_under_the_lock(load, victim, application_name, url):
    def is_caught():
        request = threads.submit(load.goes_on_at, [victim])
        while not request.done():
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(0.01)  # what it has already sent may still free the lock
            if observer.execute(HOLDS_THE_LOCK, [application_name]).fetchone():
                return True
            victim.process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        return request.result()

    with psycopg.connect(url, autocommit=True) as observer, ThreadPoolExecutor(1) as threads:
        try:
            eventually(is_caught, "the replica is frozen under the lock")
            load.goes_on_at([server for server in load.servers if server is not victim])
        finally:
            victim.process.send_signal(signal.SIGCONT)
