"""A table has one row for each feature: its embedding, its bias and their accumulators.

A row of zeros is fresh. It adds nothing to a sum, and gets its random start when it is first updated, so a
table grows by appending zeros.
"""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, grow_to
from foldin.arrays.csr import Csr
from foldin.trainer.kernels.descent.lanes import LANES, Shape

# What follows the embedding, which is padded to whole lanes. Accumulators start at 1, so 0 marks a fresh row.
BIAS, ACCUMULATOR, BIAS_ACCUMULATOR, EXTRAS = range(4)
CACHE_LINE = 16  # floats


class Side(NamedTuple):
    """Users or items. The two sides may share a table."""

    table: Array
    features: Csr | None = None  # rows of the table, unchecked. None: each row is its own only feature.

    def check(self, noun: str, dim: int, *rows: Array) -> None:
        """Kernels check nothing, so refuse what would send them out of bounds."""
        table, width = self.table, row_width(dim)
        if table.dtype != np.float32 or table.shape[1:] != (width,) or not table.flags.carray:
            raise ValueError(f"the {noun} table must be writable, C-contiguous float32 with {width} columns")
        count = len(table) if self.features is None else len(self.features.bounds) - 1
        for some in rows:
            if len(some) and not 0 <= some.min() <= some.max() < count:
                raise ValueError(f"{noun} rows run from {some.min()} to {some.max()}, but there are {count}")


def shape_of(dim: int) -> Shape:
    return (0,) * -(-dim // LANES)


def row_width(dim: int) -> int:
    """Floats in a feature's row: whole cache lines, so that no two rows share one."""
    return -(-(len(shape_of(dim)) * LANES + EXTRAS) // CACHE_LINE) * CACHE_LINE


def new_table(features: int, dim: int) -> Array:
    """Fresh rows, aligned to cache lines. `foldin.arrays.grow_to` appends more."""
    return grow_to(np.zeros((0, row_width(dim)), np.float32), features)


def vectors(table: Array, dim: int) -> tuple[Array, Array]:
    """Views of the embeddings and the biases."""
    return table[:, :dim], table[:, len(shape_of(dim)) * LANES + BIAS]


def plain(array: Array | None, dtype: type) -> Array:
    """The one kind of array that the kernels are compiled for. None becomes an empty one."""
    return np.zeros(0, dtype) if array is None else np.require(array, dtype, ["C", "W"])
