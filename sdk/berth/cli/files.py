"""The files that commands take, by path or as `-` for standard input."""

import sys
from pathlib import Path
from typing import Any

from berth.cli.exits import bad_input
from berth.documents import parse as parse_documents
from berth.replies import Document


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise bad_input(f"Cannot read {path}: {error.strerror}.") from None


def parse(path: str, content: bytes) -> list[Any]:
    try:
        return parse_documents(content)
    except ValueError as error:
        raise bad_input(f"{_named(path)}: {str(error).rstrip('.')}.") from None


def only_mapping(path: str, documents: list[Any]) -> Document:
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise bad_input(f"{_named(path)} must hold one YAML or JSON object.")
    return documents[0]


def read_mapping(path: str | None) -> Document:
    """The one object of a file; with no file, an empty one."""
    return {} if path is None else only_mapping(path, parse(path, read_bytes(path)))


def _named(path: str) -> str:
    return "Standard input" if path == "-" else path
