"""Importing interactions, so that no rerun stores one twice.

A row with an id is stored once. Rows without one are counted: if a file has the same row three times and
the database has it twice, one is added. Rows are written in order of user, which keeps the index's writes
together and brings equal rows into one part.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, Engine

from foldin.arrays import Array
from foldin.changes import NewInteractions
from foldin.files.interaction_rows import SCHEMA, InteractionRows
from foldin.files.reading import Job
from foldin.files.spool import PLACE, Spool, place_of
from foldin.keys import USERS
from foldin.store import transaction, transfer
from foldin.store.database import Lock, lock
from foldin.store.interactions import CLOCK, NO_TIME, Batch, compare_ids, copy_fields, record_batch
from foldin.weights import Weights

ROWS_PER_TRANSACTION = 20_000
CONTENT = [field for field in SCHEMA if field != "id"]
ITEM_BITS = 2**20 - 1  # a place ends in a hash of the item, so that even one huge user can be split


def _factorised(texts: pl.Series) -> tuple[list[str], Array]:
    first = texts.arg_unique()
    distinct = texts.gather(first)
    codes = texts.replace_strict(distinct, pl.int_range(len(first), dtype=pl.Int32, eager=True))
    return distinct.to_list(), codes.to_numpy()


def _batch(rows: pl.DataFrame) -> Batch:
    happened_at = rows["happened_at"].to_numpy()
    entry = NewInteractions(
        rows["user_key"].to_numpy(),
        *_factorised(rows["item_id"]),
        *_factorised(rows["type"].fill_null("")),
        rows["counts_as"].to_numpy(),
        happened_at / 1e6,
    )
    return Batch(
        entry,
        *_factorised(rows["user_id"]),
        rows["weight"].to_numpy(),
        rows["rating"].to_numpy(),
        rows["timestamp"].to_numpy(),
        happened_at,
        rows["id"].fill_null("").to_list(),
    )


def _placed(rows: pl.DataFrame, file: int, first_row: int) -> pl.DataFrame:
    user_ids, codes = _factorised(rows["user_id"])
    keys, sent_at = USERS.keys(user_ids)[codes], rows["timestamp"].fill_null(NO_TIME)
    items = rows["item_id"].hash().to_numpy().view(np.int64)
    return rows.with_columns(
        pl.Series(PLACE, keys & ~ITEM_BITS | items & ITEM_BITS),
        user_key=keys,
        timestamp=sent_at,
        happened_at=CLOCK.happened_at(sent_at.to_numpy()),
        file=pl.lit(file, pl.UInt32),
        row=pl.int_range(first_row, first_row + len(rows)),
    )


def _settle_ids(engine: Engine, job: Job, paths: Sequence[Path], by_id: Spool, settled: Array) -> None:
    """Mark the rows whose id came before, in the files or the database. Report those that contradict it."""
    with transaction(engine) as conn:
        any_stored = transfer.has_ids(conn)
    done = 0
    for part in by_id.parts():
        job.progress("checking ids", done := done + len(part), len(settled))
        suspects = (part if any_stored else part.filter(pl.col("id").is_duplicated())).sort("row")
        if suspects.is_empty():
            continue
        with transaction(engine) as conn:
            new, conflicts = compare_ids(conn, _batch(suspects))
        settled[suspects["row"].to_numpy()[~new]] = True
        job.report.unchanged += int((~new).sum()) - len(conflicts)
        bad = suspects[list(conflicts)].with_columns(
            cause=pl.Series(list(conflicts.values()), dtype=pl.String)
        )
        for (file,), rows in bad.group_by("file"):
            causes = "id " + rows["cause"] + ", or pass --ignore with the column's name"
            job.report.reject(str(paths[file]), zip(rows["line"], causes, strict=True))


class Piece(NamedTuple):
    """One transaction's rows. `copy` numbers the equal rows of a file from 1, and is null beside an id."""

    rows: pl.DataFrame
    part_ids: pl.Series
    batch: Batch
    fields: Array


