"""New interactions, from HTTP and from files. One with an `id` is stored once."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import orjson
from psycopg.errors import UniqueViolation
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.data.changes import NewInteractions, factorised
from foldin.errors import Conflict, InvalidInput
from foldin.schemas.records import Record
from foldin.schemas.weights import Weights
from foldin.store import copying, log
from foldin.store.database import one, run
from foldin.store.history import POSTGRES_EPOCH

NO_TIME = -(2**62)
TABLE = "foldin.interactions"


class Content(NamedTuple):
    """What was sent. Times are microseconds since 1970."""

    user_id: str
    item_id: str
    type: str
    weight: float | None
    rating: float | None
    sent_at: int


@dataclass
class Batch:
    """Interactions in columns: those of the log's entry, and those that only the table keeps."""

    entry: NewInteractions
    user_ids: list[str]
    user_codes: Array
    weights: Array  # as sent: float64, NaN for none
    ratings: Array
    sent_at: Array  # int64 microseconds, or NO_TIME
    happened_at: Array
    ids: list[str]  # "" for none

    def content(self, row: int) -> Content:
        weight, rating = self.weights.item(row), self.ratings.item(row)
        return Content(
            self.user_ids[self.user_codes[row]],
            self.entry.item_ids[self.entry.item_codes[row]],
            self.entry.types[self.entry.type_codes[row]],
            None if isnan(weight) else weight,
            None if isnan(rating) else rating,
            self.sent_at.item(row),
        )


class _Clock:
    """Times of arrival in microseconds, by the database, since the clocks of two hosts differ.

    No two of one process are equal, so the later of two opinions in a batch is known.
    """

    def __init__(self) -> None:
        self._next, self._lock = 0, threading.Lock()

    def happened_at(self, conn: Connection, sent_at: Array) -> Array:
        """The times as sent, with the time of arrival for those that are missing or in the future."""
        now = one(conn, f"SELECT {microseconds('clock_timestamp()')}")
        unusable = np.flatnonzero((sent_at == NO_TIME) | (sent_at > now))
        with self._lock:
            start = max(now, self._next)
            self._next = start + len(unusable)
        times = sent_at.copy()
        times[unusable] = np.arange(start, start + len(unusable))
        # A large batch's times run ahead of the clock. A rerun import looks no later than the time as sent.
        return np.where(sent_at == NO_TIME, times, np.minimum(times, sent_at))


CLOCK = _Clock()


def microseconds(column: str) -> str:
    """SQL for a timestamp column as a Batch has it."""
    return f"coalesce((extract(epoch FROM {column}) * 1000000)::bigint, {NO_TIME})"


def _stored(conn: Connection, ids: list[str]) -> dict[str, tuple[Content, int]]:
    # LIMIT keeps this to one index probe an id, whatever the planner believes of the table.
    rows = run(
        conn,
        f"""SELECT sent, user_id, item_id, coalesce(type, ''), weight, rating,
                   {microseconds("sent_at")}, {microseconds("happened_at")}
            FROM json_array_elements_text(%(ids)s::json) sent,
                 LATERAL (SELECT * FROM foldin.interactions WHERE id = sent LIMIT 1) stored""",
        ids=orjson.dumps(ids).decode(),
    )
    return {row[0]: (Content(*row[1:7]), row[7]) for row in rows.fetchall()}


def _difference(sent: Content, earlier: Content, happened_at: int) -> str | None:
    # The time that the server filled in also matches, since histories and exports show that one.
    if sent == earlier or sent == earlier._replace(sent_at=happened_at):
        return None
    name = next(name for name, a, b in zip(Content._fields, sent, earlier, strict=True) if a != b)
    return "timestamp" if name == "sent_at" else name


def compare_ids(conn: Connection, batch: Batch) -> tuple[Array, dict[int, str]]:
    """Which rows are new, and for each row that reuses an id for other content, the cause."""
    new, conflicts = np.ones(len(batch.ids), bool), {}
    known = _stored(conn, list(filter(None, batch.ids)))
    first: dict[str, int] = {}
    for row, id in enumerate(batch.ids):
        if id in known:
            earlier = known[id]
        elif id and (at := first.setdefault(id, row)) != row:
            earlier = batch.content(at), batch.happened_at.item(at)
        else:
            continue
        new[row] = False
        if field := _difference(batch.content(row), *earlier):
            conflicts[row] = f'"{id}" already names an interaction with another {field}; give each its own id'
    return new, conflicts


