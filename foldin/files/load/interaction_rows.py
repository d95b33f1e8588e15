"""A file's rows as checked interactions."""

import time
from collections.abc import Iterator
from functools import partial

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import REQUIRED, name_key
from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.dates import Dates, from_epoch, in_range, is_clearly_epoch
from foldin.files.infer.numbers import Numbers, null_placeholders
from foldin.files.load.checks import TIMESTAMPS, TYPES, WEIGHTS, RowChecks
from foldin.files.read.table import Cells, Chunk
from foldin.files.source import Source
from foldin.schemas.weights import Weights

# `timestamp` is in microseconds. A frame of rows also has `line` and `counts_as`.
SCHEMA = pl.Schema(
    {
        "user_id": pl.String,
        "item_id": pl.String,
        "type": pl.String,
        "weight": pl.Float64,
        "rating": pl.Float64,
        "timestamp": pl.Int64,
        "id": pl.String,
    }
)
DAY_SECONDS = 86_400
WEIGHT_FIELDS = ["type", "weight", "rating"]


class InteractionRows:
    def __init__(self, source: Source, weights: Weights) -> None:
        self._source, self._weights = source, weights
        self._options, self._report = source.job.options, source.job.report
        self._dates = Dates(self._options.date_format, partial(self._reread, "timestamp"))
        self._numbers = {
            field: Numbers(self._options.decimal, source.table.separator, partial(self._reread, field, other))
            for field, other in [("weight", "rating"), ("rating", "weight")]
        }

    def _reread(self, *fields: str) -> Iterator[pl.Series]:
        columns = self._source.fields
        return self._source.reread([columns[field] for field in fields if field in columns])

    def __iter__(self) -> Iterator[pl.DataFrame]:
        yield from map(self._rows, self._source.chunks(only_fields=True))
        fields, names = self._source.fields, self._source.table.names
        self._report.roles |= dict.fromkeys(names, "ignored") | {
            column: field for field, column in fields.items()
        }
        unused = [name for name in names if name_key(name).endswith(("date", "time", "timestamp", "edat"))]
        if "timestamp" not in fields:
            hint = f"; choose one with --map timestamp={unused[0]}" if unused else ""
            self._report.note(
                f"no column is the timestamp, so the rows count as happening now, in order{hint}"
            )

    def _rows(self, chunk: Chunk) -> pl.DataFrame:
        checks, rows = RowChecks(chunk.lines), pl.DataFrame(schema=SCHEMA).clear(len(chunk.lines))
        for field, column in self._source.fields.items():
            try:
                values = self._values(checks, field, column, chunk.cells[column])
            except AmbiguousCell as error:
                raise error.at(chunk.lines, column) from None
            if field in REQUIRED["interactions"]:
                checks.refuse(column, values, values.is_null(), "is blank")
            rows = rows.with_columns(values.alias(field))
        if self._options.type:
            rows = rows.with_columns(pl.col("type").fill_null(self._options.type))
        rows = self._add_weights(checks, rows).with_columns(line=chunk.lines)
        rows = checks.good_rows(rows, self._source.name, self._report)
        self._note_surprises(rows)
        return rows

    def _note_surprises(self, rows: pl.DataFrame) -> None:
        if (rows["timestamp"] > (time.time() + DAY_SECONDS) * 1e6).any():
            self._report.note("some timestamps are in the future, and count as now")
        if "timestamp" in self._source.fields and rows["timestamp"].has_nulls():
            self._report.note("some rows have no timestamp, and count as now")
        unweighed = rows.select(pl.all_horizontal(pl.col(WEIGHT_FIELDS).is_null()).any()).item()
        if unweighed and self._source.fields.keys() & WEIGHT_FIELDS:
            self._report.note("some rows have no type, weight or rating, and weigh 1")

    def _values(self, checks: RowChecks, field: str, column: str, cells: Cells) -> pl.Series:
        if isinstance(cells, list) and field not in ("weight", "rating") and _types(cells) <= {str}:
            cells = pl.Series(cells, dtype=pl.String)
        if field.endswith("id"):
            return checks.ids(column, cells, self._source.table.typed, self._options, self._report)
        if field == "timestamp":
            return self._times(checks, column, cells)
        if field == "type":
            return checks.valid(column, cells, TYPES, pl.String)
        if isinstance(cells, pl.Series) and cells.dtype == pl.String:
            text = null_placeholders(cells)
            cells = self._numbers[field].parse(text).cast(pl.Float64)
            checks.refuse(column, text, text.is_not_null() & cells.is_null(), "is not a number")
        elif isinstance(cells, pl.Series) and cells.dtype.is_numeric():
            cells = cells.cast(pl.Float64)
        return checks.valid(column, cells, WEIGHTS, pl.Float64)

    def _times(self, checks: RowChecks, column: str, cells: Cells) -> pl.Series:
        series = cells if isinstance(cells, pl.Series) else _numbers_or_marks(cells)
        if series.dtype == pl.String:
            cells = series if self._source.table.typed else null_placeholders(series)
            times = self._dates.microseconds(cells)
        elif series.dtype.is_numeric():
            # A number in JSON is an epoch, as over HTTP. In a table it may be a date such as 20260301.
            as_epoch = not self._options.date_format and (series is not cells or is_clearly_epoch(series))
            times = from_epoch(series) if as_epoch else self._dates.microseconds(series.cast(pl.String))
        elif series.dtype in (pl.Datetime, pl.Date):
            times = in_range(series.dt.epoch("us"))
        else:
            times = pl.Series([None] * len(series), dtype=pl.Int64)
        present = cells.is_not_null() if isinstance(cells, pl.Series) else series.is_not_null()
        if not (unread := present & times.is_null()).any():
            return times
        if "%" in (self._options.date_format or ""):
            checks.refuse(column, cells, unread, f"does not fit --date-format {self._options.date_format}")
            return times
        rest = [cell if wanted else None for cell, wanted in zip(cells, unread, strict=True)]
        return times.fill_null(
            (checks.valid(column, rest, TIMESTAMPS, pl.Float64) * 1e6).round().cast(pl.Int64)
        )

    def _add_weights(self, checks: RowChecks, rows: pl.DataFrame) -> pl.DataFrame:
        distinct, counts_as = rows.select(WEIGHT_FIELDS).unique(), []
        causes = {}
        for type, weight, rating in distinct.iter_rows():
            try:
                counts_as.append(self._weights.of(type, weight, rating))
            except InvalidInput as error:
                counts_as.append(float("nan"))
                causes[type] = str(error)
        distinct = distinct.with_columns(counts_as=pl.Series(counts_as, dtype=pl.Float32))
        rows = rows.join(distinct, WEIGHT_FIELDS, how="left", nulls_equal=True, maintain_order="left")
        unknown = rows["counts_as"].is_nan().arg_true()
        for at, type in zip(unknown, rows["type"].gather(unknown), strict=True):
            checks.causes.setdefault(at, causes[type])
        return rows


def _types(values: list[object]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _numbers_or_marks(values: list[object]) -> pl.Series:
    """JSON numbers. Of a mixture of types, only where the values are is kept."""
    if _types(values) <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return pl.Series([None if value is None else True for value in values], dtype=pl.Boolean)
