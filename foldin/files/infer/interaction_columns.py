"""Columns of an interactions file that no field's name fits, but that would change what the rows mean."""

from collections.abc import Mapping

import polars as pl

from foldin.files.columns import fitting
from foldin.schemas.weights import USUAL_WEIGHTS, type_name

ORDER_STATUS = "(?:order|payment|financial|line|item)?status|orderstate"
UNDONE = r"(?i)^(?:wc-)?(?:cancell?ed|failed|refunded|returned|void(?:ed)?|declined|rejected|expired)$"
NAMES = {
    "type": ".*(?:type|kind|event|action)",
    "rating": ".*(?:rating|stars?|score|grade|overall|vote|liked)",
    "quantity": ".*(?:quantity|qty|units|count|amount|pieces)",
    "timestamp": ".*(?:date|time|timestamp|edat)",
}


def holds_types(cells: pl.Series) -> bool:
    """Whether most cells are words such as `view` and `purchase`."""
    known = [type_name(cell) in USUAL_WEIGHTS for cell in cells.drop_nulls()]
    return 2 * sum(known) > len(known)


def likely_fields(sample: Mapping[str, pl.Series]) -> dict[str, str]:
    """Return the field that each column of text looks like, for those that look like one."""
    found = {}
    for name, cells in sample.items():
        numbers = cells.drop_nulls().cast(pl.Float64, strict=False)
        by_name = [field for field, pattern in NAMES.items() if fitting([name], pattern)]
        if holds_types(cells):
            found[name] = "type"
        elif by_name:
            found[name] = by_name[0]
        elif numbers.n_unique() > 1 and not numbers.has_nulls() and numbers.is_between(0, 5).all():
            found[name] = "rating"
    return found
