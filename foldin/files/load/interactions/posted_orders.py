"""Finding the lines of a file's orders that the shop has already sent over HTTP.

Such a line has another time and often another id, so comparing whole rows would store it twice.
"""

from collections import Counter

import numpy as np
import polars as pl
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.schemas.records import Record
from foldin.store.facts import orders, transfer
from foldin.store.facts.clock import microseconds

COLUMNS = ("order_id", "item_id", "type", "quantity", "rating", "user_id")


def _other_lines(conn: Connection, rows: pl.DataFrame, missing: Array, file_ids: pl.Series) -> list[Record]:
    """Return the posted lines of the missing rows' orders, but not those that the file has as they are."""
    order_ids = rows["order_id"].filter(missing).drop_nulls().unique()
    times = map(microseconds, ("sent_at", "happened_at"))
    found = transfer.posted_lines(conn, order_ids.to_list(), [*COLUMNS, "id", *times])
    if not found:
        return []
    stored = rows.filter(~missing, pl.col("order_id").is_in(order_ids.implode()))
    copies, ids, lines = Counter(stored.select(*COLUMNS, "timestamp").iter_rows()), set(file_ids), []
    for *line, id, sent_at, happened_at in found:
        if id in ids:
            continue
        if copy := next((row for row in ((*line, sent_at), (*line, happened_at)) if copies[row]), None):
            copies[copy] -= 1
        else:
            lines.append(dict(zip(COLUMNS, line, strict=True)))
    return lines


def find_posted(conn: Connection, rows: pl.DataFrame, missing: Array, file_ids: pl.Series) -> Array:
    """Return which rows were posted, of those that the mask `missing` marks. The others are stored."""
    posted = np.zeros(len(rows), bool)
    if not rows["order_id"].count() or not transfer.has_posted_orders(conn):
        return posted
    lines = _other_lines(conn, rows, missing, file_ids)
    suspects = (
        missing & rows["order_id"].is_in([line["order_id"] for line in lines]).fill_null(False).to_numpy()
    )
    sent = rows.filter(suspects).select(*COLUMNS, orders.IS_REST).iter_rows(named=True)
    posted[suspects] = list(orders.were_posted(conn, sent, lines))
    return posted
