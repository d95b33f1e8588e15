"""A file's rows as checked items or users. The file is read to its end first, to choose the roles."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import Any

import orjson
import polars as pl

from foldin.arrays import Array
from foldin.errors import InvalidInput
from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.cell_types import (
    LIST_SEPARATORS,
    CellCounts,
    parse_boolean,
    parse_json,
    parse_list,
    parse_number,
)
from foldin.files.infer.dates import Dates
from foldin.files.infer.numbers import Numbers, null_placeholders
from foldin.files.infer.roles import Role, choose_roles
from foldin.files.load.checks import RowChecks
from foldin.files.load.spool import Spool, hash_key
from foldin.files.read.table import Cells, Chunk
from foldin.files.report import quoted
from foldin.files.source import Source
from foldin.schemas import records
from foldin.schemas.records import Record

ROWS_PER_ID_IN_A_LOG = 5
STRUCTURED = ("features", "attributes", "vector")  # in a table, these may be JSON text
DUMPED_NULLS = ["NULL", "\\N"]  # as databases write them
ROWS_AT_ONCE = 10_000


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def _as_json(checks: RowChecks, column: str, cells: Cells) -> pl.Series:
    if isinstance(cells, pl.Series) and cells.dtype.is_float():
        checks.refuse(column, cells, cells.is_infinite(), "is not a finite number")
        cells = cells.fill_nan(None).cast(pl.String).cast(pl.Float64)  # a 32-bit 0.1 stays 0.1
    texts: list[str | None] = []
    for at, value in enumerate(cells.to_list() if isinstance(cells, pl.Series) else cells):
        try:
            texts.append(None if value is None else orjson.dumps(value, _plain, orjson.OPT_UTC_Z).decode())
        except orjson.JSONEncodeError as error:
            checks.causes.setdefault(at, f"{column} cannot be stored: {error}")
            texts.append(None)
    return pl.Series(texts, dtype=pl.String)


def _commonest(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Each id's commonest value and its count. Of equally common ones the last wins."""
    counts = rows.drop_nulls(column).group_by("id", column).agg(pl.len(), pl.col("line").max())
    return counts.sort("len", "line").unique("id", keep="last").drop("line")


def _label(value: Any) -> str:
    return " ".join(map(_label, value)) if isinstance(value, list) else str(value)


