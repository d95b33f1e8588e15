"""Connections and transactions. Nothing outlives a transaction, so a pooler may sit in between."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import partial
from typing import Any, cast
from uuid import uuid4

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, exc

from foldin.arrays import Array
from foldin.errors import InvalidInput, Unavailable

# These notice a vanished host within ten seconds. The URL may override them.
CONNECTION_DEFAULTS = {
    "application_name": "foldin",
    "client_encoding": "utf8",
    "connect_timeout": 2,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "keepalives_count": 5,
    "tcp_user_timeout": 10_000,  # TCP sends no keepalives while it has data that is unacknowledged
}
# A server or a role may have other defaults. They are overridden for each transaction and not for the
# session, because a pooler shares its sessions with other programs.
BEGINNING = """
    SELECT current_setting('transaction_read_only'), current_setting('synchronous_commit'),
           set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true),
           set_config('idle_in_transaction_session_timeout', '0', true),
           set_config('extra_float_digits', '1', true)"""
# Postgres tells its clients the values of these, so they are set only where they differ.
REPORTED_SETTINGS = {"DateStyle": "ISO, MDY", "TimeZone": "UTC", "standard_conforming_strings": "on"}
READ_ONLY_SECONDS = 1  # how long a connection that cannot write is kept before the primary is sought again
LOCK_CLASS = int.from_bytes(b"fold")
TRANSIENT = (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction)


class Lock(IntEnum):
    """Advisory locks, each held until its transaction ends. LOG is always taken last."""

    MIGRATION = 1
    PEOPLE = 2
    LOG = 3
    TRAINER = 4
    IMPORT = 5
    IMPORT_TOO = 6
    BACKUP = 7
    SERVED = 9


def parse_url(url: str) -> dict[str, Any]:
    """libpq's parameters. SQLAlchemy's driver suffix and Prisma's `pgbouncer` flag mean nothing here."""
    url = re.sub(r"^postgres(ql)?\+\w+:", "postgresql:", url)
    url = re.sub(r"(?<=[?&])pgbouncer=\w+(&|$)", "", url)
    try:
        return conninfo_to_dict(url)
    except psycopg.ProgrammingError as error:
        # libpq's other messages quote the URL, password and all.
        unknown = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        if unknown and "@" not in url.partition("?")[2]:
            raise InvalidInput(
                f"the database URL has the parameter {unknown[1]}, which Postgres does not know; remove it"
            ) from None
        raise InvalidInput(
            "the database URL is not valid; it should read postgresql://USER:PASSWORD@HOST:5432/DATABASE"
        ) from None


def _connect_to_primary(options: dict[str, Any]) -> psycopg.Connection[Any]:
    """Prefer a host that can write. If the URL leads to none, a standby will do for reading."""
    first = psycopg.connect(**options, prepare_threshold=None)
    read_only = "on" in map(first.info.parameter_status, ("in_hot_standby", "default_transaction_read_only"))
    if read_only and "target_session_attrs" not in options:
        with suppress(psycopg.OperationalError):
            primary = psycopg.connect(**options, prepare_threshold=None, target_session_attrs="read-write")
            first.close()
            return primary
    return first


def connect(url: str, connections: int = 8) -> Engine:
    """An engine for a libpq URL. It connects when first used."""
    return create_engine(
        "postgresql+psycopg://",
        creator=partial(_connect_to_primary, CONNECTION_DEFAULTS | parse_url(url)),
        isolation_level="READ COMMITTED",  # the log's numbering relies on it, whatever the server's default
        pool_size=connections,
        pool_timeout=5,
        hide_parameters=True,
    )


def _override_settings(session: psycopg.Connection[Any]) -> bool:
    """Returns whether the transaction is read-only."""
    statement, reported = BEGINNING, session.info.parameter_status
    for name, value in REPORTED_SETTINGS.items():
        if reported(name) != value:
            statement += f", set_config('{name}', '{value}', true)"
    if session.info.server_version >= 170_000:
        statement += ", set_config('transaction_timeout', '0', true)"
    ((read_only, synchronous_commit, *_),) = session.execute(statement)
    if synchronous_commit == "off":
        session.execute("SET LOCAL synchronous_commit = on")
    return bool(read_only == "on")


