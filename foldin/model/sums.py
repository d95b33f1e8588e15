"""Feature sums (Kula 2015, §2.2), and the terms of a score that depend on the item alone."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, inverse_lengths, spans
from foldin.arrays.jit import kernel
from foldin.arrays.ragged import Ragged

OUTLOOKS = 3
SHORTEST = 1e-12  # a vector shorter than this has no direction


class Weighted(NamedTuple):
    """A CSR matrix of records by features."""

    bounds: Array
    features: Array
    weights: Array

    def owners(self) -> Array:
        """Each entry's row."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@kernel
def _sum(
    records: tuple[Array, ...], rows: Array, idf: Array, table: Array, sums: Array, scales: Array
) -> None:
    starts, stops, features, values = records
    for k in range(rows.size):
        squares = 0.0
        for at in range(starts[rows[k]], stops[rows[k]]):
            squares += (np.float64(values[at]) * idf[features[at]]) ** 2
        scales[k] = 1 / np.sqrt(squares) if squares > SHORTEST**2 else 0
        for at in range(starts[rows[k]], stops[rows[k]]):
            feature = features[at]
            weight = values[at] * idf[feature] * scales[k]
            for d in range(sums.shape[1]):
                sums[k, d] += weight * table[feature, d]


def summed(records: Ragged, rows: Array, idf: Array, table: Array) -> tuple[Array, Array]:
    """The product of `weighted` and a table by feature row, without building the former; and the scales."""
    sums, scales = np.zeros((len(rows), table.shape[1]), np.float32), np.empty(len(rows), np.float32)
    arrays = (records.starts, records.stops, records.indices, records.weights)
    _sum(arrays, np.ascontiguousarray(rows, np.int64), idf, table, sums, scales)
    return sums, scales


def bounds_of(lengths: Array) -> Array:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def weighted(records: Ragged, rows: Array, idf: Array) -> tuple[Weighted, Array]:
    """Features by IDF, each row scaled to length one so that many tags do not drown an id; and the scales."""
    starts, stops = records.starts[rows], records.stops[rows]
    positions = spans(starts, stops)
    features = records.indices[positions]
    weights = records.weights[positions] * idf[features]
    matrix = Weighted(bounds_of(stops - starts), features, weights)
    owners = matrix.owners()
    lengths = np.sqrt(np.bincount(owners, np.square(weights, dtype=np.float64), len(rows)))
    scales = ((lengths > SHORTEST) / np.maximum(lengths, SHORTEST)).astype(np.float32)
    weights *= scales[owners]
    return matrix, scales


def centred(dense: Array, centre: Array) -> Array:
    """Each `vector` less the mean one, at length one. An item without one stays at zero."""
    moved = (dense - centre) * dense.any(axis=1, keepdims=True)
    scaled: Array = moved * inverse_lengths(moved)[:, None]
    return scaled


def rarity(counts: Array) -> Array:
    """1 for an item that nobody has touched, falling towards 0."""
    rare: Array = 1 / (1 + counts[:, 0])
    return rare


def item_terms(sums: Array, counts: Array) -> Array:
    """The columns that `Blend.item` weighs: the learned bias, popularity at each half-life, and rarity.

    Then the outlooks, which end each row of `sums`: how typical the item's features are of what people have
    touched lately, and the popularity that they lead one to expect, over all time and lately.
    """
    learned, outlooks, rare = sums[:, -OUTLOOKS - 1], sums[:, -OUTLOOKS:], rarity(counts)
    return np.column_stack(
        (learned, learned * rare, np.log1p(counts), rare, outlooks[:, 0], outlooks * rare[:, None])
    )
