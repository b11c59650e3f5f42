"""Real commands by `berth run`, `dag run` and Snakemake, through every kind of outage, under single sign-on.

OUTAGE_COMMANDS=200 runs it in full, with the default ttl, for over 20 minutes. OUTAGE_TTL=60 shortens that.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest

from berth import defaults
from tests.cli.faults import Proxy
from tests.faketime import FakeTime
from tests.forking import Server
from tests.harness import ADMIN_TOKEN, expect
from tests.integrations.environments import environment_of
from tests.sign_on.mocks import Issuer
from tests.waiting import eventually

COMMANDS = int(os.getenv("OUTAGE_COMMANDS", "10"))
TTL_SECONDS = int(os.getenv("OUTAGE_TTL", defaults.TTL_SECONDS if COMMANDS >= 200 else 10))
PATIENCE_SECONDS = 120 + 5 * COMMANDS
_STARTING_AT_ONCE = 3
BERTH = Path(sys.executable).with_name("berth")
# Odd ones end while Berth is dead, and even ones after the last outage.
JOB = 'echo "start $1" >> journal; flock --shared "gate$(($2 % 2))" true; echo "end $1" >> journal\n'
SNAKEFILE = """
rule last:
    input: expand("out/{n}", n=range(%d))
    output: "out/last"
    shell: "sh job.sh rule-last 0; touch {output}"

rule job:
    output: "out/{n,[0-9]+}"
    shell: "sh job.sh rule-{wildcards.n} {wildcards.n}; touch {output}"
