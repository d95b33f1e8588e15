"""Replacing all that foldin stores with a dump's contents.

pg_restore cannot drop tables that are newer than the dump, nor migrate before it commits. So it only
turns the dump into SQL, which runs here, in the caller's transaction.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import psycopg
from sqlalchemy import Connection

from foldin.errors import Conflict, InvalidInput
from foldin.store import migration, training
from foldin.store.database import Lock, driver, lock, one, run, table_names

BOOKKEEPING = {"alembic_version", "changes", "notes", "training"}  # these have rows before any data comes
# These would outlive the transaction, or are meant for psql.
SESSION_COMMAND = re.compile(rb"SET \w+ = .*;$|SELECT pg_catalog\.set_config\(|\\(un)?restrict ")
COPY_COMMAND = re.compile(rb"COPY .* FROM stdin;$")
END_OF_COPY = b"\\.\n"
COPY_BYTES = 2**17


def restore(conn: Connection, script: Iterator[bytes], *, force: bool) -> None:
    """Run pg_restore's `script` in place of what is stored, and migrate the result."""
    for which in (Lock.BACKUP, Lock.MIGRATION):
        lock(conn, which, idle_seconds=0)
    tables = table_names(conn)
    if not force:
        _check_empty(conn, tables)  # first without locks, so that a refusal holds up no running service
    _lock_tables(conn, tables)
    if not force:
        _check_empty(conn, tables)
    try:
        _clear_schema(conn)
        _run_script(conn, script)
    except (
        psycopg.DataError,
        psycopg.IntegrityError,
        psycopg.ProgrammingError,
        psycopg.InternalError,
    ) as error:
        cause = error.diag.message_primary
        if isinstance(error, psycopg.errors.DependentObjectsStillExist):
            cause = f"{error.diag.message_detail}; drop that first"
        raise InvalidInput(f"the restore failed, and nothing was changed: {cause}") from error
    if not migration.stored_revision(conn):
        raise InvalidInput("the file holds nothing of foldin's, so nothing was changed")
    migration.upgrade(conn)
    training.release_lease(conn, training.read_training(conn).fencing_token)


def _check_empty(conn: Connection, tables: list[str]) -> None:
    if any(one(conn, f'SELECT 1 FROM foldin."{table}" LIMIT 1') for table in set(tables) - BOOKKEEPING):
        raise Conflict("this database already holds data; pass --force to replace all of it")


def _lock_tables(conn: Connection, tables: list[str]) -> None:
    """Running processes lock the tables in other orders. If we lose the deadlock, we ask again."""
    while tables:
        with suppress(psycopg.errors.DeadlockDetected), driver(conn).transaction():
            run(conn, "LOCK " + ", ".join(f'foldin."{table}"' for table in tables))
            return


def _clear_schema(conn: Connection) -> None:
    """The schema itself stays, since this role may own it without the right to create it.

    Nothing cascades, so a view that the shop has defined on our tables is never dropped in passing.
    """
    if not one(conn, "SELECT to_regnamespace('foldin') IS NOT NULL"):
        run(conn, "CREATE SCHEMA foldin")
    for kind in ("table", "sequence", "function"):
        names = one(
            conn,
            """SELECT string_agg(identity, ', ') FROM pg_depend, pg_identify_object(classid, objid, 0)
               WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'foldin'::regnamespace
                 AND type = %(kind)s""",
            kind=kind,
        )
        if names:
            run(conn, f"DROP {kind} {names}")


def _run_script(conn: Connection, lines: Iterator[bytes]) -> None:
    statements: list[bytes] = []
    for line in lines:
        if COPY_COMMAND.match(line):
            driver(conn).execute(b"".join(statements))
            statements.clear()
            _copy_rows(conn, line, lines)
        elif not SESSION_COMMAND.match(line):
            statements.append(line)
    driver(conn).execute(b"".join(statements))


def _copy_rows(conn: Connection, command: bytes, lines: Iterator[bytes]) -> None:
    with driver(conn).cursor().copy(command) as copy:
        rows = bytearray()
        for line in lines:
            if line == END_OF_COPY:
                break
            if len(rows) > COPY_BYTES:
                copy.write(rows)
                rows = bytearray()
            rows += line
        copy.write(rows)
