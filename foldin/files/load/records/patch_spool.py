"""The patches of an import, kept on disk until all its files are checked."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from foldin.files.load.records.patches import merged
from foldin.files.load.spool import PARTITION_KEY, Spool, hash_key
from foldin.schemas.records import Record
from foldin.store.facts.documents import Sent

RECORDS_PER_TRANSACTION = 5_000
BYTES_PER_TRANSACTION = 8 * 2**20
RANGE_BITS = 10
HASH_BITS = 52
OPTIONAL = {"marks": pl.String(), "deleted": pl.Boolean()}


class PatchSpool:
    """Gives the patches back nearly in the order of their ids, which is cheapest for an index of them.

    The first patches divide the ids into ranges. A hash breaks up a range that turns out to be crowded.
    """

    def __init__(self, folder: Path) -> None:
        self.files: list[str] = []  # Patches are added for the last of these.
        self._spool = Spool(folder, 0, 2 ** (RANGE_BITS + HASH_BITS), optional=OPTIONAL)
        self._edges: pl.Series | None = None
        self._added = 0
        self._discarded: list[tuple[str, int]] = []

    def __len__(self) -> int:
        return self._added - len(self._discarded)

    def add(self, patches: pl.DataFrame) -> None:
        if not len(patches):
            return
        if self._edges is None:
            places = np.arange(1, 2**RANGE_BITS) * len(patches) // 2**RANGE_BITS
            self._edges = patches["id"].sort().gather(places)
        ranges = self._edges.search_sorted(patches["id"]).cast(pl.Int64)
        key = (hash_key("id") & (2**HASH_BITS - 1)) + ranges * 2**HASH_BITS
        file = pl.lit(len(self.files) - 1, pl.Int32)
        self._spool.add(patches.select("id", "line", "record", *OPTIONAL, key, file=file))
        self._added += len(patches)

    def discard(self, id: str, file: int) -> None:
        self._discarded.append((id, file))

    def batches(self) -> Iterator[pl.DataFrame]:
        """The patches of one id are in one batch, in the order of their files."""
        discarded = pl.DataFrame(self._discarded, {"id": pl.String, "file": pl.Int32}, orient="row")
        for part in self._spool.parts():
            if len(discarded):
                part = part.join(discarded, ["id", "file"], "anti")
            part = part.drop(PARTITION_KEY).sort("id", "file")
            largest = part["record"].str.len_bytes().to_numpy().max(initial=1)
            step = max(1, min(RECORDS_PER_TRANSACTION, BYTES_PER_TRANSACTION // int(largest)))
            starts = part["id"].is_first_distinct().arg_true().gather_every(step).to_list()
            yield from (part[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False))


def undeleted(batch: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return the patches that are to be stored, and the ids that are to be deleted."""
    if not batch["deleted"].any():
        return batch, []
    is_deleted = pl.col("deleted").drop_nulls().last().over("id").fill_null(False)
    return batch.filter(~is_deleted), batch.filter(is_deleted)["id"].unique(maintain_order=True).to_list()


def as_sent(batch: pl.DataFrame, overwrite: bool) -> Sent:
    texts = batch["record"].to_list()
    marks = [None] * len(batch) if overwrite else batch["marks"].to_list()
    parse_marks = cache(orjson.loads)  # Most rows have the same ones.

    def patch(place: int) -> Record:
        record: Record = orjson.loads(texts[place])
        if marks[place]:
            record |= parse_marks(marks[place])
        return record

    return Sent(batch["id"].to_list(), texts, patch, None if overwrite else merged)
