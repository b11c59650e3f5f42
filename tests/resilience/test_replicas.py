"""Several processes on one database decide as one, whatever happens to any of them."""

import itertools
import operator
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests import postgres
from tests.cli.faults import Proxy
from tests.harness import expect
from tests.kubernetes.control_plane import ControlPlane, missing_programs
from tests.lengths import LONG, sized
from tests.resilience.clients import Booker, add_node, ask
from tests.resilience.jobs import Balancer, Commands, KubernetesJobs, SlurmJobs
from tests.resilience.load import CLIENTS, CORES, SEATS, Load, freeze_under_the_lock, kill
from tests.resilience.workflows import Workflows
from tests.slurm import cluster as slurm
from tests.waiting import eventually

HAS_SCHEDULERS = LONG or "RESILIENCE_FAULTS" in os.environ
FAULTS = int(os.environ.get("RESILIENCE_FAULTS", sized(3, 10)))
CYCLE = ("crash", "freeze", "crash", "kill", "freeze")
REST_SECONDS = 300
"""Clients work when a fault is near. Otherwise the ledger would grow until a restart took minutes."""


@pytest.mark.both_databases
def test_room_for_ten_gives_ten_winners_in_every_round(serve, database_url):
    """The processes start together on an empty database, so they also race to migrate it."""
    processes, rounds = (2, sized(5, 20)) if database_url.startswith("sqlite") else (3, sized(5, 100))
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


@pytest.fixture
def site():
    """PostgreSQL and, in the long form, Slurm and Kubernetes. All must be in the network that Slurm needs."""
    if postgres.find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    if HAS_SCHEDULERS and (missing_programs() or not slurm.is_available()):
        pytest.skip("Slurm or Kubernetes is not installed, or this is not root")
    with ExitStack() as stack:
        site = SimpleNamespace(settings={"lock_timeout_seconds": 1, "log_level": "error"})
        if HAS_SCHEDULERS:
            stack.enter_context(slurm.namespace())
            site.slurm, site.plane = stack.enter_context(slurm.Cluster()), stack.enter_context(ControlPlane())
            stack.enter_context(site.plane.job_controller())
            stack.enter_context(site.plane.scheduler())
            site.settings |= {
                "kubeconfig": site.plane.kubeconfig,
                "kubernetes_node_pool": KubernetesJobs.pool,
            }
        site.database = stack.enter_context(postgres.Cluster())
        yield site


@pytest.mark.timeout(600 + 30 * FAULTS)
def test_no_booking_or_job_is_lost_or_doubled_by_kills_freezes_and_database_crashes(site, serve, tmp_path):
    url, names = site.database.new_database(), ["a", "b", "c"]
    servers = serve(*[f"{url}?application_name={name}" for name in names], **site.settings)
    add_node(servers[0], cpu=CORES, seat=SEATS)
    for kind in (Commands, SlurmJobs, KubernetesJobs):
        assert servers[0].http.put(f"/v1/pools/{kind.pool}", json={}).is_success
    chance = random.Random(7)
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(Balancer(servers)))
        jobs = [Commands(servers, REST_SECONDS, proxy.url, tmp_path)]
        if HAS_SCHEDULERS:
            bridge = stack.enter_context(slurm.BridgeProcess(site.slurm, proxy.url, "--pool", SlurmJobs.pool))
            jobs += [
                SlurmJobs(servers, REST_SECONDS, site.slurm),
                KubernetesJobs(servers, REST_SECONDS, site.plane),
            ]
        load, workflows = Load(servers, REST_SECONDS), Workflows(servers, REST_SECONDS)
        crowds, ended = [*jobs, load, workflows], [0] * len(jobs)
        with ExitStack() as working:
            for crowd in crowds:
                working.enter_context(crowd)
            eventually(lambda: all(kind.is_full() for kind in jobs), "jobs of each kind are running")
            for number in range(1, FAULTS + 1):
                fault, victim, began = CYCLE[number % len(CYCLE)], chance.randrange(3), time.monotonic()
                load.stir(8)
                workflows.stir(2)
                jobs[number % len(jobs)].stir(1)
                time.sleep(chance.uniform(0, 0.05))
                if fault == "freeze":
                    freeze_under_the_lock(load, servers[victim], names[victim], url)
                elif fault == "crash":
                    site.database.stop("immediate")
                    site.database.start()
                else:
                    if HAS_SCHEDULERS and number % 4 == 3 and bridge.check():
                        bridge.kill()
                        bridge.start()
                    kill(load, servers[victim])
                load.goes_on_at(servers)
                for crowd in crowds:
                    crowd.check()
                counts = [len(kind.ended) for kind in jobs]
                print(f"{number}: a {fault} took {time.monotonic() - began:.1f} s; {counts} jobs have ended")
                if number % 50 == 0:
                    for kind in jobs:
                        kind.audit_so_far()
                if number % 100 == 0:
                    assert all(map(operator.gt, counts, ended)), "a kind of job has stood still"
                    ended = counts
            for crowd in crowds:
                crowd.stop()
        with ExitStack() as audits:  # each runs, even if another fails
            for crowd in crowds:
                audits.callback(crowd.audit)


def test_two_processes_on_one_sqlite_file_survive_each_others_death(serve, sqlite_url):
    servers = serve(sqlite_url, sqlite_url)
    add_node(servers[0], cpu=CORES, seat=SEATS)
    with Load(servers) as load:
        for victim in servers:
            load.goes_on_at(servers)
            kill(load, victim)
    load.audit()
