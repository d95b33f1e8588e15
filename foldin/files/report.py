"""What an import found and did."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from foldin.errors import InvalidInput

BAD_ROWS_KEPT = 1_000
BAD_ROWS_SHOWN = 20
IGNORED = "ignored"  # the role of a column that is not used


class BadRow(NamedTuple):
    file: str
    line: int  # in Parquet, XML and JSON arrays, the record's number
    cause: str

    def __str__(self) -> str:
        return f"{self.file} line {self.line}: {self.cause}"


def quoted(value: object) -> str:
    """A value from a file, short and safe to print."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


@dataclass
class Report:
    """In a dry run, the counts say what would be done."""

    number: int | None = None  # None in a dry run, and if items or users were all left as they were
    rows: int = 0
    bad: int = 0
    dropped: int = 0  # analytics events that are not about a product, and fees
    new: int = 0
    changed: int = 0
    restored: int = 0  # items that had been deleted
    unchanged: int = 0
    deleted: int = 0
    merged: int = 0
    layout: str | None = None  # the program whose export the file is
    roles: dict[str, str] = field(default_factory=dict)  # by column
    notes: list[str] = field(default_factory=list)
    bad_rows: list[BadRow] = field(default_factory=list)  # the first ones

    @property
    def stored(self) -> int:
        return self.new + self.changed + self.restored

    def refusal(self, cause: str) -> "Refused":
        return Refused(f"nothing was imported: {cause}", self)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def reject(self, file: str, causes: Iterable[tuple[int, str]]) -> None:
        """Count bad rows, each a line and its cause."""
        found = list(causes)
        self.bad += len(found)
        first = (BadRow(file, *fault) for fault in heapq.nsmallest(BAD_ROWS_KEPT, found))
        self.bad_rows = sorted([*self.bad_rows, *first])[:BAD_ROWS_KEPT]

    def listed_bad_rows(self, most: int = BAD_ROWS_SHOWN) -> str:
        lines = [f"  {row}" for row in self.bad_rows[:most]]
        return "\n".join([*lines, f"  and {self.bad - most:,} more"] if self.bad > most else lines)

    def check(self, skip_bad_rows: bool) -> None:
        """Raise unless there is something to store and every bad row may be skipped."""
        if not self.rows:
            raise self.refusal("there are no rows of data")
        if self.bad == self.rows:
            raise self.refusal(f"every row is bad\n{self.listed_bad_rows()}")
        if self.bad and not skip_bad_rows:
            raise self.refusal(
                f"{self.bad:,} of {self.rows:,} rows {'are' if self.bad > 1 else 'is'} "
                f"bad\n{self.listed_bad_rows()}\nFix the file, or pass --skip-bad-rows to import the rest."
            )


class Refused(InvalidInput):
    """Nothing was imported. `report` has the counts and the bad rows."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report
