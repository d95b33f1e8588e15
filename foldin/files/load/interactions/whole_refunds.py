"""Refunds that name an order and none of its items. Each takes back all that is left of that order."""

import polars as pl

from foldin.files.load.interactions.posted_orders import find_posted
from foldin.files.load.interactions.rows import SCHEMA, frame_of
from foldin.files.load.spool import Spool
from foldin.files.report import quoted
from foldin.files.source import ImportJob
from foldin.store import transaction
from foldin.store.facts import transfer
from foldin.store.facts.orders import IS_REST, what_is_left

LINE = ["order_id", "item_id", "type", "quantity", "timestamp"]


def _order_lines(job: ImportJob, refunds: pl.DataFrame, in_files: Spool) -> pl.DataFrame:
    """Return the lines of these orders. One that is in the files and also stored, in any form, comes once."""
    order_ids, senders = refunds["order_id"], set(refunds["user_id"].drop_nulls())
    # This import's merges are not stored yet.
    senders |= {job.merges[id] for id in senders if id in job.merges}
    senders |= {visitor for visitor, user in job.merges.items() if user in senders}
    with transaction(job.engine) as conn:
        stored = frame_of(transfer.order_lines(conn, order_ids.to_list(), list(senders)), SCHEMA)
    parts = [part.filter(pl.col("order_id").is_in(order_ids.implode())) for part in in_files.parts()]
    lines = pl.concat([stored.with_columns(file=None), *parts], how="diagonal_relaxed")
    is_first = pl.struct(*LINE, pl.int_range(pl.len()).over("file", *LINE)).is_first_distinct()
    read, missing = lines[len(stored) :], lines.select(is_first).to_series().to_numpy()[len(stored) :]
    with transaction(job.engine) as conn:
        new = missing & ~find_posted(conn, read, missing, read["id"].drop_nulls())
    return pl.concat([stored, read.filter(new).select(stored.columns)])


def refunded_lines(job: ImportJob, refunds: pl.DataFrame, in_files: Spool) -> pl.DataFrame:
    """Return a row for each item that `refunds` take back. It has the order's buyer and price."""
    sent, refunds = refunds, refunds.sort("timestamp").unique("order_id", keep="first", maintain_order=True)
    by_order = _order_lines(job, refunds, in_files).rows_by_key("order_id", named=True)
    left = pl.DataFrame(
        [
            line | {"order_id": order_id, "item_id": item_id}
            for order_id, lines in by_order.items()
            for item_id, line in what_is_left(lines).items()
        ],
        {name: SCHEMA[name] for name in ("order_id", "user_id", "item_id", "quantity", "price")},
    )
    unknown = sent.join(left, "order_id", how="anti")
    if len(unknown):
        job.report.note(
            f"refunds that list no items and whose order is unknown take nothing back: {len(unknown):,}, "
            f"such as that of {quoted(unknown['order_id'][0])}. Import them with their orders' files"
        )
    rows = refunds.drop("user_id", "item_id", "quantity", "price").join(
        left.filter(pl.col("quantity") > 0), "order_id", maintain_order="left"
    )
    job.report.dropped += len(unknown)
    job.report.rows += len(rows) - rows["order_id"].n_unique()
    return rows.with_columns(pl.lit(True).alias(IS_REST), id=pl.col("id") + "/" + pl.col("item_id"))
