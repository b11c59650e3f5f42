"""Argo Workflows, flattened to the tasks that run something."""

from app.formats.argo.flattening import read

__all__ = ["read"]
