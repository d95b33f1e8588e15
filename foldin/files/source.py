"""A file that is being imported. Its rows are counted, and its columns checked, as it is read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl
from sqlalchemy import Engine

from foldin.errors import InvalidInput
from foldin.files.columns import FieldColumns, fitting, named
from foldin.files.layouts import Layout, Shop, find_layout
from foldin.files.options import Kind, Options
from foldin.files.read.formats import open_table
from foldin.files.read.nested import with_paths
from foldin.files.read.table import Chunk, Table
from foldin.files.report import IGNORED, Report
from foldin.files.threads import ahead
from foldin.progress import Progress
from foldin.schemas.weights import Weights


@dataclass
class ImportJob:
    """What all parts of one import share."""

    engine: Engine
    kind: Kind
    options: Options
    weights: Weights
    scratch: Path
    progress: Progress
    report: Report = field(default_factory=Report)
    merges: dict[str, str] = field(default_factory=dict)  # the user that each visitor turned out to be

    @cached_property
    def shop(self) -> Shop:
        return Shop(self.engine, self.options, self.weights, self.merges)

    def _count_fields(self, names: Sequence[str]) -> int:
        if find_layout(self.kind, names).name:
            return len(names)
        columns = FieldColumns(self.kind, names, self.options)
        return 0 if columns.missing else len(columns.chosen)

    @contextmanager
    def open(self, path: Path) -> Iterator["Source"]:
        """Open a file. An error about the whole file is raised from this block with the file's name."""
        options = self.options
        try:
            table = open_table(path, options, self._count_fields, self.scratch)
            layout = find_layout(self.kind, table.names)
            table = layout.reshape(table, self.shop)
            paths = [*options.map.values(), *options.flagged_columns]
            table = with_paths(
                table, paths, options.map.get("item_id") if self.kind == "interactions" else None
            )
            self.report.layout = layout.name or self.report.layout
            yield Source(self, str(path), table, layout)
            for note in table.notes:
                self.report.note(note)
        except InvalidInput as error:
            raise self.report.refusal(f"{path}: {error}") from None


@dataclass
class Source:
    job: ImportJob
    name: str
    table: Table
    layout: Layout
    inferred: dict[str, str] = field(default_factory=dict)  # the columns of fields that their cells showed

    @property
    def _columns(self) -> FieldColumns:
        options = replace(self.job.options, map={**self.job.options.map, **self.inferred})
        return FieldColumns(self.job.kind, self.table.names, options, self.layout.fields)

    @property
    def fields(self) -> dict[str, str]:
        """The column of each field that has one."""
        return self._columns.chosen

    @property
    def keeps_ids(self) -> bool:
        return self.job.options.keep_ids or self.layout.keeps_ids

    def flagged(self, flag: str) -> list[str]:
        return named(self.table.names, getattr(self.job.options, flag), f"--{flag}")

    def report_roles(self, roles: dict[str, str]) -> None:
        """Report each column's role. A column that the layout added passes its role on to its origins."""
        for added, pattern in self.layout.origins.items():
            role = roles.pop(added, IGNORED)
            roles |= {name: role for name in fitting(list(roles), pattern) if roles[name] == IGNORED}
        self.job.report.roles |= roles

    def chunks(self, only_fields: bool = False) -> Iterator[Chunk]:
        job, table = self.job, self.table
        size = table.path.stat().st_size
        if table.has_header:
            self._columns.check()
        chunks = table.chunks(set(self.fields.values()) if only_fields else None)
        # Without a header, the next chunk could add names while this one is being worked on.
        for chunk in ahead(chunks) if table.has_header else chunks:
            job.report.rows += len(chunk.lines) + len(chunk.unreadable) + chunk.dropped
            job.report.dropped += chunk.dropped
            job.report.reject(self.name, chunk.unreadable)
            for visitor, user in chunk.merges:
                job.merges.setdefault(visitor, user)
            if len(chunk.lines):
                if self._columns.missing:
                    self._columns.check()
                yield chunk
            job.progress(f"reading {Path(self.name).name}", chunk.bytes_read, size)
        if table.names:
            self._columns.check()

    def reread(self, columns: Sequence[str]) -> Iterator[pl.Series]:
        """The text in these columns, one column after the other."""
        for column in columns:
            for chunk in self.table.chunks([column]):
                cells = chunk.cells.get(column, [])
                if isinstance(cells, list):
                    cells = pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)
                if cells.dtype == pl.String:
                    yield cells
