"""The parts of FastAPI, Starlette and uvicorn that Berth uses and that they do not document.

pyproject.toml bounds each at the last version that was tried. Raise a bound once these tests pass on it.
"""

import inspect
import re
import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import fastapi.routing
import pytest
from fastapi import Header, Request
from fastapi.dependencies import utils
from packaging.requirements import Requirement
from packaging.version import Version
from pydantic import BaseModel
from starlette.responses import Response
from uvicorn import Config, Server
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from app.api import shortcut

DEPENDENCIES = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"][
    "dependencies"
]


@pytest.mark.parametrize("name", ["fastapi", "starlette", "uvicorn"])
def test_no_version_after_the_tested_one_is_allowed(name):
    (allowed,) = [needed.specifier for needed in map(Requirement, DEPENDENCIES) if needed.name == name]
    tested = Version(version(name))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed


def test_a_route_describes_its_parameters_as_api_arguments_and_api_guard_read_them():
    class Body(BaseModel):
        size: int

    def endpoint(
        call: Request, name: str, body: Body, limit: int = 1, key: Annotated[str, Header(alias="K")] = ""
    ): ...

    route = fastapi.routing.APIRoute("/{name}", endpoint, methods=["POST"])
    dependant = route.dependant
    (name,), (limit,), (key,) = dependant.path_params, dependant.query_params, dependant.header_params
    assert (dependant.request_param_name, list(dependant.dependencies)) == ("call", [])
    assert (name.field_info.is_required(), limit.field_info.annotation) == (True, int)
    assert (key.name, key.alias) == ("key", "K")
    for field, good, value, bad in ((limit, "2", 2, "x"), (route.body_field, {"size": 1}, Body(size=1), {})):
        found, errors = field.validate(good)
        assert (found, bool(errors), bool(field.validate(bad)[1])) == (value, False, True)
    assert route.path_regex.match("/n1").groupdict() == {"name": "n1"}


def test_api_shortcut_gives_fastapi_every_exit_stack_that_it_looks_for():
    wanted = set(
        re.findall(r"\"(fastapi_\w+_astack)\"", inspect.getsource(fastapi.routing) + inspect.getsource(utils))
    )
    assert wanted
    assert wanted <= shortcut._EXIT_STACKS.keys()


def test_a_responses_headers_are_a_list_that_api_middleware_may_extend():
    assert type(Response().raw_headers) is list


def test_uvicorn_takes_the_protocol_factory_of_cli_connections_and_counts_connections():
    config = Config(Response(), http=print, log_config=None)
    config.load()
    assert config.http_protocol_class is print
    assert "server_state" in inspect.signature(AutoHTTPProtocol).parameters
    assert "server_state=self.server_state" in inspect.getsource(Server)
    assert Server(config).server_state.connections == set()
