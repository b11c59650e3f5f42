"""Slurm's host lists, such as `login,rack[1-2]n[01-16,20]`, counted before they are expanded."""

import math
import re
from itertools import product

from app.errors import quoted
from app.ledger.names import LONGEST_NAME

_HOST = re.compile(r"(?:[^,\[\s]|\[[^\]]*+\]?)++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *")
_LITERAL = re.compile(r"[\w.:-]*")
_MOST_BRACKETS = 8
_USES_OF_A_NAME = 100
"""How often a file may name each node: in its own line, for each feature, in partitions and in node sets."""


class Hostlists:
    """Expands the lists of one file, within one allowance for them all."""

    def __init__(self, most_nodes: int) -> None:
        self._most_nodes = most_nodes
        self._left = most_nodes * _USES_OF_A_NAME

    def expand(self, text: str) -> list[str]:
        """In the order written, which pairs names with addresses. Raises ValueError."""
        names: list[str] = []
        self.check_count(text.count(","))
        for host in _HOST.finditer(text):
            parts = _BRACKETS.split(host[0], maxsplit=_MOST_BRACKETS)
            literals, brackets = parts[::2], list(map(_ranges, parts[1::2]))
            if not all(map(_LITERAL.fullmatch, literals)) or len("".join(literals)) > LONGEST_NAME:
                raise ValueError(f"{quoted(host[0])} is not a host list such as node[01-16]")
            count = math.prod(sum(last - first + 1 for first, last, _ in ranges) for ranges in brackets)
            self.check_count(len(names) + count)
            self.spend(count)
            template = "{}".join(literals)
            names += (template.format(*numbers) for numbers in product(*map(_numbers, brackets)))
        return names

    def check_count(self, nodes: int) -> None:
        if nodes > self._most_nodes:
            raise ValueError(f"one registration takes at most {self._most_nodes:,} nodes; split the file")

    def spend(self, names: int) -> None:
        self._left -= names
        if self._left < 0:
            most = self._most_nodes * _USES_OF_A_NAME
            raise ValueError(f"host lists and features expand to at most {most:,} names; split the file")


def _ranges(text: str) -> list[tuple[int, int, int]]:
    """The first and last number of each range, and the width that leading zeros give it."""
    ranges = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f"{quoted(piece)} is not a number, or a range from low to high such as 01-16")
        ranges.append((int(match[1]), int(match[2] or match[1]), len(match[1])))
    return ranges


def _numbers(ranges: list[tuple[int, int, int]]) -> list[str]:
    return [f"{number:0{width}}" for first, last, width in ranges for number in range(first, last + 1)]
