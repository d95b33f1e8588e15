"""JSON text, written a column at a time. A stored record must be spelt exactly as orjson spells it."""

from collections.abc import Iterable, Mapping

import orjson
import polars as pl

ESCAPES = {
    character: orjson.dumps(character).decode()[1:-1] for character in (*map(chr, range(32)), '"', "\\")
}
# These numbers are spelt the same after they are parsed and written again.
CANONICAL_NUMBER = r"^(?:0|-?[1-9][0-9]{0,8}(?:\.[0-9]{0,5}[1-9])?|0\.[0-9]{0,3}[1-9])$"


def dumps(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def json_strings(texts: pl.Series) -> pl.Series:
    if texts.str.contains(r'[\x00-\x1f"\\]').any():
        texts = texts.str.replace_many(ESCAPES)
    return pl.select(pl.concat_str(pl.lit('"'), texts, pl.lit('"'))).to_series()


def json_values(cells: pl.Series) -> pl.Series:
    """Return the JSON of each cell that is not null. Only strings are sure to have orjson's spelling."""
    if cells.dtype == pl.String:
        return json_strings(cells)
    objects = cells.to_frame("v").to_struct().struct.json_encode()  # Each is {"v":...}.
    return objects.str.slice(5).str.head(-1).replace("null", None)


def joined(texts: Iterable[pl.Expr]) -> pl.Expr:
    """Join the texts that are not null with commas. The result is null if all are."""
    return pl.concat_str(list(texts) or [pl.lit("")], separator=",", ignore_nulls=True).replace("", None)


def members(values: Mapping[str, pl.Expr]) -> pl.Expr:
    """Return what is between an object's braces. Null values are left out."""
    return joined(pl.concat_str(pl.lit(f"{dumps(key)}:"), values[key]) for key in values)


def enclosed(opening: str, inside: pl.Expr, closing: str) -> pl.Expr:
    return pl.concat_str(pl.lit(opening), inside, pl.lit(closing))
