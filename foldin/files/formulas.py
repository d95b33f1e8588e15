"""Text that a spreadsheet would run as a formula goes out behind an apostrophe, and comes back without it."""

import polars as pl

FORMULA = r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"


def guarded(cells: pl.Expr) -> pl.Expr:
    return cells.str.replace(f"^({FORMULA})", "'$1")


def unguarded(cells: pl.Series) -> pl.Series:
    return cells.str.replace(f"^'({FORMULA})", "$1") if cells.str.starts_with("'").any() else cells