"""


class Site:
    """Berth on PostgreSQL, with a clock that can be set, behind a proxy and trusting an issuer."""

    def __init__(self, stack, cluster, folder):
        self.stack, self.folder, self.launchers = stack, folder, {}
        self.issuer, self.clock = stack.enter_context(closing(Issuer())), FakeTime(folder / "clock")
        self.server = Server(cluster.new_database(), admin_token=ADMIN_TOKEN, **self.issuer.settings)
        self.server.environment |= self.clock.environment
        stack.enter_context(self.server)
        limits = httpx.Limits(max_connections=None)
        upstream = httpx.Client(base_url=self.server.url, timeout=600, limits=limits, trust_env=False)
        self.proxy = stack.enter_context(Proxy(stack.enter_context(upstream)))
        self.environment = environment_of("snakemake", folder, os.environ) | {
            "BERTH_URL": self.proxy.url,
            "BERTH_LOCK_DIR": str(folder / "rooms"),
            "XDG_CONFIG_HOME": str(folder / "config"),
        }

    def start(self, name, *words):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def launch(self, name, *words):
        self.launchers[name] = self.start(name, *words)

    def journal(self):
        return Counter((self.folder / "journal").read_text().splitlines())

    def await_lines(self, word, count):
        def has_come():
            for name, process in self.launchers.items():
                assert not process.poll(), (self.folder / f"{name}.log").read_text()
            return sum(line.startswith(word) for line in self.journal()) >= count

        eventually(has_come, seconds=PATIENCE_SECONDS)

    def answer_with(self, status):
        self.proxy.faults += [status] * 2 * len(self.launchers)
        eventually(lambda: not self.proxy.faults, seconds=PATIENCE_SECONDS)

    def await_refusal(self):
        eventually(lambda: self.server.http.get("/readyz").status_code == 503, seconds=PATIENCE_SECONDS)

    def await_renewals(self):
        """Or the moments between two outages, in which Berth is up, could add up to a ttl."""

        def expiries():
            listing = self.server.listing("/v1/reservations", state="active")
            return {(each["id"], each["expires_at"]) for each in listing}

        self.server.wait_until_ready()
        before = expiries()
        eventually(lambda: before.isdisjoint(expiries()), seconds=PATIENCE_SECONDS)

    def bookings(self):
        return [*self.server.listing("/v1/reservations"), *self.server.listing("/v1/dags")]


@pytest.fixture
def site(cluster, tmp_path):
    with ExitStack() as stack:
        yield Site(stack, cluster, tmp_path)


def launch_all(site):
    """The names of the commands that start at once. The DAG and the workflow each have a last one too."""
    counts = {"run": COMMANDS * 3 // 10, "rule": max(COMMANDS // 10, 2)}
    counts["task"] = COMMANDS - 2 - sum(counts.values())
    names = {way: [f"{way}-{number}" for number in range(count)] for way, count in counts.items()}
    tasks = [{"id": name, "command": f"sh job.sh {name} {n}"} for n, name in enumerate(names["task"])]
    last = {"id": "task-last", "needs": names["task"], "command": "sh job.sh task-last 0"}
    graph = {"defaults": {"resources": {"cpu": 1}, "duration": "1h"}, "tasks": [*tasks, last]}
    files = {
        "job.sh": JOB,
        "journal": "",
        "dag.json": json.dumps(graph),
        "Snakefile": SNAKEFILE % counts["rule"],
    }
    for name, text in files.items():
        (site.folder / name).write_text(text)
    options = "--node", "here", "--ttl", str(TTL_SECONDS)
    site.launch("snakemake", "snakemake", "--executor", "berth", "--berth-node", "here", "--jobs", "1000")
    site.await_lines("start rule", counts["rule"])
    site.launch("dag", BERTH, "dag", "run", "dag.json", *options)
    site.await_lines("start task", counts["task"])
    for number, name in enumerate(names["run"]):
        site.await_lines("start run", number - _STARTING_AT_ONCE)
        site.launch(name, BERTH, "run", "--cpu", "1", *options, "--", "sh", "job.sh", name, str(number))
    return [name for some in names.values() for name in some]


@pytest.mark.timeout(3 * PATIENCE_SECONDS + 30 * TTL_SECONDS)
@pytest.mark.long
def test_every_command_runs_once_to_its_end_and_its_booking_is_released(site, cluster):
    server, issuer = site.server, site.issuer
    expect(server.http.put("/v1/tenants/vision", json={"oidc_groups": {"vision-lab": "scheduler"}}), 201)
    server.register([{"name": "here", "capacity": {"cpu": COMMANDS, "memory": "1Ti"}}])
    issuer.seconds = max(20, TTL_SECONDS)
    assert site.start("login", BERTH, "login").wait(PATIENCE_SECONDS) == 0
    gates = [site.stack.enter_context((site.folder / f"gate{number}").open("w")) for number in range(2)]
    for gate in gates:
        fcntl.flock(gate, fcntl.LOCK_EX)
    names = launch_all(site)
    site.await_lines("start", len(names))

    issuer.is_away = True
    login = {"Authorization": f"Bearer {issuer.sign('')}"}  # it outlasts every one that was given out

    site.answer_with(404)
    site.answer_with(502)
    site.await_renewals()

    server.stop(signal.SIGKILL)
    killed_at = time.monotonic()
    gates[1].close()
    site.await_lines("end", sum(int(name.rpartition("-")[2]) % 2 for name in names))
    site.answer_with(404)
    time.sleep(max(killed_at + 1.1 * TTL_SECONDS - time.monotonic(), 0))
    server.start()
    site.await_renewals()

    cluster.stop()
    try:
        site.await_refusal()
        time.sleep(1.1 * TTL_SECONDS)
    finally:
        cluster.start()
    site.await_renewals()

    site.clock.step(365 * 86_400)
    site.await_refusal()
    site.clock.step(0)
    site.await_renewals()

    eventually(lambda: server.http.get("/v1/reservations", headers=login).is_error, seconds=PATIENCE_SECONDS)
    gates[0].close()
    for name, process in site.launchers.items():
        assert process.wait(PATIENCE_SECONDS) == 0, (site.folder / f"{name}.log").read_text()

    names += ["task-last", "rule-last"]
    assert len(names) == COMMANDS
    assert site.journal() == {f"{word} {name}": 1 for word in ("start", "end") for name in names}
    # Only a login can close Snakemake's open DAG, so its lease token releases that.
    states = Counter(booking["state"] for booking in site.bookings())
    assert states == {"released": COMMANDS * 3 // 10, "succeeded": 1, "cancelled": 1}
    assert (
        sum(dag["counts"]["succeeded"] for dag in server.listing("/v1/dags")) == COMMANDS - states["released"]
    )
    assert {each["exit_code"] for each in server.listing("/v1/reservations")} == {0}
    assert expect(server.http.get("/v1/nodes/here"), 200)["free"]["cpu"] == COMMANDS
    assert "still trying" in (site.folder / "run-0.log").read_text()
