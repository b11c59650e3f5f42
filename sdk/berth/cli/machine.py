"""What this machine has, as a node declares it."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from berth.cli import terminal
from berth.cli.options import stated
from berth.replies import Document

_MACHINE_ID = Path("/etc/machine-id")
_CARD_QUERY = ("--query-gpu=name,memory.total", "--format=csv,noheader,nounits")
_NVIDIA_SMI_SECONDS = 30


def inspect() -> Document:
    import psutil

    # The cores that this process may use, where the system can tell.
    cores = len(psutil.Process().cpu_affinity()) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    capacity: Document = {"cpu": cores, "memory": psutil.virtual_memory().total}
    labels = {}
    if cards := _cards():
        capacity["gpu"] = len(cards)
        labels["model"] = ",".join(sorted({model for model, _ in cards}))
        # A node has one card size, and only the smallest is true of every card. Some report "[N/A]".
        if all(mebibytes.isdecimal() for _, mebibytes in cards):
            capacity["gpu_memory"] = f"{min(int(mebibytes) for _, mebibytes in cards)}Mi"
    return stated(capacity=capacity, labels=labels, address=socket.gethostname(), machine_id=_machine_id())


def _cards() -> list[tuple[str, str]]:
    """Each card's model, and its memory in MiB."""
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    try:
        listing = subprocess.check_output(
            [program, *_CARD_QUERY], text=True, errors="replace", timeout=_NVIDIA_SMI_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        terminal.note(f"nvidia-smi failed, so no GPUs are registered: {error}")
        return []
    rows = (line.rpartition(",") for line in listing.splitlines())
    return [(model.strip(), memory.strip()) for model, comma, memory in rows if comma]


def _machine_id() -> str | None:
    with suppress(OSError):
        return _MACHINE_ID.read_text().strip() or None
    return None
