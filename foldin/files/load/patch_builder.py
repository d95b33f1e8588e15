"""Building validated patches from normalized cells, a column at a time."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from pydantic import StrictBool, TypeAdapter

from foldin.errors import InvalidInput
from foldin.files.infer.availability import availability
from foldin.files.infer.roles import EMPTY, Role
from foldin.files.load.patches import PARTS, PATCH_KEYS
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


def _as_text(value: Any) -> str:
    return " ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _put(patch: Record, role: Role, value: Any) -> None:
    for part in role.parts:
        if role.name is None:
            patch[part] = value
        elif part == "text":
            patch[part] = f"{patch[part]}\n{_as_text(value)}" if patch.get(part) else _as_text(value)
        elif part == "available":
            patch[part] = patch.get(part, True) and availability(str(value)) is not False
        elif isinstance(patch.setdefault(part, {}), dict):
            patch[part][role.name] = value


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
        # Whole fields go first, so that single columns are added to them.
        self._columns = dict(sorted(columns.items(), key=lambda pair: pair[1].role.name is not None))
        self._empty = [role.name for role in roles.values() if role.reason == EMPTY]

    def build(self, rows: pl.DataFrame) -> list[tuple[int, Record]]:
        """Return each valid patch with its line, and report the others."""
        patches: list[Record] = [{"id": id} for id in rows["id"].to_list()]
        causes: dict[int, str] = {}
        for at, column in self._columns.items():
            self._add_column(patches, column, rows[at], causes)
        self._mark_partial_text(patches, rows)
        lines, valid = rows["line"].to_list(), []
        for row, patch in enumerate(patches):
            try:
                if row not in causes:
                    valid.append((lines[row], self._validate(patch)))
            except InvalidInput as error:
                causes[row] = str(error)
        self._source.job.report.reject(
            self._source.name, ((lines[row], cause) for row, cause in causes.items())
        )
        return valid

    def _add_column(
        self, patches: list[Record], column: RecordColumn, cells: pl.Series, causes: dict[int, str]
    ) -> None:
        role, blank_clears = column.role, not self._source.table.is_json
        for row, cell in enumerate(cells.to_list()):
            if cell is None and not blank_clears:
                continue
            try:
                value = None if cell is None else column.value(cell)
            except ValueError as error:
                causes.setdefault(row, f"{column.name} {quoted(cell)} {error}")
                continue
            if value is None:
                _clear(patches[row], role)
            else:
                _put(patches[row], role, value)

    def _mark_partial_text(self, patches: list[Record], rows: pl.DataFrame) -> None:
        """Mark the patches that hold only the title or only the prose of a record's text."""
        texts = {at: column.role for at, column in self._columns.items() if "text" in column.role.parts}
        if not texts:
            return
        given = rows.select(pl.col(list(texts)).is_not_null() | (not self._source.table.is_json))
        marks: dict[tuple[bool, ...], Record] = {}
        for present in given.unique().iter_rows():
            roles = [role for role, is_given in zip(texts.values(), present, strict=True) if is_given]
            titles = [role.name for role in roles if role.is_title]
            if titles and len(titles) == len(roles):
                marks[present] = {"titles": titles}
            elif roles and not titles and all(role.name for role in roles):
                marks[present] = {"prose_only": True}
        for patch, present in zip(patches, given.iter_rows() if marks else (), strict=False):
            patch.update(marks.get(present, ()))

    def _validate(self, patch: Record) -> Record:
        extra = {key: patch.pop(key) for key in (*PATCH_KEYS, *INSTRUCTIONS) if key in patch}
        for key in extra.keys() & INSTRUCTIONS:
            try:
                extra[key] = records.validated(INSTRUCTIONS[key], extra[key])
            except InvalidInput as error:
                raise InvalidInput(f"{key}: {error}") from None
        if self._empty:
            extra["blank"] = [*extra.get("blank", ()), *self._empty]
        checked: Record = records.validated(self._adapter, patch)
        return checked | extra
