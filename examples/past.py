"""The invented institute's last three weeks, lived through on a clock that jumps."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from app.cli.server import Server
from app.ledger.times import DAY, HOUR, SECOND
from app.settings import Settings
from examples.institute import CPU_JOBS, GPU_JOBS, Institute, gpu_member, retraining

DAYS = 21
NIGHTS_OF_RETRAINING = 4
_LONGEST_JOB_HOURS = 22
_SATURDAY = 5


class Clock:
    def __init__(self, now_ms: int) -> None:
        self.now_ms = now_ms

    def __call__(self) -> int:
        return self.now_ms


def write_history(database_url: str) -> None:
    """Fill a new database, which is then to be served by the real clock."""
    today_ms = round(time.time() * SECOND)
    clock, chance = Clock(today_ms - DAYS * DAY), random.Random(11)
    with _serving(database_url, clock) as client:
        institute = Institute(client)
        institute.register()
        for days_ago in range(DAYS, 0, -1):
            clock.now_ms = today_ms - days_ago * DAY
            if days_ago <= NIGHTS_OF_RETRAINING:
                dag = {"name": "nightly-retrain", "pool": "training", "tasks": retraining(), "learn": True}
                booked = institute.send("POST", "dags", dag | institute.owner("vision"))
            _book_a_day(institute, chance)
            if days_ago <= NIGHTS_OF_RETRAINING:
                _run(institute, booked["id"], clock, chance)
        clock.now_ms = today_ms
        institute.now()  # so that what is due ends at its own time


def _book_a_day(institute: Institute, chance: random.Random) -> None:
    """Those that do not fit are refused, as on any day."""
    jobs = chance.randint(14, 20) if institute.now().weekday() >= _SATURDAY else chance.randint(30, 42)
    requests: list[dict[str, object]] = []
    for _ in range(jobs):
        tenant, cores = chance.choice([*GPU_JOBS, *GPU_JOBS, "genomics"]), chance.choice((32, 64, 96))
        name, member = (
            chance.choice(GPU_JOBS.get(tenant, ["protein-fold"])),
            gpu_member(chance.choice((2, 4, 8))),
        )
        requests.append({"name": name, "pool": "training", "resources": member} | institute.owner(tenant))
        tenant = chance.choice(["genomics", *CPU_JOBS])
        name, member = chance.choice(CPU_JOBS[tenant]), {"cpu": cores, "memory": f"{3 * cores}Gi"}
        requests.append({"name": name, "pool": "batch", "resources": member} | institute.owner(tenant))
    timed = [request | {"duration": f"{chance.randint(8, _LONGEST_JOB_HOURS)}h"} for request in requests]
    institute.send("POST", "reservations/batch", {"requests": timed})


def _run(institute: Institute, dag: str, clock: Clock, chance: random.Random) -> None:
    """Be its scheduler. Training takes about two thirds of the time that is stated for it."""
    route, ends_ms = f"dags/{dag}/tasks", {}
    while True:
        for task in institute.send("GET", f"{route}?state=ready")["items"]:
            institute.send("POST", f"{route}/{task['id']}/report", {"status": "started"})
            usual_ms = 4 * HOUR if task["kind"] == "train-fold" else 0.8 * task["duration"] * SECOND
            ends_ms[task["id"]] = clock.now_ms + round(usual_ms * chance.uniform(0.85, 1.15))
        if not ends_ms:
            return
        first = min(ends_ms, key=ends_ms.__getitem__)
        clock.now_ms = ends_ms.pop(first)
        institute.send("POST", f"{route}/{first}/report", {"status": "succeeded"})


@contextmanager
def _serving(database_url: str, clock: Clock) -> Iterator[httpx.Client]:
    server = Server(Settings(database_url=database_url, log_level="error"), "127.0.0.1", 0, clock)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise SystemExit("Berth did not start.")
            time.sleep(0.01)
        with httpx.Client(base_url=server.url, timeout=300, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()
