"""Lists that grow, one for each user, packed into shared columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldin.arrays import Array, empty, grow_to, spans
from foldin.arrays.jit import bare_kernel


@bare_kernel
def _place(
    starts: Array,
    stops: Array,
    ends: Array,
    users: Array,
    added: Array,
    longest: int,
    size: int,
    targets: Array,
) -> int:
    """Fill in `targets` and move `ends`, for a pool of `size` rows. Returns the size that it then needs."""
    for k in range(users.size):
        user = users[k]
        targets[k], length = starts[user], min(stops[user] - starts[user] + added[k], longest)
        if starts[user] + length > ends[user]:
            # A new list gets no spare room, because a build reads most lists in one piece.
            targets[k] = size
            size += length + (length // 2 + 2 if ends[user] else 0)
            ends[user] = size
    return size


@dataclass
class Segments:
    """User u's list is rows `starts[u]:stops[u]` of `pool`, and may grow in place up to `ends[u]`.

    A list that outgrows its room moves to the end of the pool. The gap stays until `compact`.
    """

    starts: Array = field(default_factory=empty(np.int64))
    stops: Array = field(default_factory=empty(np.int64))
    ends: Array = field(default_factory=empty(np.int64))
    pool: Any = None  # a named tuple of columns

    def add_users(self, count: int) -> None:
        self.starts, self.stops, self.ends = (grow_to(a, count) for a in (self.starts, self.stops, self.ends))

    def positions(self, users: Array) -> tuple[Array, Array]:
        """The rows of these users' lists in the pool, and for each row its user."""
        starts, stops = self.starts[users], self.stops[users]
        return spans(starts, stops), np.repeat(users, stops - starts)

    def _reserve(self, users: Array, added: Array, longest: int = 2**62) -> Array:
        """Make room for `added` more rows in each list, up to the length `longest`.

        Returns where each list is to start. The caller moves those that start elsewhere.
        """
        targets, size = np.empty(len(users), np.int64), len(self.pool[0])
        needed = _place(self.starts, self.stops, self.ends, users, added, longest, size, targets)
        if needed > size:
            self.pool = self.pool._make(grow_to(column, needed) for column in self.pool)
        return targets

    def compact(self) -> None:
        """Drop all spare room. `starts` and `stops` then read as a CSR matrix's row bounds."""
        lengths, kept = self.stops - self.starts, spans(self.starts, self.stops)
        for name in self.pool._fields:  # one column at a time, so that only one is held twice
            self.pool = self.pool._replace(**{name: getattr(self.pool, name)[kept]})
        self.stops = np.cumsum(lengths)
        self.starts, self.ends = self.stops - lengths, self.stops.copy()
