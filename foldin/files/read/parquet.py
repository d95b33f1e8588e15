"""Parquet files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import polars.selectors as cs

from foldin.errors import InvalidInput
from foldin.files.read.table import CHUNK_CHARACTERS, Chunk, Table

CHARACTERS_PER_CELL = 8


@contextmanager
def _parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InvalidInput(f"the Parquet file cannot be read: {error}") from None


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        with _parquet_errors():
            self.names = self._scan.collect_schema().names()
            self._rows: int = self._scan.select(pl.len()).collect().item()

    def chunks(self, wanted: Collection[str] | None = None, size: int | None = None) -> Iterator[Chunk]:
        names = [name for name in self.names if wanted is None or name in wanted]
        # Columns are selected by position, since Polars reads a name such as `^a$` or `*` as a pattern.
        scan = self._scan.select(pl.nth([self.names.index(name) for name in names]))
        step = 1 + (size or CHUNK_CHARACTERS) // CHARACTERS_PER_CELL // max(len(names), 5)
        file_size = self.path.stat().st_size
        for start in range(0, self._rows, step):
            with _parquet_errors():
                frame = scan.slice(start, step).cast({cs.categorical() | cs.enum(): pl.String}).collect()
            stop = start + len(frame)
            lines = pl.int_range(start + 1, stop + 1, eager=True)
            yield Chunk(lines, dict(frame.to_dict()), [], file_size * stop // self._rows)
