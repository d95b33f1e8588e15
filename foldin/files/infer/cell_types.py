"""The type of a column of text, inferred from all of its cells."""

import re
from collections import Counter
from typing import Literal

import polars as pl

from foldin.files.infer.dates import IS_DATE
from foldin.files.infer.lists import ARRAY, LIST_SEPARATORS, OBJECT
from foldin.files.infer.numbers import FAILED, PLACEHOLDER, is_number

# A code is a number that names something, and so is kept as a string.
CellType = Literal["string", "code", "number", "boolean", "date", "list", "json", "as it is"]
PATTERNS = {
    "no value": PLACEHOLDER,
    "failed": FAILED,
    "padded": r"^(?:0[0-9]+|[0-9]{16,}|\+[0-9]{8,})$",  # as a number it would lose digits
    "measure": r"^-?[0-9][0-9.,]* ?(?:%|\p{L}{1,3})$",
    "boolean": "(?i)^(?:true|false)$",
    "date": IS_DATE,
    "json": f"{ARRAY}|{OBJECT}",
    "bracketed word": r"""^[\[{][^,"'0-9\]}][^,]*$""",  # such as [deleted], which alone shows no list
    **{separator: re.escape(separator) for separator in LIST_SEPARATORS},
}
MISTAKE_SHARE = 0.05  # A column of numbers may have this share of other cells, which are bad rows.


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
        return self.type == "string" and 2 * numeric > self.values and not self.counts["padded"]

    @property
    def type(self) -> CellType:
        counts, values = self.counts, self.values
        others = values - counts["number"] - counts["failed"]
        if counts["number"] > others and others <= max(1, MISTAKE_SHARE * values) and not counts["padded"]:
            return "number"
        whole: dict[CellType, int] = {
            "boolean": counts["boolean"],
            "date": counts["date"],
            "json": counts["json"] * (counts["json"] > counts["bracketed word"]),
        }
        return next((type for type, count in whole.items() if count and count == values), "string")


def parse_number(text: str) -> float:
    """Whole numbers are integers, so that 12, 12.0 and 1.2e1 give one record."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
