"""The interactions that training reads: each user's latest, with their strength and age."""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, spans
from foldin.arrays.jit import kernel
from foldin.data.histories import Histories
from foldin.model.encoders.users import strength

HALF_LIVES = (np.inf, 0.2, 0.04)  # of popularity, as shares of all interactions
LONGEST = 1_024  # how many of one user's latest items are read
FULL_SHARE = 512  # a user with more items than this, such as a crawler, counts for no more in all
SHORTEST_SPAN = 3_600.0  # seconds. Interactions that all fall within this came without timestamps.
CLOCK_KNOTS = 1_024


class Events(NamedTuple):
    """Columns sorted by user and then time."""

    users: Array
    items: Array
    strengths: Array
    # From 0 for the newest to 1 for the oldest. Counting interactions, not seconds, means that a pause or
    # one wrong date does not age all the rest.
    ages: Array

    def take(self, positions: Array) -> "Events":
        return Events(*(column[positions] for column in self))

    def by_user(self) -> tuple[Array, Array]:
        """The distinct users, and the bounds of their events."""
        firsts = np.flatnonzero(np.diff(self.users, prepend=-1))
        return self.users[firsts], np.append(firsts, len(self.users))


@kernel
def _skip_to_latest(weights: Array, starts: Array, stops: Array, longest: int) -> None:
    """Move each start on to where the last `longest` entries with a weight begin."""
    for user in range(starts.size):
        at, wanted = stops[user], longest
        while at > starts[user] and wanted:
            at -= 1
            wanted -= weights[at] != 0
        starts[user] = at


def latest_positions(
    histories: Histories, users: Array | None = None, longest: int = LONGEST
) -> tuple[Array, Array]:
    """Where the users' latest weighted interactions are in the pool, and each one's place in `users`."""
    users = np.arange(len(histories.starts)) if users is None else users
    starts, stops = histories.starts[users], histories.stops[users]
    _skip_to_latest(histories.pool.weights, starts, stops, longest)
    found, owners = spans(starts, stops), np.repeat(np.arange(len(users), dtype=np.int32), stops - starts)
    has_weight = histories.pool.weights[found] != 0
    return found[has_weight], owners[has_weight]


def is_timed(histories: Histories) -> bool:
    times = histories.pool.times[latest_positions(histories)[0]]
    return len(times) > 0 and bool(
        np.ptp(np.quantile(times[:: len(times) // 100_000 + 1], (0.05, 0.95))) > SHORTEST_SPAN
    )


def ages(times: Array) -> Array:
    """The share of the times that are clearly later, so an import with no timestamps has one age."""
    if not len(times):
        return np.zeros(0, np.float32)
    sample = np.sort(times[:: len(times) // 100_000 + 1])
    knots = np.unique(sample[np.linspace(0, len(sample) - 1, CLOCK_KNOTS).astype(int)])
    newer: Array = np.interp(times, knots, 1 - np.searchsorted(sample, knots + SHORTEST_SPAN) / len(sample))
    return newer.astype(np.float32)


def read_events(histories: Histories, timed: bool) -> Events:
    found, users = latest_positions(histories)
    pool = histories.pool
    aged = ages(pool.times[found]) if timed else np.zeros(len(found), np.float32)
    return Events(users, pool.items[found], strength(pool.weights[found]).astype(np.float32), aged)


def shares(histories: Histories, events: Events) -> Array:
    """What each event adds to its item's popularity before ageing: 1, or less from a very busy user."""
    lengths = np.maximum(histories.stops - histories.starts, FULL_SHARE)
    counted: Array = (FULL_SHARE / lengths).astype(np.float32)[events.users] * (events.strengths > 0)
    return counted


def popularity(histories: Histories, events: Events) -> tuple[Array, Array]:
    """By item and half-life: the users who liked it, and those of them who have touched nothing else."""
    counted, items = shares(histories, events), len(histories.item_counts)
    lone = np.flatnonzero((histories.stops - histories.starts == 1)[events.users])
    counts = np.empty((2, items, len(HALF_LIVES)), np.float32)
    for column, life in enumerate(HALF_LIVES):
        aged = counted * np.exp2(-events.ages / life)
        counts[0, :, column] = np.bincount(events.items, aged, items)
        counts[1, :, column] = np.bincount(events.items[lone], aged[lone], items)
    return counts[0], counts[1]
