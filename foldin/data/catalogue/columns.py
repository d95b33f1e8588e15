"""Posting lists for one field, so that a new filter visits only the items that match it."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import kernel
from foldin.data.catalogue.catalogue import Catalogue
from foldin.data.catalogue.values import FIELDS

# A column is rebuilt once this share of the items may have changed. Until then those are tested by row.
STALE_SHARE = 1 / 64
STALE_ROWS = 512


@kernel
def _mark(bounds: Array, rows: Array, chosen: Array, mask: Array) -> None:
    for group in chosen:
        for at in range(bounds[group], bounds[group + 1]):
            mask[rows[at]] = True


class Column(NamedTuple):
    """At `position`, the items with `codes[k]` were `rows[bounds[k]:bounds[k + 1]]`."""

    codes: Array  # in ascending order
    bounds: Array
    rows: Array
    position: int

    def places(self, codes: Array) -> Array:
        """The positions of these codes in the column. Codes that it lacks are left out."""
        places = self.codes.searchsorted(codes)
        found: Array = (
            places[self.codes.take(places, mode="clip") == codes] if len(self.codes) else places[:0]
        )
        return found

    def mask(self, places: Array, items: int) -> Array:
        mask = np.zeros(items, np.bool_)
        _mark(self.bounds, self.rows, places, mask)
        return mask


def cached_column(catalogue: Catalogue, name: str) -> tuple[Column, Array] | None:
    """The field's column and the rows where it may be out of date, if the column is cached."""
    if (column := catalogue.cache.get(name)) is None:
        return None
    edited = catalogue.cache.edited_since(column.position, [FIELDS.key(name)])
    return (column, edited) if len(edited) <= max(STALE_ROWS, STALE_SHARE * len(catalogue)) else None


def column_of(catalogue: Catalogue, name: str) -> tuple[Column, Array]:
    """The field's column and the rows where it may be out of date."""
    if kept := cached_column(catalogue, name):
        return kept
    holders = np.arange(len(catalogue) if catalogue.count_values(name) else 0, dtype=np.int32)
    rows, codes = catalogue.values_of(holders, name)
    pairs = np.sort(codes.astype(np.int64) << 32 | rows)
    rows, codes = pairs.astype(np.int32), (pairs >> 32).astype(np.int32)
    bounds = np.flatnonzero(np.diff(codes, prepend=np.int32(-1), append=np.int32(-2)))
    column = Column(codes[bounds[:-1]], bounds, rows, catalogue.cache.position)
    catalogue.cache.put(name, column, rows.nbytes + 12 * len(bounds), len(catalogue))
    return column, rows[:0]
