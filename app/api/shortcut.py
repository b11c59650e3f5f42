"""A short way from the server to the guarded routes. FastAPI's layers cost as much as a decision does."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack

from fastapi import FastAPI
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.call import Call
from app.api.guard import GuardedRoute
from app.api.problems import ProblemResponse
from app.api.schemas.problems import problem_of
from app.errors import BerthError

Handler = Callable[[Request], Awaitable[Response]]
_EXIT_STACKS = dict.fromkeys(
    ("fastapi_middleware_astack", "fastapi_inner_astack", "fastapi_function_astack"), AsyncExitStack()
)
"""FastAPI expects these when it validates. They stay empty, as no route has a form or a dependency."""


class Application(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Without FastAPI's layers for errors, telemetry and a body's size. Berth sees to all three."""
        app: ASGIApp = _Shortcut(ExceptionMiddleware(self.router, self.exception_handlers), self.routes)
        for layer, args, kwargs in reversed(self.user_middleware):
            app = layer(app, *args, **kwargs)
        return app


class _Shortcut:
    """Hands a request straight to the first guarded route that matches, and any other to the router."""

    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._routes: dict[str | None, list[tuple[GuardedRoute, Handler]]] = defaultdict(list)
        for route in routes:
            if isinstance(route, GuardedRoute):
                for method in route.methods or ():
                    self._routes[method].append((route, route.get_route_handler()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route, handle in self._routes.get(scope.get("method"), ()):
            if match := route.path_regex.match(scope["path"]):
                scope.update(_EXIT_STACKS, route=route, path_params=match.groupdict())
                try:
                    response = await handle(Call(scope, receive))
                except BerthError as error:
                    # One that came from a thread is in a cycle with its frames, which hold the body.
                    response = ProblemResponse(problem_of(error.with_traceback(None)))
                return await response(scope, receive, send)
        scope.update(_EXIT_STACKS)
        return await self._app(scope, receive, send)
