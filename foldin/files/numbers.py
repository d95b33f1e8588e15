"""Numbers as people write them: 1,234.5 and 1.234,5 and (3) and $5."""

import polars as pl

from foldin.files.spelling import Ambiguous, Rereader, settle

EXPONENT = r"(?:[eE][-+]?[0-9]+)?$"
POINT = r"^[-+]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3})(?:\.[0-9]*)?|\.[0-9]+)" + EXPONENT
COMMA = r"^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?" + EXPONENT
CURRENCY = r"\s*(?:\p{Sc}|\b(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|SEK|NOK|DKK|PLN)\b)\s*"
NO_VALUE = r"(?i)^(?:n/?a|null|none|nil|\\N|[-\u2013\u2014?])$"
FAILED = r"(?i)^(?:[-+]?(?:nan|inf|infinity|∞)|#[A-Z/0]+[!?]?|#+)$"  # what a calculation left


def _bare(cells: pl.Series) -> pl.Series:
    """Without currencies or spaces between thousands, and with a plain minus in front."""
    if not cells.str.contains(r"[^0-9.,-]|.-").any():
        return cells
    return (
        cells.str.normalize("NFKC")
        .str.replace(rf"^([-(]?){CURRENCY}|{CURRENCY}(\)?)$", "$1$2")
        .str.replace_all(r"[ '\u2019]([0-9]{3})\b", "$1")
        .str.replace(r"^[\u2212\u2013]", "-")
        .str.replace(r"^(?:\(([0-9.,]+)\)|([0-9.,]+)-)$", "-$1$2")
    )


def _evidence(cells: pl.Series) -> dict[str, pl.Series]:
    bare = _bare(cells)
    point, comma = bare.str.contains(POINT), bare.str.contains(COMMA)
    return {".": point & ~comma, ",": comma & ~point}


def is_number(cells: pl.Series) -> pl.Series:
    bare = _bare(cells)
    return bare.str.contains(POINT) | bare.str.contains(COMMA)


def without_no_values(cells: pl.Series) -> pl.Series:
    """With `n/a` and its like as nulls."""
    return cells.set(cells.str.contains(NO_VALUE).fill_null(False), None)


class Numbers:
    """Reads one column. `decimal` is its decimal mark, if that is known."""

    def __init__(self, decimal: str | None, separator: str | None, reread: Rereader) -> None:
        self._decimal, self._separator, self._reread = decimal, separator, reread
        self._searched = False

    def plain(self, cells: pl.Series) -> pl.Series:
        """Each number as Python would spell it, and null for any other cell."""
        bare = _bare(cells)
        if not self._decimal and bare.str.contains("[.,]").any():
            self._find_decimal(cells, bare)
        if self._decimal == ",":
            valid, text = bare.str.contains(COMMA), bare.str.replace_many([".", ","], ["", "."])
        else:
            valid, text = bare.str.contains(POINT), bare.str.replace_all(",", "", literal=True)
        return text.set(~valid.fill_null(False), None)

    def _find_decimal(self, cells: pl.Series, bare: pl.Series) -> None:
        if not self._searched:
            self._decimal, self._searched = settle(self._reread, _evidence), True
        # Semicolons come from places where 1.234 is over a thousand. Elsewhere it is just over one.
        marks = "[.,]" if self._separator == ";" else ","
        doubtful = is_number(cells) & bare.str.contains(marks)
        if not self._decimal and doubtful.any():
            advice = "could have a decimal mark or a thousands mark; pass --decimal point or --decimal comma"
            raise Ambiguous(cells, doubtful, advice)
