"""The files that commands keep."""

import os
from pathlib import Path


def path(name: str) -> Path:
    """Where a daemon keeps what must outlast it, unless it is told another place."""
    folder = os.getenv("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 - Path raises with no home
    return Path(folder, "berth", name)
