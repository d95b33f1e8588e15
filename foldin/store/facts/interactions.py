"""New interactions, from HTTP and from files. One with an `id` is stored once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np
import orjson
from psycopg.errors import UniqueViolation
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.data.changes import PUBLIC_ID_PREFIX, NewInteractions, factorize, order_keys
from foldin.errors import Conflict, InvalidInput
from foldin.schemas.records import INTERACTION_FIELDS, Record
from foldin.schemas.weights import Weights
from foldin.store import copying, log
from foldin.store.database import run
from foldin.store.facts.clock import CLOCK, NO_TIME, POSTGRES_EPOCH, microseconds

TABLE = "foldin.interactions"
TEXT_FIELDS = [name for name, kind in INTERACTION_FIELDS.items() if kind == "text"]
NUMBER_FIELDS = [name for name, kind in INTERACTION_FIELDS.items() if kind == "number"]
# What a retry must repeat, apart from the timestamp.
CONTENT_FIELDS = [name for name in INTERACTION_FIELDS if name not in ("id", "timestamp")]


class Coded(NamedTuple):
    """A column of texts, in which row k holds `values[codes[k]]`. The empty text stands for no value."""

    values: list[str]  # distinct, except in the column `id`
    codes: Array


def user_keys(user_ids: Coded | None, order_ids: Coded | None) -> Array:
    """The key that each row is stored under: its user's, or for a guest its order's."""
    if user_ids is None:
        assert order_ids is not None
        return order_keys(*order_ids)
    keys: Array = USERS.keys(user_ids.values)[user_ids.codes]
    if order_ids is not None and "" in user_ids.values:
        return np.where(user_ids.codes == user_ids.values.index(""), order_keys(*order_ids), keys)
    return keys


@dataclass
class InteractionBatch:
    """Interactions as columns. `texts` and `numbers` may leave out a field for which no row has a value."""

    texts: dict[str, Coded]
    numbers: dict[str, Array]  # float64, NaN for none
    sent_at: Array  # the timestamps as sent: int64 microseconds, or NO_TIME
    happened_at: Array  # from `CLOCK.happened_at`
    user_keys: Array  # from `user_keys`
    counts_as: Array  # float32, from `Weights.of`
    import_number: int | None = None

    @cached_property
    def ids(self) -> list[str]:
        """Each row's id, or "". The list is empty if no row has one."""
        column = self.texts.get("id")
        return (
            [column.values[code] for code in column.codes.tolist()] if column and any(column.values) else []
        )

    def value(self, field: str, row: int) -> str | float | None:
        if column := self.texts.get(field):
            return column.values[column.codes.item(row)] or None
        number = self.numbers[field].item(row) if field in self.numbers else nan
        return None if isnan(number) else number

    def log_entry(self) -> NewInteractions:
        types = self.texts.get("type") or Coded([""], np.zeros(len(self.sent_at), np.int32))
        entry = NewInteractions(
            self.user_keys, *self.texts["item_id"], *types, self.counts_as, self.happened_at / 1e6
        )
        if "quantity" in self.numbers and not np.isnan(self.numbers["quantity"]).all():
            entry.quantities = self.numbers["quantity"].astype(np.float32)
        if "order_id" in self.texts and any(self.texts["order_id"].values):
            entry.order_keys = order_keys(*self.texts["order_id"])
        if any(public := [id.startswith(PUBLIC_ID_PREFIX) for id in self.ids]):
            entry.public = np.array(public)
        return entry

    def table_columns(self) -> dict[str, Array | None]:
        epoch, number = POSTGRES_EPOCH * 10**6, self.import_number
        return {
            "user_key": self.user_keys,
            "happened_at": self.happened_at - epoch,
            "sent_at": copying.numbers(self.sent_at - epoch, self.sent_at == NO_TIME),
            "counts_as": self.counts_as,
            "import_number": None if number is None else np.full(len(self.sent_at), number, np.int32),
            **{name: copying.texts(*column) for name, column in self.texts.items()},
            **{name: copying.numbers(values, np.isnan(values)) for name, values in self.numbers.items()},
        }


def _content(batch: InteractionBatch, row: int) -> tuple[Any, ...]:
    """A row's CONTENT_FIELDS, followed by its time as sent and its time as stored."""
    values = [batch.value(field, row) for field in CONTENT_FIELDS]
    return *values, batch.sent_at.item(row), batch.happened_at.item(row)


def _stored_contents(conn: Connection, ids: list[str]) -> dict[str, tuple[Any, ...]]:
    # LIMIT forces one index probe for each id, whatever the planner believes of the table.
    rows = run(
        conn,
        f"""SELECT sent, {", ".join(CONTENT_FIELDS)}, {microseconds("sent_at")}, {microseconds("happened_at")}
            FROM json_array_elements_text(%(ids)s::json) sent,
                 LATERAL (SELECT * FROM foldin.interactions WHERE id = sent LIMIT 1) stored""",
        ids=orjson.dumps(ids).decode(),
    )
    return {row[0]: row[1:] for row in rows.fetchall()}


