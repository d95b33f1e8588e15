"""`boost`: rescales scores, and splits the items into bands within which boosts change no order."""

import math
from collections.abc import Sequence

import numpy as np

from foldin.arrays import Array
from foldin.data.catalogue import Catalogue
from foldin.data.catalogue.selections import RowSet, Selection

# A boost multiplies a score that is well above KNEE, and divides one that is well below minus KNEE.
KNEE = 0.5
MOST_BANDS = 40


def rescale(scores: Array, lifts: Array) -> Array:
    """Multiply scores by about exp(lifts). A plain product would lower a negative score and not move zero."""
    plain = scores.astype(np.float64)
    return np.where(lifts == 0, plain, KNEE * np.sinh(np.arcsinh(plain / KNEE) + lifts))


class Boosts:
    def __init__(self, rules: Sequence[tuple[Selection, float]]) -> None:
        self._rules = [(selection, math.log(by)) for selection, by in rules]

    def apply(self, rows: Array, scores: Array) -> Array:
        lifts = np.zeros(len(rows))
        for selection, lift in self._rules:
            lifts += lift * selection.mask[rows]
        return rescale(scores, lifts)

    def bands(self, catalogue: Catalogue, eligible: Selection) -> list[RowSet] | None:
        """The eligible items split by their total boost, or None if that gives too many sets.

        Each is searched by itself, so an item is found however far down it would be without its boost.
        """
        key = (eligible.condition, *((selection.condition, lift) for selection, lift in self._rules))
        versions = [eligible.version, *(selection.version for selection, _ in self._rules)]
        kept = catalogue.cache.get(key)
        if kept is None or kept[0] != versions:
            kept = versions, self._split(eligible.mask)
            size = 2 * len(catalogue) * len(kept[1] or ()) + sum(rule.key_bytes for rule, _ in self._rules)
            catalogue.cache.put(key, kept, size + eligible.key_bytes, len(catalogue))
        found: list[RowSet] | None = kept[1]
        return found

    def _split(self, eligible: Array) -> list[RowSet] | None:
        bands = {0.0: eligible}
        for selection, lift in self._rules:
            finer: dict[float, Array] = {}
            for total, mask in bands.items():
                inside = mask & selection.mask
                for new_total, part in ((total + lift, inside), (total, mask ^ inside)):
                    if part.any():
                        finer[new_total] = finer[new_total] | part if new_total in finer else part
            if len(bands := finer) > MOST_BANDS:
                return None
        return [RowSet(mask) for mask in bands.values()]
