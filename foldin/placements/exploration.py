"""Exploration: giving a share of the slots to the items that have had the least exposure."""

import numpy as np

from foldin.arrays import NO_ROWS, Array, heap
from foldin.arrays.jit import bare_helper, bare_kernel, kernel
from foldin.arrays.rowset import RowSet

COUNTERS = 2**20
SHOWINGS_PER_USER = 10  # each user that an item had before its trial counts as this many showings
SUCCESS_WEIGHT = 20  # an item that wins a user in every twenty showings gets a trial twice as long
LONGEST_TRIAL = 8  # times that of an item that wins nobody
PRIOR_SHOWINGS = 10  # keeps one early click from looking like a great success
LAST_PHASE = 1 - 1e-9
SAMPLED_ROWS = 384
NEWEST_ROWS = 128  # always looked at, since items that were just added are in the last rows
FEW_ROWS = 2_048


@bare_kernel
def _count(counters: Array, keys: Array) -> None:
    for key in keys:
        counters[key & (COUNTERS - 1)] += 1
        counters[(key >> 32) & (COUNTERS - 1)] += 1


@bare_helper
def _exposure(counters: Array, earlier_users: Array, key: int, users: int) -> float:
    place = key & (COUNTERS - 1)
    shown = counters[place]
    if shown:
        shown = min(shown, counters[(key >> 32) & (COUNTERS - 1)])
    if shown == 0 or earlier_users[place] == 0:
        earlier_users[place] = users + 1
    earlier = min(earlier_users[place] - 1, users)
    success = (users - earlier) / (shown + PRIOR_SHOWINGS)
    return float(SHOWINGS_PER_USER * earlier + shown / min(1 + SUCCESS_WEIGHT * success, LONGEST_TRIAL))


@kernel
def _least_exposed(
    counters: Array, earlier_users: Array, keys: Array, users: Array, rows: Array, count: int, chance: float
) -> tuple[Array, Array]:
    # The loop that reads memory has no branch on its result, so its cache misses overlap.
    exposures, salt = np.empty(rows.size, np.float32), np.int64(chance * 2**53) | 1
    for at, row in enumerate(rows):
        tie_breaker = (keys[row] * salt >> 48 & 0xFFFF) / 2**16
        exposures[at] = _exposure(counters, earlier_users, keys[row], users[row]) + tie_breaker
    best, bar = np.full(count, heap.EMPTY), np.float32(-np.inf)
    for at, row in enumerate(rows):
        if -exposures[at] > bar:
            heap.replace_least(best, count, heap.pack_row(-exposures[at], row))
            bar = heap.least_score(best)
    chosen, scores = np.empty(count, np.int32), np.empty(count, np.float32)
    found = heap.unpack_best(best, count, chosen, scores)
    return chosen[:found], np.log2(1 - scores[:found]).astype(np.int32)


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

    def least(
        self, rows: Array, count: int, item_keys: Array, item_users: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The `count` least exposed of `rows`, with ties broken at random, and the level of each.

        The level rises by one as the exposure doubles. `item_keys` and `item_users`, the count of users who
        have touched an item, are by row.
        """
        chance = rng.random()
        return _least_exposed(self._counters, self._earlier_users, item_keys, item_users, rows, count, chance)


@kernel
def _sample(rows: Array, count: int, phase: float) -> Array:
    """Evenly spaced members of `rows`, and its last ones. If it is empty, of all the rows below `count`."""
    places, step = np.empty(SAMPLED_ROWS + NEWEST_ROWS, np.int32), (count - NEWEST_ROWS) / SAMPLED_ROWS
    for at in range(places.size):
        place = int((at + phase) * step) if at < SAMPLED_ROWS else count - places.size + at
        places[at] = rows[place] if rows.size else place
    return places


def sample_rows(eligible: RowSet, rng: np.random.Generator) -> Array:
    """Enough rows to find little-shown items among, at a cost that the catalogue does not set.

    Listing a broad set would cost as much as the catalogue, so its sample may hold rows that are not in it.
    """
    if eligible.count <= SAMPLED_ROWS + NEWEST_ROWS:
        return eligible.rows
    if eligible.count <= max(eligible.size // 4, FEW_ROWS):
        return _sample(eligible.rows, eligible.count, rng.random())
    return _sample(NO_ROWS, eligible.size, rng.random())


def most_explored(share: float, positions: int) -> int:
    """The most that can have explored among the first positions. Assuming so, a later page skips no item."""
    return int(positions * share + LAST_PHASE)


def explored_positions(share: float, offset: int, n: int, rng: np.random.Generator) -> list[int]:
    """Which of a page's `n` positions explore, counted from 0. They are evenly spaced over all pages.

    A first page starts at a random phase, so that the share holds on average even if it is under one slot.
    """
    phase = LAST_PHASE if offset else rng.random()
    positions = range(offset, offset + n)
    return [at - offset for at in positions if int((at + 1) * share + phase) > int(at * share + phase)]


def warm_up() -> None:
    """Compile the kernels, so that no request has to."""
    exposure, keys = Exposure(), np.ones(1, np.int64)
    exposure.add(keys)
    exposure.least(np.zeros(1, np.int32), 1, keys, np.zeros(1, np.int32), np.random.default_rng())
    for rows in (NO_ROWS, np.zeros(FEW_ROWS, np.int32)):
        _sample(rows, FEW_ROWS, 0.0)
