"""The lowest version of each dependency that pyproject.toml allows is one that works."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {
    name: needs for name, needs in PROJECT["optional-dependencies"].items() if name not in ("dev", "bench")
}


def lowest_versions():
    """Each dependency of the server or of an extra that users install, with its lower bound or None."""
    listed = [text for texts in (PROJECT["dependencies"], *EXTRAS.values()) for text in texts]
    return {
        needed.name: next((s.version for s in needed.specifier if s.operator in (">=", "==", "~=")), None)
        for needed in map(Requirement, listed)
        if needed.name != PROJECT["name"]
    }


def test_every_dependency_has_a_lower_bound():
    assert [name for name, version in lowest_versions().items() if version is None] == []


def test_the_client_package_allows_no_lower_version_than_the_server_does():
    client = tomllib.loads((ROOT / "sdk/pyproject.toml").read_text())["project"]
    assert set(client["dependencies"]) <= set(PROJECT["dependencies"])


@pytest.mark.long
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="old releases have no wheels for a newer Python")
@pytest.mark.timeout(1800)
def test_the_smoke_test_passes_on_the_lowest_versions(tmp_path):
    constraints, python = tmp_path / "lowest.txt", tmp_path / "venv/bin/python"
    constraints.write_text("".join(f"{name}=={version}\n" for name, version in lowest_versions().items()))
    venv.create(tmp_path / "venv", symlinks=True)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    wanted = ["--editable", f"{ROOT}[{','.join(EXTRAS)}]", "pytest", "pytest-timeout"]
    subprocess.run([*install, "--constraint", constraints, *wanted], check=True)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    # On a busy machine, compiling takes longer than a request waits.
    subprocess.run([python, "-m", "app.graph.search.compiled"], check=True, cwd=ROOT, env=environment)
    smoke = [python, "-m", "pytest", "-p", "no:cacheprovider", "tests/test_smoke.py"]
    subprocess.run(smoke, check=True, cwd=ROOT, env=environment)
