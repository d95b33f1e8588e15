"""Building validated patches from normalized cells, a column at a time."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import polars as pl
from pydantic import StrictBool, TypeAdapter

from foldin import limits
from foldin.errors import InvalidInput
from foldin.files.infer.availability import FOR_SALE, availability
from foldin.files.infer.roles import EMPTY, Role, is_title
from foldin.files.load.patches import PARTS, PATCH_KEYS, as_words
from foldin.files.load.record_cells import RecordColumn
from foldin.files.report import quoted
from foldin.files.source import Source
from foldin.schemas import records
from foldin.schemas.records import Record

# These fields of a file say what to do with the id, and are not part of its record.
INSTRUCTIONS: dict[str, TypeAdapter[Any]] = {
    "deleted": TypeAdapter(StrictBool | None),
    "merged_into": TypeAdapter(records.Id | None),
}


def _is_plain(value: object) -> bool:
    """Whether this value is valid as a feature or an attribute, if it is short and has no NUL."""
    if isinstance(value, list):
        return all(type(member) is str for member in value)
    return value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**53)


def _position(role: Role) -> tuple[bool, ...]:
    """Whole fields go first, so that single columns are added to them. The description ends the text."""
    return role.name is not None, not role.is_text_and_field, not is_title(role.name or "")


def _put(patches: list[Record], role: Role, values: list[Any]) -> None:
    """Put a column's values that are not None where its role says."""
    name = role.name
    for part in role.parts:
        pairs = ((patch, value) for patch, value in zip(patches, values, strict=True) if value is not None)
        if name is None:
            for patch, value in pairs:
                patch[part] = value
        elif part == "text":
            for patch, value in pairs:
                patch[part] = f"{patch[part]}\n{as_words(value)}" if patch.get(part) else as_words(value)
        elif part == "available":
            for patch, value in pairs:
                patch[part] = patch.get(part, True) and availability(str(value)) is not False
        else:
            for patch, value in pairs:
                if part not in patch:
                    patch[part] = {name: value}
                elif type(patch[part]) is dict:
                    patch[part][name] = value


def _clear(patch: Record, role: Role) -> None:
    for part in role.parts:
        if role.name is None or part == "text":
            if part not in PARTS:
                patch.setdefault(part, None)
        elif part in PARTS:
            patch.setdefault("blank", []).append(role.name)


