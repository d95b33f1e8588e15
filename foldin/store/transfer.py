"""What imports and exports read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.schemas.records import FIRST_SECOND, LAST_SECOND, Record
from foldin.store.database import array_text, one, run, stream
from foldin.store.documents import canonical
from foldin.store.history import IN_PAGES, page_ranges
from foldin.store.interactions import NO_TIME, microseconds

ROWS_PER_READ = 50_000
INTERACTION = f"user_id, item_id, type, weight, rating, {microseconds('happened_at')}, id"


def has_ids(conn: Connection) -> bool:
    return one(conn, "SELECT max(id) FROM foldin.interactions") is not None


def read_spans(conn: Connection, user_keys: Array, first: Array, last: Array) -> Iterator[list[Any]]:
    """The interactions that each user may have sent from `first` to `last`, each with its time as sent."""
    if not len(user_keys):
        return
    # A first import finds nothing past the users that it has written, which spares it a probe for each.
    query = "SELECT max(user_key) FROM foldin.interactions WHERE user_key BETWEEN %(low)s AND %(high)s"
    highest = one(conn, query, low=int(user_keys.min()), high=int(user_keys.max()))
    if highest is None:
        return
    known, timeless = user_keys <= highest, first == NO_TIME
    spans = {
        "keys": user_keys,
        "first": np.where(timeless, FIRST_SECOND, first / 1e6) - 1,
        "last": np.where(timeless, LAST_SECOND, last / 1e6) + 1,
    }
    # One that was sent with a time in the future is stored under its arrival, and has an index of its own.
    # OFFSET keeps these to one index scan a user, whatever the planner believes of the table.
    select = f"SELECT {INTERACTION}, {microseconds('sent_at')} FROM foldin.interactions WHERE user_key = key"
    yield from stream(
        conn,
        f"""SELECT stored.*
            FROM unnest(%(keys)s::bigint[], %(first)s::float[], %(last)s::float[]) span (key, first, last),
            LATERAL (
                {select} AND happened_at BETWEEN to_timestamp(first) AND to_timestamp(last)
                UNION ALL
                {select} AND sent_at > happened_at AND happened_at < to_timestamp(first)
                OFFSET 0) stored""",
        ROWS_PER_READ,
        {name: array_text(values[known]) for name, values in spans.items()},
    )


def read_interaction_rows(conn: Connection) -> Iterator[list[Any]]:
    """All of them, in the order they were stored."""
    for pages in page_ranges(conn):
        yield from stream(
            conn, f"SELECT {INTERACTION} FROM foldin.interactions WHERE {IN_PAGES}", ROWS_PER_READ, pages
        )


def count_changed(conn: Connection, table: str, records: Sequence[Record]) -> int:
    """How many of these distinct items or users differ from what is stored."""
    keys = [record["id"] for record in records]
    column = "id = name" if table == "items" else "key = name::bigint"
    return int(
        one(
            conn,
            f"""SELECT count(*) FROM ROWS FROM (json_array_elements_text(%(keys)s::json),
                    json_array_elements(%(batch)s::json)) sent (name, body)
                WHERE body::text IS DISTINCT FROM (SELECT record::text FROM foldin.{table} WHERE {column})""",
            keys=orjson.dumps(keys if table == "items" else USERS.keys(keys).tolist()).decode(),
            batch=canonical(records),
        )
    )


def count_users(conn: Connection) -> int:
    return int(one(conn, "SELECT count(*) FROM foldin.users"))


def vector_lengths(conn: Connection) -> list[int]:
    """The length of the stored items' vectors, if any has one."""
    length = one(conn, "SELECT min(vector_length) FROM foldin.items")
    return [] if length is None else [length]


def unknown_items(conn: Connection, ids: list[str]) -> list[str]:
    query = "SELECT id FROM foldin.items WHERE id = ANY(%(ids)s)"
    known = {id for (id,) in run(conn, query, ids=ids)}
    return [id for id in ids if id not in known]
