"""A file's rows as checked interactions."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.columns import fitting, matching
from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.dates import Dates, from_epoch, in_range, is_clearly_epoch
from foldin.files.infer.interaction_columns import ORDER_STATUS, UNDONE, holds_types, likely_fields
from foldin.files.infer.numbers import Numbers, null_placeholders
from foldin.files.load.checks import AMOUNTS, TIMESTAMPS, TYPES, WEIGHTS, RowChecks
from foldin.files.load.ids import IdColumn
from foldin.files.read.table import Cells, Chunk, as_text
from foldin.files.report import IGNORED
from foldin.files.source import Source
from foldin.schemas.records import INTERACTION_FIELDS
from foldin.schemas.weights import Action, action_of
from foldin.store.facts.interactions import NUMBER_FIELDS

# `timestamp` is in microseconds. A frame of rows also has `line` and `counts_as`.
COLUMN_TYPES = {"text": pl.String, "number": pl.Float64, "time": pl.Int64}
SCHEMA = pl.Schema({field: COLUMN_TYPES[kind] for field, kind in INTERACTION_FIELDS.items()})
DAY_SECONDS = 86_400
WEIGHT_FIELDS = ["type", "weight", "rating"]
MOST_STARS = 5


def frame_of(rows: list[tuple[Any, ...]], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return rows from the database as a frame. Most of their columns are all null, and cost little here."""
    columns = zip(schema.items(), zip(*rows, strict=True), strict=False)
    filled = {
        name: pl.Series(cells, dtype=type) for (name, type), cells in columns if cells.count(None) < len(rows)
    }
    return pl.DataFrame(schema=schema).clear(len(rows)).with_columns(**filled)


