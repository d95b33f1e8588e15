"""The cells of an item's or user's column as values. Cells of a file with types arrive as JSON text."""

import math
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import orjson
import polars as pl

from foldin.files.infer.ambiguity import AmbiguousCell
from foldin.files.infer.availability import availability, parse_boolean
from foldin.files.infer.cell_types import CellCounts, parse_number
from foldin.files.infer.dates import Dates
from foldin.files.infer.lists import LIST_SEPARATORS, labels, parse_json, parse_list
from foldin.files.infer.numbers import POINT_ZERO, Numbers, null_placeholders
from foldin.files.json_text import CANONICAL_NUMBER, dumps, json_strings
from foldin.files.load.checks import RowChecks
from foldin.files.load.records.patches import as_words
from foldin.files.load.records.roles import Role
from foldin.files.report import quoted
from foldin.files.source import Source

STRUCTURED = ("features", "attributes", "vector")  # In a table, these may be JSON text.
DUMPED_NULLS = ["NULL", "\\N"]  # as databases write them
# WooCommerce and database dumps write a line break as \n. Any other use of a backslash shows that it is text.
ONLY_ESCAPES = r"^(?:[^\\]|\\[nrt\\])*$"
ESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "", "\\t": "\t"}
ENCODED = pl.Schema(
    {
        "json": pl.String,
        "words": pl.String,  # the value as a line of text, escaped as in a JSON string
        "for sale": pl.Boolean,
        "doubtful": pl.Boolean,  # whether the row has to be validated, even if it is short and has no NUL
        "fault": pl.String,
    }
)
# The JSON of a field's values that are valid without a doubt.
PLAIN_FIELDS = {"text": '^"', "group": '^"[ -~]{1,100}"$', "available": "^[tf]", "deleted": "^[tf]"}


def _is_plain(value: object) -> bool:
    """Whether this value is valid as a feature or an attribute, if it is short and has no NUL."""
    if isinstance(value, list):
        return all(type(member) is str for member in value)
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**53)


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
        self._tells_availability = self.role.name is not None and "available" in self.role.parts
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

    def encode(self, cells: pl.Series) -> pl.DataFrame:
        """Return the columns of ENCODED for normalized cells. They are null where a cell has no value."""
        known = self._known_json(cells)
        encoded = pl.DataFrame(schema=ENCODED).clear(len(cells)).with_columns(json=known)
        if "text" in self.role.parts:
            encoded = encoded.with_columns(words=known.str.strip_prefix('"').str.strip_suffix('"'))
        # The other cells pass through Python, each distinct one once.
        if len(others := cells.filter(known.is_null()).drop_nulls().unique()):
            table = pl.DataFrame(list(map(self._encode_cell, others.to_list())), ENCODED, orient="row")
            places = cells.replace_strict(others, pl.int_range(len(others), eager=True), default=None)
            converted = table.select(pl.all().gather(places))
            encoded = encoded.select(pl.coalesce(name, converted[name]) for name in ENCODED)
        if self.role.name:
            return encoded.with_columns(pl.col("doubtful").fill_null(False))
        pattern = PLAIN_FIELDS.get(self.role.parts[0])
        doubtful = ~pl.col("json").str.contains(pattern) if pattern else pl.col("json").is_not_null()
        return encoded.with_columns(doubtful=doubtful.fill_null(False))

    def _known_json(self, cells: pl.Series) -> pl.Series:
        """Return the JSON of the cells that need no converting, and null for the others."""
        role, nothing = self.role, cells.clear(len(cells))
        if self._tells_availability or role.type == "list":
            return nothing
        if self._convert is str:
            return json_strings(cells)
        if role.type == "number":
            is_known = cells.str.contains(CANONICAL_NUMBER)
        elif not self._typed or role.type == "boolean":
            return nothing
        elif role.name is None and role.parts[0] in STRUCTURED:
            is_known = cells.str.contains(r"^[\[{]")
        else:
            is_known = cells.str.starts_with('"')
        return cells.zip_with(is_known, nothing)

    def _encode_cell(self, cell: str) -> tuple[str | None, str | None, bool | None, bool, str | None]:
        try:
            if (value := self._value(cell)) is None:
                return None, None, None, False, None
            if type(value) is float and math.isinf(value):
                value = sys.float_info.max  # JSON has no infinity, and this is refused in the same words.
            json = dumps(value)
        except ValueError as error:
            return None, None, None, False, f"{self.name} {quoted(cell)} {error}"
        except orjson.JSONEncodeError:
            return None, None, None, False, f"{self.name} {quoted(cell)} is nested too deeply"
        words = dumps(as_words(value))[1:-1] if "text" in self.role.parts else None
        for_sale = availability(str(value)) is not False if self._tells_availability else None
        return json, words, for_sale, not _is_plain(value), None

    def _value(self, cell: str) -> Any:
        """Convert a normalized cell. Raises ValueError."""
        if self._convert is str:
            return cell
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
