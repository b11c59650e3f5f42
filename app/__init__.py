"""Berth: resource admission and reservation for schedulers that share a cluster."""
