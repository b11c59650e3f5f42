"""Reservations a second in OpenStack Placement, Slurm and Berth, each at its best number of clients."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import openstack_placement, slurm
from benchmarks.admission import NODES, RUNS, audit, book, register_fleet
from benchmarks.load import middle
from benchmarks.server import Server
from benchmarks.tables import print_table
from tests.postgres import Cluster

_RESERVATIONS = 200


class Result(NamedTuple):
    trials: dict[int, float]
    """The rate in a short run, by number of clients."""
    clients: int
    reservations: int
    rate: float


def at_its_best(rate: Callable[[int, int], float], client_counts: Sequence[int], trial: int) -> Result:
    rate(2, 2)  # the first requests load code
    trials = {clients: rate(trial, clients) for clients in client_counts}
    best = max(trials, key=trials.__getitem__)
    return Result(trials, best, _RESERVATIONS, rate(_RESERVATIONS, best))


def berth(cluster: Cluster) -> Result:
    with Server(cluster.new_database()) as server:
        register_fleet(server, NODES)
        trials = {clients: book(server, 1, clients).rate for clients in (1, 4, 16, 64, 256)}
        best = max(trials, key=trials.__getitem__)
        load = middle([book(server, 1, best) for _ in range(RUNS)])
        audit(server, load.answered)
    return Result(trials, best, load.answered, load.rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--placement", type=Path, help="a venv with openstack-placement, gunicorn, psycopg2")
    parser.add_argument("--slurm", action="store_true", help="needs slurmctld and scontrol")
    options = parser.parse_args()
    with Cluster() as cluster:
        results = {"Berth": (ours := berth(cluster))}
        if options.slurm:
            with slurm.serving(NODES) as rate:
                results["Slurm"] = at_its_best(rate, (1, 2, 4, 16), _RESERVATIONS)
        if options.placement:
            with openstack_placement.serving(options.placement, cluster.new_database(), NODES) as rate:
                results["Placement"] = at_its_best(rate, (1, 2, 4), 12)
    rows = [
        (
            name,
            ", ".join(f"{count}: {tried:,.1f}" for count, tried in trials.items()),
            clients,
            f"{reservations:,}",
            f"{rate:,.1f}",
            f"{ours.rate / rate:,.0f} times",
        )
        for name, (trials, clients, reservations, rate) in results.items()
    ]
    print_table("Peers", ("Server", "Trials, by clients", "Best", "Reservations", "A second", "Berth"), rows)


if __name__ == "__main__":
    main()
