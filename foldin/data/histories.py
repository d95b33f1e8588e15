"""Every user's distinct items, oldest first, packed into one pool."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array, empty, grown, spans
from foldin.arrays.jit import bare_helper, bare_kernel

HEAVIEST = 1e9  # keeps a sum of repeats finite


class Touches(NamedTuple):
    """What users did with items, as columns. In a history, each item appears once."""

    items: Array  # int32 rows
    weights: Array  # float32: repeats add up; of two signs the later stands, in a tie minus; 0 is only seen
    times: Array  # float64 epoch seconds of the latest interaction that had a weight
    types: Array  # uint64, one bit for each type that occurred

    @classmethod
    def blank(cls) -> "Touches":
        return cls(*(np.zeros(0, dtype) for dtype in (np.int32, np.float32, np.float64, np.uint64)))

    def take(self, positions: Array | slice) -> "Touches":
        return Touches(*(column[positions] for column in self))


@bare_helper
def _copy(source: Touches, at: int, target: Touches, to: int) -> None:
    target.items[to] = source.items[at]
    target.weights[to] = source.weights[at]
    target.times[to] = source.times[at]
    target.types[to] = source.types[at]


@bare_helper
def _absorb(new: Touches, at: int, work: Touches, length: int, places: Array, counts: Array) -> int:
    """Fold one interaction into `work`. An item whose time advances moves to the end. Returns the length."""
    item, weight = new.items[at], new.weights[at]
    place = places[item] - 1
    before = np.float32(0)
    if place >= 0:
        before = work.weights[place]
        work.types[place] |= new.types[at]
        agrees = (weight > 0) == (before > 0)
        if agrees and weight != 0:
            weight = max(-HEAVIEST, min(HEAVIEST, weight + before))
            work.weights[place] = weight
        if weight == 0 or (before != 0 and new.times[at] < work.times[place]):
            return length
        # The table does not keep the order of arrival, so a tie must not depend on it.
        if before < 0 < weight and new.times[at] == work.times[place]:
            return length
    _copy(new, at, work, length)
    work.weights[length] = weight
    if place >= 0:
        work.types[length] = work.types[place]
        work.items[place] = -1
    places[item] = length + 1
    counts[item] += int(weight > 0) - int(before > 0)
    return length + 1


@bare_helper
def _unaffected(
    pool: Touches, start: int, stop: int, new: Touches, first: int, last: int, places: Array
) -> int:
    """How many of a history's oldest entries stay as they are. Usually that is all, or nearly all."""
    for at in range(first, last):
        places[new.items[at]] = 1
    end = start
    while end < stop and not places[np.uint32(pool.items[np.uint64(end)])]:
        end += 1
    while end > start and pool.times[end - 1] > new.times[first]:
        end -= 1
    for at in range(first, last):
        places[new.items[at]] = 0
    return end - start


@bare_kernel
def _merge(
    pool: Touches,
    starts: Array,
    stops: Array,
    users: Array,
    targets: Array,
    bounds: Array,
    new: Touches,
    work: Touches,
    places: Array,
    counts: Array,
) -> None:
    """Rewrite each user's history at its target, with `new[bounds[k]:bounds[k + 1]]`, sorted by time."""
    for k in range(users.size):
        user = users[k]
        kept = _unaffected(pool, starts[user], stops[user], new, bounds[k], bounds[k + 1], places)
        if targets[k] != starts[user]:
            for at in range(kept):
                _copy(pool, starts[user] + at, pool, targets[k] + at)
        known = stops[user] - starts[user] - kept
        for at in range(known):
            _copy(pool, starts[user] + kept + at, work, at)
            places[work.items[at]] = at + 1
        length = known
        for at in range(bounds[k], bounds[k + 1]):
            length = _absorb(new, at, work, length, places, counts)
        # `work` is now two runs in time order: the old entries and the moved ones.
        old, moved, to = 0, known, targets[k] + kept
        while old < known or moved < length:
            if moved == length or (old < known and work.times[old] <= work.times[moved]):
                at, old = old, old + 1
            else:
                at, moved = moved, moved + 1
            if work.items[at] >= 0:
                places[work.items[at]] = 0
                _copy(work, at, pool, to)
                to += 1
        starts[user], stops[user] = targets[k], to


@dataclass
class Histories:
    """User u's history is `pool[starts[u]:stops[u]]`, and may grow in place up to `ends[u]`."""

    starts: Array = field(default_factory=empty(np.int64))
    stops: Array = field(default_factory=empty(np.int64))
    ends: Array = field(default_factory=empty(np.int64))
    pool: Touches = field(default_factory=Touches.blank)
    item_counts: Array = field(default_factory=empty(np.int32))  # users whose weight for the item is positive
    _places: Array = field(default_factory=empty(np.int32), init=False)  # scratch by item; zero between calls

    def grow(self, users: int, items: int) -> None:
        self.starts, self.stops, self.ends = (grown(a, users) for a in (self.starts, self.stops, self.ends))
        self.item_counts = grown(self.item_counts, items)

    def of(self, user: int) -> Touches:
        return self.pool.take(slice(self.starts[user], self.stops[user]))

    def add(self, users: Array, new: Touches) -> None:
        """Take in interactions in any order. Reads the items of the histories that they touch."""
        if not len(users):
            return
        order = np.lexsort((new.weights < 0, new.times, users))
        users = users[order]
        bounds = np.flatnonzero(np.concatenate(([True], users[1:] != users[:-1], [True])))
        users = users[bounds[:-1]].astype(np.int32)
        lengths = self.stops[users] - self.starts[users] + np.diff(bounds)
        targets = self._reserve(users, np.minimum(lengths, len(self.item_counts)))
        self._places = grown(self._places, len(self.item_counts))
        work = Touches(*(np.empty(lengths.max(), column.dtype) for column in self.pool))
        _merge(
            self.pool,
            self.starts,
            self.stops,
            users,
            targets,
            bounds,
            new.take(order),
            work,
            self._places,
            self.item_counts,
        )

    def _reserve(self, users: Array, lengths: Array) -> Array:
        """Where each history will start: where it is, or at the pool's end if it has outgrown its room."""
        targets: Array = self.starts[users]
        moving = np.flatnonzero(targets + lengths > self.ends[users])
        if len(moving):
            room = lengths[moving] + lengths[moving] // 2 + 2
            ends = len(self.pool.items) + np.cumsum(room)
            self.ends[users[moving]], targets[moving] = ends, ends - room
            self.pool = Touches(*(grown(column, ends[-1]) for column in self.pool))
        return targets

    def remove(self, user: int) -> Touches:
        """Empty a history, and return what it held."""
        held = self.pool.take(np.arange(self.starts[user], self.stops[user]))
        self.item_counts[held.items[held.weights > 0]] -= 1
        self.stops[user] = self.starts[user]
        return held

    def compact(self) -> None:
        """Drop all spare room. `starts` and `stops` then read as a CSR matrix's row bounds."""
        lengths = self.stops - self.starts
        self.pool = self.pool.take(spans(self.starts, self.stops))
        self.stops = np.cumsum(lengths)
        self.starts, self.ends = self.stops - lengths, self.stops.copy()
