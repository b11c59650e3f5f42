"""The notations in the output of Slurm's commands, from version 21.08 on."""

import math
import re
from itertools import product
from typing import NamedTuple

_ABSENT = {"", "(null)", "N/A", "NONE", "None", "Unknown", "UNLIMITED", "INFINITE", "*"}
_HOST = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_PAIR = re.compile(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)", re.IGNORECASE)
_LIMIT = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
_GRES_ENTRY = re.compile(r"(?:\([^()]*\)|[^,])+")
_MIG_PROFILE = re.compile(r"(?<![a-z0-9])(?:\d+c\.)?\d+g\.\d+gb\S*", re.IGNORECASE)


class Gres(NamedTuple):
    """So many of a generic resource, such as `gpu:a100:2`."""

    name: str
    type: str | None
    amount: int
    indexes: tuple[int, ...] = ()

    @property
    def resource(self) -> str:
        """Berth's name for it, as its import of Slurm's nodes has it."""
        profile = _MIG_PROFILE.search(self.type or "") if self.name == "gpu" else None
        return f"nvidia.com/mig-{profile[0].lower()}" if profile else self.name


def given(text: str) -> str:
    """Empty for each of the words by which Slurm says that there is none."""
    return "" if text in _ABSENT else text


def pairs(text: str) -> dict[str, str]:
    """The first value of each key, since free text comes late in a record."""
    return {key: given(value) for key, value in reversed(_PAIR.findall(text))}


def number(text: str) -> int:
    """Zero if there is none. With SLURM_TIME_FORMAT=%s, this reads an instant too."""
    return int(match[0]) if (match := re.match(r"\d+", text)) else 0


def numbers(text: str) -> list[int]:
    """From `0-3,8` or `1-99:2`."""
    found = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text)
    return [
        n for first, last, step in found for n in range(int(first), int(last or first) + 1, int(step or 1))
    ]


def hostlist(text: str) -> list[str]:
    """From `login,rack[1-2]n[01-16]`."""
    names: list[str] = []
    for host in _HOST.findall(given(text)):
        parts = re.split(r"\[([^\]]*)\]", host)
        choices = (_padded(part) if at % 2 else [part] for at, part in enumerate(parts))
        names += map("".join, product(*choices))
    return names


def _padded(text: str) -> list[str]:
    return [str(n).zfill(len(piece.partition("-")[0])) for piece in text.split(",") for n in numbers(piece)]


def mebibytes(text: str) -> int:
    """From `100M` or `1.50G`. A bare number is in MiB."""
    match = _SIZE.match(text)
    return math.ceil(float(match[1]) * 1024 ** ("KMGTP".index(match[2].upper() or "M") - 1)) if match else 0


def seconds(limit: str) -> int | None:
    """From `2-00:00:00` or `5:00`. None for no limit."""
    if not (match := _LIMIT.fullmatch(limit)):
        return None
    days, hours, minutes, rest = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def gres(text: str) -> list[Gres]:
    """From `gres:gpu:2` (22.05), `gres/gpu:a100=2` (later), `gpu:t4:3(IDX:0-2)` or `gpu(CNT:2)`."""
    found = []
    for entry in _GRES_ENTRY.findall(given(text)):
        bare, _, remark = entry.partition("(")
        name, *parts = re.split("[:=]", re.sub("^gres[:/]", "", bare))
        if name in ("cpu", "mem") or name.startswith("license/") or "no_consume" in parts:
            continue
        indexes = tuple(numbers(remark)) if remark.startswith("IDX:") else ()
        amount = number(remark.removeprefix("CNT:")) if remark.startswith("CNT:") else len(indexes) or 1
        if parts and (size := _SIZE.fullmatch(parts[-1])):
            amount = math.ceil(float(size[1]) * 1024 ** " KMGTP".index(size[2].upper() or " "))
            parts.pop()
        if amount:
            found.append(Gres(name.lower(), parts[0] if parts else None, amount, indexes))
    return found
