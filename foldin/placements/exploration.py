"""Exploration: giving a share of the slots to the items that have had the least exposure."""

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, kernel

COUNTERS = 2**20
SHOWINGS_PER_USER = 10  # each user who has touched an item counts as this many showings of it
SAMPLED_ROWS = 384
NEWEST_ROWS = 128  # always looked at, since items that were just added are in the last rows


@bare_kernel
def _count(counters: Array, keys: Array) -> None:
    for key in keys:
        counters[key & (COUNTERS - 1)] += 1
        counters[(key >> 32) & (COUNTERS - 1)] += 1


@kernel
def _exposures(counters: Array, rows: Array, keys: Array, users: Array) -> Array:
    exposures = np.empty(rows.size, np.float64)
    for at, row in enumerate(rows):
        shown = min(counters[keys[row] & (COUNTERS - 1)], counters[(keys[row] >> 32) & (COUNTERS - 1)])
        exposures[at] = shown + SHOWINGS_PER_USER * users[row]
    return exposures


class Exposure:
    """How often one placement has shown each item, in a count-min sketch of a fixed size."""

    def __init__(self) -> None:
        self._counters = np.zeros(COUNTERS, np.uint32)

    def add(self, item_keys: Array) -> None:
        _count(self._counters, item_keys)

    def of(self, rows: Array, item_keys: Array, item_users: Array) -> Array:
        """`item_keys` and `item_users`, the count of users who have touched an item, are by row."""
        return _exposures(self._counters, rows, item_keys, item_users)


def sampled(rows: Array, rng: np.random.Generator) -> Array:
    """Enough of these rows to find little-shown items among, at a cost that the catalogue does not set."""
    if len(rows) <= SAMPLED_ROWS + NEWEST_ROWS:
        return rows
    step = (len(rows) - NEWEST_ROWS) / SAMPLED_ROWS
    drawn = ((np.arange(SAMPLED_ROWS) + rng.random(SAMPLED_ROWS)) * step).astype(np.intp)
    return np.concatenate((rows[drawn], rows[-NEWEST_ROWS:]))


def explored_positions(share: float, offset: int, n: int, rng: np.random.Generator) -> list[int]:
    """Which of a page's positions explore, evenly spaced. Positions count from 0, over all pages.

    A first page starts at a random phase, so that the share holds on average even if it is under one slot.
    """
    phase = 1e-9 if offset else rng.random()
    return [at for at in range(offset, offset + n) if int((at + 1) * share + phase) > int(at * share + phase)]


def warm_up() -> None:
    """Compile the kernels, so that no request has to."""
    exposure, keys = Exposure(), np.ones(1, np.int64)
    exposure.add(keys)
    exposure.of(np.zeros(1, np.int32), keys, np.zeros(1, np.int32))
