"""Snakemake finds an executor by this package's name."""

from berth.snakemake.executor import Executor, ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
