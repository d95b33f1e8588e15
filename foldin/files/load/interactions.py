"""Importing interactions, so that no rerun stores one twice.

A row with an id is stored once. Rows without one are counted: if a file has the same row three times and
the database has it twice, one is added. Rows are written in order of user, which keeps the index's writes
together and brings equal rows into one part.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import Connection, Engine

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.data.changes import NewInteractions
from foldin.files.load.interaction_rows import SCHEMA, InteractionRows
from foldin.files.load.spool import BUCKETS, PARTITION_KEY, Spool, hash_key
from foldin.files.load.threads import in_threads
from foldin.files.report import quoted
from foldin.files.source import ImportJob
from foldin.schemas.weights import Weights
from foldin.store import items, transaction, transfer
from foldin.store.database import Lock, lock
from foldin.store.interactions import CLOCK, NO_TIME, Batch, compare_ids, record_batch

ROWS_PER_TRANSACTION = 20_000
CONTENT = [field for field in SCHEMA if field != "id"]
# Two halves of the users are written at once, so that Postgres and Python are both kept busy.
WRITERS = {Lock.IMPORT: range(BUCKETS // 2), Lock.IMPORT_TOO: range(BUCKETS // 2, BUCKETS)}
LOW_BITS = 2**32 - 1


def _factorize(texts: pl.Series) -> tuple[list[str], Array]:
    distinct = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    return distinct.to_list(), codes.to_numpy()


def _batch(rows: pl.DataFrame) -> Batch:
    happened_at = rows["happened_at"].to_numpy()
    entry = NewInteractions(
        rows["user_key"].to_numpy(),
        *_factorize(rows["item_id"]),
        *_factorize(rows["type"].fill_null("")),
        rows["counts_as"].to_numpy(),
        happened_at / 1e6,
    )
    return Batch(
        entry,
        *_factorize(rows["user_id"]),
        rows["weight"].to_numpy(),
        rows["rating"].to_numpy(),
        rows["timestamp"].to_numpy(),
        happened_at,
        rows["id"].fill_null("").to_list(),
    )


def _with_keys(conn: Connection, rows: pl.DataFrame, file: int, first_row: int) -> pl.DataFrame:
    user_ids, codes = _factorize(rows["user_id"])
    keys, sent_at = USERS.keys(user_ids)[codes], rows["timestamp"].fill_null(NO_TIME)
    # The key's low bits are the time, or else a hash of the item, so that one huge user can be split.
    hashes = (rows["item_id"].hash() & LOW_BITS).cast(pl.Int64)
    within_user = (rows["timestamp"] // 10**6).clip(0, LOW_BITS).fill_null(hashes).to_numpy()
    return rows.with_columns(
        pl.Series(PARTITION_KEY, keys & ~LOW_BITS | within_user),
        user_key=keys,
        timestamp=sent_at,
        happened_at=CLOCK.happened_at(conn, sent_at.to_numpy()),
        file=pl.lit(file, pl.UInt32),
        row=pl.int_range(first_row, first_row + len(rows)),
    )


def _check_ids(engine: Engine, job: ImportJob, paths: Sequence[Path], by_id: Spool, known: Array) -> None:
    """Mark the rows whose id came before, in the files or the database. Report those that contradict it."""
    with transaction(engine) as conn:
        any_stored = transfer.has_ids(conn)
    done = 0
    for part in by_id.parts():
        job.progress("checking ids", done := done + len(part), len(known))
        suspects = (part if any_stored else part.filter(pl.col("id").is_duplicated())).sort("row")
        if suspects.is_empty():
            continue
        with transaction(engine) as conn:
            new, conflicts = compare_ids(conn, _batch(suspects))
        known[suspects["row"].to_numpy()[~new]] = True
        job.report.unchanged += int((~new).sum()) - len(conflicts)
        bad = suspects[list(conflicts)].with_columns(
            cause=pl.Series(list(conflicts.values()), dtype=pl.String)
        )
        for (file,), rows in bad.group_by("file"):
            causes = "id " + rows["cause"] + ", or pass --ignore with the column's name"
            job.report.reject(str(paths[file]), zip(rows["line"], causes, strict=True))


def _number_copies(part: pl.DataFrame, files: int) -> pl.DataFrame:
    """Add the column `copy`, which numbers a file's equal rows from 1. It is null in rows with an id."""
    part = part.with_columns(copy=pl.when(pl.col("id").is_null()).then(pl.lit(1, pl.UInt32)))
    equal = ["file", "id", *CONTENT]
    # Few rows repeat, and numbering only those is much faster.
    if len(at := part.select("user_key", "item_id", "timestamp").hash_rows().is_duplicated().arg_true()):
        number = pl.when(pl.col("id").is_null()).then(pl.col("row").cum_count().over(equal))
        part = part.with_columns(part["copy"].scatter(at, part[at].select(number).to_series()))
    return part.unique(["id", "copy", *CONTENT], keep="first", maintain_order=True) if files > 1 else part


