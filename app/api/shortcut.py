"""A short way from the server to the routes that book. FastAPI's layers cost as much as a decision does."""

from collections.abc import Iterable
from contextlib import AsyncExitStack

from starlette.requests import Request
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.guard import GuardedRoute
from app.api.problems import problem_of, respond
from app.errors import BerthError

_EXIT_STACKS = dict.fromkeys(
    ("fastapi_middleware_astack", "fastapi_inner_astack", "fastapi_function_astack"), AsyncExitStack()
)
"""FastAPI expects these when it validates. They stay empty, as no route has a form or a dependency."""


class Shortcut:
    """Hands a POST to a fixed path straight to its guarded route, and all else to the router."""

    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._routes = {
            route.path: (route, route.get_route_handler())
            for route in routes
            if isinstance(route, GuardedRoute) and route.methods == {"POST"} and not route.param_convertors
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in self._routes:
            await self._app(scope, receive, send)
            return
        scope["route"], handle = self._routes[scope["path"]]
        scope.update(_EXIT_STACKS)
        try:
            response = await handle(Request(scope, receive))
        except BerthError as error:
            response = respond(problem_of(error))
        await response(scope, receive, send)
