"""The command, in this process or as a process of its own, against a real server."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import typer.testing
from typer.testing import CliRunner

from app.cli.main import cli as application
from tests import sshd

# Or the whole tree of commands would be built again for each call.
typer.testing._get_command = cache(typer.main.get_command)


class Command:
    def __init__(self, server):
        self.server = server
        self.processes = []

    def __call__(self, *words, exits=0, stdin=None, **environment):
        environment = {"BERTH_URL": self.server.url, "COLUMNS": "100", **environment}
        result = CliRunner().invoke(
            application, list(map(str, words)), input=stdin, env=environment, catch_exceptions=False
        )
        assert result.exit_code == exits, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def spawn(self, *words, stdin=subprocess.PIPE, **environment):
        process = subprocess.Popen(
            [Path(sys.executable).with_name("berth"), *map(str, words)],
            env={**os.environ, "BERTH_URL": self.server.url, **environment},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process


@pytest.fixture
def database_url(sqlite_url):
    """The command sees only HTTP, so one database serves."""
    return sqlite_url


@pytest.fixture
def command_for():
    commands = []

    def make(server):
        commands.append(Command(server))
        return commands[-1]

    yield make
    for process in [process for command in commands for process in command.processes]:
        with process:
            process.kill()


@pytest.fixture
def cli(berth, command_for):
    return command_for(berth)


@pytest.fixture(scope="session")
def ssh(tmp_path_factory):
    with sshd.serving(tmp_path_factory.mktemp("sshd")) as command:
        yield command
