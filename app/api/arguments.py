"""A short way from a valid request to its route's arguments.

FastAPI inspects every parameter's type again on each request, which costs more than deciding a reservation.
A route with only single-valued parameters can skip that. Whatever is not plainly valid goes FastAPI's way,
so errors come from one place.
"""

from typing import Any, get_args, get_origin

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel


class ArgumentReader:
    def __init__(self, route: APIRoute) -> None:
        dependant = route.dependant
        self._request_name = dependant.request_param_name
        self._body = route.body_field
        self._fields = [
            (field, source, field.alias, field.field_info.is_required())
            for source, fields in (
                ("path_params", dependant.path_params),
                ("query_params", dependant.query_params),
                ("headers", dependant.header_params),
            )
            for field in fields
        ]
        self._without_query = [one for one in self._fields if one[1] != "query_params" or one[3]]
        self._applies = not dependant.dependencies and all(
            _is_single(field.field_info.annotation) for field, *_ in self._fields
        )

    def read(self, request: Request, document: object) -> dict[str, Any] | None:
        """The arguments that the request gives; the function's own defaults serve for the rest."""
        if not self._applies or self._request_name is None or (self._body is not None and document is None):
            return None
        arguments: dict[str, Any] = {self._request_name: request}
        fields = self._fields if request.scope["query_string"] else self._without_query
        for field, source, alias, is_required in fields:
            if (given := getattr(request, source).get(alias)) is not None:
                arguments[field.name], errors = field.validate(given)
                if errors:
                    return None
            elif is_required:
                return None
        if self._body is not None:
            arguments[self._body.name], errors = self._body.validate(document)
            return None if errors else arguments
        return arguments


def _is_single(annotation: object) -> bool:
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return not is_model and get_origin(annotation) is not list and all(map(_is_single, get_args(annotation)))
