"""Compressed sparse rows, for matrices and lists that are built once and never edited."""

from typing import NamedTuple

import numpy as np

from foldin.arrays.dense import NO_ROWS, Array, spans
from foldin.arrays.jit import kernel

NO_WEIGHTS = np.zeros(0, np.float32)


def bounds_of(lengths: Array) -> Array:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def paired(rows: Array, indices: Array) -> Array:
    """One number for each pair, which sorts by row and then by index."""
    pairs: Array = rows.astype(np.int64) << 32 | indices
    return pairs


@kernel
def counting_sort(keys: Array, bounds: Array) -> Array:
    """The positions of `keys` in the order of a stable sort, given the bounds of each key's run.

    A key whose run is empty is left out.
    """
    order, ends = np.empty(bounds[-1], np.int64), bounds.copy()
    for at in range(keys.size):
        if bounds[keys[at]] < bounds[keys[at] + 1]:
            order[ends[keys[at]]] = at
            ends[keys[at]] += 1
    return order


class Csr(NamedTuple):
    """Row r is `indices[bounds[r]:bounds[r + 1]]`. Plain lists have no weights."""

    bounds: Array = np.zeros(1, np.int64)
    indices: Array = NO_ROWS
    weights: Array = NO_WEIGHTS

    @classmethod
    def of(cls, bounds: Array, indices: Array, weights: Array = NO_WEIGHTS) -> "Csr":
        """Convert to the one set of types that kernels are compiled for."""
        return cls(bounds.astype(np.int64), indices.astype(np.int32), weights.astype(np.float32))

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    def owners(self) -> Array:
        """Each entry's row."""
        return np.repeat(np.arange(len(self.bounds) - 1), self.lengths)

    def row(self, row: int) -> Array:
        return self.indices[self.bounds[row] : self.bounds[row + 1]]

    def take(self, rows: Array, depth: int = 2**31) -> "Csr":
        """The first `depth` entries of each of these rows. A row past the end is empty."""
        starts = self.bounds.take(rows, mode="clip")
        stops = np.minimum(self.bounds.take(rows + 1, mode="clip"), starts + depth)
        found = spans(starts, stops)
        weights = self.weights[found] if len(self.weights) else NO_WEIGHTS
        return Csr(bounds_of(stops - starts), self.indices[found], weights)

    def contains(self, indices: Array) -> Array:
        """Whether each of `indices[r]` is in row r."""
        pairs = np.sort(np.append(paired(self.owners(), self.indices), 2**62))
        asked = paired(np.arange(len(indices))[:, None], indices)
        found: Array = pairs[np.searchsorted(pairs, asked)] == asked
        return found
