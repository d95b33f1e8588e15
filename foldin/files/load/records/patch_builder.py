"""Building validated patches from normalized cells. They are written as JSON text, a column at a time."""

from collections.abc import Mapping
from typing import Any

import orjson
import polars as pl
from pydantic import StrictBool, TypeAdapter

from foldin import limits
from foldin.errors import InvalidInput
from foldin.files.infer.availability import FOR_SALE
from foldin.files.json_text import dumps, enclosed, joined, json_strings, members
from foldin.files.load.records.cells import RecordColumn
from foldin.files.load.records.patches import PARTS
from foldin.files.load.records.roles import EMPTY, Role, is_title
from foldin.files.source import Source
from foldin.schemas import records
from foldin.store.facts.documents import canonical_text

# These fields of a file say what to do with the id, and are not part of its record.
INSTRUCTIONS: dict[str, TypeAdapter[Any]] = {
    "deleted": TypeAdapter(StrictBool | None),
    "merged_into": TypeAdapter(records.Id | None),
}
VALIDATED = pl.Schema({"record": pl.String, "vector_length": pl.Int64, "merged_into": pl.String})
# A record's JSON that is no longer than this, in bytes, is within every limit on length and on values.
SHORT_RECORD = min(limits.VALUE_LENGTH, limits.VALUES_PER_RECORD)


def _position(role: Role) -> tuple[bool, ...]:
    """The text starts with its own field, and then the titles. The description ends it."""
    return role.name is not None, not role.is_text_and_field, not is_title(role.name or "")


def _json(at: str) -> pl.Expr:
    return pl.col(f"{at} json")


def _with_members(whole: pl.Expr, added: pl.Expr) -> pl.Expr:
    """Add members to a JSON object. Where a key then comes twice, parsing keeps the added one."""
    return (
        pl.when(whole.is_null() | (whole == "{}"))
        .then(enclosed("{", added, "}").fill_null(whole))
        .when(whole.str.starts_with("{") & added.is_not_null())
        .then(pl.concat_str(whole.str.head(-1), pl.lit(","), added, pl.lit("}")))
        .otherwise(whole)
    )


def _text(lines: list[pl.Expr]) -> pl.Expr:
    """Join escaped lines as a JSON string. The text starts with the first line that is not empty."""
    started = (pl.any_horizontal(line != "" for line in lines[:stop]) for stop in range(1, len(lines) + 1))
    kept = [pl.when(has_started).then(line) for has_started, line in zip(started, lines, strict=True)]
    text = pl.concat_str(kept, separator="\\n", ignore_nulls=True)
    return pl.when(pl.any_horizontal(line.is_not_null() for line in lines)).then(enclosed('"', text, '"'))


