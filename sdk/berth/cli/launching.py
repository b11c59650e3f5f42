"""The options that `berth run` and `berth dag run` share."""

import os
import re
from typing import Annotated

from berth import defaults
from berth.cli import options
from berth.cli.exits import bad_input
from berth.cli.options import option
from berth.client import Client
from berth.launch import Launcher

TTL, GRACE = f"{defaults.TTL_SECONDS}s", f"{defaults.GRACE_SECONDS}s"
_SHORTEST_TTL_SECONDS = 1

Here = Annotated[str | None, option("NAME", "This machine's node, if not its host name.", "--node")]
Ttl = Annotated[str, option("DURATION", "The lease; also the longest outage.", "--ttl")]
Grace = Annotated[str, option("DURATION", "The time between TERM and KILL.", "--grace")]
Environment = Annotated[
    list[str] | None, option("NAME[=VALUE]", "A variable to set, or to pass to other nodes.", "--env", "-e")
]
Directory = Annotated[str | None, option("PATH", "Where to run, if not in this directory.", "--chdir")]


def launcher(client: Client, here: str | None, directory: str | None, grace: str, ttl: str) -> Launcher:
    if (ttl_seconds := options.seconds("--ttl", ttl)) < _SHORTEST_TTL_SECONDS:
        raise bad_input(f"Give a --ttl of {_SHORTEST_TTL_SECONDS}s or more.")
    return Launcher(
        client, here=here, directory=directory, grace=options.seconds("--grace", grace), ttl=ttl_seconds
    )


def environment(texts: list[str] | None) -> dict[str, str]:
    variables = {}
    for name, equals, value in (text.partition("=") for text in texts or ()):
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise bad_input(f"{name!r} is not a variable's name.")
        if not (equals or name in os.environ):
            raise bad_input(f"{name} is not set here; give it as {name}=VALUE.")
        variables[name] = value if equals else os.environ[name]
    return variables
