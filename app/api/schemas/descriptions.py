"""Turning the docstring under each key of a reply's typed dict into its description in OpenAPI.

pydantic can do this, but it parses a class's module again for every route that the class appears in, which
adds seconds to start-up. Here each module is parsed once.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Annotated, TypeVar

from pydantic import Field

Reply = TypeVar("Reply")


def documented(reply: type[Reply]) -> type[Reply]:
    for key, following in pairwise(_classes(reply.__module__)[reply.__name__].body):
        match key, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                description = Field(description=inspect.cleandoc(text))
                reply.__annotations__[name] = Annotated[reply.__annotations__[name], description]
    return reply


@cache
def _classes(module: str) -> dict[str, ast.ClassDef]:
    statements = ast.parse(inspect.getsource(sys.modules[module])).body
    return {statement.name: statement for statement in statements if isinstance(statement, ast.ClassDef)}
