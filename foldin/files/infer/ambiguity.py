"""A choice between two spellings, such as of a decimal mark, made once for a whole column."""

from collections.abc import Callable, Iterable

import polars as pl

from foldin.errors import InvalidInput
from foldin.files.report import quoted

# Reads a column's text again from its start, so that a late cell can settle an early one.
Rereader = Callable[[], Iterable[pl.Series]]


class AmbiguousCell(InvalidInput):
    """The cell at `position` can be read in two ways, and nothing in the file says which."""

    def __init__(self, cells: pl.Series, ambiguous: pl.Series, advice: str) -> None:
        self.position: int = ambiguous.arg_true()[0]
        super().__init__(f"{quoted(cells[self.position])} {advice}")

    def at(self, lines: pl.Series, column: str) -> InvalidInput:
        return InvalidInput(f"line {lines[self.position]}: {column} {self}")


def resolve_ambiguity(reread: Rereader, evidence: Callable[[pl.Series], dict[str, pl.Series]]) -> str | None:
    """Return the spelling that more cells prove, from the first chunk in which the two are not tied."""
    for cells in reread():
        (fewer, _), (more, spelling) = sorted((proof.sum(), name) for name, proof in evidence(cells).items())
        if more > fewer:
            return spelling
    return None
