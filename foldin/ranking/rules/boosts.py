"""`boost`: rescales scores, and splits the items into bands within which boosts change no order."""

import math
from collections.abc import Sequence

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, kernel
from foldin.arrays.rowset import RowSet, has
from foldin.data.catalogue import Catalogue
from foldin.data.catalogue.language import EVERYTHING
from foldin.data.catalogue.selections import Selection

# A boost multiplies a score that is well above KNEE, and divides one that is well below minus KNEE.
KNEE = 0.5
MOST_BANDS = 40


@kernel
def rescale(scores: Array, lifts: Array) -> Array:
    """Multiply scores by about exp(lifts). A plain product would lower a negative score and not move zero."""
    rescaled = scores.astype(np.float64)
    for at in range(scores.size):
        if lifts[at]:
            rescaled[at] = KNEE * math.sinh(math.asinh(rescaled[at] / KNEE) + lifts[at])
    return rescaled


@bare_kernel
def _add_lift(bits: Array, rows: Array, lift: float, lifts: Array) -> None:
    for at in range(rows.size):
        lifts[at] += lift * has(bits, rows[at])


class Boosts:
    def __init__(self, rules: Sequence[tuple[Selection, float]]) -> None:
        self._rules = [(selection, math.log(by)) for selection, by in rules]

    def apply(self, rows: Array, scores: Array) -> Array:
        lifts = np.zeros(len(rows))
        for selection, lift in self._rules:
            _add_lift(selection.bits, rows, lift, lifts)
        return rescale(scores, lifts)

    def bands(self, catalogue: Catalogue, eligible: Selection) -> list[RowSet] | None:
        """The eligible items split by their total boost, or None if that gives too many sets.

        Each is searched by itself, so an item is found however far down it would be without its boost.
        A set may also hold items with a higher boost, which can only displace items that they outrank.
        """
        (selection, lift), *others = self._rules
        if lift > 0 and not others and eligible.condition == EVERYTHING:  # The sets exist already.
            return [eligible, selection] if selection.count else [eligible]
        key = (eligible.condition, *((selection.condition, lift) for selection, lift in self._rules))
        versions = [eligible.version, *(selection.version for selection, _ in self._rules)]
        kept = catalogue.cache.get(key)
        if kept is None or kept[0] != versions:
            kept = versions, self._split(eligible)
            size = eligible.most_bytes * len(kept[1] or ()) + sum(rule.key_bytes for rule, _ in self._rules)
            catalogue.cache.put(key, kept, size + eligible.key_bytes, len(catalogue))
        found: list[RowSet] | None = kept[1]
        return found

    def _split(self, eligible: RowSet) -> list[RowSet] | None:
        bands = {0.0: eligible}
        for selection, lift in self._rules:
            finer: dict[float, RowSet] = {}
            for total, band in bands.items():
                rest = band if lift > 0 else band - selection
                for new_total, part in ((total + lift, band & selection), (total, rest)):
                    if part.count:
                        finer[new_total] = finer[new_total] | part if new_total in finer else part
            if len(bands := finer) > MOST_BANDS:
                return None
        return list(bands.values())
