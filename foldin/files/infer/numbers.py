"""Numbers as people write them: 1,234.5 and 1.234,5 and (3) and $5."""

import polars as pl

from foldin.files.infer.ambiguity import AmbiguousCell, Rereader, resolve_ambiguity

EXPONENT = r"(?:[eE][-+]?[0-9]+)?$"
POINT = r"^[-+]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3})(?:\.[0-9]*)?|\.[0-9]+)" + EXPONENT
COMMA = r"^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?" + EXPONENT
CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MAD|MXN|MYR|"
    "NGN|NOK|NZD|PEN|PHP|PKR|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
CURRENCY = rf"\s*(?:\p{{Sc}}|\b(?:{CURRENCY_CODES})\b)\s*"
# A spreadsheet saves a long number like this, without its last digits.
ROUNDED = r"^[0-9][.,][0-9]{1,14}E\+[0-9]{2}$"
POINT_ZERO = r"^([0-9]+)(?:\.0+|,0)$"  # how a data frame saves the integers of a column that has blanks
PLACEHOLDER = r"(?i)^(?:n/?a|null|none|nil|\\N|[-\u2013\u2014?])$"
FAILED = r"(?i)^(?:[-+]?(?:nan|inf|infinity|∞)|#[A-Z/0]+[!?]?|#+)$"  # NaN, #DIV/0! and the like


def _strip_formatting(cells: pl.Series) -> pl.Series:
    """Remove currencies and spaces between thousands, and write every negative with a leading minus."""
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
    bare = _strip_formatting(cells)
    point, comma = bare.str.contains(POINT), bare.str.contains(COMMA)
    return {".": point & ~comma, ",": comma & ~point}


def is_number(cells: pl.Series) -> pl.Series:
    bare = _strip_formatting(cells)
    return bare.str.contains(POINT) | bare.str.contains(COMMA)


def null_placeholders(cells: pl.Series) -> pl.Series:
    """Replace placeholders such as `n/a` with null."""
    return cells.set(cells.str.contains(PLACEHOLDER).fill_null(False), None)


class Numbers:
    """Reads one column. `decimal` is its decimal mark, if that is known."""

    def __init__(self, decimal: str | None, separator: str | None, reread: Rereader) -> None:
        self._decimal, self._separator, self._reread = decimal, separator, reread
        self._searched = False

    def parse(self, cells: pl.Series) -> pl.Series:
        """Each number as Python would spell it, and null for any other cell."""
        bare = _strip_formatting(cells)
        if not self._decimal and bare.str.contains("[.,]").any():
            self._find_decimal(cells, bare)
        if self._decimal == ",":
            valid, text = bare.str.contains(COMMA), bare.str.replace_many([".", ","], ["", "."])
        else:
            valid, text = bare.str.contains(POINT), bare.str.replace_all(",", "", literal=True)
        return text.set(~valid.fill_null(False), None)

    def _find_decimal(self, cells: pl.Series, bare: pl.Series) -> None:
        if not self._searched:
            self._decimal, self._searched = resolve_ambiguity(self._reread, _evidence), True
        # Files with semicolons come from locales in which the point in 1.234 may mark thousands.
        marks = "[.,]" if self._separator == ";" else ","
        ambiguous = is_number(cells) & bare.str.contains(marks)
        if not self._decimal and ambiguous.any():
            advice = "could have a decimal mark or a thousands mark; pass --decimal point or --decimal comma"
            raise AmbiguousCell(cells, ambiguous, advice)