def _begin(conn: Connection, options: Mapping[str, Any], may_reconnect: bool = True) -> None:
    """Start a transaction. Its first statement doubles as the ping, so the settings cost no round trip."""
    conn.execution_options(**options).begin()
    try:
        if not (_override_settings(driver(conn)) and may_reconnect):
            return
        if time.monotonic() < conn.info.setdefault("read_only_since", time.monotonic()) + READ_ONLY_SECONDS:
            return
    except psycopg.Error:
        if not (may_reconnect and driver(conn).broken):
            raise
    conn.invalidate()
    conn.rollback()
    conn.engine.dispose()  # the other idle connections lead to the same server
    _begin(conn, options, may_reconnect=False)


@contextmanager
def _connection(engine: Engine, **options: Any) -> Iterator[Connection]:
    try:
        with engine.connect() as conn:
            _begin(conn, options)
            yield conn
            conn.commit()
    except (exc.DBAPIError, exc.TimeoutError, psycopg.Error) as error:
        cause = getattr(error, "orig", error)
        lost = getattr(error, "connection_invalidated", False)
        if lost or isinstance(cause, (*TRANSIENT, exc.TimeoutError)):
            reason = str(cause).partition("\n")[0]
            raise Unavailable(f"the database is not available: {reason}") from error
        raise


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    """Commits when the block ends. A database that is down, full or read-only raises Unavailable."""
    with _connection(engine) as conn:
        yield conn


@contextmanager
def consistent_view(engine: Engine) -> Iterator[Connection]:
    """A transaction whose reads all see the same moment."""
    with _connection(engine, isolation_level="REPEATABLE READ") as conn:
        yield conn


def driver(conn: Connection) -> psycopg.Connection[Any]:
    """The psycopg connection inside the same transaction, for COPY and binary results."""
    return cast(psycopg.Connection[Any], conn.connection.driver_connection)


def run(conn: Connection, statement: str, /, **values: Any) -> psycopg.Cursor[Any]:
    """Run SQL with `%(name)s` parameters. Results come in binary, so bytea is not sent as hex."""
    return driver(conn).execute(statement, values or None, binary=True)


def array_text(numbers: Array) -> str:
    """The text of a Postgres array. This is several times faster than psycopg's adapter for lists."""
    return "{" + orjson.dumps(numbers.tolist()).decode()[1:-1] + "}"


def one(conn: Connection, statement: str, /, **values: Any) -> Any:
    """The first value of the first row, or None."""
    row = run(conn, statement, **values).fetchone()
    return row and row[0]


def stream(
    conn: Connection, statement: str, rows: int, values: Mapping[str, Any] | None = None
) -> Iterator[list[Any]]:
    """The result in lists of `rows`, without holding more than one list in memory."""
    # If psycopg's named cursor were abandoned, it would be closed in the connection's next transaction.
    name = f"stream_{uuid4().hex}"
    run(conn, f"DECLARE {name} NO SCROLL CURSOR FOR {statement}", **values or {})
    while batch := run(conn, f"FETCH {rows} FROM {name}").fetchall():
        yield batch
    run(conn, f"CLOSE {name}")


def table_names(conn: Connection) -> list[str]:
    """foldin's tables, partitions included."""
    return [name for (name,) in run(conn, "SELECT tablename FROM pg_tables WHERE schemaname = 'foldin'")]


def lock(conn: Connection, which: Lock, *, shared: bool = False, idle_seconds: int = 5) -> None:
    """Wait for the lock. A holder that goes silent for `idle_seconds` is ended, so it blocks nobody for long.

    Postgres does that itself between statements. Its timeout is off while a statement or a result is on
    its way, so a holder that froze just then is ended by whoever waits for it. With 0, none is ended.
    """
    function = f"advisory_xact_lock{'_shared' if shared else ''}({LOCK_CLASS}, {which.value})"
    timeout = f"set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true)"
    if not idle_seconds:
        run(conn, f"SELECT pg_{function}, {timeout}")
    elif not one(conn, f"SELECT pg_try_{function}, {timeout}"):
        run(
            conn,
            f"""DO $$ BEGIN LOOP BEGIN
                    SET LOCAL lock_timeout = '1s';
                    PERFORM pg_{function};
                    SET LOCAL lock_timeout = 0;
                    RETURN;
                EXCEPTION WHEN lock_not_available THEN
                    PERFORM pg_stat_clear_snapshot();
                    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
                    WHERE pid IN ({lock_holders(which)}) AND usename = session_user
                      AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
                      AND state_change < clock_timestamp() - interval '{idle_seconds} s';
                END; END LOOP; END $$""",
        )


def lock_holders(which: Lock) -> str:
    """A query for the `pid` of each backend that holds this database's lock."""
    return f"""SELECT pid FROM pg_locks
               WHERE locktype = 'advisory' AND classid = {LOCK_CLASS} AND objid = {which.value} AND granted
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
