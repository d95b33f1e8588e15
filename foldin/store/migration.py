"""Bringing a database's schema up to this release's."""

from pathlib import Path

from sqlalchemy import Connection, Engine

import foldin.migrations
from foldin.errors import FoldinError
from foldin.store.database import Lock, lock, one, run, transaction

REVISIONS = Path(foldin.migrations.__file__).parent


def latest_revision() -> str:
    """Read off the file names, so that a start with nothing to do need not import Alembic."""
    return max(path.name[:4] for path in REVISIONS.glob("versions/[0-9]*.py"))


def _stored_revision(conn: Connection) -> str:
    # Unlike to_regclass, pg_tables is not cached, so it shows what the last holder of the lock made.
    if not one(conn, "SELECT 1 FROM pg_tables WHERE schemaname = 'foldin' AND tablename = 'alembic_version'"):
        return ""
    return one(conn, "SELECT version_num FROM foldin.alembic_version") or ""


def migrate(engine: Engine, *, create: bool = True) -> str:
    """Upgrade in one transaction and return the revision. Safe to run from many processes at once."""
    latest = latest_revision()
    with transaction(engine) as conn:
        lock(conn, Lock.MIGRATION, idle_seconds=60)
        stored = _stored_revision(conn)
        if not (stored or create):
            raise FoldinError("this database holds nothing of foldin's; check its URL")
        if stored > latest:
            raise FoldinError(
                f"the database's schema ({stored}) is newer than this foldin's ({latest}); upgrade foldin"
            )
        if stored < latest:
            _upgrade(conn)
    return latest


def _upgrade(conn: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if (encoding := one(conn, "SELECT current_setting('server_encoding')")) != "UTF8":
        raise FoldinError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    if not one(conn, "SELECT 1 FROM pg_namespace WHERE nspname = 'foldin'"):
        run(conn, "CREATE SCHEMA foldin")  # IF NOT EXISTS would need the right to create, even if it exists
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(REVISIONS).replace("%", "%%"))
    command.upgrade(config, "head")
