"""pydantic's validation errors, as findings that say what to change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from app.errors import MOST_FINDINGS, Finding, InvalidRequestError, quoted, suggestion

Model = TypeVar("Model", bound=BaseModel)


def validated(model: type[Model], document: object, loc: str = "", most: int = MOST_FINDINGS) -> Model:
    """The document, which is at `loc` in what was sent, as the model; or else a refusal."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        findings = findings_of(error.errors(include_url=False, include_input=False)[:most], model)
    raise InvalidRequestError([Finding(".".join(filter(None, (loc, at))), text) for at, text in findings])


def findings_of(errors: Iterable[Mapping[str, Any]], body_type: object) -> list[Finding]:
    return [
        Finding(
            ".".join(str(step)[:100] for step in error["loc"] if step != "[key]"), _message(error, body_type)
        )
        for error in islice(errors, MOST_FINDINGS)
    ]


def _message(error: Mapping[str, Any], body_type: object) -> str:
    loc: Sequence[str | int] = error["loc"]
    match error["type"]:
        case "extra_forbidden":
            known = _fields_at(body_type, loc[:-1])
            hint = suggestion(str(loc[-1]), known) or f"; the fields are {', '.join(known)}"
            return f"there is no field {quoted(loc[-1])}{hint}"
        case "missing":
            return "this is required" if loc else "send a JSON object as the body"
        case "model_type" | "model_attributes_type" | "dict_type":
            return "give a JSON object"
        case "string_type":  # YAML reads `1` and `true` as no text
            return "give a string, in quotes"
        case "value_error":
            return str(error["ctx"]["error"])
    message: str = error["msg"]
    return message[0].lower() + message[1:]


def _fields_at(annotation: object, loc: Sequence[str | int]) -> list[str]:
    """The names that the models at a path accept."""
    models = list(_models_in(annotation))
    for step in loc:
        fields = [
            field
            for model in models
            for name, field in model.model_fields.items()
            if step == (field.alias or name)
        ]
        if fields:  # any other step is a list's index or a union's tag
            models = [model for field in fields for model in _models_in(field.annotation)]
    return list(
        dict.fromkeys(field.alias or name for model in models for name, field in model.model_fields.items())
    )


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
