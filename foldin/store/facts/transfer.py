"""What imports and exports read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.data.changes import ORDERS
from foldin.schemas.records import FIRST_SECOND, LAST_SECOND, Record
from foldin.store.database import array_text, one, run, stream
from foldin.store.facts.clock import NO_TIME, microseconds
from foldin.store.facts.documents import KEY_END, parse_records
from foldin.store.facts.history import IN_PAGES, RECORD_COLUMNS, page_ranges
from foldin.store.facts.items import scan_range
from foldin.store.facts.users import keys_of

ROWS_PER_READ = 50_000
INTERACTION = ", ".join(microseconds(name) if name == "happened_at" else name for name in RECORD_COLUMNS)
POSTED = "FROM foldin.interactions WHERE order_id IS NOT NULL AND import_number IS NULL"  # It has an index.


def has_ids(conn: Connection) -> bool:
    return one(conn, "SELECT max(id) FROM foldin.interactions") is not None


def has_interactions(conn: Connection) -> bool:
    return one(conn, "SELECT max(user_key) FROM foldin.interactions") is not None


def has_records(conn: Connection, table: str) -> bool:
    return bool(one(conn, f"SELECT EXISTS (SELECT FROM foldin.{table})"))


def read_spans(conn: Connection, user_keys: Array, first: Array, last: Array) -> Iterator[list[Any]]:
    """Yield the interactions that each user may have sent from `first` to `last`.

    Each ends with its time as sent, if that is not the stored one, and the number of its import.
    """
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
    as_sent = f"CASE WHEN sent_at IS DISTINCT FROM happened_at THEN {microseconds('sent_at')} END"
    select = f"""SELECT {INTERACTION}, {as_sent}, import_number
                 FROM foldin.interactions WHERE user_key = key"""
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


def has_posted_orders(conn: Connection) -> bool:
    return one(conn, f"SELECT max(order_id) {POSTED}") is not None


def posted_lines(conn: Connection, order_ids: list[str], columns: Sequence[str]) -> list[Any]:
    """Return the lines of these orders that were sent over HTTP."""
    # OFFSET keeps this to one index probe for each order, whatever the planner believes of the table.
    query = f"""SELECT stored.* FROM json_array_elements_text(%(orders)s::json) sent,
                LATERAL (SELECT {", ".join(columns)} {POSTED} AND order_id = sent OFFSET 0) stored"""
    return run(conn, query, orders=orjson.dumps(order_ids).decode()).fetchall()


def order_lines(conn: Connection, order_ids: list[str], user_ids: list[str]) -> list[Any]:
    """Return the lines of these orders that were sent over HTTP, or belong to guests or to these users.

    Imported lines have no index by order, so those of other people are not found. Merged ids are one person.
    """
    keys = [key for user_id in user_ids for key in keys_of(conn, user_id)]
    imported = run(
        conn,
        f"""SELECT {INTERACTION} FROM foldin.interactions
            WHERE user_key = ANY(%(keys)s::bigint[]) AND order_id = ANY(%(orders)s)
              AND import_number IS NOT NULL""",
        orders=order_ids,
        keys=array_text(np.concatenate((np.array(keys, np.int64), ORDERS.keys(order_ids)))),
    )
    return [*imported, *posted_lines(conn, order_ids, [INTERACTION])]


def read_interaction_rows(conn: Connection) -> Iterator[list[Any]]:
    """All of them, in the order they were stored."""
    for pages in page_ranges(conn):
        yield from stream(
            conn, f"SELECT {INTERACTION} FROM foldin.interactions WHERE {IN_PAGES}", ROWS_PER_READ, pages
        )


def stored_float_id(conn: Connection, field: str, ids: list[str]) -> str | None:
    """Return a stored value of an interaction's `field` that ends in .0, if it is one of `ids` or most do."""
    by_key = "= ANY(%(keys)s::bigint[])"
    look_ups = {
        "user_id": [
            f"SELECT user_id FROM foldin.interactions WHERE user_key {by_key}",
            f"SELECT record ->> 'id' FROM foldin.users WHERE key {by_key}",
        ],
        "item_id": ["SELECT id FROM foldin.items WHERE id = ANY(%(ids)s) AND record IS NOT NULL"],
        "id": ["SELECT id FROM foldin.interactions WHERE id = ANY(%(ids)s)"],
        "order_id": ["SELECT order_id FROM foldin.interactions WHERE order_id = ANY(%(ids)s)"],
    }
    # Not every field has an index, and a file may hold only new ids, so some stored rows are read as well.
    sampled = rf"""SELECT min(id) FILTER (WHERE is_float) FROM (
                       SELECT {field} AS id, {field} ~ '^[0-9]+\.0+$' AS is_float
                       FROM foldin.interactions LIMIT 1000
                   ) sample HAVING avg(is_float::int) > 0.5 OR bool_or(id = ANY(%(ids)s))"""
    keys = array_text(USERS.keys(ids))
    found = (
        one(conn, f"{query} LIMIT 1", ids=ids, keys=keys) for query in [*look_ups.get(field, []), sampled]
    )
    return next(filter(None, found), None)


