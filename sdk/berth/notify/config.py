"""Who is told where. Every address comes from here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from berth import times
from berth.errors import InvalidArgument
from berth.replies import Document

ADMINS = ""
"""The recipient that no user can be named."""
_SLOT = "{user}"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
"""All that may be put into an address: it can neither add a recipient nor change the host."""
_SLOT_IN_HOST = re.compile(r"[^/]*(//[^/?]*)?\{user\}")
_FIELDS = ("people", "admins", "warn_before", "budget_left")


class Address(NamedTuple):
    url: str
    line: str
    """As it is configured. Many people may share it, and so a server."""


@dataclass(frozen=True)
class Config:
    people: dict[str, list[str]]
    """Apprise URLs by user, or by a pattern with one `*`."""
    admins: list[str]
    warn_before_seconds: float
    budget_left: float

    def addresses(self, recipient: str) -> list[Address]:
        if recipient == ADMINS:
            return [Address(line, line) for line in self.admins]
        if "*" not in recipient and recipient in self.people:
            return [Address(line, line) for line in self.people[recipient]]
        for name, lines in self._matches(recipient):
            if _PLAIN_NAME.fullmatch(name):
                return [Address(line.replace(_SLOT, name), line) for line in lines]
        return []

    def skips(self, user: str) -> bool:
        """Whether a pattern would fit the user, were the name fit for an address."""
        names = [name for name, _ in self._matches(user)]
        return user not in self.people and bool(names) and not any(map(_PLAIN_NAME.fullmatch, names))

    def _matches(self, user: str) -> Iterator[tuple[str, list[str]]]:
        """For each pattern that fits, what its `*` stands for, and its lines."""
        for pattern, lines in self.people.items():
            before, star, after = pattern.partition("*")
            if star and user.startswith(before) and user[len(before) :].endswith(after):
                yield user.removeprefix(before).removesuffix(after), lines

    def samples(self) -> Iterator[tuple[str, str]]:
        """Each line's place in the file, and an address that it gives."""
        for place, lines in [("admins", self.admins), *((f"people.{k}", v) for k, v in self.people.items())]:
            yield from ((place, line.replace(_SLOT, "someone")) for line in lines)


def read(document: Document) -> Config:
    """No message repeats an address, since most hold a secret."""
    if unknown := document.keys() - set(_FIELDS):
        raise InvalidArgument(f"There is no setting {min(unknown)!r}; the settings are {', '.join(_FIELDS)}.")
    given = document.get("people") or {}
    people = {
        key: _lines(f"people.{key}", lines, is_pattern="*" in key)
        for key, lines in (given if isinstance(given, dict) else {"*": given}).items()
    }
    admins = _lines("admins", document.get("admins"), is_pattern=False)
    if not (admins or any(people.values())):
        raise InvalidArgument("Give an address under `people` or `admins`.")
    budget_left = document.get("budget_left", 0.1)
    if type(budget_left) not in (int, float) or not 0 <= budget_left < 1:
        raise InvalidArgument("budget_left: give a fraction below 1, such as 0.1.")
    try:
        return Config(people, admins, times.seconds(str(document.get("warn_before", "15m"))), budget_left)
    except ValueError as error:
        raise InvalidArgument(f"warn_before: {error}.") from None


def _lines(place: str, given: object, *, is_pattern: bool) -> list[str]:
    lines: list[Any] = given if isinstance(given, list) else [] if given is None else [given]
    if place.count("*") > 1:
        raise InvalidArgument(f"{place}: a pattern has one `*`.")
    for line in lines:
        if not isinstance(line, str):
            raise InvalidArgument(f"{place}: give an Apprise URL, or a list of them.")
        if _SLOT in line and not is_pattern:
            raise InvalidArgument(f"{place}: {_SLOT} is what a `*` matched, and there is none here.")
        if _SLOT_IN_HOST.match(line):
            raise InvalidArgument(f"{place}: put {_SLOT} after the host, as in ?to={_SLOT}@example.org.")
    return lines
