"""From a file's bytes to JSON values. Instants and durations stay text, as the service reads them."""

import json
from typing import Any

_MAX_DEPTH = 64
_MAX_ALIASED_BYTES = 32 * 2**20


def parse(content: bytes) -> list[Any]:
    """The YAML or JSON documents that are not empty. Raises ValueError with what to change."""
    from berth.yaml_values import parse_yaml  # slow to import, and most commands take no file

    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"the file is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if not text.strip():
        raise ValueError("the file is empty")
    try:
        return [json.loads(text, parse_constant=str)]  # JSON is YAML too, and has a faster parser
    except (ValueError, RecursionError):
        return parse_yaml(text, _MAX_DEPTH, _MAX_ALIASED_BYTES)
