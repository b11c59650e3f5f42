"""The secret by which Berth knows a node's agent from all others that have its token."""

import os
import secrets
from pathlib import Path
from urllib.parse import quote

from berth.cli import state_files
from berth.cli.exits import bad_input


def load(node: str, file: Path | None) -> str:
    """The key in the file, which is made on first use."""
    file = file or state_files.path(f"agent-{quote(node, safe='')}.key")
    try:
        if not (file.exists() and file.read_text().strip()):
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.touch(0o600)
            with file.open("w") as opened:
                print(secrets.token_urlsafe(32), file=opened, flush=True)
                os.fsync(opened.fileno())
        return quote(file.read_text().strip())
    except (OSError, UnicodeError) as error:
        raise bad_input(f"The agent cannot keep its key in {file} ({error}); give --key-file.") from None
