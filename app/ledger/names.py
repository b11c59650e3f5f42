"""What a node, a pool, a tenant or a bank may be called: anything that can be one step of a URL's path."""

import re

LONGEST_NAME = 253
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f/]")
_NUMBER = re.compile(r"[0-9]+")


def check_name(text: str) -> str:
    if not 0 < len(text) <= LONGEST_NAME or _NOT_IN_A_NAME.search(text):
        raise ValueError(f"a name has 1 to {LONGEST_NAME} characters, with no slash or control character")
    if text in (".", ".."):
        raise ValueError("a name cannot be . or .., which a URL would lose")
    return text


def check_user(text: str) -> str:
    """A user is in no path, and an identity provider may put a slash in one."""
    if not 0 < len(text) <= LONGEST_NAME or not text.isprintable():
        raise ValueError(f"a user's name has 1 to {LONGEST_NAME} characters, all of them printable")
    return text


def natural_key(name: str) -> str:
    """Sorts names as people do: in any letter case, and `big-4` before `big-39`."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name.casefold())
