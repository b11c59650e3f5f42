"""What OpenAPI tells of a schema beside its shape: a body's example, and the descriptions of a reply."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, get_args

from pydantic import ConfigDict, Field
from typing_extensions import is_typeddict

_done: set[type] = set()


def example(body: Any) -> ConfigDict:
    """The `model_config` of a body, with this as its example."""
    return ConfigDict(json_schema_extra={"examples": [body]})


def documented(reply: Any) -> Any:
    """The type, with the docstring under each key of each typed dict in it as that key's description.

    pydantic can do this, but it parses a class's module again for every route that the class appears in,
    which adds seconds to start-up. Here each module is parsed once.
    """
    parts = list(get_args(reply))
    if is_typeddict(reply) and reply not in _done:
        _done.add(reply)
        parts += reply.__annotations__.values()
        for key, text in _docstrings(reply):
            reply.__annotations__[key] = Annotated[reply.__annotations__[key], Field(description=text)]
    for part in parts:
        documented(part)
    return reply


def _docstrings(reply: Any) -> Iterator[tuple[str, str]]:
    for base in filter(is_typeddict, reply.__orig_bases__):
        yield from _docstrings(base)
    for key, following in pairwise(_class_bodies(reply.__module__).get(reply.__name__, ())):
        match key, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {statement.name: statement.body for statement in statements if isinstance(statement, ast.ClassDef)}
