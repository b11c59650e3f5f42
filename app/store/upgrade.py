"""Running the migrations. Alembic is slow to import, so this module is imported only when one is due."""

import threading
from pathlib import Path

import alembic.command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from app.store import tables
from app.store.errors import UnusableDatabaseError

_HERE = Path(__file__).parent
# A wheel carries the migrations inside this package; a checkout has them at its top.
_MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"
_ALEMBIC = threading.Lock()  # Alembic keeps its context in a module


def upgrade(connection: Connection, found: str | None, target: str = tables.FORMAT) -> None:
    """Migrate from the format that was found, inside the caller's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if found is not None and found not in known:
        raise UnusableDatabaseError(
            f"The database has format {found!r}, which a newer Berth wrote; this one knows formats "
            f"up to {tables.FORMAT!r}. Upgrade Berth, or restore a backup made by this version."
        )
    with _ALEMBIC:
        alembic.command.upgrade(config, target)
