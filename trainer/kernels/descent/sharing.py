"""How threads share a table. They take no locks (Hogwild), and update the most used rows privately.

Threads that write to one tag's row spend their time passing its cache lines around. So each keeps its own
copy of such rows, and merges its progress into the table every hundred or so updates.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from foldin.arrays import Array, grow_to, spans
from foldin.arrays.jit import helper
from foldin.trainer.kernels.descent.lanes import (
    LANES,
    Shape,
    floats_at,
    load,
    prefetch_for_write,
    store,
    weighted_sum,
)
from foldin.trainer.kernels.descent.losses import ONE
from foldin.trainer.kernels.descent.tables import EXTRAS, Side, plain

# A thread merges its copy of a row after all threads together have updated the row this many times.
# With many more, the summed updates would overshoot.
UNMERGED = 256
# A row is worth copying if each thread updates it this many times in an epoch.
HOT_UPDATES = 16
MAX_COPIED_BYTES = 16 << 20


class Rows(NamedTuple):
    """Users or items as one thread sees them. An array that is not needed is empty."""

    table: Array
    bounds: Array  # empty: each row is its own only feature
    indices: Array
    weights: Array
    addresses: Array  # where this thread keeps each feature's row; empty: all in the table


class ThreadView:
    """One thread's view of a side, with copies of the `hot` features' rows."""

    def __init__(self, side: Side, hot: Array) -> None:
        bounds, indices, weights = side.features or (None,) * 3
        self._copies = grow_to(np.zeros((0, side.table.shape[1]), np.float32), 2 * len(hot))
        addresses = _addresses(side.table if len(hot) else side.table[:0])
        # For each hot feature: its shared row, its copy, and the copy as it was last merged.
        self.merges = np.column_stack([addresses[hot], *_addresses(self._copies).reshape(2, -1)])
        addresses[hot] = self.merges[:, 1]
        whole = len(hot) == len(side.table)
        self._table = side.table  # kernels hold only its address
        self.rows = Rows(
            self._copies if whole else side.table,
            plain(bounds, np.int64),
            plain(indices, np.int32),
            plain(weights, np.float32),
            addresses[:0] if whole else addresses,
        )


def _addresses(table: Array) -> Array:
    return np.arange(len(table), dtype=np.uint64) * table.strides[0] + table.ctypes.data


def hot_features(side: Side, visits: Array | None, threads: int) -> tuple[Array, Array]:
    """The features worth copying, and how often a thread should merge each during an epoch.

    `visits` says how often each row is updated in an epoch; None, that threads have no row in common.
    """
    if visits is None:
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    if side.features is None:
        uses = np.pad(visits, (0, len(side.table) - len(visits)))
    else:
        bounds = side.features.bounds[: len(visits) + 1]
        features = side.features.indices[: bounds[-1]]
        uses = np.bincount(features, np.repeat(visits, np.diff(bounds)), len(side.table))
    hot, room = (
        np.flatnonzero(uses >= HOT_UPDATES * threads),
        MAX_COPIED_BYTES // (2 * side.table.shape[1] * 4),
    )
    if len(uses) <= min(room, 2 * len(hot)):
        hot = np.arange(len(uses))  # with the whole table copied, no address has to be looked up
    elif len(hot) > room:
        hot = np.sort(hot[np.argpartition(-uses[hot], room)[:room]])
    return hot, (uses[hot] // max(UNMERGED, 8 * threads)).astype(np.intp)


def merge_schedule(counts: Array) -> Array:
    """Each position of `counts` that many times, evenly spread."""
    positions = np.repeat(np.arange(len(counts)), counts)
    offsets = positions * 0.618 % 1  # or those with the same count would all fall due together
    due = (spans(np.zeros_like(counts), counts) + offsets) / counts[positions]
    return positions[np.argsort((due * 65535).astype(np.uint16), kind="stable")]


@helper
def address_of(side: Rows, feature: Any) -> Any:
    if side.addresses.size:
        return side.addresses[feature]
    return uint64(side.table.ctypes.data) + uint64(feature) * uint64(side.table.strides[0])


@helper
def merge(merges: Array, first: int, stop: int, shape: Shape) -> None:
    """Add some copies' progress to their shared rows, and start them again from the result."""
    end = len(shape) * LANES
    for at in range(first, stop):
        for column in range(3):
            prefetch_for_write(shape, floats_at(merges[min(at + 2, len(merges) - 1), column]))
        shared, copy, before = floats_at(merges[at, 0]), floats_at(merges[at, 1]), floats_at(merges[at, 2])
        progress = weighted_sum(ONE, load(shape, copy), -ONE, load(shape, before))
        merged = weighted_sum(ONE, load(shape, shared), ONE, progress)
        store(shared, merged)
        store(copy, merged)
        store(before, merged)
        for extra in range(end, end + EXTRAS):
            shared[extra] = copy[extra] = before[extra] = shared[extra] + (copy[extra] - before[extra])
