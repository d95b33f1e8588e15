"""The cells of an item's or user's column as values. Cells of a file with types arrive as JSON text."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import orjson
import polars as pl

from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.availability import parse_boolean
from foldin.files.infer.cell_types import CellCounts, parse_number
from foldin.files.infer.dates import Dates
from foldin.files.infer.lists import LIST_SEPARATORS, labels, parse_json, parse_list
from foldin.files.infer.numbers import POINT_ZERO, Numbers, null_placeholders
from foldin.files.infer.roles import Role
from foldin.files.load.checks import RowChecks
from foldin.files.source import Source

STRUCTURED = ("features", "attributes", "vector")  # In a table, these may be JSON text.
DUMPED_NULLS = ["NULL", "\\N"]  # as databases write them
# WooCommerce and database dumps write a line break as \n. Any other use of a backslash shows that it is text.
ONLY_ESCAPES = r"^(?:[^\\]|\\[nrt\\])*$"
ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "", "\\t": "\t"}


class RecordColumn:
    def __init__(
        self, source: Source, name: str, roles: Mapping[str, Role], counts: CellCounts | None
    ) -> None:
        self.name, self.role, self._typed = name, roles[name], source.table.typed
        converters: dict[str, Callable[[str], Any]] = {
            "number": parse_number,
            "boolean": parse_boolean,
            "json": parse_json,
            "list": partial(
                parse_list, separator=self.role.separator or (counts.separator if counts else "|")
            ),
        }
        self._convert = self._from_json if self._typed else converters.get(self.role.type, str)
        self.is_text = self._convert is str  # whether the cells are their own values
        # Other columns of the same type can settle the decimal mark, or the order of day and month.
        related = [other for other, role in roles.items() if role.type == self.role.type and other != name]
        reread, options = partial(source.reread, [name, *related]), source.job.options
        self._numbers = Numbers(options.decimal, source.table.separator, reread)
        self._dates = Dates(options.date_format, reread)

    def normalize(self, checks: RowChecks, cells: pl.Series) -> pl.Series:
        """Return the cells with one spelling for numbers and dates, and null for those that mean no value."""
        type = self.role.type
        if self._typed:
            return cells
        if type in ("string", "list"):  # Here a word such as None may be a value.
            return self._unescape(cells.replace(DUMPED_NULLS, None)) if self.role.name else cells
        cells = null_placeholders(cells)
        if type == "code":
            return cells.str.replace(POINT_ZERO, "$1")
        if type not in ("number", "date"):
            return cells
        try:
            spelt = self._numbers.parse(cells) if type == "number" else self._iso_dates(cells)
        except AmbiguousCell as error:
            raise error.at(checks.lines, self.name) from None
        cause = f"is not a {type}, as the rest of the column is; --strings {self.name!r} keeps it all as text"
        checks.refuse(self.name, cells, cells.is_not_null() & spelt.is_null(), cause)
        return spelt

    def _unescape(self, cells: pl.Series) -> pl.Series:
        if "text" not in self.role.parts or not cells.str.contains("\\", literal=True).any():
            return cells
        return cells.str.replace_many(ESCAPES).zip_with(cells.str.contains(ONLY_ESCAPES), cells)

    def _iso_dates(self, cells: pl.Series) -> pl.Series:
        times = self._dates.microseconds(cells).cast(pl.Datetime("us"))
        return times.dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ").str.strip_suffix("T00:00:00Z")

    def value(self, cell: str) -> Any:
        """Convert a normalized cell. Raises ValueError."""
        if cell == "{}" and self.role.name and "features" in self.role.parts:
            return []  # Postgres's empty array
        value = self._convert(cell)
        return labels(value) if self.role.name and "attributes" not in self.role.parts else value

    def _from_json(self, cell: str) -> Any:
        role, value = self.role, orjson.loads(cell)
        if value is None:
            return None
        if role.name is None and role.type == "boolean":
            return parse_boolean(str(value))
        if not isinstance(value, str):
            if role.type == "code" and not isinstance(value, list | dict):
                return re.sub(POINT_ZERO, r"\1", cell)
            return cell if role.type == "string" else value
        if role.type == "list":
            return parse_list(value, next((mark for mark in LIST_SEPARATORS if mark in value), "|"))
        return parse_json(value) if role.name is None and role.parts[0] in STRUCTURED else value