class PatchBuilder:
    """`columns` are those that have a role, by their position in the file."""

    def __init__(
        self, source: Source, roles: Mapping[str, Role], columns: Mapping[str, RecordColumn]
    ) -> None:
        self._source = source
        self._adapter = records.ITEM if source.job.kind == "items" else records.USER
        self._columns = dict(sorted(columns.items(), key=lambda pair: _position(pair[1].role)))
        self._roles = {at: column.role for at, column in self._columns.items()}
        self._whole = {role.parts[0]: at for at, role in self._roles.items() if role.name is None}
        self._infers_availability = any(
            "available" in role.parts and (role.name or column == FOR_SALE) for column, role in roles.items()
        )
        self._empty = [role.name for role in roles.values() if role.reason == EMPTY]
        self._names_are_valid = len(columns) <= limits.FIELDS_PER_RECORD and all(
            len(role.name or "") <= limits.NAME_LENGTH and "\0" not in (role.name or "")
            for role in roles.values()
        )

    def build(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the patches of the valid rows, and report the other rows.

        The columns are `line`, `id`, `record`, `marks`, `deleted` and those of VALIDATED. A `record` is
        canonical text, and `marks` is an object with the rest of the patch.
        """
        values = [
            cells.alias(f"{at} {cells.name}")
            for at, column in self._columns.items()
            for cells in column.encode(rows[at])
        ]
        rows = rows.with_columns(json_strings(rows["id"]).alias("id json"), *values)
        fields = self._fields()
        rows = rows.with_columns(value.alias(f"{field} json") for field, value in fields.items())
        # Canonical text has its keys in order.
        stored = {field: _json(field) for field in sorted(["id", *fields]) if field not in INSTRUCTIONS}
        instructions = {field: _json(field) for field in fields if field in INSTRUCTIONS}
        patches = rows.select(
            "line",
            "id",
            record=enclosed("{", members(stored), "}"),
            marks=enclosed("{", members(self._cleared_fields() | self._marks()), "}"),
            deleted=self._deleted(),
            instructions=enclosed("{", members(instructions), "}"),
            fault=pl.coalesce(pl.lit(None, pl.String), *(f"{at} fault" for at in self._columns)),
            doubtful=pl.any_horizontal(
                not self._names_are_valid, *(f"{at} doubtful" for at in self._columns)
            ),
        )
        return self._validated(patches)

    def _having(self, part: str) -> dict[str, Role]:
        return {at: role for at, role in self._roles.items() if part in role.parts}

    def _is_given(self, at: str) -> pl.Expr:
        """A JSON object may leave a key out, but a row of a table has every column."""
        return pl.col(at).is_not_null() if self._source.table.is_json else pl.lit(True)

    def _is_blank(self, at: str) -> pl.Expr:
        return pl.col(at).eq_missing("null") if self._source.table.is_json else pl.col(at).is_null()

    def _fields(self) -> dict[str, pl.Expr]:
        """Return the JSON of each field that the file has columns for."""
        fields = {field: _json(at) for field, at in self._whole.items()}
        for part in PARTS:
            if named := {role.name: _json(at) for at, role in self._having(part).items() if role.name}:
                added = members(dict(sorted(named.items())))
                fields[part] = (
                    _with_members(fields[part], added) if part in fields else enclosed("{", added, "}")
                )
        if any(role.name for role in self._having("text").values()):
            fields["text"] = _text([pl.col(f"{at} words") for at in self._having("text")])
        if telling := [f"{at} for sale" for at, role in self._having("available").items() if role.name]:
            fields["available"] = pl.min_horizontal(telling).cast(pl.String)
        return fields

    def _deleted(self) -> pl.Expr:
        """A blank cell counts as false, so that it overrules an earlier file."""
        if (at := self._whole.get("deleted")) is None:
            return pl.lit(None, pl.Boolean)
        return pl.when(self._is_given(at)).then(_json(at).eq_missing("true"))

    def _cleared_fields(self) -> dict[str, pl.Expr]:
        """Return a null for each field that has a blank cell and no value."""
        cleared: dict[str, pl.Expr] = {}
        for field in self._whole.keys() - {*PARTS, *INSTRUCTIONS} | {"text"}:
            if blanks := list(map(self._is_blank, self._having(field))):
                cleared[field] = pl.when(_json(field).is_null(), pl.any_horizontal(blanks)).then(
                    pl.lit("null")
                )
        return cleared

    def _marks(self) -> dict[str, pl.Expr]:
        """Return the JSON of the keys that a patch has and a record does not."""
        blank = [
            pl.when(self._is_blank(at)).then(pl.lit(dumps(role.name)))
            for part in PARTS
            for at, role in self._having(part).items()
            if role.name
        ]
        marks = {"blank": enclosed("[", joined([*blank, *map(pl.lit, map(dumps, self._empty))]), "]")}
        if self._infers_availability:
            marks["inferred"] = pl.lit("true")
        named = {at: role for at, role in self._having("text").items() if role.name}
        if not named:
            return marks
        # A patch says which parts of the text it has, unless it has the text as a whole.
        is_partial = pl.any_horizontal(map(self._is_given, named))
        if "text" in self._whole:
            is_partial &= ~self._is_given(self._whole["text"])
        lines = joined(
            pl.when(self._is_given(at)).then(pl.lit(dumps(role.name)))
            for at, role in named.items()
            if role.is_text_and_field
        )
        described = (self._is_given(at) for at, role in named.items() if not role.is_text_and_field)
        return marks | {
            "lines": pl.when(is_partial).then(enclosed("[", lines.fill_null(""), "]")),
            "has_description": pl.when(is_partial).then(pl.any_horizontal(False, *described).cast(pl.String)),
        }

    def _validated(self, patches: pl.DataFrame) -> pl.DataFrame:
        """Validating a record costs more than all the rest, so it is skipped for plainly valid ones."""
        record, failed = pl.col("record"), pl.col("fault").is_not_null()
        is_long, has_nul = record.str.len_bytes() > SHORT_RECORD, record.str.contains("\\u0000", literal=True)
        patches = patches.with_columns(doubtful=pl.col("doubtful") | is_long | has_nul)
        causes = patches.filter(failed).select("line", "fault").rows()
        doubtful, passed, checked = patches.filter("doubtful", ~failed), [], []
        for line, text, instructions in doubtful.select("line", "record", "instructions").iter_rows():
            try:
                checked.append(self._validate(text, instructions))
                passed.append(True)
            except InvalidInput as error:
                causes.append((line, str(error)))
                passed.append(False)
        self._source.job.report.reject(self._source.name, causes)
        valid = doubtful.filter(pl.Series(passed, dtype=pl.Boolean)).with_columns(
            pl.DataFrame(checked, VALIDATED, orient="row")
        )
        patches = pl.concat([patches.filter(~pl.col("doubtful"), ~failed), valid], how="diagonal")
        return patches.drop("instructions", "fault", "doubtful")

    def _validate(self, text: str, instructions: str | None) -> tuple[str, int | None, str | None]:
        """Return a row of VALIDATED."""
        checked = {}
        for field, value in orjson.loads(instructions).items() if instructions else ():
            try:
                checked[field] = records.validate_record(INSTRUCTIONS[field], value)
            except InvalidInput as error:
                raise InvalidInput(f"{field}: {error}") from None
        record = records.validate_record(self._adapter, orjson.loads(text))
        return canonical_text(record), len(record.get("vector", ())) or None, checked.get("merged_into")
