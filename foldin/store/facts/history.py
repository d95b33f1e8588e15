"""Stored interactions, read back and expired."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from typing import Any

import numpy as np
from sqlalchemy import Connection

from foldin.arrays.keys import ITEMS
from foldin.data.changes import PUBLIC_ID_PREFIX, DeleteItems, Expired, NewInteractions, factorize, order_keys
from foldin.schemas.records import INTERACTION_FIELDS, Record
from foldin.store import log
from foldin.store.database import one, run, stream
from foldin.store.facts.clock import POSTGRES_EPOCH, SLACK, database_time
from foldin.store.facts.documents import RECORDS_PER_READ
from foldin.store.facts.users import keys_of

PAGES_PER_READ = 4_096  # some 300,000 interactions
FEWEST_REMEMBERED = 1_000  # deleted items; see `read_for_training`
RECORD_COLUMNS = ["happened_at" if name == "timestamp" else name for name in INTERACTION_FIELDS]
IN_PAGES = "ctid >= %(first)s::tid AND ctid < %(stop)s::tid"
# Postgres packs each column of many interactions into one value, so that Python never handles a row.
PACKED = rf"""string_agg(int8send(user_key), ''),
             string_agg(textsend(item_id), '\x00'),
             string_agg(textsend(coalesce(type, '')), '\x00'),
             string_agg(float4send(counts_as), ''),
             string_agg(timestamptz_send(happened_at), ''),
             string_agg(coalesce(float8send(quantity), float8send('NaN')), ''),
             string_agg(coalesce(textsend(order_id), ''), '\x00'),
             string_agg(boolsend(coalesce(starts_with(id, '{PUBLIC_ID_PREFIX}'), false)), '') FILTER (
                 WHERE (SELECT max(id) FROM foldin.interactions
                        WHERE id >= '{PUBLIC_ID_PREFIX}' AND id < '{PUBLIC_ID_PREFIX}~') IS NOT NULL),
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


def _unpack(row: tuple[Any, ...]) -> NewInteractions:
    """The interactions in a result of PACKED."""
    users, item_ids, types, weights, times, quantities, order_ids, public, any_quantity, any_order = row
    interactions = NewInteractions(
        np.frombuffer(users, ">i8").astype(np.int64),
        *factorize(item_ids.decode().split("\0")),
        *factorize(types.decode().split("\0")),
        np.frombuffer(weights, ">f4").astype(np.float32),
        (np.frombuffer(times, ">i8") + POSTGRES_EPOCH * 10**6) / 1e6,
    )
    if any_quantity:
        interactions.quantities = np.frombuffer(quantities, ">f8").astype(np.float32)
    if any_order:
        interactions.order_keys = order_keys(*factorize(order_ids.decode().split("\0")))
    if public:  # It is packed only if the index of ids shows that the public key has sent anything.
        interactions.public = np.frombuffer(public, np.bool_).copy()
    return interactions


def _fetch(conn: Connection, statement: str, values: dict[str, Any]) -> tuple[tuple[Any, ...], int]:
    """The statement's rows as PACKED, and the database's time."""
    (row,) = run(conn, f"WITH chosen AS ({statement}) SELECT {PACKED} FROM chosen", **values)
    return row, database_time(conn)


def _interactions(row: tuple[Any, ...], now: int) -> Iterator[NewInteractions]:
    if row[0]:
        interactions = _unpack(row)
        # These arrived while the clock was wrong. As stored, they would make all the others look old.
        interactions.times[interactions.times > (now + SLACK) / 1e6] = now / 1e6
        yield interactions


def select_interactions(conn: Connection, statement: str, **values: Any) -> Iterator[NewInteractions]:
    """Run a statement that returns rows of the table of interactions, and yield them if there are any."""
    yield from _interactions(*_fetch(conn, statement, values))


