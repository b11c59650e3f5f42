"""What only a terminal is shown: cut lines, and progress."""

import io
import sys

import pytest

from berth import units
from berth.cli import terminal


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _a_narrow_terminal(monkeypatch):
    for name, value in {"COLUMNS": "30", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("output", "row"), [(Screen, "漢字  " + "x" * 22 + ".."), (io.StringIO, "漢字  " + "x" * 50 + "  last")]
)
def test_lines_are_cut_on_a_terminal_and_whole_in_a_pipe(monkeypatch, output, row):
    monkeypatch.setattr(sys, "stdout", stdout := output())
    terminal.table(("A", "B", "C"), [("漢字", "x" * 50, "last")])
    assert stdout.getvalue().splitlines()[1] == row


@pytest.mark.parametrize("output", [Screen, io.StringIO])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, output):
    monkeypatch.setattr(sys, "stderr", stderr := output())
    with terminal.progress("[/b]Planning"):
        pass
    assert ("[/b]Planning" in stderr.getvalue()) == (output is Screen)


def test_durations_keep_their_two_largest_units():
    seconds = (0, 0.25, 59, 90, 3600, 3601, 7500, 90_061)
    assert " ".join(map(units.duration, seconds)) == "0s 0.25s 59s 1m30s 1h 1h 2h5m 1d1h"
