"""The manual's Python examples run, in order."""

import os
import subprocess
import sys

import pytest

from tests.harness import expect
from tests.test_docs import ROOT, tokens_of


@pytest.mark.parametrize("page", ["README.md", "sdk/README.md", "docs/python.md"])
def test_the_python_of_a_page_runs(page, berth):
    expect(berth.post("/v1/nodes/from/csv", content=(ROOT / "examples/nodes.csv").read_bytes()), 200)
    program = "\n".join(token.content for token in tokens_of(ROOT / page) if token.info == "python")
    environment = os.environ | {"BERTH_URL": berth.url}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert {each["state"] for each in berth.read("reservations")["items"]} == {"released"}
