"""What `make integrations` installs: a workflow tool with berth-sdk, and none of the server."""

import os
from pathlib import Path

import pytest

ENVIRONMENTS = Path(__file__).parents[2] / "build/integrations"


def environment_of(tool, folder, variables):
    """`variables`, with the tool first on PATH and all its files in `folder`."""
    if not (ENVIRONMENTS / tool / "installed").exists():
        pytest.skip(f"{tool} is not installed; run `make integrations`")
    return variables | {
        "PATH": f"{ENVIRONMENTS / tool / 'bin'}{os.pathsep}{variables['PATH']}",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
