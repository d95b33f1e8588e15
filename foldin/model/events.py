"""The interactions that training reads: each user's latest, with their strength and age."""

from collections.abc import Iterator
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


def latest_positions(histories: Histories, users: Array, longest: int = LONGEST) -> tuple[Array, Array]:
    """Where the users' latest weighted interactions are in the pool, and each one's place in `users`."""
    starts, stops = histories.starts[users], histories.stops[users]
    _skip_to_latest(histories.pool.weights, starts, stops, longest)
    found, owners = spans(starts, stops), np.repeat(np.arange(len(users), dtype=np.int32), stops - starts)
    has_weight = histories.pool.weights[found] != 0
    return found[has_weight], owners[has_weight]


def count_events(histories: Histories) -> int:
    return sum(len(latest_positions(histories, users)[0]) for users in histories.blocks())


def _sampled_times(histories: Histories) -> Array:
    return histories.sample_times(lambda users: latest_positions(histories, users)[0])


def is_timed(histories: Histories) -> bool:
    times = _sampled_times(histories)
    return len(times) > 0 and bool(np.ptp(np.quantile(times, (0.05, 0.95))) > SHORTEST_SPAN)


class Clock(NamedTuple):
    """An age is the share of times that are clearly later, so an import with no timestamps has one age."""

    knots: Array = np.zeros(1)
    knot_ages: Array = np.zeros(1)

    @classmethod
    def of(cls, sample: Array) -> "Clock":
        if not len(sample):
            return cls()
        sample = np.sort(sample)
        knots = np.unique(sample[np.linspace(0, len(sample) - 1, CLOCK_KNOTS).astype(int)])
        return cls(knots, 1 - np.searchsorted(sample, knots + SHORTEST_SPAN) / len(sample))

    def ages(self, times: Array) -> Array:
        ages: Array = np.interp(times, self.knots, self.knot_ages)
        return ages.astype(np.float32)


def event_blocks(histories: Histories, timed: bool) -> Iterator[Events]:
    """All the events, a block of users at a time."""
    pool, clock = histories.pool, Clock.of(_sampled_times(histories)) if timed else Clock()
    for users in histories.blocks():
        found, owners = latest_positions(histories, users)
        strengths = strength(pool.weights[found]).astype(np.float32)
        yield Events(users[owners], pool.items[found], strengths, clock.ages(pool.times[found]))


def read_events(histories: Histories, timed: bool) -> Events:
    return Events(*map(np.concatenate, zip(*event_blocks(histories, timed), strict=True)))


def _history_lengths(histories: Histories, events: Events) -> Array:
    lengths: Array = histories.stops[events.users] - histories.starts[events.users]
    return lengths


def shares(histories: Histories, events: Events) -> Array:
    """What each event adds to its item's popularity before ageing: 1, or less from a very busy user."""
    lengths = np.maximum(_history_lengths(histories, events), FULL_SHARE)
    counted: Array = (FULL_SHARE / lengths).astype(np.float32) * (events.strengths > 0)
    return counted


def popularity(histories: Histories, timed: bool) -> tuple[Array, Array]:
    """By item and half-life: the users who liked it, and those of them who have touched nothing else."""
    counts = np.zeros((len(HALF_LIVES), 2, len(histories.item_counts)))
    for events in event_blocks(histories, timed):
        counted, lone = shares(histories, events), np.flatnonzero(_history_lengths(histories, events) == 1)
        for (of_all, of_lone), life in zip(counts, HALF_LIVES, strict=True):
            aged = (counted * np.exp2(-events.ages / life)).astype(np.float64)
            np.add.at(of_all, events.items, aged)
            np.add.at(of_lone, events.items[lone], aged[lone])
    return counts[:, 0].T.astype(np.float32), counts[:, 1].T.astype(np.float32)
