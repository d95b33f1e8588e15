"""A column of ids, without the marks that data frames, databases and spreadsheets leave on them."""

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.infer.id_spellings import SAMPLE, check_not_stored_as_floats, without_null_ids
from foldin.files.infer.numbers import POINT_ZERO, ROUNDED
from foldin.files.load.checks import IDS, RowChecks
from foldin.files.read.table import Cells
from foldin.files.report import quoted
from foldin.files.source import Source

SHORT = r"^[ -~]{1,100}$"


class IdColumn:
    """Reads the chunks of one column. `field` is what its ids are in an interaction, such as `user_id`."""

    def __init__(self, source: Source, field: str, column: str) -> None:
        self._source, self._field, self._column = source, field, column
        self._options = source.job.options
        self._trims: bool | None = None  # whether all ids end in .0, once some were seen

    def read(self, checks: RowChecks, cells: Cells) -> pl.Series:
        typed = self._source.table.typed
        if isinstance(cells, list):
            cells = self._from_json(cells)
        elif cells.dtype.is_float():
            cells = self._from_floats(checks, cells)
        elif cells.dtype.is_integer() or cells.dtype.is_decimal():
            cells = cells.cast(pl.String)
        # Most ids are distinct, and short printable ones are too many to pass through Python.
        if isinstance(cells, pl.Series) and cells.dtype == pl.String and cells.str.contains(SHORT).all():
            ids = cells
        else:
            ids = checks.valid(self._column, cells, IDS, pl.String)
        if self._options.trim_ids:
            ids = ids.str.replace(POINT_ZERO, "$1")
        if typed:
            return ids
        checks.refuse(
            self._column, ids, ids.str.contains(ROUNDED), "was rounded by a spreadsheet; save it as text"
        )
        if self._source.keeps_ids:
            return ids
        ids = without_null_ids(ids)
        return ids if self._options.trim_ids else self._without_point_zero(checks, ids)

    def _from_json(self, cells: list[object]) -> Cells:
        whole = {
            at: cell
            for at, cell in enumerate(cells)
            if type(cell) is float and cell % 1 == 0 and abs(cell) < 2**53
        }
        if not whole:
            return cells
        ids = self._from_integers(pl.Series([int(cell) for cell in whole.values()]))
        replaced = dict(zip(whole, ids, strict=True))
        return [replaced.get(at, cell) for at, cell in enumerate(cells)]

    def _from_floats(self, checks: RowChecks, cells: pl.Series) -> pl.Series:
        """Data frames turn a column of integers into floats as soon as one is missing."""
        cells = cells.fill_nan(None)
        whole = (cells == cells.floor()) & (cells.abs() < (2**24 if cells.dtype == pl.Float32 else 2**53))
        checks.refuse(self._column, cells, ~whole, "is neither text nor an exact integer")
        return self._from_integers(cells.cast(pl.Int64, strict=False))

    def _from_integers(self, integers: pl.Series) -> pl.Series:
        ids = integers.cast(pl.String)
        if self._options.keep_ids:
            return ids + ".0"
        if not self._options.trim_ids:
            self._check_stored(ids + ".0")
        return ids

    def _without_point_zero(self, checks: RowChecks, ids: pl.Series) -> pl.Series:
        if self._trims is False or not ids.count():
            return ids
        sample = ids.drop_nulls().head(SAMPLE).str.contains(POINT_ZERO)
        if sample.all() and ids.str.contains(POINT_ZERO).all():
            self._trims = True
            self._check_stored(ids)
            return ids.str.strip_chars_end("0").str.head(-1)
        if self._trims:
            at = (~ids.str.contains(POINT_ZERO)).arg_true()[0]
            raise InvalidInput(
                f"line {checks.lines[at]}: {self._column} {quoted(ids[at])} follows ids that all end in .0; "
                "pass --trim-ids to read 12.0 as 12, or --keep-ids to keep it as written"
            )
        self._trims = False
        if sample.any():
            self._source.job.report.note(
                f"only some ids in {self._column} end in .0, so they stay as written; "
                "--trim-ids reads 12.0 as 12"
            )
        return ids

    def _check_stored(self, ids: pl.Series) -> None:
        check_not_stored_as_floats(self._source.job.engine, self._field, self._column, ids)
