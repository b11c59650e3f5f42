"""From a file's bytes to JSON values within the limits, and from those to a declared shape."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from app.errors import InvalidRequestError, quoted
from app.settings import Limits
from berth.yaml_values import MOST_VALUES, parse_yaml

Shape = TypeVar("Shape")

_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*+\\u0000")
_PATH_STEP = re.compile(r"\w+|\.\.\.")


def read_text(data: bytes) -> str:
    try:
        text = data.removeprefix(BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise _refusal(f"the file is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise _refusal("the file holds a NUL character; save it as UTF-8 text")
    if not text or text.isspace():
        raise _refusal("the file is empty")
    return text


def read_json(data: bytes, limits: Limits) -> Any:
    try:
        return _parse_json(read_text(data), limits)
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ")
    if byte := re.search(r"\(byte (\d+)\)", cause):
        line = data.removeprefix(BOM_UTF8).count(b"\n", 0, int(byte[1])) + 1
        cause = cause.replace(byte[0], f"on line {line}")
    raise _refusal(f"this is not valid JSON: {cause}")


def read_yaml_stream(data: bytes, limits: Limits) -> list[Any]:
    """Every document of a YAML file that is not empty. Aliases share their value, so change none."""
    text = read_text(data)
    with suppress(msgspec.DecodeError):  # JSON is YAML too, and has a faster parser
        return [_parse_json(text, limits)]
    try:
        return parse_yaml(text, limits.max_nesting_depth, limits.max_body_bytes)
    except ValueError as error:
        raise _refusal(str(error)) from None


def read_yaml(data: bytes, limits: Limits) -> Any:
    """The one document of a YAML or JSON file."""
    documents = read_yaml_stream(data, limits)
    if len(documents) != 1:
        raise _refusal(f"the file holds {len(documents)} YAML documents; give one")
    return documents[0]


def without_nulls(value: Any) -> Any:
    """Go and C programs write null for what is absent, and so does a YAML key with nothing after it."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def shaped(document: object, shape: type[Shape], what: str, *, loc: str = "") -> Shape:
    """The document as `shape`, or a refusal that says where it is not `what` ("a bijux graph")."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        cause, at, path = str(error).rpartition(" - at `$")
        cause, steps = (cause, _PATH_STEP.findall(path)) if at else (path, [])
    message = f"not {what}: {_owner(document, steps)}{cause[0].lower()}{repr(cause[1:200])[1:-1]}"
    if "unknown field" in cause and (known := _fields_at(inspect.type_info(shape), steps)):
        message += f"; the fields are {', '.join(known)}"
    raise InvalidRequestError.at(".".join(filter(None, [loc, *steps])).replace("....", ".*"), message)


@contextmanager
def blaming(loc: str, subject: str) -> Iterator[None]:
    """Turn the ValueError of an amount or a duration into a refusal that names whose it is."""
    try:
        yield
    except ValueError as error:
        raise InvalidRequestError.at(loc, f"{subject}: {error}") from None


def _parse_json(text: str, limits: Limits) -> Any:
    containers = text.count("[") + text.count("{")
    if containers + text.count(",") > MOST_VALUES:
        raise _refusal(f"the document holds more than {MOST_VALUES:,} values; split it")
    try:
        document = msgspec.json.decode(text)
    except RecursionError:
        raise _too_deep(limits) from None
    if "\\u0000" in text and _ESCAPED_NUL.search(text):
        raise _refusal("the document holds a NUL character (\\u0000); remove it")
    if containers <= limits.max_nesting_depth:
        return document
    level: list[Any] = [[document]]
    for _ in range(limits.max_nesting_depth + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return document
    raise _too_deep(limits)


def _too_deep(limits: Limits) -> InvalidRequestError:
    return _refusal(f"the document nests more than {limits.max_nesting_depth} levels deep")


def _owner(value: Any, steps: list[str]) -> str:
    """Names the innermost task or node on the path, since people do not count list positions."""
    owners = []
    for step in steps:
        if isinstance(value, list) and step.isdigit():
            value = value[int(step)]
            if isinstance(value, dict) and isinstance(name := value.get("id", value.get("name")), str):
                owners.append(quoted(name))
        elif isinstance(value, dict):
            value = value.get(step)
    return f"in {' > '.join(owners)}, " if owners else ""


def _fields_at(shape: inspect.Type, steps: list[str]) -> list[str]:
    if isinstance(shape, inspect.UnionType):
        return [name for member in shape.types for name in _fields_at(member, steps)]
    if isinstance(shape, inspect.ListType):
        return _fields_at(shape.item_type, steps[1:])
    if isinstance(shape, inspect.DictType):
        return _fields_at(shape.value_type, steps[1:])
    if not isinstance(shape, inspect.StructType):
        return []
    fields = {field.encode_name: field.type for field in shape.fields}
    return _fields_at(fields.get(steps[0], inspect.AnyType()), steps[1:]) if steps else list(fields)


def _refusal(message: str) -> InvalidRequestError:
    return InvalidRequestError.at("", message)
