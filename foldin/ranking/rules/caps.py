"""`max_per` and `group`: how many items of a ranking may share a value."""

from collections.abc import Mapping, Sequence

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.catalogue import Catalogue
from foldin.data.catalogue.catalogue import VARIANTS
from foldin.data.catalogue.columns import column_of
from foldin.data.catalogue.language import Clause, spelling
from foldin.data.catalogue.selections import holders

ROWS_AT_ONCE = 1_024  # each becomes a dict, and a deep search may offer the whole catalogue
FIRST_GROUP = MISSING - 1


class Caps:
    """Counts the values of the items kept so far. Items must be offered best first."""

    def __init__(self, catalogue: Catalogue, max_per: Mapping[str, int]) -> None:
        self._catalogue, self._max_per = catalogue, max_per
        self._counts: dict[int, int] = {}
        self._full: set[int] = set()
        # A query counts as slow until these exist, although most pages are filled without them.
        for name in max_per:
            column_of(catalogue, name)

    def keep(self, rows: Array, wanted: int) -> list[int]:
        """The positions of the first `wanted` rows that no cap turns away."""
        kept: list[int] = []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            if len(kept) < wanted:
                deadline.check()
                places = self._keep_among(rows[start : start + ROWS_AT_ONCE], wanted - len(kept))
                kept += (start + place for place in places)
        return kept

    def count(self, rows: Array) -> None:
        """Count items that are in the answer whatever the caps say."""
        for caps in self._caps_of(rows):
            self._count(caps)

    def _caps_of(self, rows: Array) -> list[dict[int, int]]:
        """For each row, the cap on each of its values, by the value's code."""
        held: list[dict[int, int]] = [{} for _ in range(len(rows))]
        for name, most in self._max_per.items():
            places, codes = self._catalogue.values_of(rows, name)
            for place, code in zip(places.tolist(), codes.tolist(), strict=True):
                held[place][code] = most
        return held

    def _count(self, caps: dict[int, int]) -> None:
        for code, most in caps.items():
            count = self._counts[code] = self._counts.get(code, 0) + 1
            if count == most:
                self._full.add(code)

    def _keep_among(self, rows: Array, wanted: int) -> list[int]:
        kept: list[int] = []
        for place, caps in enumerate(self._caps_of(rows)):
            if self._full.isdisjoint(caps):
                kept.append(place)
                self._count(caps)
                if len(kept) == wanted:
                    break
        return kept

    def closed_items(self) -> RowSet | None:
        """The items that a cap would turn away by now, if there are any."""
        if not self._full:
            return None
        full = np.fromiter(self._full, np.int32)
        rows = [holders(self._catalogue, name, full) for name in self._max_per]
        return RowSet.of_rows(np.concatenate(rows), len(self._catalogue))


def with_variants(catalogue: Catalogue, rows: Array) -> Array:
    """These rows and those of every item that shares a group with one of them."""
    if not catalogue.variant_count:
        return rows
    groups = catalogue.values_of(rows, VARIANTS)[1]
    return np.concatenate((rows, holders(catalogue, VARIANTS, groups))) if len(groups) else rows


def with_seen_variants(catalogue: Catalogue, seen: Array, exclude_seen: bool | Sequence[str]) -> Array:
    """Whoever has had one size has had the product. Without `exclude_seen`, a dislike hides only its item."""
    return with_variants(catalogue, seen) if exclude_seen else seen


def products_of(catalogue: Catalogue, rows: Array) -> Array:
    """A number for each row that its variants share: the row itself, or one below MISSING for a group."""
    products, (places, groups) = rows.copy(), catalogue.values_of(rows, VARIANTS)
    products[places] = FIRST_GROUP - groups
    return products


def rows_of_products(catalogue: Catalogue, products: Array) -> Array:
    """The distinct rows of these products, in ascending order."""
    grouped = products <= FIRST_GROUP
    return np.union1d(products[~grouped], holders(catalogue, VARIANTS, FIRST_GROUP - products[grouped]))


def members(catalogue: Catalogue, group: str) -> Array:
    """The rows of a group's items."""
    return holders(catalogue, VARIANTS, catalogue.values.listed(Clause("$in", VARIANTS, (spelling(group),))))
