"""Stored interactions, read back and expired."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

import numpy as np
from sqlalchemy import Connection

from foldin.data.changes import Expired, NewInteractions, factorised, order_keys
from foldin.schemas.records import INTERACTION_FIELDS, Record
from foldin.store import log
from foldin.store.clock import POSTGRES_EPOCH, SLACK, database_time
from foldin.store.database import one, run
from foldin.store.users import keys_of

PAGES_PER_READ = 4_096  # some 300,000 interactions
RECORD_COLUMNS = ["happened_at" if name == "timestamp" else name for name in INTERACTION_FIELDS]
IN_PAGES = "ctid >= %(first)s::tid AND ctid < %(stop)s::tid"
# Postgres packs each column of many interactions into one value, so that Python never handles a row.
PACKED = r"""string_agg(int8send(user_key), ''),
             string_agg(textsend(item_id), '\x00'),
             string_agg(textsend(coalesce(type, '')), '\x00'),
             string_agg(float4send(counts_as), ''),
             string_agg(timestamptz_send(happened_at), ''),
             string_agg(coalesce(float8send(quantity), float8send('NaN')), ''),
             string_agg(coalesce(textsend(order_id), ''), '\x00'),
             count(quantity), count(order_id)"""


def count_pages(conn: Connection) -> int:
    query = "SELECT pg_relation_size('foldin.interactions') / current_setting('block_size')::int"
    return int(one(conn, query))


def page_ranges(conn: Connection) -> list[dict[str, str]]:
    """The table in slices for IN_PAGES, which Postgres 14 and later read without an index."""
    pages = count_pages(conn)
    return [
        {"first": f"({at},0)", "stop": f"({at + PAGES_PER_READ},0)"} for at in range(0, pages, PAGES_PER_READ)
    ]


def _unpacked(row: tuple[Any, ...]) -> NewInteractions:
    """The interactions in a result of PACKED."""
    users, item_ids, types, weights, times, quantities, order_ids, any_quantity, any_order = row
    interactions = NewInteractions(
        np.frombuffer(users, ">i8").astype(np.int64),
        *factorised(item_ids.decode().split("\0")),
        *factorised(types.decode().split("\0")),
        np.frombuffer(weights, ">f4").astype(np.float32),
        (np.frombuffer(times, ">i8") + POSTGRES_EPOCH * 10**6) / 1e6,
    )
    if any_quantity:
        interactions.quantities = np.frombuffer(quantities, ">f8").astype(np.float32)
    if any_order:
        interactions.order_keys = order_keys(*factorised(order_ids.decode().split("\0")))
    return interactions


def _read(conn: Connection, source: str, **values: Any) -> Iterator[NewInteractions]:
    (row,) = run(conn, f"SELECT {PACKED} FROM {source}", **values)
    if row[0]:
        interactions, now = _unpacked(row), database_time(conn)
        # These arrived while the clock was wrong. As stored, they would make all the others look old.
        interactions.times[interactions.times > (now + SLACK) / 1e6] = now / 1e6
        yield interactions


def read_interactions(conn: Connection) -> Iterator[NewInteractions]:
    """All stored interactions, a slice of the table at a time."""
    for pages in page_ranges(conn):
        yield from _read(conn, f"foldin.interactions WHERE {IN_PAGES}", **pages)


def read_latest(conn: Connection, count: int) -> Iterator[NewInteractions]:
    """The `count` interactions that were stored last, going by the age of their transactions."""
    latest = """(SELECT * FROM foldin.interactions
                 ORDER BY age(xmin)::bigint & 4294967295, ctid DESC LIMIT %(count)s) latest"""
    return _read(conn, latest, count=count)


def _record(row: tuple[Any, ...]) -> Record:
    record = {name: value for name, value in zip(INTERACTION_FIELDS, row, strict=True) if value is not None}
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


def expire_before(conn: Connection, before: float, pages: dict[str, str]) -> None:
    """Delete one slice's interactions that happened before this time, in epoch seconds."""
    query = f"DELETE FROM foldin.interactions WHERE {IN_PAGES} AND happened_at < to_timestamp(%(before)s)"
    if removed := run(conn, query, before=before, **pages).rowcount:
        log.append(conn, Expired(removed))
