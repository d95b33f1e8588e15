"""The record of what placements served. It has one partition a day, so that expiry leaves no dead rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import psycopg
from sqlalchemy import Connection

from foldin.arrays import Array, spans
from foldin.store.database import array_text, driver, one, run, stream
from foldin.store.placements.turns import take_turn

# A replica drops answers that it could not store in this time. That bounds the partitions that followers
# search, and how long an erasure has to be remembered.
LONGEST_DELAY = timedelta(days=1)
NEVER = datetime(2000, 1, 1, tzinfo=UTC)  # also the moment from which Postgres counts
PARTITION_NAME = "served_%Y%m%d"
ROWS_PER_READ = 50_000
# The columns of an export, each with its NumPy type unless it is text.
EXPORTED = {
    "ranking_id": None,
    "timestamp": "datetime64[us]",
    "placement": None,
    "version": "int64",
    "variant": None,
    "user_id": None,
    "rank": "int64",
    "item_id": None,
}


class Answer(NamedTuple):
    served_at: float  # epoch seconds
    user_key: int | None
    version: int
    page_offset: int
    id: str
    placement: str
    variant: str
    user_id: str | None
    item_ids: str  # JSON
    item_keys: bytes


# Binary COPY names no types, so a time can be sent as its count of microseconds, and JSON as text.
COPIED_AS = ["int8", "int8", "int8", "int4", "int2", "text", "text", "text", "text", "text", "bytea"]


class Shown(NamedTuple):
    """Some of one placement's answers as columns, oldest first."""

    times: Array  # epoch seconds
    user_keys: Array  # 0 for an answer to nobody
    offsets: Array
    bounds: Array  # answer k showed item_keys[bounds[k]:bounds[k + 1]]
    item_keys: Array

    def pieces(self, size: int) -> Iterator["Shown"]:
        for start in range(0, len(self.times), size):
            span, bounds = slice(start, start + size), self.bounds[start : start + size + 1]
            keys = self.item_keys[bounds[0] : bounds[-1]]
            yield Shown(self.times[span], self.user_keys[span], self.offsets[span], bounds - bounds[0], keys)


def _partitions(conn: Connection) -> dict[date, str]:
    rows = run(
        conn,
        """SELECT relname::text FROM pg_inherits JOIN pg_class ON oid = inhrelid
           WHERE inhparent = 'foldin.served'::regclass""",
    )
    return {datetime.strptime(name, PARTITION_NAME).date(): name for (name,) in rows}


def add_partition(conn: Connection, day: date) -> None:
    """Attaching a table, unlike creating it as a partition, does not wait for running reports."""
    name = day.strftime(PARTITION_NAME)
    if one(conn, "SELECT 1 FROM pg_tables WHERE schemaname = 'foldin' AND tablename = %(name)s", name=name):
        return
    span = f"FROM ('{day} 00:00Z') TO ('{day + timedelta(days=1)} 00:00Z')"
    run(conn, f"CREATE TABLE foldin.{name} (LIKE foldin.served)")
    run(conn, f"ALTER TABLE foldin.{name} REPLICA IDENTITY FULL")
    run(conn, f"ALTER TABLE foldin.served ATTACH PARTITION foldin.{name} FOR VALUES {span}")


