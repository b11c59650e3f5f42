"""Schemathesis against a live server. FUZZ_SECONDS and FUZZ_SEED ask for a longer or another run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.forking import Server
from tests.harness import ADMIN_TOKEN, expect

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


@pytest.mark.long
def test_generated_requests_get_no_server_error_and_no_reply_outside_the_document(database_url, tmp_path):
    with Server(database_url, admin_token=ADMIN_TOKEN) as server:
        for path, name, status in [("nodes", "fleet", 200), ("reservations", "reservation", 201)]:
            body = (EXAMPLES / f"{name}.json").read_bytes()
            expect(
                server.http.post(f"/v1/{path}", content=body, headers={"Content-Type": "application/json"}),
                status,
            )
        run = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                f"--config-file={HERE / 'schemathesis.toml'}",
                "run",
                f"{server.url}/openapi.json",
                f"--header=Authorization: Bearer {ADMIN_TOKEN}",
                f"--seed={os.environ.get('FUZZ_SEED', 1)}",
                f"--max-time={os.environ.get('FUZZ_SECONDS', 45)}",
                "--request-timeout=120",
                "--generation-database=none",
                "--suppress-health-check=all",
                "--warnings=off",
            ],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(run.stdout)
        assert run.returncode == 0
        expect(server.http.get("/readyz"), 200)