class PatchBuilder:
    """`columns` are those that have a role, by their position in the file."""

    def __init__(
        self, source: Source, roles: Mapping[str, Role], columns: Mapping[str, RecordColumn]
    ) -> None:
        self._source = source
        self._adapter = records.ITEM if source.job.kind == "items" else records.USER
        self._columns = dict(sorted(columns.items(), key=lambda pair: _position(pair[1].role)))
        self._infers_availability = any(
            "available" in role.parts and (role.name or column == FOR_SALE) for column, role in roles.items()
        )
        self._empty = [role.name for role in roles.values() if role.reason == EMPTY]
        self._names_are_valid = len(columns) <= limits.FIELDS_PER_RECORD and all(
            len(role.name or "") <= limits.NAME_LENGTH and "\0" not in (role.name or "")
            for role in roles.values()
        )

    def build(self, rows: pl.DataFrame) -> tuple[list[int], list[Record]]:
        """Return the lines of the valid rows and their patches. Report the other rows."""
        patches: list[Record] = [{"id": id} for id in rows["id"].to_list()]
        causes: dict[int, str] = {}
        # Validating a whole record costs more than all the rest, so it is skipped for plainly valid ones.
        doubtful = set(self._long_or_odd_rows(rows))
        for at, column in self._columns.items():
            values = self._values(column, rows[at], causes, doubtful)
            _put(patches, column.role, values)
            # In JSON only a null clears a field. A key that is left out does not.
            blank = rows[at] == "null" if self._source.table.is_json else rows[at].is_null()
            for row in blank.arg_true().to_list():
                _clear(patches[row], column.role)
        self._mark_partial_text(patches, rows)
        for row in doubtful - causes.keys():
            try:
                patches[row] = self._validate(patches[row])
            except InvalidInput as error:
                causes[row] = str(error)
        for patch in patches if self._empty else ():
            patch["blank"] = [*patch.get("blank", ()), *self._empty]
        for patch in patches if self._infers_availability else ():
            patch["inferred"] = True
        lines = rows["line"].to_list()
        self._source.job.report.reject(
            self._source.name, ((lines[row], cause) for row, cause in causes.items())
        )
        for row in sorted(causes, reverse=True):
            del lines[row], patches[row]
        return lines, patches

    def _long_or_odd_rows(self, rows: pl.DataFrame) -> Iterable[int]:
        """Return the rows that could be past a limit on length or count, or hold a NUL."""
        if not self._names_are_valid:
            return range(len(rows))
        cells = pl.concat_str("id", *self._columns, ignore_nulls=True)
        longest = min(limits.VALUE_LENGTH, limits.VALUES_PER_RECORD) - len(self._columns)
        odd = (cells.str.len_bytes() > longest) | cells.str.contains(r"\x00|\\[0uUxN]")
        found: list[int] = rows.select(odd).to_series().arg_true().to_list()
        return found

    def _values(
        self, column: RecordColumn, cells: pl.Series, causes: dict[int, str], doubtful: set[int]
    ) -> list[Any]:
        """Convert a column's cells. Rows that fail go to `causes`, and those to validate to `doubtful`."""
        texts: list[Any] = cells.to_list()
        if column.role.name is None:
            doubtful.update(cells.is_not_null().arg_true().to_list())
        if column.is_text:
            return texts
        converted: dict[str | None, Any] = {None: None}
        failed, odd = {}, set()
        for cell in cells.drop_nulls().unique().to_list():
            try:
                if not _is_plain(converted.setdefault(cell, column.value(cell))):
                    odd.add(cell)
            except ValueError as error:
                converted[cell], failed[cell] = None, f"{column.name} {quoted(cell)} {error}"
        for row, cell in enumerate(texts if failed or odd else ()):
            if cell in failed:
                causes.setdefault(row, failed[cell])
            elif cell in odd:
                doubtful.add(row)
        values = list(map(converted.__getitem__, texts))
        # Each row needs its own object of features or attributes, since other columns are added to it.
        return (
            list(map(copy, values)) if column.role.name is None and column.role.parts[0] in PARTS else values
        )

    def _mark_partial_text(self, patches: list[Record], rows: pl.DataFrame) -> None:
        """Say in each patch which parts of the text it has, unless it has the text as a whole."""
        texts = {at: column.role for at, column in self._columns.items() if "text" in column.role.parts}
        if not texts:
            return
        given = rows.select(pl.col(list(texts)).is_not_null() | (not self._source.table.is_json))
        marks: dict[tuple[bool, ...], Record] = {}
        for present in given.unique().iter_rows():
            roles = [role for role, is_given in zip(texts.values(), present, strict=True) if is_given]
            if roles and all(role.name for role in roles):
                lines = [role.name for role in roles if role.is_text_and_field]
                marks[present] = {"lines": lines, "has_description": len(lines) < len(roles)}
        for patch, present in zip(patches, given.iter_rows() if marks else (), strict=False):
            patch.update(marks.get(present, ()))

    def _validate(self, patch: Record) -> Record:
        extra = {key: patch.pop(key) for key in (*PATCH_KEYS, *INSTRUCTIONS) if key in patch}
        for key in extra.keys() & INSTRUCTIONS:
            try:
                extra[key] = records.validate_record(INSTRUCTIONS[key], extra[key])
            except InvalidInput as error:
                raise InvalidInput(f"{key}: {error}") from None
        checked: Record = records.validate_record(self._adapter, patch)
        return checked | extra
