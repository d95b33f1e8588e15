"""One field's values by term, so that a filter seen for the first time visits only the items that match."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import kernel
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.terms import FIELDS

# A column is rebuilt once this share of the items may have changed. Until then those are tested by row.
STALE_SHARE = 1 / 64
STALE_ROWS = 512


@kernel
def _mark(bounds: Array, rows: Array, chosen: Array, mask: Array) -> None:
    for group in chosen:
        for at in range(bounds[group], bounds[group + 1]):
            mask[rows[at]] = True


class Column(NamedTuple):
    """At `position`, the items with `terms[k]` were `rows[bounds[k]:bounds[k + 1]]`."""

    terms: Array  # rising
    bounds: Array
    rows: Array
    position: int

    def places(self, terms: Array) -> Array:
        """Where the column holds those of `terms` that it does hold."""
        places = self.terms.searchsorted(terms)
        found: Array = (
            places[self.terms.take(places, mode="clip") == terms] if len(self.terms) else places[:0]
        )
        return found

    def mask(self, places: Array, items: int) -> Array:
        mask = np.zeros(items, np.bool_)
        _mark(self.bounds, self.rows, places, mask)
        return mask


def kept_column(catalogue: Catalogue, name: str) -> tuple[Column, Array] | None:
    """The field's column and the rows where it may be out of date, if one is at hand."""
    if (column := catalogue.recent.get(name)) is None:
        return None
    edited = catalogue.recent.edited_since(column.position, [FIELDS.key(name)])
    return (column, edited) if len(edited) <= max(STALE_ROWS, STALE_SHARE * len(catalogue)) else None


def column_of(catalogue: Catalogue, name: str) -> tuple[Column, Array]:
    """The field's column and the rows where it may be out of date."""
    if kept := kept_column(catalogue, name):
        return kept
    holders = np.arange(len(catalogue) if catalogue.count_values(name) else 0, dtype=np.int32)
    rows, terms = catalogue.terms_of(holders, name)
    pairs = np.sort(terms.astype(np.int64) << 32 | rows)
    rows, terms = pairs.astype(np.int32), (pairs >> 32).astype(np.int32)
    bounds = np.flatnonzero(np.diff(terms, prepend=np.int32(-1), append=np.int32(-2)))
    column = Column(terms[bounds[:-1]], bounds, rows, catalogue.recent.position)
    catalogue.recent.put(name, column, rows.nbytes + 12 * len(bounds), len(catalogue))
    return column, rows[:0]
