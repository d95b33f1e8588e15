"""Stored models: what each generation froze, and one row of weights for each feature."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store import copying
from foldin.store.database import array_text, one, run, stream
from foldin.store.formats import FORMAT, check_format

ROWS_PER_CHUNK = 8_192


class Generation(NamedTuple):
    id: int
    format: int
    trained_at: datetime
    report: dict[str, Any]


def create_generation(conn: Connection, frozen: bytes, report: dict[str, Any]) -> int:
    return int(
        one(
            conn,
            """INSERT INTO foldin.generations (format, trained_at, report, frozen)
               VALUES (%(format)s, now(), %(report)s::json, %(frozen)s) RETURNING id""",
            format=FORMAT,
            report=orjson.dumps(report, default=list, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
            frozen=frozen,
        )
    )


def get_generation(conn: Connection, generation: int) -> Generation | None:
    query = "SELECT id, format, trained_at, report FROM foldin.generations WHERE id = %(id)s"
    row = run(conn, query, id=generation).fetchone()
    return Generation(*row) if row else None


def read_frozen(conn: Connection, generation: int) -> bytes:
    ((stored, frozen),) = run(
        conn, "SELECT format, frozen FROM foldin.generations WHERE id = %(id)s", id=generation
    )
    check_format("the stored model", stored)
    return bytes(frozen)


def add_rows(conn: Connection, generation: int, keys: Array, rows: Array) -> None:
    order = np.argsort(keys)  # keeps the index's writes together
    for start in range(0, len(keys), ROWS_PER_CHUNK):
        chosen = order[start : start + ROWS_PER_CHUNK]
        columns = {"generation": np.full(len(chosen), generation, np.int64), "key": keys[chosen]}
        copying.copy_rows(conn, "foldin.embeddings", columns | {"weights": rows[chosen].astype("<f4")})


def replace_rows(conn: Connection, generation: int, keys: Array, rows: Array) -> None:
    run(
        conn,
        "DELETE FROM foldin.embeddings WHERE generation = %(id)s AND key = ANY(%(keys)s::bigint[])",
        id=generation,
        keys=array_text(keys),
    )
    add_rows(conn, generation, keys, rows)


def read_rows(conn: Connection, generation: int) -> Iterator[tuple[Array, Array]]:
    """Keys and their rows, in chunks."""
    query = "SELECT key, weights FROM foldin.embeddings WHERE generation = %(id)s"
    for found in stream(conn, query, ROWS_PER_CHUNK, {"id": generation}):
        keys, weights = zip(*found, strict=True)
        yield np.array(keys, np.int64), np.frombuffer(bytearray().join(weights), "<f4").reshape(len(keys), -1)


def erase_rows(conn: Connection, keys: Sequence[int]) -> int:
    """From every generation. Returns how many there were."""
    return run(
        conn,
        """DELETE FROM foldin.embeddings
           WHERE generation = ANY(ARRAY(SELECT id FROM foldin.generations))
             AND key = ANY(%(keys)s::bigint[])""",
        keys=list(keys),
    ).rowcount


def prune_generations(conn: Connection) -> None:
    """Keep the serving generation and the one before it."""
    dropped = run(
        conn,
        """DELETE FROM foldin.generations USING foldin.training
           WHERE id IS DISTINCT FROM generation AND id IS DISTINCT FROM previous RETURNING id""",
    )
    for (generation,) in dropped.fetchall():
        run(conn, "DELETE FROM foldin.embeddings WHERE generation = %(id)s", id=generation)
