"""Several processes on one database decide as one, whatever happens to any of them."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import expect
from tests.resilience.clients import Booker, add_node, ask, is_ready
from tests.resilience.load import CLIENTS, CORES, SEATS, Load, freeze_under_the_lock, kill
from tests.resilience.workflows import Workflows
from tests.waiting import eventually

FAULTS = int(os.environ.get("RESILIENCE_FAULTS", "5"))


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


@pytest.mark.timeout(600 + 30 * FAULTS)
def test_no_booking_is_lost_or_doubled_by_kills_freezes_and_database_crashes(serve, cluster):
    url, names = cluster.new_database(), ["a", "b", "c"]
    servers = serve(*[f"{url}?application_name={name}" for name in names], lock_timeout_seconds=1)
    eventually(lambda: is_ready(servers[0]), "it is ready")
    add_node(servers[0], cpu=CORES, seat=SEATS)
    victims = random.Random(7)
    with Load(servers) as load, Workflows(servers) as workflows:
        for fault in itertools.islice(
            itertools.cycle(["freeze", "crash", "kill", "freeze", "crash"]), FAULTS
        ):
            if fault == "freeze":
                victim = victims.randrange(len(servers))
                freeze_under_the_lock(load, servers[victim], names[victim], url)
            elif fault == "kill":
                kill(load, victims.choice(servers))
            else:
                cluster.stop("immediate")
                cluster.start()
            load.goes_on_at(servers)
            print(f"Service resumed after a {fault}")
    load.audit()
    workflows.audit()


def test_two_processes_on_one_sqlite_file_survive_each_others_death(serve, sqlite_url):
    servers = serve(sqlite_url, sqlite_url)
    add_node(servers[0], cpu=CORES, seat=SEATS)
    with Load(servers) as load:
        for victim in servers:
            load.goes_on_at(servers)
            kill(load, victim)
    load.audit()
