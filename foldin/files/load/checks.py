"""The validation that HTTP applies to a field, run over a column."""

from typing import Any, cast

import polars as pl
from pydantic import TypeAdapter, ValidationError

from foldin.files.options import Options
from foldin.files.read.table import Cells
from foldin.files.report import Report, quoted
from foldin.schemas import records

IDS: TypeAdapter[Any] = TypeAdapter(list[records.Id | None])
TYPES: TypeAdapter[Any] = TypeAdapter(list[records.Type | None])
WEIGHTS: TypeAdapter[Any] = TypeAdapter(list[records.Weight | None])
TIMESTAMPS: TypeAdapter[Any] = TypeAdapter(list[records.Timestamp | None])
SHORT = r"^[ -~]{1,100}$"
LIKE_BLANKS = ["NULL", "null", "\\N", "NaN", "nan", "None", "#N/A", "undefined"]
POINT_ZERO = r"^([0-9]+)\.0+$"
ROUNDED = r"^[0-9][.,][0-9]+E\+[0-9]{2}$"  # how a spreadsheet saves a long number, without its last digits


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

    def ids(self, column: str, cells: Cells, typed: bool, options: Options, report: Report) -> pl.Series:
        if isinstance(cells, pl.Series):
            # Data frames turn a column of integers into floats as soon as one is missing.
            if cells.dtype.is_float():
                cells = cells.fill_nan(None)
                exact = 2**24 if cells.dtype == pl.Float32 else 2**53
                whole = (cells == cells.floor()) & (cells.abs() < exact)
                self.refuse(column, cells, ~whole, "is neither text nor an exact integer")
                cells = cells.cast(pl.Int64, strict=False)
            if cells.dtype.is_integer() or cells.dtype.is_decimal():
                cells = cells.cast(pl.String)
        # Most ids are distinct, and short printable ones are too many to pass through Python.
        plain = isinstance(cells, pl.Series) and cells.dtype == pl.String and cells.str.contains(SHORT).all()
        ids = cast(pl.Series, cells) if plain else self.valid(column, cells, IDS, pl.String)
        if options.trim_ids:
            ids = ids.str.replace(POINT_ZERO, "$1")
        elif ids.head(1_000).str.contains(POINT_ZERO).any():
            report.note(f"{column} has ids that end in .0, and they stay so; --trim-ids reads 12.0 as 12")
        if not typed and len(blanks := ids.filter(ids.is_in(LIKE_BLANKS))):
            report.note(f"{column} has the id {blanks[0]}; if that stands for no id, make those cells blank")
        if not typed:
            self.refuse(
                column, ids, ids.str.contains(ROUNDED), "was rounded by a spreadsheet; save it as text"
            )
        return ids

    def good_rows(self, rows: pl.DataFrame, file: str, report: Report) -> pl.DataFrame:
        """Report the bad rows, and return the others."""
        if not self.causes:
            return rows
        bad = list(self.causes)
        report.reject(file, zip(self.lines.gather(bad).to_list(), self.causes.values(), strict=True))
        return rows.filter(~pl.int_range(len(rows)).is_in(bad))
