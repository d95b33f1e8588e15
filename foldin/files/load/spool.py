"""Rows partitioned on disk by a key, so that a file of any size is grouped in bounded memory."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
import polars as pl

PARTITION_KEY = "partition_key"  # An Int64 column. Rows with equal keys come back in one part.
BUCKETS = 64
ALL = range(BUCKETS)
HALVES = ALL[: BUCKETS // 2], ALL[BUCKETS // 2 :]
PART_BYTES = 8 * 2**20


def hash_key(column: str) -> pl.Expr:
    """Return a partition key that is the same for equal texts within one process."""
    return pl.col(column).hash().reinterpret(signed=True).alias(PARTITION_KEY)


class Spool:
    """Keeps its rows in a file in `folder`, which the caller removes.

    An `optional` column is written only where it has values, and is read back as nulls elsewhere.
    """

    def __init__(
        self,
        folder: Path,
        lowest: int = -(2**63),
        highest: int = 2**63 - 1,
        buckets: int = BUCKETS,
        optional: Mapping[str, pl.DataType] | None = None,
    ) -> None:
        self._optional = optional or {}
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            self._path = Path(file.name)
        edges = {lowest + 1 + (highest - lowest) * k // buckets for k in range(1, buckets)}
        self._edges = np.array(sorted(edges), np.int64)
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)  # where each is, and its size
        self._ranges: dict[int, tuple[int, int]] = {}

    def add(self, rows: pl.DataFrame) -> None:
        rows = rows.drop(name for name in self._optional if not rows[name].count())
        keys = rows[PARTITION_KEY].to_numpy()
        buckets = np.searchsorted(self._edges, keys, side="right").astype(np.uint8)
        order, counts = np.argsort(buckets, kind="stable"), np.bincount(buckets)
        rows, keys, stop = rows[order], keys[order], 0
        with self._path.open("ab") as file:
            for bucket in np.flatnonzero(counts).tolist():
                start, stop = stop, stop + int(counts[bucket])
                piece = io.BytesIO()
                # The oldest layout holds just these rows' text, not the buffers that they share.
                rows[start:stop].write_ipc_stream(piece, compat_level=pl.CompatLevel.oldest())
                self._pieces[bucket].append((file.tell(), piece.tell()))
                file.write(piece.getbuffer())
                ends = (
                    *self._ranges.get(bucket, ()),
                    int(keys[start:stop].min()),
                    int(keys[start:stop].max()),
                )
                self._ranges[bucket] = min(ends), max(ends)

    def _read(self, pieces: list[tuple[int, int]]) -> pl.DataFrame:
        with self._path.open("rb") as file:
            frames = [pl.read_ipc_stream(os.pread(file.fileno(), size, start)) for start, size in pieces]
        rows = pl.concat(frames, how="diagonal", rechunk=True)
        absent = {
            name: pl.lit(None, type) for name, type in self._optional.items() if name not in rows.columns
        }
        return rows.with_columns(**absent)

    def _grouped(self, groups: list[list[tuple[int, int]]]) -> Iterator[pl.DataFrame]:
        held: list[tuple[int, int]] = []
        total = 0
        for pieces in groups:
            size = sum(size for _, size in pieces)
            if held and total + size > PART_BYTES:
                yield self._read(held)
                held, total = [], 0
            held += pieces
            total += size
        if held:
            yield self._read(held)

    def parts(self, buckets: range = ALL) -> Iterator[pl.DataFrame]:
        """Yield the parts in order of key. Rows with equal keys stay in the order they were added."""
        waiting: list[list[tuple[int, int]]] = []
        for bucket in sorted(self._pieces.keys() & buckets):
            pieces, (lowest, highest) = self._pieces[bucket], self._ranges[bucket]
            size = sum(size for _, size in pieces)
            if lowest == highest or size <= PART_BYTES:
                waiting.append(pieces)
                continue
            yield from self._grouped(waiting)
            waiting = []
            finer = Spool(
                self._path.parent, lowest, highest, min(BUCKETS, 2 + 3 * size // PART_BYTES), self._optional
            )
            for rows in self._grouped([[piece] for piece in pieces]):
                finer.add(rows)
            yield from finer.parts()
            finer._path.unlink()
        yield from self._grouped(waiting)
