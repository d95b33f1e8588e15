"""Short lists of items, best first: an item's neighbours, or a feature's carriers."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, spans


def paired(rows: Array, items: Array) -> Array:
    """One number for each pair, which sorts by row and then item."""
    pairs: Array = rows.astype(np.int64) << 32 | items
    return pairs


@dataclass
class Lists:
    """List r is `items[bounds[r]:bounds[r + 1]]`. Rows that are newer than the lists have none."""

    bounds: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    items: Array = field(default_factory=empty(np.int32))
    weights: Array = field(default_factory=empty(np.float32))

    def heads(self, rows: Array, depth: int) -> tuple[Array, Array]:
        """The positions of each list's first `depth` entries, and for each its place in `rows`."""
        starts = self.bounds.take(rows, mode="clip")
        stops = np.minimum(self.bounds.take(rows + 1, mode="clip"), starts + depth)
        return spans(starts, stops), np.repeat(np.arange(len(rows)), stops - starts)

    def __getitem__(self, row: int) -> Array:
        return self.items[self.bounds[row] : self.bounds[row + 1]]

    def hold(self, items: Array) -> Array:
        """Whether each of `items[r]` is in list r."""
        rows = np.arange(len(items))
        pairs = np.sort(np.append(paired(np.repeat(rows, np.diff(self.bounds)), self.items), 2**62))
        asked = paired(rows[:, None], items)
        held: Array = pairs[np.searchsorted(pairs, asked)] == asked
        return held
