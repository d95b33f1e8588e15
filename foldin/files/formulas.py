"""Exports put an apostrophe before text that a spreadsheet would run as a formula. Imports remove it."""

import polars as pl

FORMULA = r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"


def escape_formulas(cells: pl.Expr) -> pl.Expr:
    return cells.str.replace(f"^({FORMULA})", "'$1")


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """This also unwraps `="007"`, which exports write so that a spreadsheet keeps the leading zeros."""
    if not (cells.str.starts_with("'") | cells.str.starts_with('="')).any():
        return cells
    return cells.str.replace(f"""^(?:'({FORMULA})|="([^"]*)"$)""", "$1$2")