def sample_records(conn: Connection, table: str, ids: list[str], others: int) -> list[Record]:
    """Return the items or users that have these ids, and up to twice so many `others`."""
    wanted = "id = ANY(%(ids)s)" if table == "items" else "key = ANY(%(keys)s::bigint[])"
    select = f"SELECT record::text FROM foldin.{table} WHERE record IS NOT NULL"
    # Imported items lie in id order, so the first rows may all be of one kind. These are spread evenly.
    pages = f"pg_relation_size('foldin.{table}') / current_setting('block_size')::int"
    spread = (
        f"SELECT ('(' || {pages} * k / %(others)s || ',1)')::tid FROM generate_series(0, %(others)s::int) k"
    )
    query = f"""{select} AND {wanted} UNION ALL ({select} LIMIT %(others)s)
                UNION ALL {select} AND ctid = ANY(ARRAY({spread}))"""
    return parse_records(run(conn, query, ids=ids, keys=array_text(USERS.keys(ids)), others=others))


def large_records(conn: Connection, table: str, ids: list[str], size: int, keys: int) -> dict[str, str]:
    """Return the text of those of these items or users that may have over so many bytes or keys."""
    length = "octet_length(record::text)"
    # A key with its value takes at least five bytes, so the keys of a short record need no counting.
    is_large = f"""{length} > {size} OR {length} > {5 * keys}
                   AND {length} - octet_length(replace(record::text, '{KEY_END}', ':')) > {keys}"""
    if table == "items":
        if (flags := scan_range(conn, ids, is_large)) is not None and (True,) not in flags:
            return {}
        sent, wanted = "json_array_elements_text(%(sent)s::json)", "id = sent"
    else:
        sent = "unnest(%(sent)s::bigint[])"
        wanted = "key = coalesce((SELECT into_key FROM foldin.aliases WHERE key = sent), sent)"
    # LIMIT forces one index probe for each id, whatever the planner believes of the table.
    rows = run(
        conn,
        f"""SELECT place, record::text FROM {sent} WITH ORDINALITY batch (sent, place),
                LATERAL (SELECT record FROM foldin.{table} WHERE {wanted} LIMIT 1) stored
            WHERE {is_large}""",
        sent=orjson.dumps(ids).decode() if table == "items" else array_text(USERS.keys(ids)),
    )
    return {ids[place - 1]: text for place, text in rows}


def count_undeleted(conn: Connection, ids: Sequence[str]) -> int:
    """Return how many of these distinct ids are not marked as deleted items."""
    query = "SELECT count(*) FROM foldin.items WHERE id = ANY(%(ids)s) AND record IS NULL"
    return len(ids) - int(one(conn, query, ids=list(ids)))


def owners(conn: Connection, ids: list[str]) -> dict[str, str]:
    """Return the user of each of `ids` that has been merged into one."""
    query = "SELECT id, into_id FROM foldin.aliases WHERE key = ANY(%(keys)s::bigint[])"
    return dict(run(conn, query, keys=array_text(USERS.keys(ids))).fetchall())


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
