"""YAML within the service's limits. The reader is the client's, so a file means the same on both sides."""

from typing import Any

from app.errors import InvalidRequestError
from app.settings import Limits
from berth import yaml_values

MOST_VALUES = yaml_values.MOST_VALUES


def parse_yaml(text: str, limits: Limits) -> list[Any]:
    """The documents that are not empty. Aliases share their value, so treat the result as read-only."""
    try:
        return yaml_values.parse_yaml(text, limits.max_nesting_depth, limits.max_body_bytes)
    except ValueError as error:
        raise InvalidRequestError.at("", str(error)) from None
