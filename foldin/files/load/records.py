"""Importing items and users. Only each id's winning record is written, so a rerun changes nothing."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from sqlalchemy import Engine

from foldin.arrays import Array
from foldin.files.load.record_rows import RecordRows
from foldin.files.load.spool import Spool, hash_key
from foldin.files.report import Refused
from foldin.files.source import ImportJob, Source
from foldin.schemas.records import Record
from foldin.store import items, transaction, transfer, users

RECORDS_PER_TRANSACTION = 2_000
BYTES_PER_TRANSACTION = 8 * 2**20
RECORDS_PER_PIECE = 20_000


def _same_vector_lengths(
    source: Source, rows: RecordRows, lengths: list[int]
) -> Iterator[tuple[int, str, bytes]]:
    """`lengths` holds the length that vectors must have, once that is known."""
    for line, record in rows:
        if (length := len(record.get("vector") or ())) and not lengths:
            lengths.append(length)
        if length and length != lengths[0]:
            cause = f"vector: has {length} numbers where other items' have {lengths[0]}"
            source.job.report.reject(source.name, [(line, cause)])
        else:
            yield line, record["id"], orjson.dumps(record)


def _last_records(spool: Spool) -> Iterator[list[Record]]:
    for part in spool.parts():
        rows = part.unique("id", keep="last", maintain_order=True).sort("line")
        largest = max(rows["record"].bin.size().to_numpy().max(), 1)
        for some in rows.iter_slices(max(1, min(RECORDS_PER_TRANSACTION, BYTES_PER_TRANSACTION // largest))):
            yield [orjson.loads(text) for text in some["record"].to_list()]


def _delete_unlisted(engine: Engine, job: ImportJob, listed: Array) -> None:
    """`listed` holds the sorted hashes of the ids to keep."""
    with transaction(engine) as reader:
        for ids in items.read_item_ids(reader):
            hashes = pl.DataFrame({"id": ids}).select(hash_key("id")).to_series().to_numpy()
            found = listed[np.minimum(np.searchsorted(listed, hashes), len(listed) - 1)]
            gone = [ids[at] for at in np.flatnonzero(found != hashes).tolist()]
            job.report.retired += len(gone)
            if gone and not job.options.dry_run:
                with transaction(engine) as conn:
                    items.delete_items(conn, gone)


def import_records(engine: Engine, paths: Sequence[Path], job: ImportJob) -> None:
    options, report, spool = job.options, job.report, Spool(job.scratch)
    listed: list[Array] = []
    unnamed = count = 0
    with transaction(engine) as conn:
        lengths = transfer.vector_lengths(conn)
    for path in paths:
        with job.open(path) as source:
            rows = RecordRows(source, listed.append if options.replace else None)
            rows.read()
            checked = _same_vector_lengths(source, rows, lengths)
            while piece := list(islice(checked, RECORDS_PER_PIECE)):
                lines, ids, texts = zip(*piece, strict=True)
                spool.add(
                    pl.DataFrame({"line": lines, "id": ids, "record": texts}).with_columns(hash_key("id"))
                )
                count += len(piece)
            unnamed += rows.unnamed_rows
    report.check(options.skip_bad_rows)
    if not count:
        raise Refused(f"nothing was imported: no id has a valid record\n{report.listed_bad_rows()}", report)
    if options.replace and unnamed:
        cause = "--replace would retire the items on bad rows whose id cannot be read; fix those rows first"
        raise Refused(f"nothing was imported: {cause}\n{report.listed_bad_rows()}", report)

    put = items.put_items if job.kind == "items" else users.put_users
    for batch in _last_records(spool):
        with transaction(engine) as conn:
            changed = transfer.count_changed(conn, job.kind, batch) if options.dry_run else put(conn, batch)
        report.stored += changed
        report.unchanged += len(batch) - changed
        job.progress(f"storing {job.kind}", report.stored + report.unchanged, count)
    job.progress(f"storing {job.kind}", count, count)
    if options.replace:
        _delete_unlisted(engine, job, np.unique(np.concatenate(listed)))
