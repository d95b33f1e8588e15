"""Refunds that name an order and none of its items. Each takes back all that is left of that order."""

import polars as pl

from foldin.files.load.interactions.rows import SCHEMA, frame_of
from foldin.files.load.spool import Spool
from foldin.files.report import quoted
from foldin.files.source import ImportJob
from foldin.schemas.weights import Action, action_of
from foldin.store import transaction
from foldin.store.facts import transfer

LINE = ["order_id", "item_id", "type", "quantity", "timestamp"]


def _order_lines(job: ImportJob, refunds: pl.DataFrame, in_files: Spool) -> pl.DataFrame:
    """Return the lines of these orders. A line that is both stored and in the files comes once."""
    order_ids, senders = refunds["order_id"], set(refunds["user_id"].drop_nulls())
    # This import's merges are not stored yet.
    senders |= {job.merges[id] for id in senders if id in job.merges}
    senders |= {visitor for visitor, user in job.merges.items() if user in senders}
    with transaction(job.engine) as conn:
        stored = transfer.order_lines(conn, order_ids.to_list(), list(senders))
    read = [part.filter(pl.col("order_id").is_in(order_ids.implode())) for part in in_files.parts()]
    lines = pl.concat([frame_of(stored, SCHEMA).with_columns(file=None), *read], how="diagonal_relaxed")
    return lines.filter(pl.struct(*LINE, pl.int_range(pl.len()).over("file", *LINE)).is_first_distinct())


def refunded_lines(job: ImportJob, refunds: pl.DataFrame, in_files: Spool) -> pl.DataFrame:
    """Return a row for each item that `refunds` take back. It has the order's buyer and price."""
    sent, refunds = refunds, refunds.sort("timestamp").unique("order_id", keep="first", maintain_order=True)
    lines = _order_lines(job, refunds, in_files)
    signs = {Action.PURCHASE: 1, Action.RETURN: -1}
    units = [
        abs(quantity) * signs.get(action_of(type, ordered=True, negative=quantity < 0), 0)
        for type, quantity in lines.select("type", pl.col("quantity").fill_null(1)).iter_rows()
    ]
    bought = pl.col("units") > 0
    left = (
        lines.with_columns(units=pl.Series(units, dtype=pl.Float64))
        .group_by("order_id", "item_id", maintain_order=True)
        .agg(
            pl.col("user_id", "price").filter(bought).first(),
            quantity=pl.col("units").sum(),
            was=bought.any(),
        )
        .filter("was")
        .drop("was")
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
    return rows.with_columns(id=pl.col("id") + "/" + pl.col("item_id"))
