"""The validation that HTTP applies to a field, run over a column."""

from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationError

from foldin.files.read.table import Cells
from foldin.files.report import Report, quoted
from foldin.schemas import records

IDS: TypeAdapter[Any] = TypeAdapter(list[records.Id | None])
TYPES: TypeAdapter[Any] = TypeAdapter(list[records.Type | None])
WEIGHTS: TypeAdapter[Any] = TypeAdapter(list[records.Weight | None])
AMOUNTS: TypeAdapter[Any] = TypeAdapter(list[records.Amount | None])
TIMESTAMPS: TypeAdapter[Any] = TypeAdapter(list[records.Timestamp | None])


def _validate(adapter: TypeAdapter[Any], values: list[Any]) -> tuple[list[Any], dict[int, str]]:
    try:
        return adapter.validate_python(values), {}
    except ValidationError as error:
        causes = {int(place[1:].partition("]")[0]): cause for place, cause in records.causes(error)}
    return adapter.validate_python(
        [None if at in causes else value for at, value in enumerate(values)]
    ), causes


class RowChecks:
    """Gathers the first fault of each row of one chunk."""

    def __init__(self, lines: pl.Series) -> None:
        self.lines = lines
        self.causes: dict[int, str] = {}  # by position

    def refuse(self, column: str, cells: Cells, which: pl.Series, cause: str) -> None:
        positions = which.arg_true()
        shown = cells.gather(positions) if isinstance(cells, pl.Series) else [cells[at] for at in positions]
        for at, cell in zip(positions.to_list(), shown, strict=True):
            self.causes.setdefault(
                at, f"{column} {cause}" if cell is None else f"{column} {quoted(cell)} {cause}"
            )

    def valid(
        self, column: str, cells: Cells, adapter: TypeAdapter[Any], dtype: type[pl.DataType]
    ) -> pl.Series:
        """Return the validated cells, with null for those that fail."""
        if isinstance(cells, pl.Series) and cells.dtype == dtype:
            distinct = cells.unique().drop_nulls()
            if not _validate(adapter, distinct.to_list())[1]:
                return cells
        values = cells.to_list() if isinstance(cells, pl.Series) else cells
        checked, causes = _validate(adapter, values)
        for at, cause in causes.items():
            self.causes.setdefault(at, f"{column} {quoted(values[at])} {cause.removeprefix('Input ')}")
        return pl.Series(checked, dtype=dtype)

    def good_rows(self, rows: pl.DataFrame, file: str, report: Report) -> pl.DataFrame:
        """Report the bad rows, and return the others."""
        if not self.causes:
            return rows
        bad = list(self.causes)
        report.reject(file, zip(self.lines.gather(bad).to_list(), self.causes.values(), strict=True))
        return rows.filter(~pl.int_range(len(rows)).is_in(bad))
