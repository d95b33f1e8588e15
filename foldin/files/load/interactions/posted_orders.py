"""Finding the lines of a file's orders that the shop has already sent over HTTP.

Such a line has another time and often another id, so comparing whole rows would store it twice.
"""

import numpy as np
import polars as pl
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.store.facts import orders, transfer

COLUMNS = ("order_id", "item_id", "type", "quantity", "rating", "user_id")


def find_posted(conn: Connection, rows: pl.DataFrame, among: Array) -> Array:
    """Return which of the rows that the mask `among` marks were posted."""
    posted = np.zeros(len(rows), bool)
    if not rows["order_id"].count() or not transfer.has_posted_orders(conn):
        return posted
    rows = rows.select(COLUMNS).with_row_index().filter(among).drop_nulls("order_id")
    found = transfer.posted_lines(conn, rows["order_id"].unique().to_list(), COLUMNS)
    lines = [dict(zip(COLUMNS, line, strict=True)) for line in found]
    rows = rows.filter(pl.col("order_id").is_in(list({line["order_id"] for line in lines})))
    posted[rows["index"].to_numpy()] = list(orders.were_posted(conn, rows.iter_rows(named=True), lines))
    return posted