def read_interactions(
    conn: Connection, condition: str = "true", **values: Any
) -> Generator[NewInteractions, None, None]:
    """Those that meet a condition, a slice of the table at a time. Postgres packs the next slice meanwhile.

    A caller that stops early must close the generator before it uses the connection again.
    """
    statement, pending = f"SELECT * FROM foldin.interactions WHERE {IN_PAGES} AND ({condition})", []
    with ThreadPoolExecutor(1) as reader:
        for pages in page_ranges(conn):
            pending.append(reader.submit(_fetch, conn, statement, pages | values))
            if len(pending) > 1:
                yield from _interactions(*pending.pop(0).result())
        for fetched in pending:
            yield from _interactions(*fetched.result())


def read_for_training(conn: Connection) -> Iterator[DeleteItems | NewInteractions]:
    """The deleted items and then the interactions, leaving out the deleted items that are longest unused.

    A deleted item still tells of its users' tastes, but a news site deletes far more items than it serves.
    So no more deleted items are remembered than there are live ones, and memory follows the latter.
    """
    query = "SELECT count(record), count(*) - count(record), bool_or(listed) FROM foldin.items"
    ((live, deleted, listed),) = run(conn, query)
    # While no item has had a record, one that was forgotten would be served again after a late click.
    room = max(live, FEWEST_REMEMBERED) if listed else deleted
    query = "SELECT id FROM foldin.items WHERE record IS NULL"
    if deleted > room:
        query = """SELECT id FROM foldin.items LEFT JOIN (
                       SELECT item_id AS id, max(happened_at) AS used_at FROM foldin.interactions GROUP BY 1
                   ) used USING (id) WHERE record IS NULL ORDER BY used_at DESC NULLS LAST, id"""
    keys = [np.zeros(0, np.int64)]
    for rows in stream(conn, query, RECORDS_PER_READ):
        ids = [id for (id,) in rows]
        yield DeleteItems(ids[:room])
        keys.append(ITEMS.keys(ids[room:]))
        room = max(room - len(ids), 0)
    forgotten = np.sort(np.concatenate(keys))
    for found in read_interactions(conn):
        if len(forgotten):
            nearest = forgotten.take(np.searchsorted(forgotten, found.item_keys), mode="clip")
            found = found.only((nearest != found.item_keys)[found.item_codes])
        yield found


def read_latest(conn: Connection, count: int) -> Generator[NewInteractions, None, None]:
    """The `count` interactions that were stored last, going by the age of their transactions."""
    age = "(age(xmin)::bigint & 4294967295)"
    query = f"SELECT {age}, ctid::text FROM foldin.interactions ORDER BY 1, interactions.ctid DESC"
    if left_out := run(conn, f"{query} OFFSET %(count)s LIMIT 1", count=count).fetchone():
        later = f"{age} < %(age)s OR {age} = %(age)s AND ctid > %(place)s::tid"
        return read_interactions(conn, later, age=left_out[0], place=left_out[1])
    return read_interactions(conn)


def _record(row: tuple[Any, ...]) -> Record:
    record = {name: value for name, value in zip(INTERACTION_FIELDS, row, strict=True) if value is not None}
    record["timestamp"] = record["timestamp"].astimezone(UTC).isoformat().replace("+00:00", "Z")
    return record


def user_history(conn: Connection, user_id: str, n: int, offset: int) -> list[Record]:
    """One page of the interactions of a user and their aliases, latest first."""
    # Each key is scanned on its own. The index gives no order across keys, so one scan for them all
    # would read the whole history for every page.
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


def expire_before(conn: Connection, before: float, pages: dict[str, str]) -> None:
    """Delete one slice's interactions that happened before this time, in epoch seconds."""
    query = f"DELETE FROM foldin.interactions WHERE {IN_PAGES} AND happened_at < to_timestamp(%(before)s)"
    if removed := run(conn, query, before=before, **pages).rowcount:
        log.append(conn, Expired(removed))
