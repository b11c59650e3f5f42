"""Amounts as people write them, and as the ledger counts them: whole base units."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from app.errors import quoted

CPU = "cpu"
MEMORY = "memory"
GPU = "gpu"
GPU_MEMORY = "gpu_memory"
MEMBW_READ = "membw_read"
MEMBW_WRITE = "membw_write"
MEMBW = "membw"
"""Reads and writes as the one budget that they share."""

BUILT_IN = (CPU, MEMORY, GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE)
CORE = 1_000
CARD = 1_000_000
MIB = 2**20
MEGABYTE = 10**6

Amounts = dict[str, int]
"""Resource name to base units: millicores, bytes, millionths of a card, MB/s, or plain units."""
Number = int | float
Role = Literal["request", "capacity", "limit"]
"""A request rounds up. A node's capacity and a limit (a quota, a shared total) round down."""

_UNITS_IN_ONE = {
    CPU: Fraction(CORE),
    GPU: Fraction(CARD),
    MEMBW_READ: Fraction(1, MEGABYTE),
    MEMBW_WRITE: Fraction(1, MEGABYTE),
}
_LARGEST = 2**53
# These are multiplied by a node's own figures, and the product must stay inside int64.
_LARGEST_ON_A_NODE = {MEMBW_READ: 2**24, MEMBW_WRITE: 2**24, GPU_MEMORY: 2**40}

