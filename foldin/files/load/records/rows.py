"""A file's rows as validated patches of items or users. The whole file is read first, to choose the roles."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import orjson
import polars as pl

from foldin.arrays import Array
from foldin.files.infer.cell_types import CellCounts
from foldin.files.infer.order_columns import order_columns
from foldin.files.infer.stored_fields import StoredField, stored_fields
from foldin.files.json_text import json_values
from foldin.files.load.checks import RowChecks
from foldin.files.load.ids import IdColumn
from foldin.files.load.records.cells import RecordColumn
from foldin.files.load.records.patch_builder import PatchBuilder
from foldin.files.load.records.roles import Evidence, Role, choose_roles
from foldin.files.load.spool import Spool, hash_key
from foldin.files.read.table import Chunk, as_list
from foldin.files.source import Source
from foldin.store import transaction
from foldin.store.facts import transfer

ROWS_PER_ID_IN_A_LOG = 5
STORED_SAMPLE = 300


def _jsonable(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def _as_json(checks: RowChecks, column: str, chunk: Chunk) -> pl.Series:
    """A JSON null stays the text `null`, which tells it from a key that the object leaves out."""
    cells = chunk.cells[column]
    if isinstance(cells, pl.Series) and cells.dtype.is_float():
        checks.refuse(column, cells, cells.is_infinite(), "is not a finite number")
        cells = cells.fill_nan(None).cast(pl.String).cast(pl.Float64)  # a 32-bit 0.1 stays 0.1
    if isinstance(cells, pl.Series) and (
        cells.dtype == pl.String or cells.dtype.is_integer() or cells.dtype.is_float()
    ):
        return json_values(cells)
    texts: list[str | None] = []
    for at, value in enumerate(as_list(cells)):
        try:
            absent = value is None and not (chunk.objects and column in chunk.objects[at])
            texts.append(None if absent else orjson.dumps(value, _jsonable, orjson.OPT_UTC_Z).decode())
        except orjson.JSONEncodeError as error:
            checks.causes.setdefault(at, f"{column} cannot be stored: {error}")
            texts.append(None)
    return pl.Series(texts, dtype=pl.String)


def _normalize_text(cells: pl.Series) -> pl.Series:
    if not cells.str.contains(r"[^\x00-\x7f]").any():
        return cells
    return cells.str.normalize("NFC").str.replace_all("\xa0", " ", literal=True)


def _commonest(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """Each id's commonest value and its count. Of equally common ones the last wins."""
    counts = rows.drop_nulls(column).group_by("id", column).agg(pl.len(), pl.col("line").max())
    return counts.sort("len", "line").unique("id", keep="last").drop("line")