def _missing(conn: Connection, piece: pl.DataFrame, part_ids: pl.Series) -> Array:
    """Which rows the database lacks."""
    rows = piece.filter(pl.col("id").is_null())
    matches = []
    spans = rows.group_by("user_key", maintain_order=True).agg(
        first=pl.col("timestamp").min(),
        last=pl.col("timestamp").max(),
    )
    for found in transfer.read_spans(conn, *(column.to_numpy() for column in spans)):
        stored = pl.DataFrame(found, {**SCHEMA, "sent_at": pl.Int64}, orient="row")
        # A stored row whose id is in the file already matches that row, so it must not match another.
        stored = stored.filter(~pl.col("id").is_in(part_ids.implode()).fill_null(False))
        as_sent = stored.filter(pl.col("sent_at") != pl.col("timestamp")).with_columns(timestamp="sent_at")
        both = pl.concat([stored, as_sent]).select(CONTENT)
        matches.append(both.join(rows, CONTENT, how="semi", nulls_equal=True).group_by(CONTENT).len())
    if not matches:
        return np.ones(len(piece), bool)
    counts = pl.concat(matches).group_by(CONTENT).sum()
    counted = piece.join(counts, CONTENT, how="left", nulls_equal=True, maintain_order="left")
    return (counted["copy"] > counted["len"]).fill_null(True).to_numpy()


def _write_parts(
    engine: Engine, parts: Iterator[pl.DataFrame], writer_lock: Lock, known: Array, files: int, dry_run: bool
) -> Iterator[tuple[int, int]]:
    """Write one transaction at each step, and yield how many rows it had and how many were new."""
    for part in parts:
        rows = part.filter(~known[part["row"].to_numpy()]).sort("user_key", "happened_at", "row")
        for piece in _number_copies(rows, files).iter_slices(ROWS_PER_TRANSACTION):
            with transaction(engine) as conn:
                # Two imports take turns, or both would find the same rows missing. Live writes do not wait.
                lock(conn, writer_lock, idle_seconds=120)
                new = _missing(conn, piece, part["id"].drop_nulls())
                if new.any() and not dry_run:
                    new = record_batch(conn, _batch(piece), new)
            yield len(piece), int(new.sum())


def _note_unknown_items(engine: Engine, job: ImportJob, sample: pl.DataFrame) -> None:
    """Ids that are spelt one way here and another in the catalogue would give no other sign."""
    ids = sample["item_id"].gather_every(len(sample) // 500 + 1).unique(maintain_order=True).to_list()
    with transaction(engine) as conn:
        unknown = transfer.unknown_items(conn, ids) if items.ever_listed(conn) else []
    if 2 * len(unknown) > len(ids):
        job.report.note(
            f"most of these items, such as {quoted(unknown[0])}, have no record, so they cannot be "
            "recommended yet; check that the catalogue spells their ids the same way"
        )


def import_interactions(engine: Engine, weights: Weights, paths: Sequence[Path], job: ImportJob) -> None:
    by_user, by_id, count, report = Spool(job.scratch), Spool(job.scratch), 0, job.report
    for file, path in enumerate(paths):
        with (
            job.open(path) as source,
            closing(in_threads([iter(InteractionRows(source, weights))])) as chunks,
        ):
            for rows in filter(len, chunks):
                if not count:
                    _note_unknown_items(engine, job, rows)
                with transaction(engine) as conn:
                    rows = _with_keys(conn, rows, file, count)
                count += len(rows)
                by_user.add(rows.drop("line"))
                by_id.add(rows.drop_nulls("id").with_columns(hash_key("id")))
    known = np.zeros(count, bool)
    _check_ids(engine, job, paths, by_id, known)
    report.check(job.options.skip_bad_rows)

    done = int(known.sum())
    writers = [
        _write_parts(engine, by_user.parts(buckets), writer_lock, known, len(paths), job.options.dry_run)
        for writer_lock, buckets in WRITERS.items()
    ]
    with closing(in_threads(writers)) as steps:
        for size, new in steps:
            report.stored += new
            job.progress("storing interactions", done := done + size, count)
    job.progress("storing interactions", count, count)
    report.unchanged = report.rows - report.bad - report.stored
