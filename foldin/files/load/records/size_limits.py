"""Finding, before anything is written, the valid patches that would take a stored record past a limit."""

from contextlib import closing
from itertools import groupby
from operator import itemgetter

import orjson
import polars as pl

from foldin.errors import InvalidInput
from foldin.files.load.records import patches
from foldin.files.load.records.patch_spool import PatchSpool, as_sent, undeleted
from foldin.files.source import ImportJob
from foldin.files.threads import in_threads, shared
from foldin.schemas.records import Record
from foldin.store import transaction
from foldin.store.facts import transfer
from foldin.store.facts.documents import KEY_END


def _past_a_limit(job: ImportJob, batch: pl.DataFrame) -> list[tuple[str, int, int, str]]:
    """Return each patch that would take its record past a limit, as its id, file, line and the cause."""
    batch, record = undeleted(batch)[0], pl.col("record")
    if not len(batch):
        return []
    sizes = batch.select(size=record.str.len_bytes(), keys=record.str.count_matches(KEY_END, literal=True))
    repeated = batch["id"].is_duplicated()
    size, keys = (sizes.select(pl.all().sum().over(batch["id"])) if repeated.any() else sizes).max().row(0)
    # This is the room that the batch's largest patches leave. Only a larger record has to be merged here.
    size, keys = patches.SAFE_BYTES - size, patches.SAFE_KEYS - keys
    with transaction(job.engine) as conn:
        stored = transfer.large_records(conn, job.kind, batch["id"].to_list(), size, keys)
    batch = batch.filter(pl.col("id").is_in(list(stored)) | (repeated & (min(size, keys) < 0)))
    sent, found = as_sent(batch, overwrite=False), []
    latest: dict[str, Record] = {}
    for place, (id, file, line) in enumerate(batch.select("id", "file", "line").iter_rows()):
        try:
            latest[id] = patches.merged(
                latest.get(id) or orjson.loads(stored.get(id, "null")), sent.record(place)
            )
        except InvalidInput as error:
            found.append((id, file, line, str(error)))
    return found


def reject_past_limits(job: ImportJob, spool: PatchSpool) -> None:
    """Report such patches as bad rows, and take them out of the spool."""
    done, total = 0, len(spool)
    checkers = [
        ((len(batch), _past_a_limit(job, batch)) for batch in some) for some in shared(spool.batches(), 2)
    ]
    with closing(in_threads(checkers)) as steps:
        for count, found in steps:
            for file, faults in groupby(sorted(found, key=itemgetter(1)), itemgetter(1)):
                job.report.reject(spool.files[file], ((line, cause) for *_, line, cause in faults))
            for id, file, *_ in found:
                spool.discard(id, file)
            job.progress("checking sizes", done := done + count, total)