def _pieces(by_user: Spool, settled: Array, files: int) -> Iterator[Piece]:
    for part in by_user.parts():
        part_ids = part["id"].drop_nulls()
        part = part.filter(~settled[part["row"].to_numpy()]).sort("user_key", "row")
        equal = pl.struct("file", "id", *CONTENT)
        part = part.with_columns(copy=pl.when(pl.col("id").is_null()).then(pl.lit(1, pl.UInt32)))
        # Few rows repeat, and numbering only those is much faster.
        if len(at := part.select(equal.hash().is_duplicated()).to_series().arg_true()):
            copies = part[at].select(pl.col("row").cum_count().over("file", "id", *CONTENT)).to_series()
            part = part.with_columns(part["copy"].scatter(at, copies))
        if files > 1:
            part = part.unique(["id", "copy", *CONTENT], keep="first", maintain_order=True)
        for rows in part.iter_slices(ROWS_PER_TRANSACTION):
            batch = _batch(rows)
            yield Piece(rows, part_ids, batch, copy_fields(batch))


def _missing(conn: Connection, piece: Piece) -> Array:
    """Which rows the database lacks."""
    rows = piece.rows.filter(pl.col("id").is_null())
    matches = []
    spans = rows.group_by("user_key", maintain_order=True).agg(
        first=pl.col("timestamp").min(),
        last=pl.col("timestamp").max(),
    )
    for found in transfer.read_spans(conn, *(column.to_numpy() for column in spans)):
        stored = pl.DataFrame(found, {**SCHEMA, "sent_at": pl.Int64}, orient="row")
        # One that the file has under its id is spoken for.
        stored = stored.filter(~pl.col("id").is_in(piece.part_ids.implode()).fill_null(False))
        as_sent = stored.filter(pl.col("sent_at") != pl.col("timestamp")).with_columns(timestamp="sent_at")
        both = pl.concat([stored, as_sent]).select(CONTENT)
        matches.append(both.join(rows, CONTENT, how="semi", nulls_equal=True).group_by(CONTENT).len())
    if not matches:
        return np.ones(len(piece.rows), bool)
    counts = pl.concat(matches).group_by(CONTENT).sum()
    counted = piece.rows.join(counts, CONTENT, how="left", nulls_equal=True, maintain_order="left")
    return (counted["copy"] > counted["len"]).fill_null(True).to_numpy()


def _write(engine: Engine, piece: Piece, dry_run: bool) -> int:
    with transaction(engine) as conn:
        # Two imports take turns, or both would find the same rows missing. Live writes do not wait.
        lock(conn, Lock.IMPORT, idle_seconds=120)
        new = _missing(conn, piece)
        return int((new if dry_run else record_batch(conn, piece.batch, piece.fields, new)).sum())


def import_interactions(engine: Engine, weights: Weights, paths: Sequence[Path], job: Job) -> None:
    by_user, by_id, count, report = Spool(job.scratch), Spool(job.scratch), 0, job.report
    for file, path in enumerate(paths):
        with job.open(path) as source:
            for rows in filter(len, InteractionRows(source, weights)):
                rows = _placed(rows, file, count)
                count += len(rows)
                by_user.add(rows.drop("line"))
                by_id.add(rows.drop_nulls("id").with_columns(place_of("id")))
    settled = np.zeros(count, bool)
    _settle_ids(engine, job, paths, by_id, settled)
    report.check(job.options.skip_bad_rows)

    done, pieces = int(settled.sum()), _pieces(by_user, settled, len(paths))
    with ThreadPoolExecutor(1) as ahead:  # prepares the next piece while Postgres takes this one
        coming = ahead.submit(next, pieces, None)
        while piece := coming.result():
            coming = ahead.submit(next, pieces, None)
            report.stored += _write(engine, piece, job.options.dry_run)
            job.progress("storing interactions", done := done + len(piece.rows), count)
    report.unchanged = report.rows - report.bad - report.stored
