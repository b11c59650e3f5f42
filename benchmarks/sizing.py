"""How long it takes to size a large program for a large pool: `python -m benchmarks.sizing`."""

import argparse
import math
import random
import statistics
import time

from benchmarks.server import Server, on_sqlite
from benchmarks.tables import Row, print_table

_STEPS_A_LOOP = 10
_REPEATS = 5


def random_program(steps: int, rng: random.Random) -> list[dict]:
    def step(number: int) -> dict:
        plans = [
            {"driver_memory": f"{rng.randint(500, 200_000)}Mi", "seconds": rng.uniform(5, 60)},
            {"worker_memory": f"{rng.randint(2_000, 100_000)}Mi", "map_seconds": rng.uniform(1e4, 1e5)},
            {"worker_memory": f"{rng.randint(100, 2_000)}Mi", "map_seconds": 3e5, "reduce_seconds": 200},
        ]
        return {"kind": "step", "name": f"step-{number}", "plans": plans}

    return [
        {
            "kind": "for",
            "iterations": rng.randint(1, 20),
            "body": [step(number) for number in range(first, min(first + _STEPS_A_LOOP, steps))],
        }
        for first in range(0, steps, _STEPS_A_LOOP)
    ]


def fleets(nodes: int, rng: random.Random) -> dict[str, list[dict]]:
    """Identical nodes are counted once, and a small pool stays under the member limit: both are tried."""
    models = [(16, 64), (32, 256), (64, 512), (96, 384)]
    different = [(rng.randint(8, 96), rng.randint(32 * 1024, 512 * 1024)) for _ in range(nodes)]
    shapes = {
        "four models": [(cores, gib * 1024) for cores, gib in rng.choices(models, k=nodes)],
        "all different": different,
        "few and different": different[: max(nodes // 50, 1)],
    }
    return {
        name: [{"cpu": cpu, "memory": f"{mib}Mi"} for cpu, mib in fleet] for name, fleet in shapes.items()
    }


def size(server: Server, request: dict) -> tuple[dict, float]:
    began = time.perf_counter()
    response = server.http.post("/v1/sizing", json=request).raise_for_status()
    return response.json(), time.perf_counter() - began


def audit(server: Server, request: dict, sized: dict) -> float:
    """The config costs what was said, and the reservation is admitted. Returns the seconds to book it."""
    costed, _ = size(server, request | {"config": sized["config"]})
    if not math.isclose(costed["seconds"], sized["seconds"]):
        raise SystemExit(f"Audit failed: the config costs {costed['seconds']}, not {sized['seconds']}")
    began = time.perf_counter()
    response = server.http.post("/v1/reservations", json=sized["reservation"])
    if response.status_code != 201:
        raise SystemExit(f"Audit failed: the reservation was refused: {response.text}")
    return time.perf_counter() - began


def measure(server: Server, pool: str, fleet: list[dict], program: list[dict]) -> Row:
    server.http.put(f"/v1/pools/{pool}", json={}).raise_for_status()
    server.register([{"name": f"{pool}{n}", "pool": pool, "capacity": c} for n, c in enumerate(fleet)])
    request = {"pool": pool, "program": program, "sort_buffer": "100Mi"}
    replies, seconds = zip(*(size(server, request) for _ in range(_REPEATS)), strict=True)
    groups = replies[0]["reservation"]["groups"]
    members, booking_seconds = sum(g["count"] for g in groups), audit(server, request, replies[0])
    return (
        f"{len(fleet):,}",
        statistics.median(seconds),
        max(seconds),
        f"{members:,}",
        f"{len(groups):,}",
        booking_seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000)
    parser.add_argument("--nodes", type=int, default=5_000)
    options = parser.parse_args()
    rng = random.Random(1)
    program = random_program(options.steps, rng)
    with on_sqlite() as server:
        print_table(
            "Sizing a program",
            ("Fleet", "Nodes", "Median s", "Slowest s", "Members", "Groups", "Booking it, s"),
            (
                (name, *measure(server, pool, fleet, program))
                for pool, (name, fleet) in zip("abc", fleets(options.nodes, rng).items(), strict=True)
            ),
        )


if __name__ == "__main__":
    main()