class InteractionRows:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._options, self._report = source.job.options, source.job.report
        self._dates = Dates(self._options.date_format, partial(self._reread, "timestamp"))
        self._numbers = {
            field: Numbers(
                self._options.decimal, source.table.separator, partial(self._reread, field, *NUMBER_FIELDS)
            )
            for field in NUMBER_FIELDS
        }
        self._ids: dict[str, IdColumn] = {}
        self._ratings: list[float] = []  # the lowest and highest of each chunk

    def _reread(self, *fields: str) -> Iterator[pl.Series]:
        columns = self._source.fields
        return self._source.reread([columns[field] for field in dict.fromkeys(fields) if field in columns])

    def __iter__(self) -> Iterator[pl.DataFrame]:
        source = self._source
        likely = self._inspect_unused_columns()
        yield from map(self._rows, source.chunks(only_fields=True))
        self._check_rating_scale()
        fields = source.fields
        roles = {column: field for field, column in fields.items()}
        source.report_roles(dict.fromkeys(source.table.names, IGNORED) | roles)
        if "timestamp" not in fields:
            self._report.note("no column is the timestamp, so the rows count as happening now, in order")
        for column, field in likely.items():
            if field not in fields:
                self._report.note(
                    f"{column} is ignored but looks like a {field}; use it with --map {field}={column}"
                )

    def _inspect_unused_columns(self) -> dict[str, str]:
        """Use a column of known types as the type, and return the fields that the others look like."""
        source = self._source
        used = [
            *source.fields.values(),
            *(name for flag in self._options.flagged_columns for name in matching(source.table.names, flag)),
        ]
        unused = [name for name in source.table.names if name not in used]
        if not unused or source.layout.name:
            return {}
        sample = {
            name: as_text(cells[:1_000]) for name, cells in source.table.head().items() if name in unused
        }
        for name in fitting(list(sample), ORDER_STATUS)[:1]:
            source.inferred["status"] = name
            del sample[name]
        typed = [name for name, cells in sample.items() if holds_types(cells)]
        if len(typed) == 1 and not (self._options.type or source.fields.keys() & WEIGHT_FIELDS):
            source.inferred["type"] = typed[0]
        return likely_fields(sample)

    def _check_rating_scale(self) -> None:
        """The default threshold suits five stars. On another scale it would turn dislikes into likes."""
        if self._ratings and self._options.rating_threshold is None:
            lowest, highest = min(self._ratings), max(self._ratings)
            if not 1 < highest <= MOST_STARS:
                raise InvalidInput(
                    f"the ratings in {self._source.fields['rating']} run from {lowest:g} to {highest:g}, "
                    "so they seem not to be stars out of five. Give the lowest rating that is a like, with "
                    "--rating-threshold or the rating_threshold setting"
                )

    def _rows(self, chunk: Chunk) -> pl.DataFrame:
        checks, rows = RowChecks(chunk.lines), pl.DataFrame(schema=SCHEMA).clear(len(chunk.lines))
        fields = self._source.fields
        for field, column in fields.items():
            try:
                if field in SCHEMA and column in chunk.cells:
                    rows = rows.with_columns(
                        self._values(checks, field, column, chunk.cells[column]).alias(field)
                    )
            except AmbiguousCell as error:
                raise error.at(chunk.lines, column) from None
        nobody = rows["user_id"].is_null() & rows["order_id"].is_null()
        checks.refuse(fields.get("user_id") or fields["order_id"], rows["user_id"], nobody, "is blank")
        checks.refuse(fields["item_id"], rows["item_id"], rows["item_id"].is_null(), "is blank")
        # Rows with an order or a quantity, and no other word on what they are, are the lines of orders.
        order_lines = fields.keys() & {"order_id", "quantity"} and not fields.keys() & WEIGHT_FIELDS
        if type := self._options.type or ("purchase" if order_lines else None):
            rows = rows.with_columns(pl.col("type").fill_null(type))
            if not self._options.type:
                self._report.note(
                    "the rows have an order or a quantity, so their type is purchase; see --type"
                )
        rows = self._add_weights(checks, rows).with_columns(line=chunk.lines)
        undone = as_text(chunk.cells.get(fields.get("status", ""), [])).str.contains(UNDONE)
        rows = checks.good_rows(rows, self._source.name, self._report)
        if undone.any():
            rows = self._with_returns(rows, chunk.lines.filter(undone))
        if len(ratings := rows["rating"].filter(rows["weight"].is_null()).drop_nulls().to_numpy()):
            self._ratings += [ratings.min(), ratings.max()]
        if self._options.skip_item:
            skipped = rows["item_id"].is_in(list(self._options.skip_item))
            rows = rows.filter(~skipped)
            self._report.dropped += int(skipped.sum())
        self._note_surprises(rows)
        return rows

    def _with_returns(self, rows: pl.DataFrame, undone_lines: pl.Series) -> pl.DataFrame:
        """Follow each undone purchase with its return, which also takes it back if it was stored earlier."""
        ordered = pl.col("order_id").is_not_null() | pl.col("quantity").is_not_null()
        undone = rows.filter(
            pl.col("line").is_in(undone_lines.implode()) & (pl.col("quantity").fill_null(1) > 0)
        )
        kinds = undone.select("type", ordered).iter_rows()
        is_purchase = [action_of(type, ordered=is_ordered) is Action.PURCHASE for type, is_ordered in kinds]
        returns = undone.filter(pl.Series(is_purchase, dtype=pl.Boolean)).with_columns(
            type=pl.lit("cancel"),
            quantity=-pl.col("quantity").fill_null(1),
            id=pl.col("id") + "/return",
            weight=pl.lit(None, pl.Float64),
            rating=pl.lit(None, pl.Float64),
            counts_as=pl.lit(0, pl.Float32),
        )
        if len(returns):
            self._report.rows += len(returns)
            self._report.note("purchases whose status is cancelled, failed or refunded each get a return")
        return pl.concat([rows, returns])

    def _note_surprises(self, rows: pl.DataFrame) -> None:
        if (rows["rating"] == 0).any():
            self._report.note(
                "a rating of 0 is a dislike; if it means that there is no rating, make it blank"
            )
        if (rows["timestamp"] > (time.time() + DAY_SECONDS) * 1e6).any():
            self._report.note("some timestamps are in the future, and count as now")
        if "timestamp" in self._source.fields and rows["timestamp"].has_nulls():
            self._report.note("some rows have no timestamp, and count as now")
        unweighed = rows.select(pl.all_horizontal(pl.col(WEIGHT_FIELDS).is_null()).any()).item()
        if unweighed and self._source.fields.keys() & WEIGHT_FIELDS:
            self._report.note("some rows have no type, weight or rating, and weigh 1")

    def _values(self, checks: RowChecks, field: str, column: str, cells: Cells) -> pl.Series:
        if isinstance(cells, list) and field not in NUMBER_FIELDS and _types(cells) <= {str}:
            cells = pl.Series(cells, dtype=pl.String)
        if field.endswith("id"):
            return self._ids.setdefault(field, IdColumn(self._source, field, column)).read(checks, cells)
        if field == "timestamp":
            return self._times(checks, column, cells)
        if field == "type":
            return checks.valid(column, cells, TYPES, pl.String)
        if isinstance(cells, list) and field not in WEIGHT_FIELDS and str in _types(cells):
            cells = as_text(cells)  # Shops' APIs write a price as text.
        if isinstance(cells, pl.Series) and cells.dtype == pl.String:
            text = null_placeholders(cells)
            cells = self._numbers[field].parse(text).cast(pl.Float64)
            checks.refuse(column, text, text.is_not_null() & cells.is_null(), "is not a number")
        elif isinstance(cells, pl.Series) and cells.dtype.is_numeric():
            cells = cells.cast(pl.Float64)
        return checks.valid(column, cells, WEIGHTS if field in WEIGHT_FIELDS else AMOUNTS, pl.Float64)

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
        rows = rows.with_columns(negative=(pl.col("quantity") < 0).fill_null(False))
        deciding = [*WEIGHT_FIELDS, "negative"]
        distinct, counts_as = rows.select(deciding).unique(), []
        causes = {}
        for type, weight, rating, negative in distinct.iter_rows():
            try:
                counts_as.append(self._source.job.weights.of(type, weight, rating, negative))
            except InvalidInput as error:
                counts_as.append(float("nan"))
                causes[type] = str(error)
        distinct = distinct.with_columns(counts_as=pl.Series(counts_as, dtype=pl.Float32))
        rows = rows.join(distinct, deciding, how="left", nulls_equal=True, maintain_order="left")
        unknown = rows["counts_as"].is_nan().arg_true()
        for at, type in zip(unknown, rows["type"].gather(unknown), strict=True):
            checks.causes.setdefault(at, causes[type])
        return rows.drop("negative")


def _types(values: list[object]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _numbers_or_marks(values: list[object]) -> pl.Series:
    """JSON numbers. Of a mixture of types, only where the values are is kept."""
    if _types(values) <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return pl.Series([None if value is None else True for value in values], dtype=pl.Boolean)
