"""YAML as JSON values, built from libyaml's events so that every limit is checked on the way.

`yaml.safe_load` recurses in C, where deep nesting ends the process, and lets a few aliases stand for
gigabytes. It also yields dates, sets and keys that are not text, which no format here has.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

MOST_VALUES = 4_000_000

_BYTES_A_VALUE = 8
_WORDS: dict[str, bool | None] = dict.fromkeys(("", "~", "null", "Null", "NULL"))
_WORDS |= dict.fromkeys(("true", "True", "TRUE"), True) | dict.fromkeys(("false", "False", "FALSE"), False)
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_MERGE = "<<"


@dataclass(slots=True)
class _Node:
    value: Any
    size: int
    """Roughly its bytes when written out, with every alias in full."""
    height: int = 0
    anchor: str | None = None
    key: str | None = None
    """In a mapping that is being read: the key whose value comes next."""
    merges: bool = False


def parse_yaml(text: str, max_depth: int, max_aliased_bytes: int) -> list[Any]:
    """The documents that are not empty, or a ValueError. Aliases share their value, so do not change them."""
    builder = _Builder(max_depth, max_aliased_bytes)
    line = 0
    try:
        for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
            line = event.start_mark.line if event.start_mark else line
            if count > MOST_VALUES:
                raise ValueError(f"the file holds more than {MOST_VALUES:,} values; split it")
            builder.take(event)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ValueError(f"the file is not valid YAML or JSON: {cause}") from None
    except ValueError as error:
        raise ValueError(f"line {line + 1}: {error}") from None
    return [document for document in builder.documents if document is not None]


class _Builder:
    def __init__(self, max_depth: int, max_aliased_bytes: int) -> None:
        self.documents: list[Any] = []
        self._max_depth, self._max_aliased_bytes = max_depth, max_aliased_bytes
        self._open = [_Node(self.documents, 0)]
        self._anchors: dict[str, _Node] = {}
        self._aliased_bytes = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._add(_Node(self._scalar(event), len(event.value) + _BYTES_A_VALUE, anchor=event.anchor))
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(1)
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Node(empty, _BYTES_A_VALUE, 1, event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            if node.merges:
                node.value = _merged(node.value)
            self._add(node)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._aliased(event.anchor or ""))

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        text = event.value
        if "\0" in text:
            raise ValueError("the text holds a NUL character; remove it")
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return text
        parent = self._open[-1]
        if parent.key is None and isinstance(parent.value, dict):
            parent.merges |= text == _MERGE
            return text
        if number := _NUMBER.fullmatch(text):
            return float(text) if number[1] else int(text)
        return _WORDS.get(text, text)

    def _aliased(self, anchor: str) -> _Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise ValueError(f"the alias {anchor[:64]!r} names no anchor that ends before it")
        self._check_depth(node.height)
        self._aliased_bytes += node.size
        if self._aliased_bytes > self._max_aliased_bytes:
            raise ValueError(f"the aliases expand to more than {self._max_aliased_bytes:,} bytes")
        return node

    def _check_depth(self, height: int) -> None:
        if len(self._open) - 1 + height > self._max_depth:
            raise ValueError(f"the file nests more than {self._max_depth} levels deep")

    def _add(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        parent = self._open[-1]
        parent.size += node.size
        if node.height >= parent.height:
            parent.height = node.height + 1
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is not None:
            parent.value[parent.key], parent.key = node.value, None
        elif not isinstance(node.value, str):
            raise ValueError("a key must be text; put quotes around a value that starts with {{")
        elif node.value in parent.value:
            raise ValueError(f"the key {node.value[:64]!r} is repeated; remove one")
        else:
            parent.key = node.value


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    """Apply `<<`: the mapping's own keys win, then those of its earlier sources."""
    sources = mapping.pop(_MERGE)
    merged: dict[str, Any] = {}
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise ValueError("`<<` takes a mapping or a list of mappings")
        merged |= source
    return merged | mapping