_PREFIXES = "kmgtpe"
_KUBERNETES_SUFFIXES = {"": Fraction(1), "n": Fraction(1, 10**9), "u": Fraction(1, 10**6)}
_KUBERNETES_SUFFIXES |= {"m": Fraction(1, 1000)}
_KUBERNETES_SUFFIXES |= {suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*([A-Za-z]*)(/s)?", re.ASCII)
_WITH_COMMA = re.compile(r"(\d+),(\d+)\s*([A-Za-z]*)", re.ASCII)


def parse_quantity(value: object) -> Fraction:
    """Read a JSON number or a quantity such as `500m`, `16Gi` or `16 GB`, exactly."""
    if isinstance(value, str):
        quantity = _parse_text(value.strip())
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("give a number or a quantity such as '500m' or '16Gi'")
    elif isinstance(value, int):
        quantity = Fraction(value)
    elif math.isfinite(value):
        quantity = Fraction(repr(value))  # the decimal that was written, so 0.1 is one tenth
    else:
        raise ValueError("give a finite number")
    if quantity < 0:
        raise ValueError("an amount cannot be negative")
    return quantity


def _parse_text(text: str) -> Fraction:
    if len(text) <= 64 and (match := _QUANTITY.fullmatch(text)):
        return Fraction(match[1]) * _multiplier(match[1], match[2])
    if len(text) <= 64 and (match := _WITH_COMMA.fullmatch(text)):
        whole, rest, suffix = match.groups()
        raise ValueError(f"{text!r} could mean {whole}{rest}{suffix} or {whole}.{rest}{suffix}; write one")
    raise ValueError(f"{quoted(text)} is not an amount; write a number or a quantity such as '16Gi'")


def _multiplier(number: str, suffix: str) -> Fraction:
    if suffix in _KUBERNETES_SUFFIXES:
        return _KUBERNETES_SUFFIXES[suffix]
    if suffix == "B":
        return Fraction(1)
    prefix, rest = suffix[0], suffix[1:]
    power = _PREFIXES.find(prefix.lower()) + 1
    if power and rest.lower() in ("i", "ib"):
        return Fraction(1024**power)
    if power and rest == "B" and (prefix.isupper() or prefix == "k"):
        return Fraction(1000**power)
    if power and rest.lower() in ("", "b"):
        decimal = "k" if power == 1 else prefix.upper()
        raise ValueError(
            f"'{number}{suffix}' could mean {number}{decimal} (powers of 1000) "
            f"or {number}{prefix.upper()}i (powers of 1024); write one"
        )
    raise ValueError(f"{suffix!r} is not a unit; use m, k, M, G, T or Ki, Mi, Gi, Ti")


def parse_amount(resource: str, value: object, role: Role) -> int:
    """One resource's amount in base units. Raises ValueError with what to change."""
    if len(value) <= 64 if isinstance(value, str) else isinstance(value, (int, float)):
        return _remembered_amount(resource, value, role)
    return _amount(resource, value, role)


def _amount(resource: str, value: object, role: Role) -> int:
    if resource == MEMBW:
        raise ValueError(f"give bandwidth as {MEMBW_READ} and {MEMBW_WRITE}")
    if resource.lower() in BUILT_IN and resource not in BUILT_IN:
        raise ValueError(f"write the resource's name as {resource.lower()!r}")
    quantity = parse_quantity(value)
    if resource in (MEMORY, GPU_MEMORY) and 0 < quantity < MIB:
        number = str(value).rstrip("mkKi")
        hint = f", as a bare number is bytes; did you mean '{number}Mi'?" if number[-1].isdigit() else ""
        raise ValueError(f"{quoted(value)} is under 1Mi{hint}")
    exact = quantity * _UNITS_IN_ONE.get(resource, 1)
    units = math.ceil(exact) if role == "request" else math.floor(exact)
    largest = _LARGEST if role == "limit" else _LARGEST_ON_A_NODE.get(resource, _LARGEST)
    if units > largest:
        raise ValueError(f"the largest amount of {resource} is {to_number(resource, largest)}")
    if resource == GPU and units % CARD and role == "capacity":
        raise ValueError("a node has a whole number of cards")
    if resource == GPU and units % CARD and units > CARD and role == "request":
        raise ValueError("ask for a share under 1 or for whole cards; shares never pool across cards")
    return units


_remembered_amount = lru_cache(maxsize=4096, typed=True)(_amount)


def check_request(amounts: Mapping[str, int]) -> None:
    """The rule between the amounts of one request."""
    if amounts.get(GPU) and amounts.get(GPU_MEMORY):
        raise ValueError(
            "give gpu or gpu_memory, not both: gpu_memory is the share of one card that holds it"
        )


def check_capacity(amounts: Mapping[str, int], max_gpus: int) -> None:
    """The rules between the amounts of one node."""
    if bool(amounts.get(MEMBW_READ)) != bool(amounts.get(MEMBW_WRITE)):
        raise ValueError(f"give both {MEMBW_READ} and {MEMBW_WRITE}, each 1M or more, or neither")
    if amounts.get(GPU, 0) > max_gpus * CARD:
        raise ValueError(f"a node has at most {max_gpus} GPUs")


@lru_cache(maxsize=4096, typed=True)
def to_number(resource: str, units: int) -> Number:
    """Base units in the unit that a bare number has."""
    if resource in (CPU, GPU):
        per_one = CORE if resource == CPU else CARD
        return units / per_one if units % per_one else units // per_one
    return units * MEGABYTE if resource in (MEMBW_READ, MEMBW_WRITE) else units


def to_numbers(amounts: Iterable[tuple[str, int]]) -> dict[str, Number]:
    return {resource: to_number(resource, units) for resource, units in amounts}


def to_text(resource: str, units: int) -> str:
    """An amount for a sentence: `1.5Gi`, `40G`, `0.25`."""
    number = to_number(resource, units)
    if resource in (MEMORY, GPU_MEMORY):
        scales = [(2**40, "Ti"), (2**30, "Gi"), (2**20, "Mi"), (2**10, "Ki")]
    elif resource in (MEMBW_READ, MEMBW_WRITE):
        scales = [(10**9, "G"), (10**6, "M")]
    else:
        scales = []
    return next((f"{number / size:.4g}{unit}" for size, unit in scales if number >= size), str(number))


def add_to(total: Amounts, amounts: Mapping[str, int], times: int = 1) -> None:
    for resource, units in amounts.items():
        total[resource] = total.get(resource, 0) + units * times
