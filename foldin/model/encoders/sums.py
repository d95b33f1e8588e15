"""Weighted sums of embeddings (Kula 2015, §2.2), and their gradients.

Tables are C-contiguous float32, and only a row's first `width` columns are used. Callers check bounds.
"""

from typing import Any

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper
from foldin.arrays.simd import prefetch

# A float64 constant would halve the speed of every vectorised loop that it touches.
single: Any = np.float32
ZERO, ONE, TINY = single(0), single(1), single(1e-12)
AHEAD = 6  # rows between a prefetch and its use
LINE = 16  # floats in a cache line
LARGEST_GRADIENT_SCALE = single(100)


@bare_helper
def prefetch_row(table: Array, row: int, width: int) -> None:
    for d in range(0, width, LINE):
        prefetch(table, row * table.shape[1] + d)


@bare_helper
def add_row(target: Array, weight: float, table: Array, row: int, width: int) -> None:
    at = np.uint64(row)
    for d in range(width):
        target[d] += weight * table[at, d]


@bare_helper
def add_rows(
    target: Array, table: Array, rows: Array, weights: Array, start: int, stop: int, width: int
) -> None:
    """Add the table's `rows[start:stop]`, each times its weight: an item's features, or a user's items."""
    for at in range(start, stop):
        if at + AHEAD < stop:
            prefetch_row(table, rows[at + AHEAD], width)
        add_row(target, weights[at], table, rows[at], width)


@bare_helper
def dot(first: Array, second: Array, width: int) -> float:
    total: float = ZERO
    for d in range(width):
        total += first[d] * second[d]
    return total


@bare_helper
def scale(vector: Array, factor: float, width: int) -> None:
    for d in range(width):
        vector[d] *= factor


@bare_helper
def normalize(vector: Array, length: float, width: int) -> float:
    """Scale a vector to this length, in place. Returns one over the length that it had."""
    inverse: float = ONE / np.sqrt(dot(vector, vector, width) + TINY)
    scale(vector, length * inverse, width)
    return inverse


@bare_helper
def normalize_gradient(gradient: Array, vector: Array, length: float, inverse: float, width: int) -> None:
    """Turn the gradient of a normalized `vector` into that of the sum it was made from, in place."""
    along = dot(gradient, vector, width) / (length * length)
    # A sum that nearly cancelled has no direction worth keeping, and would give a huge gradient.
    factor = length * min(inverse, LARGEST_GRADIENT_SCALE)
    for d in range(width):
        gradient[d] = factor * (gradient[d] - along * vector[d])
