"""Several processes on one database decide as one, whatever happens to any of them."""

import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from tests.harness import expect
from tests.resilience.clients import Booker, add_node, ask, is_ready, until

CLIENTS = 64
FAULTS = int(os.environ.get("RESILIENCE_FAULTS", "5"))
MOST_MEMBERS = 50
CORES = 10**6
HOLDS_THE_LOCK = (
    "SELECT 1 FROM head, pg_stat_activity WHERE backend_xid = head.xmax AND application_name = %s"
)


def test_room_for_ten_gives_ten_winners_in_every_round(serve, database_url):
    """The processes start together on an empty database, so they also race to migrate it."""
    processes, rounds = (2, 20) if database_url.startswith("sqlite") else (3, 100)
    servers = serve(*[database_url] * processes)
    add_node(servers[0], "n1", cpu=4)
    add_node(servers[1], "n2", cpu=6)
    bookers = [Booker(servers, number) for number in range(CLIENTS)]

    with ThreadPoolExecutor(CLIENTS) as threads:
        for turn in range(rounds):
            races = [threads.submit(booker.book, f"{turn}-{n}", cpu=1) for n, booker in enumerate(bookers)]
            winners = {race.result() for race in races} - {None}
            assert len(winners) == 10, f"round {turn}"
            release = {"ids": list(winners)}
            expect(servers[turn % processes].http.post("/v1/reservations/release", json=release), 200)
    for booker in bookers:
        booker.close()
    assert len(list(servers[0].listing("/v1/reservations"))) == 10 * rounds

    for one, other in list(itertools.permutations(servers, 2)) * 5:
        booked = expect(ask(one), 201)
        assert expect(other.http.get(f"/v1/reservations/{booked['id']}"), 200) == booked
        assert [item["id"] for item in other.listing("/v1/reservations", state="active")] == [booked["id"]]
        expect(other.http.delete(f"/v1/reservations/{booked['id']}"), 200)
        assert expect(one.http.get("/v1/pools/default"), 200)["free"] == {"cpu": 10}


class Load:
    """Clients that book until they are stopped. One request in four also wants one of a few seats."""

    def __init__(self, servers):
        self.servers = servers
        self.answers = {}
        self._probes = itertools.count()
        self.bookers = [Booker(servers, number, timeout_seconds=10) for number in range(CLIENTS)]
        self._stopped = threading.Event()
        self._threads = ThreadPoolExecutor(CLIENTS)

    def __enter__(self):
        self._runs = [self._threads.submit(self._run, number) for number in range(CLIENTS)]
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads.shutdown()
        for run in self._runs:
            run.result()

    def goes_on_at(self, servers):
        for server in servers:
            key = f"probe-{next(self._probes)}"
            with closing(Booker([server])) as booker:
                self.answers[key] = booker.book(key, cpu=1)
            assert self.answers[key]

    def audit(self):
        acknowledged = {key: booked for key, booked in self.answers.items() if booked}
        stored = list(self.servers[0].listing("/v1/reservations"))
        assert [name for name, times in Counter(item["name"] for item in stored).items() if times > 1] == []
        assert {item["name"]: item["id"] for item in stored if item["state"] == "active"} == acknowledged
        seats = sum(item["placements"][0]["granted"].get("seat", 0) for item in stored)
        assert seats == min(MOST_MEMBERS, sum(key.endswith("seat") for key in self.answers))
        for server in self.servers:
            free = expect(server.http.get("/v1/nodes/n1"), 200)["free"]
            assert (free["cpu"], free.get("seat", 0)) == (CORES - len(stored), MOST_MEMBERS - seats)
        print(f"{len(stored)} bookings; {sum(b.replays for b in self.bookers)} answers were replays")

    def _run(self, number):
        pauses = random.Random(number)
        with closing(self.bookers[number]) as booker:
            for turn in range(10_000):
                seats = (number + turn) % 4 == 3
                key = f"{number}-{turn}{'-seat' * seats}"
                self.answers[key] = booker.book(key, cpu=1, seat=int(seats))
                if self._stopped.wait(pauses.uniform(0, 2)):
                    return


def kill(load, victim):
    victim.stop(signal.SIGKILL)
    victim.spawn()
    load.goes_on_at([server for server in load.servers if server is not victim])
    victim.wait_until_ready()


def freeze_under_the_lock(load, victim, url):
    def is_caught():
        request = threads.submit(load.goes_on_at, [victim])
        while not request.done():
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(0.01)  # what it has already sent may still free the lock
            if observer.execute(HOLDS_THE_LOCK, [victim.name]).fetchone():
                return True
            victim.process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        return request.result()

    with psycopg.connect(url, autocommit=True) as observer, ThreadPoolExecutor(1) as threads:
        try:
            until(is_caught, "the replica is frozen under the lock")
            load.goes_on_at([server for server in load.servers if server is not victim])
        finally:
            victim.process.send_signal(signal.SIGCONT)


@pytest.mark.timeout(600 + 30 * FAULTS)
def test_no_booking_is_lost_or_doubled_by_kills_freezes_and_database_crashes(serve, cluster):
    url, names = cluster.new_database(), ["a", "b", "c"]
    servers = serve(*[f"{url}?application_name={name}" for name in names], lock_timeout_seconds=1)
    for server, name in zip(servers, names, strict=True):
        server.name = name
    until(lambda: is_ready(servers[0]), "it is ready")
    add_node(servers[0], cpu=CORES, seat=MOST_MEMBERS)
    victims = random.Random(7)
    with Load(servers) as load:
        for fault in itertools.islice(
            itertools.cycle(["freeze", "crash", "kill", "freeze", "crash"]), FAULTS
        ):
            if fault == "freeze":
                freeze_under_the_lock(load, victims.choice(servers), url)
            elif fault == "kill":
                kill(load, victims.choice(servers))
            else:
                cluster.stop("immediate")
                cluster.start()
            load.goes_on_at(servers)
            print(f"Service resumed after a {fault}")
    load.audit()


def test_two_processes_on_one_sqlite_file_survive_each_others_death(serve, sqlite_url):
    servers = serve(sqlite_url, sqlite_url)
    add_node(servers[0], cpu=CORES, seat=MOST_MEMBERS)
    with Load(servers) as load:
        for victim in servers:
            load.goes_on_at(servers)
            kill(load, victim)
    load.audit()