def _table(batch: Batch) -> copying.Table:
    entry, epoch = batch.entry, POSTGRES_EPOCH * 10**6
    return copying.table(
        {
            "user_key": entry.user_keys,
            "happened_at": batch.happened_at - epoch,
            "sent_at": copying.numbers(batch.sent_at - epoch, batch.sent_at == NO_TIME),
            "counts_as": entry.weights,
            "user_id": copying.texts(batch.user_ids, batch.user_codes),
            "item_id": copying.texts(entry.item_ids, entry.item_codes),
            "type": copying.texts(entry.types, entry.type_codes),
            "weight": copying.numbers(batch.weights, np.isnan(batch.weights)),
            "rating": copying.numbers(batch.ratings, np.isnan(batch.ratings)),
            "id": copying.texts(batch.ids),
        }
    )


def _new_ids(conn: Connection, batch: Batch) -> Array:
    new, conflicts = compare_ids(conn, batch)
    for row, cause in conflicts.items():
        raise Conflict(f"[{row}].id: {cause}", f"[{row}].id")
    return new


def _copy_once(conn: Connection, batch: Batch, new: Array) -> Array:
    table = _table(batch)
    run(conn, "SAVEPOINT new_interactions")
    # In id order, so that two batches that wait for each other's ids cannot deadlock.
    while rows := sorted(np.flatnonzero(new).tolist(), key=batch.ids.__getitem__):
        try:
            copying.copy(conn, TABLE, table, rows)
            break
        except UniqueViolation:  # another writer has committed one of these ids meanwhile
            run(conn, "ROLLBACK TO new_interactions")
            new = new & _new_ids(conn, batch)
    return new


def record_batch(conn: Connection, batch: Batch, new: Array) -> Array:
    """Store and log the rows that were found to be `new`, and return which still were."""
    if not new.any():
        return new
    if any(batch.ids):
        new = _copy_once(conn, batch, new)
    else:
        copying.copy(conn, TABLE, _table(batch), new)
    if new.any():
        log.append(conn, batch.entry if new.all() else batch.entry.only(new))
    return new


def _counts_as(records: Sequence[Record], weights: Weights) -> Array:
    sent = [(record.get("type"), record.get("weight"), record.get("rating")) for record in records]
    found = {}
    for values in dict.fromkeys(sent):
        try:
            found[values] = weights.of(*values)
        except InvalidInput as error:
            place = f"[{sent.index(values)}].type"
            raise InvalidInput(f"{place}: {error}", place) from None
    return np.array([found[values] for values in sent], np.float32)


def _batch(conn: Connection, records: Sequence[Record], weights: Weights) -> Batch:
    def numbers(name: str) -> Array:
        return np.array([nan if (value := record.get(name)) is None else value for record in records], float)

    user_ids, user_codes = factorised([record["user_id"] for record in records])
    seconds = numbers("timestamp")
    sent_at = np.where(np.isnan(seconds), NO_TIME, np.rint(seconds * 1e6)).astype(np.int64)
    happened_at = CLOCK.happened_at(conn, sent_at)
    entry = NewInteractions(
        USERS.keys(user_ids)[user_codes],
        *factorised([record["item_id"] for record in records]),
        *factorised([record.get("type") or "" for record in records]),
        _counts_as(records, weights),
        happened_at / 1e6,
    )
    ids = [record.get("id") or "" for record in records]
    return Batch(entry, user_ids, user_codes, numbers("weight"), numbers("rating"), sent_at, happened_at, ids)


def record_interactions(conn: Connection, records: Sequence[Record], weights: Weights) -> Array:
    """Store validated records, and return which were new. Call it once, last in its transaction."""
    if not records:
        return np.zeros(0, bool)
    batch = _batch(conn, records, weights)
    new = _new_ids(conn, batch) if any(batch.ids) else np.ones(len(records), bool)
    return record_batch(conn, batch, new)
