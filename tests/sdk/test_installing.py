"""berth-sdk as users get it: alone, from a wheel or a git URL, beside a package of their own called `app`."""

import os
import subprocess
import sys
import tomllib
import venv

import pytest

from berth import __version__
from tests.test_packaging import ROOT, from_git

USE = """
import berth, app
assert app.OWNER == "the user"
with berth.Client().reserve(resources={"cpu": 1}) as booking:
    print(booking.placements[0].node)
"""
TYPED = """
import berth
async def use(blocking: berth.Client, other: berth.AsyncClient) -> str:
    with blocking.reserve(resources={"gpu": 1}, duration="1h") as booking:
        nodes: list[berth.Node] = [node async for node in other.nodes.list()]
        blocking.reserve(durration="1h")  # type: ignore[call-arg]
        booking.placments  # type: ignore[attr-defined]
        await blocking.nodes.get("a")  # type: ignore[misc]
        return (await other.reservations.get(booking.id)).placements[0].node + nodes[0].name
"""


def from_a_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT / "sdk"], check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def from_a_git_folder(folder):
    return f"{from_git(folder)}#subdirectory=sdk"


@pytest.mark.long
@pytest.mark.parametrize("source", [from_a_wheel, from_a_git_folder])
def test_it_installs_and_works_without_the_server(source, berth, tmp_path):
    venv.create(home := tmp_path / "home", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    install = ["install", "--quiet", "--no-compile", "--constraint", ROOT / "requirements.txt"]
    subprocess.run([*pip, *install, source(tmp_path)], check=True, cwd=tmp_path)
    [packages] = home.glob("lib/*/site-packages")
    assert not {path.name for path in packages.iterdir()} & {"app", "fastapi", "numpy", "numba"}
    assert (packages / "berth/py.typed").exists()
    (tmp_path / "app.py").write_text('OWNER = "the user"')

    def run(program, *words, **more):
        environment = os.environ | {"BERTH_URL": berth.url}
        return subprocess.check_output(
            [home / "bin" / program, *words], cwd=tmp_path, env=environment, text=True, **more
        )

    run("berth", "nodes", "apply", "-", input="{name: a, capacity: {cpu: 1}}")
    assert run("python", "-c", USE) == "a\n"
    assert run("berth", "run", "--node", "a", "--cpu", "1", "echo", "ran") == "ran\n"


@pytest.mark.long
def test_a_type_checker_tells_the_two_clients_apart_and_finds_misspelt_names(tmp_path):
    """Under --strict, an ignore that is not needed is an error."""
    command = [sys.executable, "-m", "mypy", "--strict", "-c", TYPED]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_the_server_and_the_client_have_one_version_and_the_server_has_the_clients_needs():
    server, client = (
        tomllib.loads((ROOT / path).read_text())["project"]
        for path in ("pyproject.toml", "sdk/pyproject.toml")
    )
    assert server["version"] == __version__
    assert set(client["dependencies"]) <= set(server["dependencies"])
