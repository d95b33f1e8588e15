"""What data frames and databases do to ids: words in place of a missing one, and .0 after an integer."""

import polars as pl
from sqlalchemy import Engine

from foldin.errors import InvalidInput
from foldin.files.report import quoted
from foldin.store import transaction
from foldin.store.facts import transfer

NULL_IDS = ["NULL", "null", "\\N", "NaN", "nan", "None", "NA", "N/A", "n/a", "#N/A", "<NA>"]
NULL_IDS += ["undefined", "(not set)"]
SAMPLE = 1_000


def without_null_ids(ids: pl.Series) -> pl.Series:
    is_null = ids.is_in(NULL_IDS)
    return ids.set(is_null.fill_null(False), None) if is_null.any() else ids


def check_not_stored_as_floats(engine: Engine, field: str, column: str, ids: pl.Series) -> None:
    """Raise if the database has such ids with their .0, since each would get a twin without it."""
    with transaction(engine) as conn:
        stored = transfer.stored_float_id(conn, field, ids.drop_nulls().unique().head(SAMPLE).to_list())
    if stored:
        raise InvalidInput(
            f"the ids in {column} end in .0, and so do stored ones such as {quoted(stored)}; pass "
            "--keep-ids to go on writing them so, or --trim-ids to read 12.0 as 12, which is another id"
        )
