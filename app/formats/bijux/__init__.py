"""Graphs of bijux-dag-core 0.4, bare or in the contract that carries their defaults."""

from app.formats.bijux.reader import read

__all__ = ["read"]
