"""Connections and transactions. Nothing outlives a transaction, so a pooler may sit in between."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, cast
from uuid import uuid4

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, Engine, create_engine, exc

from foldin.arrays import Array
from foldin.errors import InvalidInput, Unavailable

# Notice a host that has vanished within seconds. The URL may say otherwise.
CONNECTION_DEFAULTS = {
    "application_name": "foldin",
    "client_encoding": "utf8",
    "connect_timeout": 2,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "keepalives_count": 5,
}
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


def connect(url: str, connections: int = 8) -> Engine:
    """An engine for a libpq URL. It connects when first used."""
    try:
        options = CONNECTION_DEFAULTS | conninfo_to_dict(url.replace("postgresql+psycopg:", "postgresql:", 1))
    except psycopg.ProgrammingError:
        # libpq's own message quotes the URL, password and all.
        raise InvalidInput(
            "the database URL is not valid; it should read postgresql://USER:PASSWORD@HOST:5432/DATABASE"
        ) from None
    return create_engine(
        "postgresql+psycopg://",
        connect_args={**options, "prepare_threshold": None},
        isolation_level="READ COMMITTED",  # the log's numbering relies on it, whatever the server's default
        pool_size=connections,
        pool_timeout=5,
        pool_pre_ping=True,
        hide_parameters=True,
    )


@contextmanager
def _connection(engine: Engine, **options: Any) -> Iterator[Connection]:
    try:
        with engine.connect().execution_options(**options) as conn, conn.begin():
            yield conn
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
    """Run SQL with `%(name)s` places. Results come in binary, which spares bytea its hex form."""
    return driver(conn).execute(statement, values or None, binary=True)


def array_text(numbers: Array) -> str:
    """A Postgres array, several times faster than psycopg adapts a list."""
    return "{" + orjson.dumps(numbers.tolist()).decode()[1:-1] + "}"


def one(conn: Connection, statement: str, /, **values: Any) -> Any:
    """The first value of the first row, or None."""
    row = run(conn, statement, **values).fetchone()
    return row and row[0]


def stream(
    conn: Connection, statement: str, rows: int, values: Mapping[str, Any] | None = None
) -> Iterator[list[Any]]:
    """The result in lists of `rows`, without holding more than one list in memory."""
    # Not psycopg's named cursor: abandoned, it would be closed late, in the connection's next transaction.
    name = f"stream_{uuid4().hex}"
    run(conn, f"DECLARE {name} NO SCROLL CURSOR FOR {statement}", **values or {})
    while batch := run(conn, f"FETCH {rows} FROM {name}").fetchall():
        yield batch
    run(conn, f"CLOSE {name}")


def lock(conn: Connection, which: Lock, *, shared: bool = False, idle_seconds: int = 5) -> None:
    """Wait for the lock. Postgres ends a holder that then goes silent, so a frozen one blocks nobody."""
    run(
        conn,
        f"""SELECT set_config('idle_in_transaction_session_timeout', '{idle_seconds}s', true),
                   pg_advisory_xact_lock{"_shared" if shared else ""}({LOCK_CLASS}, {which.value})""",
    )
