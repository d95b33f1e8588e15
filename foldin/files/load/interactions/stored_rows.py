"""Comparing a file's interactions that have no id with the stored ones.

Equal rows are counted: if a file has a row three times and the database has it twice, one is missing.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import polars as pl
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.files.load.interactions.posted_orders import find_posted
from foldin.files.load.interactions.rows import SCHEMA, frame_of
from foldin.files.report import quoted
from foldin.files.source import ImportJob
from foldin.store import transaction
from foldin.store.facts import transfer
from foldin.store.facts.clock import NO_TIME

CONTENT = [field for field in SCHEMA if field != "id"]
# A row that was stored with none of these details is the same as a row that adds them.
DETAILS = ("quantity", "price", "order_id", "ranking_id")
ORDER_LINE = ["user_id", "item_id", "timestamp", "rating", pl.col("type").fill_null("purchase")]
HAS_DETAILS = pl.any_horizontal(pl.col(DETAILS).is_not_null())
SAMPLE_ROWS = 5_000
SAMPLE_BATCHES = 4  # of stored rows
DAY = 86_400 * 10**6


def number_copies(part: pl.DataFrame, files: int) -> pl.DataFrame:
    """Number each file's equal rows from 1 in `copy`. `line_copy` does the same without the details."""
    first = pl.when(pl.col("id").is_null()).then(pl.lit(1, pl.UInt32))
    part = part.with_columns(copy=first, line_copy=first)
    # Few rows repeat, and numbering only those is much faster.
    if len(at := part.select("user_key", "item_id", "timestamp").hash_rows().is_duplicated().arg_true()):
        for name, equal in ("copy", CONTENT), ("line_copy", ORDER_LINE):
            number = pl.when(pl.col("id").is_null()).then(
                pl.col("row").cum_count().over("file", "id", *equal)
            )
            part = part.with_columns(part[name].scatter(at, part[at].select(number).to_series()))
    return part.unique(["id", "copy", *CONTENT], keep="first", maintain_order=True) if files > 1 else part


