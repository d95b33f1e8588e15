"""Importing interactions, so that no rerun stores one twice.

A row with an id is stored once, and the others are compared with the stored ones. Rows are written in order
of user, which keeps the index's writes together and brings equal rows into one part.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import Connection

from foldin.arrays import Array
from foldin.files.layouts import WHOLE_ORDER
from foldin.files.load.interactions.rows import SCHEMA, InteractionRows
from foldin.files.load.interactions.stored_rows import (
    DETAILS,
    SAMPLE_ROWS,
    check_not_stored,
    find_new,
    number_copies,
)
from foldin.files.load.interactions.whole_refunds import refunded_lines
from foldin.files.load.spool import HALVES, PARTITION_KEY, Spool, hash_key
from foldin.files.report import quoted
from foldin.files.source import ImportJob, Source
from foldin.files.threads import ahead, in_threads
from foldin.store import transaction
from foldin.store.database import Lock, lock
from foldin.store.facts import items, transfer
from foldin.store.facts.clock import CLOCK, NO_TIME
from foldin.store.facts.imports import begin_import
from foldin.store.facts.interactions import (
    NUMBER_FIELDS,
    TEXT_FIELDS,
    Coded,
    InteractionBatch,
    compare_ids,
    record_batch,
    user_keys,
)
from foldin.store.facts.orders import IS_REST

ROWS_PER_TRANSACTION = 20_000
# Two halves of the users are written at once, so that Postgres and Python are both kept busy.
WRITERS = {Lock.IMPORT: HALVES[0], Lock.IMPORT_TOO: HALVES[1]}
LOW_BITS = 2**32 - 1


def _factorize(texts: pl.Series) -> Coded:
    texts = texts.fill_null("")
    distinct = texts.unique(maintain_order=True)
    return Coded(distinct.to_list(), texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).to_numpy())


def _batch(rows: pl.DataFrame, number: int | None = None) -> InteractionBatch:
    texts = {name: _factorize(rows[name]) for name in TEXT_FIELDS if name != "id" and rows[name].count()}
    if rows["id"].count():
        texts["id"] = Coded(rows["id"].fill_null("").to_list(), np.arange(len(rows)))
    numbers = {name: rows[name].to_numpy() for name in NUMBER_FIELDS if rows[name].count()}
    sent_at, happened_at, keys, counts_as = rows["timestamp", "happened_at", "user_key", "counts_as"]
    return InteractionBatch(
        texts,
        numbers,
        sent_at.to_numpy(),
        happened_at.to_numpy(),
        keys.to_numpy(),
        counts_as.to_numpy(),
        number,
    )


def _with_keys(conn: Connection, rows: pl.DataFrame, first_row: int) -> pl.DataFrame:
    guests_orders = _factorize(rows["order_id"]) if rows["user_id"].has_nulls() else None
    keys, sent_at = (
        user_keys(_factorize(rows["user_id"]), guests_orders),
        rows["timestamp"].fill_null(NO_TIME),
    )
    # The key's low bits are the time, or else a hash of the item, so that one huge user can be split.
    hashes = (rows["item_id"].hash() & LOW_BITS).cast(pl.Int64)
    within_user = (rows["timestamp"] // 10**6).clip(0, LOW_BITS).fill_null(hashes).to_numpy()
    return rows.with_columns(
        pl.Series(PARTITION_KEY, keys & ~LOW_BITS | within_user),
        user_key=keys,
        timestamp=sent_at,
        happened_at=CLOCK.happened_at(conn, sent_at.to_numpy()),
        row=pl.int_range(first_row, first_row + len(rows)),
    )


def _check_ids(job: ImportJob, sources: Sequence[Source], by_id: Spool, known: Array) -> None:
    """Mark the rows whose id came before, in the files or the database. Report those that contradict it."""
    with transaction(job.engine) as conn:
        any_stored = transfer.has_ids(conn)
    done = 0
    for part in by_id.parts():
        job.progress("checking ids", done := done + len(part), len(known))
        suspects = (part if any_stored else part.filter(pl.col("id").is_duplicated())).sort("row")
        if suspects.is_empty():
            continue
        with transaction(job.engine) as conn:
            new, conflicts = compare_ids(conn, _batch(suspects), optional=DETAILS)
        known[suspects["row"].to_numpy()[~new]] = True
        bad = suspects[list(conflicts)].with_columns(
            cause=pl.Series(list(conflicts.values()), dtype=pl.String)
        )
        for (file,), rows in bad.group_by("file"):
            causes = "id " + rows["cause"] + ", or pass --ignore with the column's name"
            if not sources[file].layout.first_id_wins:
                job.report.reject(sources[file].name, zip(rows["line"], causes, strict=True))


def _unknown_rows(part: pl.DataFrame, known: Array) -> pl.DataFrame:
    return part.filter(~known[part["row"].to_numpy()]).sort("user_key", "happened_at", "row")


def _write_parts(
    job: ImportJob, parts: Iterator[pl.DataFrame], writer_lock: Lock, known: Array, files: int
) -> Iterator[tuple[int, int]]:
    """Write one transaction at each step, and yield how many rows it had and how many were new."""
    for part in parts:
        part_ids = part["id"].drop_nulls()
        for piece in number_copies(_unknown_rows(part, known), files).iter_slices(ROWS_PER_TRANSACTION):
            with transaction(job.engine) as conn:
                # Two imports take turns, or both would find the same rows missing. Live writes do not wait.
                lock(conn, writer_lock, idle_seconds=120)
                new = find_new(conn, piece, part_ids)
                if new.any() and not job.options.dry_run:
                    new = record_batch(conn, _batch(piece, job.report.number), new)
            yield len(piece), int(new.sum())


def _note_unknown_items(job: ImportJob, sample: pl.DataFrame) -> None:
    """Ids that are spelt one way here and another in the catalogue would give no other sign."""
    ids = sample["item_id"].gather_every(len(sample) // 500 + 1).unique(maintain_order=True).to_list()
    with transaction(job.engine) as conn:
        unknown = transfer.unknown_items(conn, ids) if items.ever_listed(conn) else []
    if 2 * len(unknown) > len(ids):
        job.report.note(
            f"most of these items, such as {quoted(unknown[0])}, have no record, so they cannot be "
            "recommended yet; check that the catalogue spells their ids the same way"
        )


def _check_sample(job: ImportJob, by_user: Spool, known: Array, files: int) -> None:
    with transaction(job.engine) as conn:
        if job.options.force or not transfer.has_interactions(conn):
            return
    # Parts are cut by a hash of the user, so the first one is a fair sample of users.
    for part in islice(by_user.parts(), 1):
        if len(sample := _unknown_rows(part, known).head(SAMPLE_ROWS)):
            check_not_stored(job, number_copies(sample, files))


def import_interactions(job: ImportJob, paths: Sequence[Path]) -> None:
    by_user, by_id = Spool(job.scratch, optional=SCHEMA), Spool(job.scratch, optional=SCHEMA)
    count, report, sources, whole_refunds = 0, job.report, [], []

    def add(rows: pl.DataFrame) -> None:
        nonlocal count
        if rows.is_empty():
            return
        if not count:
            _note_unknown_items(job, rows)
        with transaction(job.engine) as conn:
            rows = _with_keys(conn, rows, count)
        count += len(rows)
        by_user.add(rows.drop("line"))
        by_id.add(rows.drop_nulls("id").with_columns(hash_key("id")))

    for file, path in enumerate(paths):
        with job.open(path) as source, closing(ahead(iter(InteractionRows(source)))) as chunks:
            sources.append(source)
            for rows in chunks:
                is_rest = pl.col("id").is_in(job.shop.rest_ids.copy()).fill_null(False).alias(IS_REST)
                rows = rows.with_columns(is_rest, file=pl.lit(file, pl.UInt32))
                if (is_whole := rows["item_id"] == WHOLE_ORDER).any():
                    whole_refunds.append(rows.filter(is_whole))
                    rows = rows.filter(~is_whole)
                add(rows)
    if whole_refunds:
        add(refunded_lines(job, pl.concat(whole_refunds), by_user))
    known = np.zeros(count, bool)
    _check_ids(job, sources, by_id, known)
    report.check(job.options.skip_bad_rows)
    if report.bad + report.dropped == report.rows and not job.merges:
        raise report.refusal("\n  ".join(["no event in the files is about an item", *report.notes]))
    _check_sample(job, by_user, known, len(paths))

    if not job.options.dry_run:
        with transaction(job.engine) as conn:
            report.number = begin_import(conn, job.kind, ", ".join(map(str, paths)))
    done = int(known.sum())
    writers = [
        _write_parts(job, by_user.parts(buckets), writer_lock, known, len(paths))
        for writer_lock, buckets in WRITERS.items()
    ]
    with closing(in_threads(writers)) as steps:
        for size, new in steps:
            report.new += new
            job.progress("storing interactions", done := done + size, count)
    job.progress("storing interactions", count, count)
    report.unchanged = report.rows - report.bad - report.dropped - report.new
