"""Importing items and users. All of an id's rows are applied together, so a rerun changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import compress
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from foldin.arrays import Array
from foldin.files.load import patches
from foldin.files.load.record_rows import RecordRows
from foldin.files.load.spool import ALL, HALVES, Spool, hash_key
from foldin.files.load.threads import in_threads
from foldin.files.report import quoted
from foldin.files.source import ImportJob, Source
from foldin.schemas.records import Record
from foldin.store import transaction
from foldin.store.facts import items, transfer, users
from foldin.store.facts.documents import Written
from foldin.store.facts.imports import begin_import

RECORDS_PER_TRANSACTION = 5_000
PATCHES = pl.Schema({"line": pl.Int64, "id": pl.String, "patch": pl.Binary})
BYTES_PER_TRANSACTION = 8 * 2**20
# `--replace` needs `--force` to delete more than this share of a catalogue that has at least so many items.
DELETED_SHARE, GUARDED_ITEMS = 0.25, 20


def _is_record(source: Source, line: int, patch: Record, vector_lengths: list[int]) -> bool:
    """Whether the patch is to be stored. `vector_lengths` holds the vectors' length, once it is known."""
    if (length := len(patch.get("vector") or ())) and not vector_lengths:
        vector_lengths.append(length)
    if length and length != vector_lengths[0]:
        cause = f"vector: has {length} numbers where other items' have {vector_lengths[0]}"
        source.job.report.reject(source.name, [(line, cause)])
        return False
    if user := patch.pop("merged_into", None):
        source.job.merges.setdefault(patch["id"], user)
    return not user


def _spool_patches(source: Source, rows: RecordRows, spool: Spool, vector_lengths: list[int]) -> int:
    """Return how many patches there were."""
    count = 0
    for lines, built in rows:
        if source.fields.keys() & {"vector", "merged_into"}:
            kept = [_is_record(source, *pair, vector_lengths) for pair in zip(lines, built, strict=True)]
            lines, built = list(compress(lines, kept)), list(compress(built, kept))
        columns = {
            "line": lines,
            "id": [patch["id"] for patch in built],
            "patch": list(map(orjson.dumps, built)),
        }
        spool.add(pl.DataFrame(columns, PATCHES).with_columns(hash_key("id")))
        count += len(built)
    return count


def _batches(parts: Iterator[pl.DataFrame]) -> Iterator[list[Record]]:
    """The patches of one id are in one batch, in the order of their files."""
    for part in parts:
        largest = max(part["patch"].bin.size().to_numpy().max(), 1)
        by_id = part.group_by("id", maintain_order=True).agg("patch", pl.col("line").last()).sort("line")
        for some in by_id.iter_slices(max(1, min(RECORDS_PER_TRANSACTION, BYTES_PER_TRANSACTION // largest))):
            yield list(map(orjson.loads, some["patch"].explode().to_list()))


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


def _write(job: ImportJob, parts: Iterator[pl.DataFrame]) -> Iterator[tuple[Written, list[str]]]:
    """Write one transaction at each step. Yield its counts, and the ids that are to be deleted."""
    write = items.write_items if job.kind == "items" else users.write_users
    merge = patches.overwritten if job.options.overwrite else patches.merged
    for batch in _batches(parts):
        flags = {patch["id"]: patch.pop("deleted") for patch in batch if "deleted" in patch}
        kept = [patch for patch in batch if not flags.get(patch["id"])] if flags else batch
        with transaction(job.engine) as conn:
            written = write(conn, kept, merge, dry_run=job.options.dry_run)
        yield written, [id for id, is_deleted in flags.items() if is_deleted]


def import_records(job: ImportJob, paths: Sequence[Path]) -> None:
    options, report, spool = job.options, job.report, Spool(job.scratch)
    listed: list[Array] = []
    unnamed = count = 0
    with transaction(job.engine) as conn:
        vector_lengths = transfer.vector_lengths(conn)
    for path in paths:
        with job.open(path) as source:
            rows = RecordRows(source)
            count += _spool_patches(source, rows, spool, vector_lengths)
            listed += rows.id_hashes
            unnamed += rows.unnamed_rows
    report.check(options.skip_bad_rows)
    if not count and not job.merges:
        raise report.refusal(f"no id has a valid record\n{report.listed_bad_rows()}")
    if options.replace and unnamed:
        cause = "--replace would delete the items on bad rows whose id cannot be read; fix those rows first"
        raise report.refusal(f"{cause}\n{report.listed_bad_rows()}")
    unlisted = _unlisted_items(job, np.unique(np.concatenate(listed))) if options.replace else []

    # Two halves of the items are written at once, so that Postgres and Python are both kept busy.
    writers = [_write(job, spool.parts(buckets)) for buckets in (HALVES if job.kind == "items" else [ALL])]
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
