"""A binary min-heap of integers in a caller's array, for kernels that keep the best few of many.

An entry is usually a float32 score and a row packed into one int64, so that one comparison orders both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldin.arrays.dense import Array
from foldin.arrays.jit import helper

LOW_HALF = 2**32 - 1
EMPTY = -(2**63)  # fills a place that has no entry yet, and is less than any entry

Number = Any  # a Python or NumPy scalar: Numba keeps the width that it is given


@helper
def pack(score: Number, low: Number) -> int:
    """An integer that sorts by `score` and then by `low`, which has 32 bits. Both zeros are one score."""
    bits = np.int64(np.float32(score).view(np.int32))
    return ((bits ^ (bits >> 31 & 0x7FFFFFFF)) - (bits >> 31)) << 32 | low  # type: ignore[no-any-return]


@helper
def score_of(entry: int) -> Number:
    bits = (entry >> 32) + (entry >> 63)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@helper
def pack_row(score: Number, row: Number) -> int:
    """An entry for a row. Of two equal scores, the lower row's entry is the greater."""
    return pack(score, LOW_HALF - row)


@helper
def row_of(entry: int) -> int:
    return LOW_HALF - (entry & LOW_HALF)


@helper
def least_score(heap: Array) -> Number:
    """The score that a new entry has to beat."""
    return np.float32(-np.inf) if heap[0] == EMPTY else score_of(heap[0])


@helper
def push(heap: Array, size: int, entry: int) -> None:
    """Add an entry to a heap that holds `size` already."""
    at = size
    while at and heap[np.uint64((at - 1) >> 1)] > entry:
        heap[np.uint64(at)] = heap[np.uint64((at - 1) >> 1)]
        at = (at - 1) >> 1
    heap[np.uint64(at)] = entry


def ordered_by(is_less: Callable[[Any, Any, Any], bool]) -> tuple[Callable[..., None], Callable[..., None]]:
    """`replace_least` and `sort_descending` for entries that the helper `is_less(a, b, context)` compares."""

    @helper
    def replace_least(heap: Array, size: int, entry: int, context: Any = None) -> None:
        at, child = 0, 1
        while child < size:
            child += is_less(heap[np.uint64(min(child + 1, size - 1))], heap[np.uint64(child)], context)
            if not is_less(heap[np.uint64(child)], entry, context):
                break
            heap[np.uint64(at)] = heap[np.uint64(child)]
            at, child = child, 2 * child + 1
        heap[np.uint64(at)] = entry

    @helper
    def sort_descending(heap: Array, size: int, context: Any = None) -> None:
        for last in range(size - 1, 0, -1):
            least = heap[0]
            replace_least(heap, last, heap[last], context)
            heap[last] = least

    return replace_least, sort_descending


@helper
def _is_less(entry: int, other: int, _context: None) -> bool:
    return entry < other


replace_least, sort_descending = ordered_by(_is_less)


@helper
def unpack_best(heap: Array, size: int, rows: Array, scores: Array) -> int:
    """Sort a heap of `pack_row` entries into `rows` and `scores`, best first. Returns how many it wrote."""
    sort_descending(heap, size)
    count = 0
    while count < min(size, len(rows)) and heap[count] != EMPTY:
        rows[count], scores[count] = row_of(heap[count]), score_of(heap[count])
        count += 1
    return count
