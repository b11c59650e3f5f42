"""Answering every error with a problem document."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Match

from app.api.call import Json
from app.api.schemas.problems import Problem, problem, problem_of
from app.errors import BerthError, quoted

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_METHODS = ("DELETE", "GET", "PATCH", "POST", "PUT")


class ProblemResponse(Json[Problem]):
    media_type = MEDIA_TYPE

    def __init__(self, document: Problem, headers: dict[str, str] | None = None) -> None:
        super().__init__(document, document["status"], headers or _HEADERS.get(document["status"]))


def install(app: FastAPI) -> None:
    @app.exception_handler(BerthError)
    async def refuse(_: Request, error: BerthError) -> Response:
        return ProblemResponse(problem_of(error))

    @app.exception_handler(HTTPException)
    async def miss(request: Request, error: HTTPException) -> Response:
        if error.status_code != HTTPStatus.METHOD_NOT_ALLOWED:
            return ProblemResponse(
                problem("not_found", f"There is no route {quoted(request.scope['path'])}; see /docs.")
            )
        allowed = ", ".join(
            method
            for method in _METHODS
            if any(
                route.matches({**request.scope, "method": method})[0] is Match.FULL for route in app.routes
            )
        )
        return ProblemResponse(
            problem("method_not_allowed", f"This route takes {allowed or 'GET'}."),
            {"Allow": allowed or "GET"},
        )
