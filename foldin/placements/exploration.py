"""Exploration: giving a share of the slots to the items that have had the least exposure."""

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, kernel

COUNTERS = 2**20
SHOWINGS_PER_USER = 10  # each user that an item had before its trial counts as this many showings
SUCCESS_WEIGHT = 20  # an item that wins a user in every twenty showings gets a trial twice as long
LONGEST_TRIAL = 8  # times that of an item that wins nobody
PRIOR_SHOWINGS = 10  # keeps one early click from looking like a great success
LAST_PHASE = 1 - 1e-9
SAMPLED_ROWS = 384
NEWEST_ROWS = 128  # always looked at, since items that were just added are in the last rows


@bare_kernel
def _count(counters: Array, keys: Array) -> None:
    for key in keys:
        counters[key & (COUNTERS - 1)] += 1
        counters[(key >> 32) & (COUNTERS - 1)] += 1


@kernel
def _exposures(counters: Array, earlier_users: Array, rows: Array, keys: Array, users: Array) -> Array:
    exposures = np.empty(rows.size, np.float64)
    for at, row in enumerate(rows):
        place = keys[row] & (COUNTERS - 1)
        shown = min(counters[place], counters[(keys[row] >> 32) & (COUNTERS - 1)])
        if shown == 0 or earlier_users[place] == 0:
            earlier_users[place] = users[row] + 1
        earlier = min(earlier_users[place] - 1, users[row])
        success = (users[row] - earlier) / (shown + PRIOR_SHOWINGS)
        exposures[at] = SHOWINGS_PER_USER * earlier + shown / min(1 + SUCCESS_WEIGHT * success, LONGEST_TRIAL)
    return exposures


class Exposure:
    """How much of a trial one placement has given each item.

    That is its showings, counted in a count-min sketch, and the users that it had before them. The showings
    count for less while they win new users, so that a promising trial goes on until the model can tell.
    """

    def __init__(self) -> None:
        self._counters = np.zeros(COUNTERS, np.uint32)
        self._earlier_users = np.zeros(COUNTERS, np.int32)  # plus one, so that 0 means not looked at yet

    def add(self, item_keys: Array) -> None:
        _count(self._counters, item_keys)

    def of(self, rows: Array, item_keys: Array, item_users: Array) -> Array:
        """`item_keys` and `item_users`, the count of users who have touched an item, are by row."""
        return _exposures(self._counters, self._earlier_users, rows, item_keys, item_users)


def sampled(rows: Array, rng: np.random.Generator) -> Array:
    """Enough of these rows to find little-shown items among, at a cost that the catalogue does not set."""
    if len(rows) <= SAMPLED_ROWS + NEWEST_ROWS:
        return rows
    step = (len(rows) - NEWEST_ROWS) / SAMPLED_ROWS
    drawn = ((np.arange(SAMPLED_ROWS) + rng.random(SAMPLED_ROWS)) * step).astype(np.intp)
    return np.concatenate((rows[drawn], rows[-NEWEST_ROWS:]))


def most_explored(share: float, positions: int) -> int:
    """The most that can have explored among the first positions. Assuming so, a later page skips no item."""
    return int(positions * share + LAST_PHASE)


def explored_positions(share: float, offset: int, n: int, rng: np.random.Generator) -> list[int]:
    """Which of a page's positions explore, evenly spaced. Positions count from 0, over all pages.

    A first page starts at a random phase, so that the share holds on average even if it is under one slot.
    """
    phase = LAST_PHASE if offset else rng.random()
    return [at for at in range(offset, offset + n) if int((at + 1) * share + phase) > int(at * share + phase)]


def warm_up() -> None:
    """Compile the kernels, so that no request has to."""
    exposure, keys = Exposure(), np.ones(1, np.int64)
    exposure.add(keys)
    exposure.of(np.zeros(1, np.int32), keys, np.zeros(1, np.int32))
