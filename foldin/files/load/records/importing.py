"""Importing items and users. All of an id's rows are applied together, so a rerun changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from foldin.arrays import Array
from foldin.files.load.records.patch_spool import RECORDS_PER_TRANSACTION, PatchSpool, as_sent, undeleted
from foldin.files.load.records.rows import RecordRows
from foldin.files.load.records.size_limits import reject_past_limits
from foldin.files.load.spool import hash_key
from foldin.files.report import quoted
from foldin.files.source import ImportJob, Source
from foldin.files.threads import ahead, in_threads, shared
from foldin.store import transaction
from foldin.store.facts import items, transfer, users
from foldin.store.facts.documents import Written
from foldin.store.facts.imports import begin_import

# `--replace` needs `--force` to delete more than this share of a catalogue that has at least so many items.
DELETED_SHARE, GUARDED_ITEMS = 0.25, 20
WRITERS = 3  # Several batches of items are written at once, so that Postgres and Python are both kept busy.


def _with_one_vector_length(source: Source, built: pl.DataFrame, lengths: list[int]) -> pl.DataFrame:
    """Reject the rows whose vectors differ in length. `lengths` holds the right one, once it is known."""
    if not lengths:
        lengths.extend(built["vector_length"].drop_nulls().head(1))
    if not lengths:
        return built
    differs = (pl.col("vector_length") != lengths[0]).fill_null(False)
    causes = (
        (line, f"vector: has {length} numbers where other items' have {lengths[0]}")
        for line, length in built.filter(differs).select("line", "vector_length").iter_rows()
    )
    source.job.report.reject(source.name, causes)
    return built.filter(~differs)


def _without_merges(job: ImportJob, built: pl.DataFrame) -> pl.DataFrame:
    for visitor, user in built.select("id", "merged_into").drop_nulls().iter_rows():
        job.merges.setdefault(visitor, user)
    return built.filter(pl.col("merged_into").is_null())


def _unlisted_items(job: ImportJob, listed: Array) -> list[str]:
    """Return the stored items whose hashes are not in the sorted array `listed`."""
    unlisted, total = [], 0
    with transaction(job.engine) as conn:
        for ids in items.read_item_ids(conn):
            hashes = pl.DataFrame({"id": ids}).select(hash_key("id")).to_series().to_numpy()
            found = listed[np.minimum(np.searchsorted(listed, hashes), len(listed) - 1)]
            unlisted += [ids[at] for at in np.flatnonzero(found != hashes).tolist()]
            total += len(ids)
    if total >= GUARDED_ITEMS and len(unlisted) > DELETED_SHARE * total and not job.options.force:
        raise job.report.refusal(
            f"--replace would delete {len(unlisted):,} of {total:,} items, such as {quoted(unlisted[0])}. "
            "Check that the file is complete, and if it is, pass --force."
        )
    return unlisted


def _delete(job: ImportJob, ids: list[str]) -> int:
    delete, count = transfer.count_undeleted if job.options.dry_run else items.delete_items, 0
    for start in range(0, len(ids), RECORDS_PER_TRANSACTION):
        with transaction(job.engine) as conn:
            count += delete(conn, ids[start : start + RECORDS_PER_TRANSACTION])
    return count


def _write(job: ImportJob, batches: Iterator[pl.DataFrame]) -> Iterator[tuple[Written, list[str]]]:
    """Write one transaction at each step. Yield its counts, and the ids that are to be deleted."""
    write = items.write_items if job.kind == "items" else users.write_users
    for kept, deleted in map(undeleted, batches):
        if job.kind == "users":  # Merged ids stand for one user, so a batch is applied in the files' order.
            kept = kept.sort("file", "line")
        with transaction(job.engine) as conn:
            written = write(conn, as_sent(kept, job.options.overwrite), dry_run=job.options.dry_run)
        yield written, deleted


def import_records(job: ImportJob, paths: Sequence[Path]) -> None:
    options, report, spool = job.options, job.report, PatchSpool(job.scratch)
    listed: list[Array] = []
    unnamed = 0
    with transaction(job.engine) as conn:
        vector_lengths = transfer.vector_lengths(conn)
        has_records = transfer.has_records(conn, job.kind)
    for path in paths:
        with job.open(path) as source:
            rows = RecordRows(source)
            spool.files.append(source.name)
            checked = (_with_one_vector_length(source, built, vector_lengths) for built in rows)
            with closing(ahead(checked)) as parts:
                for built in parts:
                    spool.add(_without_merges(job, built))
            listed += rows.id_hashes
            unnamed += rows.unnamed_rows
    if (has_records or len(paths) > 1) and not options.overwrite:
        reject_past_limits(job, spool)
    count = len(spool)
    report.check(options.skip_bad_rows)
    if not count and not job.merges:
        raise report.refusal(f"no id has a valid record\n{report.listed_bad_rows()}")
    if options.replace and unnamed:
        cause = "--replace would delete the items on bad rows whose id cannot be read; fix those rows first"
        raise report.refusal(f"{cause}\n{report.listed_bad_rows()}")
    unlisted = _unlisted_items(job, np.unique(np.concatenate(listed))) if options.replace else []

    writers = [_write(job, some) for some in shared(spool.batches(), WRITERS if job.kind == "items" else 1)]
    with closing(in_threads(writers)) as steps:
        for written, deleted in steps:
            report.new += written.new
            report.changed += written.changed
            report.restored += written.restored
            report.unchanged += written.unchanged
            report.deleted += _delete(job, deleted)
            job.progress(f"storing {job.kind}", report.stored + report.unchanged, count)
    job.progress(f"storing {job.kind}", count, count)
    report.deleted += _delete(job, unlisted)
    # The number comes last, so that a catalogue that has not changed writes nothing at all.
    if (report.stored or report.deleted) and not options.dry_run:
        with transaction(job.engine) as conn:
            report.number = begin_import(conn, job.kind, ", ".join(map(str, paths)))
