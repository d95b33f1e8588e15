"""Helpers for arrays. They grow in place, whether they live in memory or in a mapped snapshot."""

import math
import mmap
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
NO_ROWS = np.zeros(0, np.int32)


def with_room(size: int) -> int:
    """Bytes to map for an array of `size` bytes. Room costs no memory until it is written.

    It is enough for every history to move out once, which would otherwise copy them all in mid-service.
    """
    pages = -(-(3 * size + 1) // mmap.ALLOCATIONGRANULARITY)
    return pages * mmap.ALLOCATIONGRANULARITY


def grow_to(array: Array, length: int, fill: float = 0) -> Array:
    """`array` with at least `length` rows, in amortised constant time a row. Use the result in its place."""
    known = len(array)
    if length <= known:
        return array
    shape = (length, *array.shape[1:])
    size = math.prod(shape) * array.itemsize
    # A slice's base is another array, so only an array that starts its mapping passes this test.
    if isinstance(array.base, mmap.mmap) and len(array.base) >= size:
        longer: Array = np.ndarray(shape, array.dtype, array.base)
        longer[known:] = fill
        return longer
    longer = np.ndarray(shape, array.dtype, mmap.mmap(-1, with_room(size), access=mmap.ACCESS_COPY))
    longer[:known] = array
    if fill:
        longer[known:] = fill
    return longer


def append_rows(array: Array, rows: Array) -> Array:
    """`array` followed by `rows`. Use the result in its place."""
    known = len(array)
    longer = grow_to(array, known + len(rows))
    longer[known:] = rows
    return longer


def spans(starts: Array, stops: Array) -> Array:
    """The positions from each start up to its stop, one span after another."""
    lengths = stops - starts
    positions: Array = np.repeat(stops - np.cumsum(lengths), lengths)
    positions += np.arange(len(positions))
    return positions


def inverse_lengths(vectors: Array) -> Array:
    """One over each row's length, and 0 for a zero row, whose cosine with anything counts as 0."""
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    inverses: Array = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    return inverses


def empty(dtype: type, *row_shape: int) -> Any:
    """The default of a dataclass field that starts with no rows: `field(default_factory=empty(...))`."""
    return lambda: np.zeros((0, *row_shape), dtype)
