"""OpenStack Placement, the nearest peer, on a database of the same PostgreSQL. It runs from its own venv."""

import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import psycopg

from benchmarks.server import wait_until_answering
from tests.postgres import free_port

_CONFIG = """
[api]
auth_strategy = noauth2
[placement]
randomize_allocation_candidates = true
[placement_database]
connection = {url}
"""
_HEADERS = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.39"}
# In millicores, MiB and cards, as Placement counts only whole units.
_INVENTORY = {"VCPU": 64_000, "MEMORY_MB": 262_144, "PGPU": 8}
_MOST_ATTEMPTS = 5
_CLONE_PROVIDERS = """
WITH providers AS (
    INSERT INTO resource_providers (id, uuid, name, generation, root_provider_id, created_at)
    SELECT n, gen_random_uuid(), 'node-' || n, 1, n, now() FROM generate_series(2, %s) AS n
    RETURNING id
)
INSERT INTO inventories
    (resource_provider_id, resource_class_id, total, reserved, min_unit, max_unit, step_size,
     allocation_ratio)
SELECT providers.id, resource_class_id, total, reserved, min_unit, max_unit, step_size, allocation_ratio
FROM providers, inventories
"""


@contextmanager
def serving(venv: Path, database_url: str, nodes: int) -> Iterator[Callable[[int, int], float]]:
    """A function that makes so many reservations from so many clients, and returns their rate."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        url = database_url.replace("postgresql:", "postgresql+psycopg2:")
        Path(folder, "placement.conf").write_text(_CONFIG.format(url=url))
        quietly = {
            "env": os.environ | {"OS_PLACEMENT_CONFIG_DIR": folder},
            "stderr": subprocess.DEVNULL,
            "stdout": subprocess.DEVNULL,
        }
        subprocess.run(
            [venv / "bin/placement-manage", "--config-dir", folder, "db", "sync"], check=True, **quietly
        )
        gunicorn = [
            venv / "bin/gunicorn",
            "--workers=2",
            f"--bind=127.0.0.1:{port}",
            "placement.wsgi.api:application",
        ]
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=_HEADERS, timeout=120, trust_env=False
        )
        with subprocess.Popen(gunicorn, **quietly) as process, client:
            try:
                wait_until_answering(str(client.base_url))
                _register(client, database_url, nodes)
                yield partial(_rate, client)
            finally:
                process.terminate()


def _register(client: httpx.Client, database_url: str, nodes: int) -> None:
    """One node through the API, and the rest as copies of its rows, which saves minutes."""
    provider = client.post("/resource_providers", json={"name": "node-1"}).raise_for_status().json()["uuid"]
    inventories = {name: {"total": total} for name, total in _INVENTORY.items()}
    body = {"resource_provider_generation": 0, "inventories": inventories}
    client.put(f"/resource_providers/{provider}/inventories", json=body).raise_for_status()
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(_CLONE_PROVIDERS, [nodes])
        connection.execute("ANALYZE")
    if len(client.get("/resource_providers").json()["resource_providers"]) != nodes:
        raise SystemExit("Placement does not list every node.")


def _rate(client: httpx.Client, count: int, clients: int) -> float:
    def reserve(_: int) -> None:
        """A claim that meets another on the same node is tried again."""
        for _attempt in range(_MOST_ATTEMPTS):
            query = {"resources": "VCPU:100,MEMORY_MB:64", "limit": 10}
            found = client.get("/allocation_candidates", params=query).raise_for_status().json()
            owner = {"project_id": "p", "user_id": "u", "consumer_generation": None, "consumer_type": "JOB"}
            body = {"allocations": found["allocation_requests"][0]["allocations"], **owner}
            if client.put(f"/allocations/{uuid.uuid4()}", json=body).status_code == 204:
                return
        raise SystemExit("Placement keeps refusing a claim.")

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(reserve, range(count)))
    return count / (time.perf_counter() - began)
