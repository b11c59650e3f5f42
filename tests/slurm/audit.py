"""Mixed jobs beside Berth's own bookings, with kills, audited from the jobs' own records.

`python -m tests.slurm.audit --jobs 300 --seed 1` is the long form.
"""

import argparse
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import httpx

from tests.forking import Server
from tests.slurm.cluster import OTHER_USER, USER, BridgeProcess, Cluster, namespace
from tests.waiting import eventually

CORES, MEBIBYTES = 8, 8000
_SCRIPT = (
    "began=$(date +%s.%N); sleep {seconds}; "
    'echo "{name}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}};$began;'
    "$(date +%s.%N);$SLURM_JOB_NODELIST;$SLURM_JOB_CPUS_PER_NODE;$SLURM_MEM_PER_NODE;$SLURM_MEM_PER_CPU;"
    '$SLURM_JOB_GPUS" >> records-$(id -u)'
)


class Use(NamedTuple):
    name: str
    start: float
    end: float
    node: str
    cores: float
    mebibytes: float
    cards: frozenset


def clashes(uses):
    """Use is highest when something begins, so those are the instants to look at."""
    for first in uses:
        together = [use for use in uses if use.node == first.node and use.start <= first.start < use.end]
        cards = Counter(card for use in together for card in use.cards)
        is_over = (
            sum(use.cores for use in together) > CORES or sum(use.mebibytes for use in together) > MEBIBYTES
        )
        if is_over or max(cards.values(), default=0) > 1:
            yield together


def _options(chance, earlier):
    cpus, memory, gpus = chance.randint(1, 4), chance.choice([500, 1500, 3000]), chance.randint(1, 3)
    return chance.choice(
        [
            f"-c {cpus} --mem {memory}",
            f"-c {cpus} --mem-per-cpu 700 -t 1",
            f"-c {cpus} --gres gpu:{gpus} -t 2",
            f"--gpus {chance.choice(['a100', 't4'])}:{gpus} --mem {memory} -t 1",
            f"-N 2 -n {chance.randint(2, 7)} --mem {memory} -t 1",
            "-n 10 -t 1",
            f"--exclusive -x s{chance.randint(1, 2)} -t 1",
            f"--array 0-2%2 -c {cpus} --gres gpu:1 -t 1",
            f"-C t4 -t 1 -d afterany:{chance.choice(earlier)}" if earlier else "-w s1",
        ]
    ).split()


def _book(chance, server):
    """It is in use from when its client hears of it. Berth may refuse it, or be away."""
    resources = {"cpu": chance.randint(1, 3), "memory": "1000Mi", "gpu": chance.randint(0, 2)}
    body = {"resources": resources, "duration": chance.randint(2, 6), "priority": 1}
    with suppress(httpx.TransportError):
        reply = server.http.post("/v1/reservations", json=body)
        if reply.status_code == 201:
            booking = reply.json()
            (member,), end = booking["placements"], datetime.fromisoformat(booking["end"]).timestamp()
            cards = frozenset(member["gpu_indexes"])
            return [Use(booking["id"], time.time(), end, member["node"], resources["cpu"], 1000, cards)]
    return []


def _recorded(slurm):
    for path in slurm.work.glob("records-*"):
        for line in path.read_text().splitlines():
            name, start, end, nodes, cpus, per_node, per_cpu, gpus = line.split(";")
            counts = [
                int(n)
                for n, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", cpus)
                for _ in range(int(times or 1))
            ]
            names, cards = slurm.run("scontrol", "show", "hostnames", nodes).split(), re.findall(r"\d+", gpus)
            yield (
                name,
                [
                    Use(
                        name,
                        float(start),
                        float(end),
                        node,
                        cores,
                        int(per_node or int(per_cpu) * cores),
                        frozenset(map(int, cards)),
                    )
                    for node, cores in zip(names, counts, strict=True)
                ],
            )


def run(jobs, seed):
    """Returns how many jobs ran, beside how many bookings, through how many kills."""
    chance, expected, ids, booked, kills = random.Random(seed), [], [], [], 0
    with (
        Cluster() as slurm,
        Server(f"sqlite:///{slurm.folder}/berth.db") as server,
        BridgeProcess(slurm, server.url) as bridge,
    ):

        def restart_controller():
            # Killed outright, Slurm itself forgets the jobs of its last few seconds.
            slurm.kill_controller(signal.SIGTERM)
            slurm.start_controller()
            # Slurm 22.05 can lose count of the cards that it gives out just after a restart. This recounts.
            time.sleep(5)
            slurm.run("scontrol", "reconfigure")

        faults = [
            lambda: (bridge.kill(), bridge.start()),
            lambda: (server.stop(signal.SIGKILL), server.start()),
            lambda: (bridge.kill(), bridge.start()),
            restart_controller,
        ]

        def has_at_most(waiting):
            if chance.random() < 0.15:
                booked.extend(_book(chance, server))
            return bridge.check() and len(slurm.run("squeue", "-h").splitlines()) <= waiting

        eventually(lambda: len(list(server.listing("/v1/nodes"))) == 2)
        for number in range(jobs):
            options, name = _options(chance, ids[-5:]), f"job{number}"
            script = _SCRIPT.format(name=name, seconds=chance.uniform(0.2, 2))
            ids.append(slurm.submit(*options, script=script, user=chance.choice([USER, OTHER_USER])))
            expected += [f"{name}_{index}" for index in range(3)] if "--array" in options else [name]
            booked.extend(_book(chance, server))
            eventually(lambda: has_at_most(8), seconds=180)
            if (number + 1) % min(5, jobs // len(faults) or 1) == 0:
                time.sleep(chance.random())
                faults[kills % len(faults)]()
                kills += 1
        eventually(lambda: has_at_most(0), seconds=300)
        eventually(lambda: not list(server.listing("/v1/reservations", state="queued,scheduled,active")))
        recorded = list(_recorded(slurm))
    assert Counter(name for name, _ in recorded) == Counter(expected), "a job was lost, or ran twice"
    assert not (found := list(clashes(booked + [use for _, uses in recorded for use in uses]))), found
    return len(recorded), len(booked), kills


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    with namespace():
        print(
            "{} jobs ran once each, beside {} bookings and through {} kills.".format(
                *run(**vars(parser.parse_args()))
            )
        )
