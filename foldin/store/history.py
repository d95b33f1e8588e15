"""Stored interactions, read back and expired."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

import numpy as np
from sqlalchemy import Connection

from foldin.data.changes import Expired, NewInteractions, factorised
from foldin.schemas.records import Record
from foldin.store import log
from foldin.store.database import one, run
from foldin.store.users import keys_of

PAGES_PER_READ = 4_096  # some 300,000 interactions
POSTGRES_EPOCH = 946_684_800  # binary timestamps count microseconds from the year 2000
RECORD_COLUMNS = ("user_id", "item_id", "type", "weight", "rating", "happened_at", "id")
RECORD_FIELDS = tuple("timestamp" if column == "happened_at" else column for column in RECORD_COLUMNS)
IN_PAGES = "ctid >= %(first)s::tid AND ctid < %(stop)s::tid"


def count_pages(conn: Connection) -> int:
    query = "SELECT pg_relation_size('foldin.interactions') / current_setting('block_size')::int"
    return int(one(conn, query))


def page_ranges(conn: Connection) -> list[dict[str, str]]:
    """The table in slices for IN_PAGES, which Postgres 14 and later read without an index."""
    pages = count_pages(conn)
    return [
        {"first": f"({at},0)", "stop": f"({at + PAGES_PER_READ},0)"} for at in range(0, pages, PAGES_PER_READ)
    ]


def read_interactions(conn: Connection) -> Iterator[NewInteractions]:
    """All of them. Postgres packs each column of a slice into one value, so Python never sees a row."""
    for pages in page_ranges(conn):
        ((users, item_ids, types, weights, times),) = run(
            conn,
            rf"""SELECT string_agg(int8send(user_key), ''),
                        string_agg(textsend(item_id), '\x00'),
                        string_agg(textsend(coalesce(type, '')), '\x00'),
                        string_agg(float4send(counts_as), ''),
                        string_agg(timestamptz_send(happened_at), '')
                 FROM foldin.interactions WHERE {IN_PAGES}""",
            **pages,
        )
        if users:
            yield NewInteractions(
                np.frombuffer(users, ">i8").astype(np.int64),
                *factorised(item_ids.decode().split("\0")),
                *factorised(types.decode().split("\0")),
                np.frombuffer(weights, ">f4").astype(np.float32),
                (np.frombuffer(times, ">i8") + POSTGRES_EPOCH * 10**6) / 1e6,
            )


def _record(row: tuple[Any, ...]) -> Record:
    record = {name: value for name, value in zip(RECORD_FIELDS, row, strict=True) if value is not None}
    record["timestamp"] = record["timestamp"].astimezone(UTC).isoformat().replace("+00:00", "Z")
    return record


def user_history(conn: Connection, user_id: str, n: int, offset: int) -> list[Record]:
    """One page of the interactions of a user and their aliases, latest first."""
    # One scan a key: the index gives no order for several at once, so a page would read the whole history.
    rows = run(
        conn,
        f"""SELECT {", ".join(RECORD_COLUMNS)} FROM unnest(%(keys)s::bigint[]) key, LATERAL (
                SELECT *, ctid AS place FROM foldin.interactions WHERE user_key = key
                ORDER BY happened_at DESC, ctid DESC LIMIT %(depth)s) latest
            ORDER BY happened_at DESC, place DESC LIMIT %(n)s OFFSET %(offset)s""",
        keys=keys_of(conn, user_id),
        depth=offset + n,
        n=n,
        offset=offset,
    )
    return [_record(row) for row in rows]


def expire(conn: Connection, days: float, pages: dict[str, str]) -> None:
    """Delete one slice's interactions that are older than `days`."""
    removed = run(
        conn,
        f"""DELETE FROM foldin.interactions
            WHERE {IN_PAGES} AND happened_at < now() - make_interval(secs => %(seconds)s)""",
        seconds=days * 86_400,
        **pages,
    ).rowcount
    if removed:
        log.append(conn, Expired(removed))