def _read_stored(conn: Connection, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield what the users of `rows` did in the same spans of time. One row may come under two timestamps."""
    spans = rows.group_by("user_key", maintain_order=True).agg(
        first=pl.col("timestamp").min(), last=pl.col("timestamp").max()
    )
    for found in transfer.read_spans(conn, *(column.to_numpy() for column in spans)):
        stored = frame_of(found, {**SCHEMA, "sent_at": pl.Int64(), "import": pl.Int64()})
        # A file may have the time that was sent, or, if it is an export, the time that was stored.
        as_sent = stored.drop_nulls("sent_at").with_columns(timestamp="sent_at")
        yield pl.concat([stored, as_sent])


def _count_equal(stored: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Count, in the column `len`, each distinct stored row that equals one of `rows`."""
    return stored.join(rows, rows.columns, how="semi", nulls_equal=True).group_by(rows.columns).len()


def _totals(rows: pl.DataFrame, counts: list[pl.DataFrame]) -> pl.Series:
    """Return how many stored rows equal each of `rows`, from the results of `_count_equal`."""
    totals = pl.concat(counts).group_by(rows.columns).sum() if len(counts) > 1 else counts[0]
    return rows.join(totals, rows.columns, how="left", nulls_equal=True, maintain_order="left")["len"]


def _find_missing(conn: Connection, piece: pl.DataFrame, part_ids: pl.Series) -> Array:
    """Return which rows the database lacks. Rows with an id are always among them."""
    # With no time, two orders of one item could not be told apart from one order that gained its details.
    has_details = piece.select(HAS_DETAILS & (pl.col("timestamp") != NO_TIME)).to_series()
    # Most fields are null in every row, and comparing those with one test is faster than joining on them.
    used = [field for field in CONTENT if piece[field].count()]
    others_null = pl.all_horizontal(
        True, *(pl.col(field).is_null() for field in CONTENT if field not in used)
    )
    equal, without_details = [], []
    for stored in _read_stored(conn, piece.filter(pl.col("id").is_null())):
        # A stored row whose id is in the file already matches that row, so it must not match another.
        stored = stored.filter(~pl.col("id").is_in(part_ids.implode()).fill_null(False))
        equal.append(_count_equal(stored.filter(others_null).select(used), piece.select(used)))
        if has_details.any():
            lines = stored.filter(~HAS_DETAILS).select(ORDER_LINE)
            without_details.append(_count_equal(lines, piece.select(ORDER_LINE)))
    if not equal:
        return np.ones(len(piece), bool)
    missing = (piece["copy"] > _totals(piece.select(used), equal)).fill_null(True)
    if without_details:
        is_further_line = piece["line_copy"] > _totals(piece.select(ORDER_LINE), without_details)
        missing &= ~has_details | is_further_line.fill_null(True)
    return missing.to_numpy()


def find_new(conn: Connection, piece: pl.DataFrame, part_ids: pl.Series) -> Array:
    """Return which rows are neither stored as they are nor posted in another form."""
    missing = _find_missing(conn, piece, part_ids)
    return missing & ~find_posted(conn, piece, missing, part_ids)


def _near_copies(rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that differ from a stored one only in ways that other flags could explain."""

    def differ(field: str) -> pl.Expr:
        return (pl.col(field) != pl.col(f"{field}_right")).fill_null(False)

    compared = ["type", "weight", "rating", "order_id", "id", "import"]
    meaning = pl.col("type").fill_null(pl.when(pl.col("rating").is_not_null()).then(pl.lit("")))
    stored = stored.select("user_id", "item_id", "timestamp", *compared, meaning=meaning)
    # A few stored rows of each pair are enough to compare with, and keep the join from growing as a square.
    stored = stored.filter(pl.int_range(pl.len()).over("user_id", "item_id", "timestamp") < 10)
    pairs = rows.with_columns(meaning=meaning).join(
        stored, ["user_id", "item_id", "timestamp"], nulls_equal=True
    )
    # One person may well view and buy an item on one day, but hardly in one second.
    to_the_second = (pl.col("timestamp") != NO_TIME) & (pl.col("timestamp") % DAY != 0)
    alike = to_the_second | ~(differ("meaning") | differ("weight") | differ("rating"))
    return pairs.filter(alike & ~differ("order_id") & ~differ("id")).unique("row")


def check_not_stored(job: ImportJob, sample: pl.DataFrame) -> None:
    """Refuse rows that seem to be stored already in another form, as after a run with other flags."""
    untimed = pl.lit(NO_TIME, pl.Int64)
    with transaction(job.engine) as conn:
        missing = find_new(conn, sample, sample["id"].drop_nulls())
        if not missing.any():
            return
        histories = list(islice(_read_stored(conn, sample.with_columns(timestamp=untimed)), SAMPLE_BATCHES))
    if not histories:
        return
    new, stored = sample.filter(missing), pl.concat(histories)
    stored = stored.join(
        sample.filter(~missing), ["user_id", "item_id", "timestamp"], how="anti", nulls_equal=True
    )
    copies = _near_copies(new, stored)
    suspect = 3 * len(copies) >= len(sample)
    if not suspect and len(sample) >= 10:
        # If only one of the two runs read the times, nearly every row has a copy.
        if (new["timestamp"] != NO_TIME).all():
            stored = stored.filter(pl.col("timestamp") == NO_TIME)
        others = _near_copies(new.with_columns(timestamp=untimed), stored.with_columns(timestamp=untimed))
        if suspect := len(others) >= 0.9 * len(sample):
            copies = others
    if copies.is_empty():
        return
    first = copies.sort("row").row(0, named=True)
    example = f"such as that of user {quoted(first['user_id'])} and item {quoted(first['item_id'])}"
    if not suspect:
        job.report.note(f"some new rows differ from stored ones only in a detail, {example}")
        return
    number = first["import"]
    remove = f"`foldin delete interactions {f'--import {number}' if number else '--before DATE'}`"
    raise job.report.refusal(
        f"these interactions seem to be stored already with another type, time or other details, {example}. "
        f"To replace the stored ones, first run {remove}. To store both, pass --force."
    )
