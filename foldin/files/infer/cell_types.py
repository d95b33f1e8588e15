"""The type of a column of text, inferred from all of its cells."""

import ast
import re
from collections import Counter
from typing import Any, Literal

import orjson
import polars as pl

from foldin.files.infer.dates import IS_DATE
from foldin.files.infer.numbers import FAILED, PLACEHOLDER, is_number

CellType = Literal["string", "number", "boolean", "date", "list", "json", "as it is"]
LIST_SEPARATORS = ("|", ";", ",")  # the first that a column has is its separator
PATTERNS = {
    "no value": PLACEHOLDER,
    "failed": FAILED,
    "code": r"^(?:0[0-9]+|[0-9]{16,}|\+[0-9]{8,})$",  # as a number it would lose digits
    "measure": r"^-?[0-9][0-9.,]* ?(?:%|\p{L}{1,3})$",
    "boolean": "(?i)^(?:true|false)$",
    "date": IS_DATE,
    "array": r"""(?s)^\[\s*(?:["'0-9-].*|(?:true|false).*)?\]$""",
    "object": r'(?s)^\{\s*(?:".*)?\}$',
    **{separator: re.escape(separator) for separator in LIST_SEPARATORS},
}
TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "in stock", "in_stock", "instock"], True) | (
    dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "out of stock", "out_of_stock", "outofstock"], False)
)
MISTAKE_SHARE = 0.05  # up to this share of other cells are mistakes in a column of numbers


class CellCounts:
    """Counts the kinds of cell in one column."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def add(self, cells: pl.Series) -> None:
        distinct = cells.drop_nulls().alias("cell").value_counts()
        kinds = distinct.with_columns(
            **{name: pl.col("cell").str.contains(pattern) for name, pattern in PATTERNS.items()},
            number=is_number(distinct["cell"]),
            filled=True,
        )
        totals = kinds.select(pl.exclude("cell", "count").cast(pl.UInt32).dot("count"))
        self.counts.update(totals.row(0, named=True))

    @property
    def values(self) -> int:
        return self.counts["filled"] - self.counts["no value"]

    @property
    def separator(self) -> str:
        return next((separator for separator in LIST_SEPARATORS if self.counts[separator]), "|")

    @property
    def mostly_numbers(self) -> bool:
        """Whether a column of strings holds mostly numbers or measures. Codes such as 007 do not count."""
        numeric = self.counts["number"] + self.counts["measure"]
        return self.type == "string" and 2 * numeric > self.values and not self.counts["code"]

    @property
    def type(self) -> CellType:
        counts, values = self.counts, self.values
        others = values - counts["number"] - counts["failed"]
        if counts["number"] > others and others <= max(1, MISTAKE_SHARE * values) and not counts["code"]:
            return "number"
        whole: dict[CellType, int] = {
            "boolean": counts["boolean"],
            "date": counts["date"],
            "json": counts["array"] + counts["object"],
        }
        return next((type for type, count in whole.items() if count and count == values), "string")


def parse_json(cell: str) -> Any:
    """A list or object, as JSON or as Python prints it. Raises ValueError."""
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        pass
    try:
        if isinstance(value := ast.literal_eval(cell), list):
            return orjson.loads(orjson.dumps(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise ValueError("is not valid JSON")


def parse_list(cell: str, separator: str) -> Any:
    if re.match(PATTERNS["array"], cell):
        return parse_json(cell)
    return [member for part in cell.split(separator) if (member := part.strip())]


def parse_boolean(cell: str) -> bool:
    if (value := TRUTHS.get(cell.lower())) is None:
        raise ValueError("is not true, false, yes, no, 1 or 0")
    return value


def parse_number(text: str) -> float:
    """Whole numbers are integers, so that 12, 12.0 and 1.2e1 give one record."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
