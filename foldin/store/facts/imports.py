"""The list of imports. Each has a number, by which its interactions can be deleted again."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from foldin.store.database import one, run


class Import(NamedTuple):
    number: int
    started_at: datetime
    kind: str
    source: str


def begin_import(conn: Connection, kind: str, source: str) -> int:
    """Record that files are about to be imported, and return the import's number."""
    query = """INSERT INTO foldin.imports (started_at, kind, source)
               VALUES (clock_timestamp(), %(kind)s, %(source)s) RETURNING number"""
    # A file's name need not be valid text.
    return int(one(conn, query, kind=kind, source=source.encode(errors="replace").decode()))


def read_imports(conn: Connection) -> list[Import]:
    """All imports, oldest first."""
    rows = run(conn, f"SELECT {', '.join(Import._fields)} FROM foldin.imports ORDER BY number")
    return [Import(*row) for row in rows]