class RecordRows:
    """In the spool a column is named by its position, and a cell that has a type is JSON."""

    def __init__(self, source: Source, listed: Callable[[Array], None] | None = None) -> None:
        """`listed` is given the places of all ids, those on bad rows too."""
        self._source, self._typed = source, source.table.typed
        self._options, self._report = source.job.options, source.job.report
        self._adapter = records.ITEM if source.job.kind == "items" else records.USER
        self._spool = Spool(source.job.scratch)
        self._counts: dict[str, CellCounts] = defaultdict(CellCounts)
        self._roles: dict[str, Role] = {}
        self._readers: dict[str, Any] = {}
        self._by_vote = False
        self.rows = 0
        self._listed = listed
        self.unnamed_rows = 0  # bad rows whose id is not known

    def read(self) -> None:
        before = self._report.rows
        for chunk in self._source.chunks():
            self._spool_chunk(chunk)
        self.unnamed_rows += self._report.rows - before
        if (sample := next(self._parts(), None)) is not None:
            self._choose_roles(sample)

    def _spool_chunk(self, chunk: Chunk) -> None:
        checks, column = RowChecks(chunk.lines), self._source.fields["id"]
        ids = checks.ids(column, chunk.cells[column], self._typed, self._options, self._report)
        checks.refuse(column, ids, ids.is_null(), "is blank")
        self.unnamed_rows -= ids.count()
        if self._listed:
            self._listed(ids.to_frame("id").select(hash_key("id")).to_series().to_numpy())
        columns = {"id": ids, "line": chunk.lines}
        for at, name in enumerate(self._source.table.names):
            cells = chunk.cells[name]
            if isinstance(cells, pl.Series) and not self._typed:
                columns[str(at)] = cells.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)
                self._counts[name].add(columns[str(at)])
            else:
                columns[str(at)] = _as_json(checks, name, cells)
        rows = checks.good_rows(pl.DataFrame(columns), self._source.name, self._report)
        self.rows += len(rows)
        self._spool.add(rows.with_columns(hash_key("id")))

    def _parts(self) -> Iterator[pl.DataFrame]:
        positions = [str(at) for at in range(len(self._source.table.names))]
        for part in self._spool.parts():
            absent = [pl.lit(None, pl.String).alias(at) for at in positions if at not in part.columns]
            yield part.with_columns(absent).sort("line")

    def _choose_roles(self, sample: pl.DataFrame) -> None:
        names, is_log = (
            self._source.table.names,
            len(sample) >= ROWS_PER_ID_IN_A_LOG * sample["id"].n_unique(),
        )
        flat = not {"features", "attributes"} & self._source.fields.keys()
        self._by_vote = self._options.repeats == "commonest" or (
            not self._options.repeats and is_log and flat
        )
        varying = set()
        if self._by_vote:
            self._report.note("ids repeat, so each takes its commonest value in each column; see --repeats")
            for at, name in enumerate(names):
                agreeing = _commonest(sample, str(at))["len"].sum()
                if len(sample) >= 100 and agreeing < 0.5 * sample[str(at)].count():
                    varying.add(name)
        sample = sample.unique("id", keep="last")
        cells = {name: sample[str(at)] for at, name in enumerate(names)}
        self._roles = choose_roles(self._source, self._counts, cells, varying)
        self._report.roles |= {column: str(role) for column, role in self._roles.items()}
        for column, role in self._roles.items():
            counts = self._counts.get(column)
            if (
                counts
                and role.parts
                and role.type == "string"
                and counts.mostly_numbers
                and role.parts != ("text",)
            ):
                self._report.note(f"{column} has more than plain numbers, so filters compare it as strings")

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        """Valid records, each with its line. Those of one id come in the file's order."""
        used = {
            str(at): (column, role)
            for at, (column, role) in enumerate(self._roles.items())
            if role.parts and role.parts != ("id",)
        }
        done = 0
        for part in self._parts():
            checks = RowChecks(part["line"])
            read = [
                self._normalize(checks, column, role, part[at]).alias(at)
                for at, (column, role) in used.items()
            ]
            rows = checks.good_rows(part.select("id", "line", *read), self._source.name, self._report)
            if self._by_vote:
                winners = rows.group_by("id").agg(pl.col("line").min())
                for at in used:
                    winners = winners.join(_commonest(rows, at).drop("len"), "id", how="left")
                rows = winners
            for some in rows.iter_slices(ROWS_AT_ONCE):
                yield from self._records(some, used)
            self._source.job.progress("checking rows", done := done + len(part), self.rows)

    def _normalize(self, checks: RowChecks, column: str, role: Role, cells: pl.Series) -> pl.Series:
        """Numbers and dates in one spelling."""
        if self._typed:
            return cells
        if role.type in ("string", "list"):  # here a word such as None may be a value
            return cells.replace(DUMPED_NULLS, None) if role.name else cells
        cells = null_placeholders(cells)
        if role.type not in ("number", "date"):
            return cells
        related = [name for name, other in self._roles.items() if other.type == role.type and name != column]
        reread = partial(self._source.reread, [column, *related])
        try:
            if role.type == "number":
                numbers = Numbers(self._options.decimal, self._source.table.separator, reread)
                spelt = self._readers.setdefault(column, numbers).parse(cells)
            else:
                times = self._readers.setdefault(
                    column, Dates(self._options.date_format, reread)
                ).microseconds(cells)
                spelt = (
                    times.cast(pl.Datetime("us"))
                    .dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
                    .str.strip_suffix("T00:00:00Z")
                )
        except AmbiguousCell as error:
            raise error.at(checks.lines, column) from None
        cause = (
            f"is not a {role.type}, as the rest of the column is; --strings {column!r} keeps it all as text"
        )
        checks.refuse(column, cells, cells.is_not_null() & spelt.is_null(), cause)
        result: pl.Series = spelt
        return result

    def _converter(self, column: str, role: Role) -> Callable[[str], Any]:
        if self._typed:
            return partial(_from_json, role)
        converters: dict[str, Callable[[str], Any]] = {
            "number": parse_number,
            "boolean": parse_boolean,
            "json": parse_json,
            "list": partial(parse_list, separator=self._counts[column].separator),
        }
        return converters.get(role.type, str)

    def _records(self, rows: pl.DataFrame, used: dict[str, tuple[str, Role]]) -> Iterator[tuple[int, Record]]:
        built: list[Record] = [{"id": id} for id in rows["id"].to_list()]
        causes: dict[int, str] = {}
        # Whole fields go first, so that single columns are added to them.
        for at, (column, role) in sorted(used.items(), key=lambda pair: pair[1][1].name is not None):
            convert = self._converter(column, role)
            for row, cell in enumerate(rows[at].to_list()):
                if cell is not None:
                    try:
                        _put(built[row], role, convert(cell))
                    except ValueError as error:
                        causes.setdefault(row, f"{column} {quoted(cell)} {error}")
        lines = rows["line"].to_list()
        for row, record in enumerate(built):
            try:
                if row not in causes:
                    yield lines[row], records.validated(self._adapter, record)
            except InvalidInput as error:
                causes[row] = str(error)
        self._report.reject(self._source.name, ((lines[row], cause) for row, cause in causes.items()))


def _from_json(role: Role, cell: str) -> Any:
    value = orjson.loads(cell)
    if role.name is None and role.type == "boolean":
        return parse_boolean(str(value))
    if not isinstance(value, str):
        return cell if role.type == "string" else value
    if role.type == "list":
        return parse_list(value, next((mark for mark in LIST_SEPARATORS if mark in value), "|"))
    return parse_json(value) if role.name is None and role.parts[0] in STRUCTURED else value


def _put(record: Record, role: Role, value: Any) -> None:
    for part in role.parts:
        if role.name is None:
            record[part] = value
        elif part == "text":
            record[part] = f"{record[part]}\n{_label(value)}" if part in record else _label(value)
        elif isinstance(record.setdefault(part, {}), dict):
            record[part][role.name] = value
