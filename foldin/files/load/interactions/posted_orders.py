"""Finding the lines of a file's orders that the shop has already sent over HTTP.

Such a line has another time and often another id, so comparing whole rows would store it twice.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.schemas.segment import VISITOR_PREFIX
from foldin.schemas.weights import Action, action_of
from foldin.store.facts import transfer, users

COLUMNS = ("order_id", "item_id", "type", "quantity", "user_id")


def _line(order_id: str, item_id: str, type: str | None, quantity: float | None) -> tuple[Any, float]:
    """What a line is about, and its units."""
    units = 1.0 if quantity is None else quantity
    return (order_id, item_id, action_of(type, ordered=True, negative=units < 0)), abs(units)


def _may_be_one_person(conn: Connection, one_id: str | None, other_id: str | None) -> bool:
    """Some shops number each customer's orders from 1, so an order's id is not enough."""
    if one_id is None or other_id is None or one_id == other_id:
        return True
    owners = {users.owner(conn, id) for id in (one_id, other_id)}
    return len({id for id in owners if not id.startswith(VISITOR_PREFIX)}) < 2


def find_posted(conn: Connection, rows: pl.DataFrame, among: Array) -> Array:
    """Return which of the rows that the mask `among` marks were posted.

    A purchase was, if its order's item was. Returns are counted by their units, since there may be several.
    """
    posted = np.zeros(len(rows), bool)
    if not rows["order_id"].count() or not transfer.has_posted_orders(conn):
        return posted
    rows = rows.select(COLUMNS).with_row_index().filter(among).drop_nulls("order_id")
    found = transfer.posted_lines(conn, rows["order_id"].unique().to_list(), COLUMNS)
    unmatched: defaultdict[Any, defaultdict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for *stored, user_id in found:
        subject, units = _line(*stored)
        unmatched[subject][user_id] += units
    orders = list({order_id for order_id, *_ in unmatched})
    for row, *sent, user_id in rows.filter(pl.col("order_id").is_in(orders)).iter_rows():
        subject, units = _line(*sent)
        for sender, left in unmatched.get(subject, {}).items():
            matches = subject[-1] is Action.PURCHASE or (subject[-1] is Action.RETURN and units <= left)
            if matches and _may_be_one_person(conn, sender, user_id):
                posted[row], unmatched[subject][sender] = True, left - units
                break
    return posted
