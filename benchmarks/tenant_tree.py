"""Admission speed under a tree of 1,000 tenants, all with quotas and budgets, beside that with no limits."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.admission import BODY, NODES, RUNS, register_fleet
from benchmarks.load import middle, post
from benchmarks.server import Server, on_sqlite
from benchmarks.tables import print_table

LEVELS = (4, 16, 80, 900)
_LIMITS = {
    "quotas": {"default": {"cpu": 100_000, "gpu": 1_000}},
    "budgets": {"default": {"cpu": 10_000_000, "gpu": 100_000}},
}
TIMED = BODY | {"duration": "1h"}


def tree() -> Iterator[tuple[str, dict[str, object]]]:
    for level, size in enumerate(LEVELS):
        for number in range(size):
            parent = f"t{level - 1}-{number % LEVELS[level - 1]}" if level else None
            yield f"t{level}-{number}", {"parent": parent, **_LIMITS}


def create(server: Server, *, limited: bool) -> list[dict[str, object]]:
    """Create the tenants, and return a request for each of the lowest level."""
    tenants = list(tree())
    for name, limits in tenants:
        server.http.put(f"/v1/tenants/{name}", json=limits if limited else {}).raise_for_status()
    return [TIMED | {"tenant": name} for name, _ in tenants[-LEVELS[-1] :]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="the length of each of the three runs")
    seconds = parser.parse_args().seconds
    with ExitStack() as stack:
        lone, flat, deep = (register_fleet(stack.enter_context(on_sqlite()), NODES) for _ in range(3))
        cases = {
            "One, with no limits": (lone, [TIMED]),
            "1,000 side by side, with no limits": (flat, create(flat, limited=False)),
            "1,000 four deep, with quotas and budgets": (deep, create(deep, limited=True)),
        }
        rounds = [
            [post(f"{server.url}/v1/reservations", bodies, 201, seconds) for server, bodies in cases.values()]
            for _ in range(RUNS)
        ]
    loads = [middle(runs) for runs in zip(*rounds, strict=True)]
    rows = [
        (case, f"{load.rate:,.0f}", *(f"{load.rate / other.rate:.0%}" for other in loads[:2]), load.p50_ms)
        for case, load in zip(cases, loads, strict=True)
    ]
    print_table("Tenants", ("Tenants", "A second", "Of one", "Of 1,000 flat", "p50 ms"), rows)


if __name__ == "__main__":
    main()