def record_answers(conn: Connection, answers: Sequence[Answer], stored_at: datetime) -> None:
    """The caller has taken its turn, which gave it `stored_at`."""
    if not answers:
        return
    for day in {answer.served_at // 86_400 for answer in answers}:
        add_partition(conn, datetime.fromtimestamp(day * 86_400, UTC).date())
    stamp, origin = (stored_at - NEVER) // timedelta(microseconds=1), NEVER.timestamp()
    statement = f"COPY foldin.served (stored_at, {', '.join(Answer._fields)}) FROM STDIN (FORMAT binary)"
    with driver(conn).cursor().copy(statement) as copy:
        copy.set_types(COPIED_AS)
        for answer in answers:
            copy.write_row((stamp, int((answer[0] - origin) * 1e6)) + answer[1:])  # noqa: RUF005


def find_answers(conn: Connection, answers: Sequence[Answer], after: datetime) -> datetime | None:
    """When these answers were stored, if a write whose outcome is unknown did store them."""
    stored_at: datetime | None = one(
        conn,
        """SELECT stored_at FROM foldin.served
           WHERE placement = ANY(%(placements)s) AND stored_at > %(after)s AND id = ANY(%(ids)s) LIMIT 1""",
        placements=list({answer.placement for answer in answers}),
        ids=[answer.id for answer in answers],
        after=after,
    )
    return stored_at


def _read_shown(conn: Connection, answers: str, **values: Any) -> dict[str, Shown]:
    """`answers` is a query of `served`. Postgres packs its rows, so that Python handles none of them."""
    rows = run(
        conn,
        f"""SELECT placement, string_agg(item_keys, ''), string_agg(
                timestamptz_send(served_at) || int8send(coalesce(user_key, 0))
                || int2send(page_offset) || int4send(length(item_keys) / 8), '')
            FROM ({answers}) answers GROUP BY placement""",
        **values,
    )
    shown = {}
    for placement, keys, packed in rows:
        columns = np.frombuffer(packed, [("at", ">i8"), ("user", ">i8"), ("offset", ">i2"), ("count", ">i4")])
        order = np.argsort(columns["at"], kind="stable")
        stops, answered = np.cumsum(columns["count"])[order], columns[order]
        shown[placement] = Shown(
            answered["at"] / 1e6 + NEVER.timestamp(),
            answered["user"].astype(np.int64),
            answered["offset"].astype(np.int64),
            np.concatenate(([0], np.cumsum(answered["count"]))),
            np.frombuffer(keys, "<i8")[spans(stops - answered["count"], stops)],
        )
    return shown


def read_shown(
    conn: Connection, cursors: Mapping[str, datetime], before: datetime, limit: int, width: int
) -> dict[str, Shown]:
    """For each placement, the latest `limit` answers that were stored between its cursor and `before`.

    Only the first `width` items of each are read.
    """
    return _read_shown(
        conn,
        """SELECT placement, served_at, user_key, page_offset, substr(item_keys, 1, %(bytes)s) AS item_keys
           FROM unnest(%(names)s::text[], %(cursors)s::timestamptz[]) wanted (name, cursor),
           LATERAL (SELECT * FROM foldin.served
                    WHERE placement = name AND stored_at > cursor AND stored_at < %(before)s
                        AND served_at > %(earliest)s
                    ORDER BY stored_at DESC LIMIT %(limit)s) latest""",
        names=list(cursors),
        cursors=list(cursors.values()),
        before=before,
        earliest=min(cursors.values()) - LONGEST_DELAY,
        limit=limit,
        bytes=8 * width,
    )


def read_shown_to(conn: Connection, placement: str, user_keys: Array, since: datetime) -> Shown | None:
    """A placement's answers to these users, and to the visitors who were merged into them."""
    # OFFSET keeps the planner to the index of users, whatever it believes of a partition that is new.
    found = _read_shown(
        conn,
        """SELECT theirs.* FROM (
               SELECT unnest(%(keys)s::bigint[])
               UNION SELECT key FROM foldin.aliases WHERE into_key = ANY(%(keys)s::bigint[])
           ) wanted (key),
           LATERAL (SELECT * FROM foldin.served WHERE user_key = key AND served_at > %(since)s
                    OFFSET 0) theirs
           WHERE placement = %(placement)s""",
        keys=array_text(user_keys),
        placement=placement,
        since=since,
    )
    return found.get(placement)


def read_served(conn: Connection, placement: str | None = None) -> Iterator[dict[str, Any]]:
    """Batches of columns, with a row for each item served. An empty answer has one of rank 0 and no item.

    The first batch is empty, so that there is always one to give the columns.
    """
    query = """SELECT id, served_at AT TIME ZONE 'UTC', placement, version, variant, user_id,
                   coalesce(page_offset + place, 0), item_id
               FROM foldin.served LEFT JOIN LATERAL json_array_elements_text(item_ids)
                   WITH ORDINALITY item (item_id, place) ON true
               WHERE %(placement)s::text IS NULL OR placement = %(placement)s"""
    for rows in chain([[]], stream(conn, query, ROWS_PER_READ, {"placement": placement})):
        columns = {name: [row[at] for row in rows] for at, name in enumerate(EXPORTED)}
        yield {
            name: np.array(columns[name], kind) if kind else columns[name] for name, kind in EXPORTED.items()
        }


def expire(conn: Connection, before: float) -> None:
    """Forget what was served before this time, in epoch seconds."""
    cutoff, now = datetime.fromtimestamp(before, UTC), one(conn, "SELECT clock_timestamp()")
    run(conn, "DELETE FROM foldin.user_changes WHERE stored_at < %(old)s", old=now - 2 * LONGEST_DELAY)
    # A day goes once all of it is due. Only a retention of under a day is worth deleting rows for.
    if now - cutoff < timedelta(days=1):
        run(conn, "DELETE FROM foldin.served WHERE served_at < %(cutoff)s", cutoff=cutoff)
    if due := [name for day, name in _partitions(conn).items() if day < cutoff.date()]:
        # Writes would queue behind a drop that waits for a long report, so it gives up until the next call.
        with suppress(psycopg.errors.LockNotAvailable), conn.begin_nested():
            run(conn, "SET LOCAL lock_timeout = '500ms'")
            take_turn(conn)
            run(conn, f"DROP TABLE {', '.join(f'foldin.{name}' for name in due)}")
            run(conn, "SET LOCAL lock_timeout = 0")