def _last_values(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each id, with the last cell of each column that is not blank."""
    if not rows["id"].is_duplicated().any():
        return rows
    return rows.group_by("id", maintain_order=True).agg(pl.all().drop_nulls().last())


class RecordRows:
    """In the spool a column is named by its position, and a cell that has a type is JSON."""

    def __init__(self, source: Source) -> None:
        self._source, self._typed = source, source.table.typed
        self._options, self._report = source.job.options, source.job.report
        self._spool = Spool(source.job.scratch)
        self._counts: dict[str, CellCounts] = defaultdict(CellCounts)
        self._ids: IdColumn | None = None
        self._rows = 0
        self.id_hashes: list[Array] = []  # of all ids, those on bad rows too
        self.unnamed_rows = 0  # bad rows whose id is not known

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield the valid patches, as `PatchBuilder` gives them. Each id has one patch."""
        before = self._report.rows
        for chunk in self._source.chunks():
            self._spool_chunk(chunk)
        self.unnamed_rows += self._report.rows - before
        if (sample := next(self._parts(), None)) is None:
            return
        by_vote = self._votes(sample)
        roles = self._choose_roles(sample, by_vote)
        columns = {
            str(at): RecordColumn(self._source, name, roles, self._counts.get(name))
            for at, (name, role) in enumerate(roles.items())
            if role.parts and role.parts != ("id",)
        }
        builder, done = PatchBuilder(self._source, roles, columns), 0
        for part in self._parts():
            checks = RowChecks(part["line"])
            cells = [column.normalize(checks, part[at]).alias(at) for at, column in columns.items()]
            rows = checks.good_rows(part.select("id", "line", *cells), self._source.name, self._report)
            if by_vote:
                winners = rows.group_by("id").agg(pl.col("line").min())
                for at in columns:
                    winners = winners.join(_commonest(rows, at).drop("len"), "id", how="left")
                rows = winners
            if len(rows):
                yield builder.build(_last_values(rows))
            self._source.job.progress("checking rows", done := done + len(part), self._rows)

    def _spool_chunk(self, chunk: Chunk) -> None:
        checks, column = RowChecks(chunk.lines), self._source.fields["id"]
        field = "item_id" if self._source.job.kind == "items" else "user_id"
        self._ids = self._ids or IdColumn(self._source, field, column)
        ids = self._ids.read(checks, chunk.cells[column])
        checks.refuse(column, ids, ids.is_null(), "is blank")
        self.unnamed_rows -= ids.count()
        self.id_hashes.append(ids.to_frame("id").select(hash_key("id")).to_series().to_numpy())
        columns = {"id": ids, "line": chunk.lines}
        # The ids' own column is needed only if a flag may give it a second role.
        has_role = bool(self._options.flagged_columns) or list(self._source.fields.values()).count(column) > 1
        for at, name in enumerate(self._source.table.names):
            if (cells := chunk.cells.get(name)) is None or (name == column and not has_role):
                continue
            if isinstance(cells, pl.Series) and not self._typed:
                columns[str(at)] = _normalize_text(cells)
                self._counts[name].add(columns[str(at)])
            else:
                columns[str(at)] = _as_json(checks, name, chunk)
        rows = checks.good_rows(pl.DataFrame(columns), self._source.name, self._report)
        self._rows += len(rows)
        self._spool.add(rows.with_columns(hash_key("id")))

    def _parts(self) -> Iterator[pl.DataFrame]:
        positions = [str(at) for at in range(len(self._source.table.names))]
        for part in self._spool.parts():
            absent = [pl.lit(None, pl.String).alias(at) for at in positions if at not in part.columns]
            yield part.with_columns(absent).sort("line")

    def _votes(self, sample: pl.DataFrame) -> bool:
        """Whether each id takes its commonest values, as suits order lines, rather than its last."""
        is_log = len(sample) >= ROWS_PER_ID_IN_A_LOG * sample["id"].n_unique()
        flat = not {"features", "attributes"} & self._source.fields.keys()
        return self._options.repeats == "commonest" if self._options.repeats else is_log and flat

    def _excluded(self, sample: pl.DataFrame, by_vote: bool) -> dict[str, str]:
        """Return the columns that do not describe the record, each with the reason."""
        source, excluded = self._source, {}
        skipped = [source.fields.get(field) for field in ("id", "features", "attributes")]
        positions = {name: str(at) for at, name in enumerate(source.table.names) if name not in skipped}
        if by_vote and len(sample) >= 100:
            for name, at in positions.items():
                if _commonest(sample, at)["len"].sum() < 0.5 * sample[at].count():
                    excluded[name] = "it differs among the rows of one id"
        if source.job.kind == "items" and not source.layout.name:
            theirs = order_columns({name: sample[at] for name, at in positions.items()}, sample["id"])
            excluded |= dict.fromkeys(theirs, "it may describe the buyer or the order")
        return excluded

    def _stored_fields(self, ids: pl.Series) -> dict[str, StoredField]:
        if self._options.overwrite:
            return {}
        job = self._source.job
        with transaction(job.engine) as conn:
            stored = transfer.sample_records(conn, job.kind, ids.head(STORED_SAMPLE).to_list(), STORED_SAMPLE)
        found = pl.DataFrame({"id": [record["id"] for record in stored]}, {"id": pl.String})
        in_file = found.filter(hash_key("id").is_in(pl.Series(np.concatenate(self.id_hashes)).implode()))
        return stored_fields(stored, set(in_file["id"]))

    def _choose_roles(self, sample: pl.DataFrame, by_vote: bool) -> dict[str, Role]:
        if by_vote:
            self._report.note("ids repeat, so each takes its commonest value in each column; see --repeats")
        last = _last_values(sample)
        cells = {name: last[str(at)] for at, name in enumerate(self._source.table.names)}
        if self._typed:
            cells = {name: column.replace("null", None) for name, column in cells.items()}
        evidence = Evidence(
            cells, self._counts, self._excluded(sample, by_vote), self._stored_fields(last["id"])
        )
        roles = choose_roles(self._source, evidence)
        self._source.report_roles({column: str(role) for column, role in roles.items()})
        for column, role in roles.items():
            counts = self._counts.get(column)
            is_value = role.name and role.parts and "text" not in role.parts and role.type == "string"
            if counts and counts.mostly_numbers and is_value and not self._source.layout.flags_of(column):
                self._report.note(f"{column} has more than plain numbers, so filters compare it as strings")
        return roles
