"""The options that `berth run` and `berth dag run` share."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from berth import defaults
from berth.cli import options
from berth.cli.exits import bad_input
from berth.cli.groups import Group
from berth.cli.options import option
from berth.client import Client
from berth.launch import Launcher

_TTL, _GRACE = f"{defaults.TTL_SECONDS}s", f"{defaults.GRACE_SECONDS}s"
_SHORTEST_TTL_SECONDS = 1


@dataclass(frozen=True)
class Settings:
    here: str | None
    directory: str | None
    ttl: str
    stop_when_unreachable: bool
    environment: dict[str, str]
    make_launcher: Callable[[Client], Launcher]


def _settings(
    node: Annotated[str | None, option("NAME", "This machine's node, if not its host name.")] = None,
    launcher: Annotated[
        str | None, option("NAME", "How to reach nodes: ssh or slurm. Or set BERTH_LAUNCHER.")
    ] = None,
    env: Annotated[
        list[str] | None,
        option("NAME[=VALUE]", "A variable to set, or to pass to other nodes.", "--env", "-e"),
    ] = None,
    chdir: Annotated[str | None, option("PATH", "Where to run, if not in this directory.")] = None,
    grace: Annotated[str, option("DURATION", "The time between TERM and KILL.")] = _GRACE,
    ttl: Annotated[str, option("DURATION", "How long the room outlasts a silent run.")] = _TTL,
    stop_when_unreachable: Annotated[
        bool, options.flag("Stop the work after a --ttl without Berth.", "--stop-when-unreachable")
    ] = False,
) -> Settings:
    if (ttl_seconds := options.seconds("--ttl", ttl)) < _SHORTEST_TTL_SECONDS:
        raise bad_input(f"Give a --ttl of {_SHORTEST_TTL_SECONDS}s or more.")
    grace_seconds = options.seconds("--grace", grace)
    make = partial(
        Launcher, here=node, directory=chdir, grace=grace_seconds, ttl=ttl_seconds, backend=launcher
    )
    return Settings(node, chdir, ttl, stop_when_unreachable, _environment(env), make)


Launching = Annotated[Settings, Group(_settings)]


def _environment(texts: list[str] | None) -> dict[str, str]:
    variables = {}
    for name, equals, value in (text.partition("=") for text in texts or ()):
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise bad_input(f"{name!r} is not a variable's name.")
        if not (equals or name in os.environ):
            raise bad_input(f"{name} is not set here; give it as {name}=VALUE.")
        variables[name] = value if equals else os.environ[name]
    return variables