def _differing_field(
    sent: tuple[Any, ...], earlier: tuple[Any, ...], optional: Collection[str]
) -> str | None:
    for field, now, before in zip(CONTENT_FIELDS, sent, earlier, strict=False):
        if now != before and not (before is None and field in optional):
            return field
    # The time that the server filled in also matches, since histories and exports show that one.
    return None if sent[-2] in earlier[-2:] else "timestamp"


def compare_ids(
    conn: Connection, batch: InteractionBatch, optional: Collection[str] = ()
) -> tuple[Array, dict[int, str]]:
    """Which rows are new, and for each row that reuses an id for other content, the cause.

    A field in `optional` is not compared if the earlier interaction has no value for it.
    """
    new, conflicts = np.ones(len(batch.sent_at), bool), {}
    known = _stored_contents(conn, list(filter(None, batch.ids))) if batch.ids else {}
    first: dict[str, int] = {}
    for row, id in enumerate(batch.ids):
        if id in known:
            earlier = known[id]
        elif id and (at := first.setdefault(id, row)) != row:
            earlier = _content(batch, at)
        else:
            continue
        new[row] = False
        if field := _differing_field(_content(batch, row), earlier, optional):
            conflicts[row] = f'"{id}" already names an interaction with another {field}; give each its own id'
    return new, conflicts


def _new_rows(conn: Connection, batch: InteractionBatch) -> Array:
    new, conflicts = compare_ids(conn, batch)
    for row, cause in conflicts.items():
        raise Conflict(f"[{row}].id: {cause}", f"[{row}].id")
    return new


def _copy_once(conn: Connection, batch: InteractionBatch, new: Array) -> Array:
    columns = batch.table_columns()
    run(conn, "SAVEPOINT new_interactions")
    # Rows go in id order, so that two batches that wait for each other's ids cannot deadlock.
    while rows := sorted(np.flatnonzero(new).tolist(), key=batch.ids.__getitem__):
        try:
            copying.copy_rows(conn, TABLE, columns, rows)
            break
        except UniqueViolation:  # another writer has committed one of these ids meanwhile
            run(conn, "ROLLBACK TO new_interactions")
            new = new & _new_rows(conn, batch)
    return new


def record_batch(conn: Connection, batch: InteractionBatch, new: Array) -> Array:
    """Store and log the rows that were found to be `new`, and return which still were."""
    if not new.any():
        return new
    if batch.ids:
        new = _copy_once(conn, batch, new)
    else:
        copying.copy_rows(conn, TABLE, batch.table_columns(), slice(None) if new.all() else new)
    if new.any():
        entry = batch.log_entry()
        log.append(conn, entry if new.all() else entry.only(new))
    return new


def _counts_as(records: Sequence[Record], weights: Weights) -> Array:
    sent = [
        (record.get("type"), record.get("weight"), record.get("rating"), (record.get("quantity") or 0) < 0)
        for record in records
    ]
    found = {}
    for values in dict.fromkeys(sent):
        try:
            found[values] = weights.of(*values)
        except InvalidInput as error:
            place = f"[{sent.index(values)}].type"
            raise InvalidInput(f"{place}: {error}", place) from None
    return np.array([found[values] for values in sent], np.float32)


def _batch_of(conn: Connection, records: Sequence[Record], weights: Weights) -> InteractionBatch:
    def column(name: str) -> Array:
        return np.array([nan if (value := record.get(name)) is None else value for record in records], float)

    present = set().union(*records)
    texts = {
        name: Coded(*factorize([record.get(name) or "" for record in records]))
        for name in TEXT_FIELDS
        if name in present
    }
    numbers = {name: column(name) for name in NUMBER_FIELDS if name in present}
    seconds = column("timestamp")
    sent_at = np.where(np.isnan(seconds), NO_TIME, np.rint(seconds * 1e6)).astype(np.int64)
    keys = user_keys(texts.get("user_id"), texts.get("order_id"))
    counts_as = _counts_as(records, weights)
    return InteractionBatch(texts, numbers, sent_at, CLOCK.happened_at(conn, sent_at), keys, counts_as)


def record_interactions(conn: Connection, records: Sequence[Record], weights: Weights) -> Array:
    """Store validated records, and return which were new. Call it once, last in its transaction."""
    if not records:
        return np.zeros(0, bool)
    batch = _batch_of(conn, records, weights)
    return record_batch(conn, batch, _new_rows(conn, batch))
