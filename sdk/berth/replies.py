"""Replies: the service's JSON, with typed attributes on top."""

from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

Document = dict[str, Any]
"""A JSON object, sent or received."""
Figures = dict[str, float]
"""Amounts by resource: cores, bytes, cards."""


class Reply(dict[str, Any]):
    """`reply["end"]` is what was sent, and `reply.end` is the type that the subclass declares.

    A field that is not declared is kept as it came. A declared one that is absent is None, or an empty list.
    A field whose name is a Python keyword gains an underscore, as in `series.except_`.
    """

    def __repr__(self) -> str:
        """Without lease tokens, since replies end up in logs."""
        return repr(_without_tokens(self))

    if not TYPE_CHECKING:  # or a type checker would accept every misspelt name

        def __getattr__(self, name: str) -> Any:
            declared = _fields(type(self))
            if name not in declared and name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            sent = self.get(name.removesuffix("_") if name in declared else name)
            converted = self.__dict__.setdefault("_converted", {})
            if name not in converted or converted[name][0] is not sent:
                converted[name] = sent, _convert(sent, declared.get(name))
            return converted[name][1]


def _without_tokens(value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_tokens(item) for name, item in value.items() if name != "lease_token"}
    return list(map(_without_tokens, value)) if isinstance(value, list) else value


@cache
def _fields(reply_type: type) -> dict[str, Any]:
    return get_type_hints(reply_type)


def _convert(value: Any, declared: Any) -> Any:
    origin = get_origin(declared)
    if origin is list:
        return [_convert(item, get_args(declared)[0]) for item in value or ()]
    if value is None:
        return None
    if origin is UnionType:
        return _convert(value, next(each for each in get_args(declared) if each is not NoneType))
    if declared is datetime:
        return datetime.fromisoformat(value)
    is_reply = origin is None and isinstance(declared, type) and issubclass(declared, Reply)
    return declared(value) if is_reply else value
