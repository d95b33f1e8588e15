"""Bringing a database's schema and stored format up to this release's."""

from pathlib import Path

from psycopg.errors import DeadlockDetected
from sqlalchemy import Connection, Engine

import foldin.migrations
from foldin.errors import FoldinError, Unavailable
from foldin.store import log
from foldin.store.database import Lock, lock, one, run, transaction
from foldin.store.formats import FORMAT, check_format

REVISIONS = Path(foldin.migrations.__file__).parent
DEADLOCK_RETRIES = 5


def latest_revision() -> str:
    """Read off the file names, so that a start with nothing to do need not import Alembic."""
    return max(path.name[:4] for path in REVISIONS.glob("versions/[0-9]*.py"))


def stored_revision(conn: Connection) -> str:
    """Empty if the database holds nothing of foldin's."""
    # Unlike to_regclass, pg_tables is not cached, so it shows what the last holder of the lock made.
    if not one(conn, "SELECT 1 FROM pg_tables WHERE schemaname = 'foldin' AND tablename = 'alembic_version'"):
        return ""
    return one(conn, "SELECT version_num FROM foldin.alembic_version") or ""


def migrate(engine: Engine, *, create: bool = True) -> str:
    """Upgrade in one transaction and return the revision. Safe to run from many processes at once."""
    retries = DEADLOCK_RETRIES
    while True:
        try:
            with transaction(engine) as conn:
                return upgrade(conn, create=create)
        except Unavailable as error:
            # A running process may lock the tables in another order. Postgres then undoes one of the two.
            cause = getattr(error.__cause__, "orig", error.__cause__)
            if not (retries and isinstance(cause, DeadlockDetected)):
                raise
            retries -= 1


def upgrade(conn: Connection, *, create: bool = True) -> str:
    """The work of `migrate`, inside the caller's transaction."""
    lock(conn, Lock.MIGRATION, idle_seconds=60)
    stored, latest = stored_revision(conn), latest_revision()
    if not (stored or create):
        raise FoldinError("this database holds nothing of foldin's; check its URL")
    if stored > latest:
        raise FoldinError(
            f"the database's schema ({stored}) is newer than this foldin's ({latest}); upgrade foldin"
        )
    if stored < latest:
        _run_revisions(conn)
    if (found := log.stored_format(conn)) < FORMAT:
        _discard_derived_data(conn)
    else:
        check_format("the database", found)
    return latest


def _discard_derived_data(conn: Connection) -> None:
    """Drop the log and the models of an older format, and have the trainer start again from the facts."""
    run(conn, "LOCK foldin.changes")  # a writer that waits here then finds the new format, and gives up
    start = log.restart(conn)
    run(conn, "TRUNCATE foldin.generations, foldin.embeddings, foldin.snapshots, foldin.snapshot_parts")
    run(
        conn,
        """UPDATE foldin.training
           SET generation = NULL, previous = NULL, snapshot = NULL, trained = NULL, built = NULL,
               failures = '{}', building = NULL, rejection = NULL,
               learned = %(start)s, requested = served + sign(%(start)s)::int, rollback = false""",
        start=start,
    )


def _run_revisions(conn: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if (encoding := one(conn, "SELECT current_setting('server_encoding')")) != "UTF8":
        raise FoldinError(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'")
    if not one(conn, "SELECT 1 FROM pg_namespace WHERE nspname = 'foldin'"):
        run(conn, "CREATE SCHEMA foldin")  # IF NOT EXISTS would need the right to create, even if it exists
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(REVISIONS).replace("%", "%%"))
    command.upgrade(config, "head")
