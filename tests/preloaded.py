"""What a forked `berth` finds done. Only the process that it is forked from imports this."""

import importlib
import os
from contextlib import suppress

from app.graph import planner

for module in ("tests.forking", "app.cli.server", "app.store.postgresql", "app.store.upgrade", "kubernetes"):
    with suppress(ModuleNotFoundError):  # the last is an extra
        importlib.import_module(module)
os.environ.pop("NUMBA_DISABLE_JIT", None)
planner.warm_up()
