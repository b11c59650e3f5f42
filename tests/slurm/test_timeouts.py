"""The bridge, with no Slurm, against a Berth that never answers."""

import socket
from unittest.mock import MagicMock

import pytest

from berth import Client, Unavailable
from berth.cli import slurm


def test_a_hung_connection_is_given_up(monkeypatch):
    monkeypatch.setattr(slurm, "_REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(slurm, "_persist", lambda attempt: attempt())
    for name in ("shutil", "logging"):
        monkeypatch.setattr(slurm, name, MagicMock())
    for name in ("cluster.Cluster", "switch.Switch"):
        monkeypatch.setattr(f"berth.slurm.{name}", MagicMock())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with Client(url, "token") as client, pytest.raises(Unavailable, match="timed out"):
            slurm.slurm(client, watch_only=True)
