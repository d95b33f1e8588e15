"""`max_per`: how many items of a ranking may share a value."""

from collections.abc import Mapping

import numpy as np

from foldin.arrays import Array
from foldin.data.catalogue import Catalogue
from foldin.data.catalogue.selections import holding

ROWS_AT_ONCE = 1_024  # each becomes a dict, and a deep search may offer the whole catalogue


class Caps:
    """Counts the values of the items kept so far. Items must be offered best first."""

    def __init__(self, catalogue: Catalogue, max_per: Mapping[str, int]) -> None:
        self._catalogue, self._max_per = catalogue, max_per
        self._counts: dict[int, int] = {}
        self._full: set[int] = set()

    def keep(self, rows: Array, wanted: int) -> list[int]:
        """The positions of the first `wanted` rows that no cap turns away."""
        kept: list[int] = []
        for start in range(0, len(rows), ROWS_AT_ONCE):
            if len(kept) < wanted:
                places = self._keep_among(rows[start : start + ROWS_AT_ONCE], wanted - len(kept))
                kept += (start + place for place in places)
        return kept

    def _keep_among(self, rows: Array, wanted: int) -> list[int]:
        held: list[dict[int, int]] = [{} for _ in range(len(rows))]
        for name, most in self._max_per.items():
            places, codes = self._catalogue.values_of(rows, name)
            for place, code in zip(places.tolist(), codes.tolist(), strict=True):
                held[place][code] = most
        kept: list[int] = []
        for place, caps in enumerate(held):
            if len(kept) < wanted and self._full.isdisjoint(caps):
                kept.append(place)
                for code, most in caps.items():
                    count = self._counts[code] = self._counts.get(code, 0) + 1
                    if count == most:
                        self._full.add(code)
        return kept

    def open_items(self) -> Array | None:
        """A mask of the items that no cap would turn away by now; None if that is all."""
        if not self._full:
            return None
        closed = [holding(self._catalogue, name, self._full) for name in self._max_per]
        mask: Array = ~(closed[0] if len(closed) == 1 else np.logical_or.reduce(closed))
        return mask
