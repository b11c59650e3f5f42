"""Bounds on the work of validation. pydantic reports every fault, and 32 MiB can hold millions of them."""

from typing import Any

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import InitErrorDetails

from app.errors import quoted

MOST_ENTRIES = 4_096
_MOST_FIELDS = 64
_ENOUGH_FAULTS = 1_000


def check_width(body: Any) -> Any:
    """Refuse an object of far too many fields, or with a field of far too many entries, as one fault."""
    if isinstance(body, dict):
        if len(body) > _MOST_FIELDS:
            raise ValueError(
                f"this object has {len(body):,} fields; leave out those that Berth does not know"
            )
        for name, value in body.items():
            if type(value) is dict and len(value) > MOST_ENTRIES:
                raise ValueError(f"{quoted(name)} has {len(value):,} entries; give at most {MOST_ENTRIES:,}")
    return body


def _validate_each(items: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(items, list) or len(items) < 2:
        return validate(items)
    valid: list[Any] = []
    faults: list[InitErrorDetails] = []
    for position, item in enumerate(items):
        try:
            valid += validate([item])
        except ValidationError as error:
            faults += [
                InitErrorDetails(
                    type=e["type"], loc=(position, *e["loc"][1:]), input=None, ctx=e.get("ctx", {})
                )
                for e in error.errors(include_url=False)
            ]
            if len(faults) >= _ENOUGH_FAULTS:
                break
    if faults:
        raise ValidationError.from_exception_data("Input", faults)
    return valid


ITEM_BY_ITEM = WrapValidator(_validate_each)
"""Marks a list of objects that may be long: it is validated until there are faults enough to report."""
