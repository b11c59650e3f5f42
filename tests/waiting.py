"""Waiting for what another thread or process does, without timing it."""

import time

PATIENCE_SECONDS = 120


def eventually(look, what="it comes about", seconds=PATIENCE_SECONDS):
    """What `look` returns, once that is true. A look that is slow to come true is taken less often."""
    began = time.monotonic()
    while not (seen := look()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting until {what}"
        time.sleep(min(0.02 + waited / 10, 0.2))
    return seen
