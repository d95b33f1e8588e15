"""A file that is being imported. Its rows are counted, and its columns checked, as it is read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import REQUIRED, check_fields, find_fields, named
from foldin.files.options import Kind, Options
from foldin.files.read.formats import open_table
from foldin.files.read.table import Chunk, Table
from foldin.files.read.typed import JsonLines
from foldin.files.report import Refused, Report
from foldin.progress import Progress


@dataclass
class ImportJob:
    """What all parts of one import share."""

    kind: Kind
    options: Options
    scratch: Path
    progress: Progress
    report: Report

    @contextmanager
    def open(self, path: Path) -> Iterator["Source"]:
        """Open a file. An error about the whole file is raised from this block with the file's name."""
        try:
            yield Source(self, str(path), open_table(path, self.kind, self.options, self.scratch))
        except InvalidInput as error:
            raise Refused(f"nothing was imported: {path}: {error}", self.report) from None


@dataclass
class Source:
    job: ImportJob
    name: str
    table: Table

    @property
    def fields(self) -> dict[str, str]:
        return find_fields(self.job.kind, self.table.names, self.job.options)

    def flagged(self, flag: str) -> list[str]:
        return named(self.table.names, getattr(self.job.options, flag), f"--{flag}")

    def chunks(self, only_fields: bool = False) -> Iterator[Chunk]:
        job, table = self.job, self.table
        size = table.path.stat().st_size
        if not isinstance(table, JsonLines):  # whose keys are known only at its end
            check_fields(job.kind, table.names, job.options)
        for chunk in table.chunks(set(self.fields.values()) if only_fields else None):
            job.report.rows += len(chunk.lines) + len(chunk.unreadable)
            job.report.reject(self.name, chunk.unreadable)
            if len(chunk.lines):
                if not self.fields.keys() >= {*REQUIRED[job.kind]}:
                    check_fields(job.kind, table.names, job.options)
                yield chunk
            job.progress(f"reading {Path(self.name).name}", chunk.bytes_read, size)
        if table.names:
            check_fields(job.kind, table.names, job.options)

    def reread(self, columns: Sequence[str]) -> Iterator[pl.Series]:
        """The text in these columns, one column after the other."""
        for column in columns:
            for chunk in self.table.chunks([column]):
                cells = chunk.cells.get(column, [])
                if isinstance(cells, list):
                    cells = pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)
                if cells.dtype == pl.String:
                    yield cells
