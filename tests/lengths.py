"""`TEST_LONG=1` adds the long forms. Without it, each behaviour is still tested, in a short form."""

import os

import pytest

LONG = bool(os.environ.get("TEST_LONG"))


def sized(short, long):
    """How many rounds, steps or items a test takes."""
    return long if LONG else short


def long_case(*values):
    """A case of `parametrize` that only the long form runs."""
    return pytest.param(*values, marks=pytest.mark.long)
