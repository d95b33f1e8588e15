"""Lists that grow, one for each user, packed into shared columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldin.arrays import Array, empty, grown, spans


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
        self.starts, self.stops, self.ends = (grown(a, count) for a in (self.starts, self.stops, self.ends))

    def positions(self, users: Array) -> tuple[Array, Array]:
        """The rows of these users' lists in the pool, and for each row its user."""
        starts, stops = self.starts[users], self.stops[users]
        return spans(starts, stops), np.repeat(users, stops - starts)

    def _reserve(self, users: Array, lengths: Array) -> Array:
        """Make room for lists of these lengths, and return where each is to start. The caller moves them."""
        targets: Array = self.starts[users]
        moving = np.flatnonzero(targets + lengths > self.ends[users])
        if len(moving):
            # A new list gets no spare room, because a build reads most lists in one piece.
            room = lengths[moving]
            room += (self.ends[users[moving]] > 0) * (room // 2 + 2)
            ends = len(self.pool[0]) + np.cumsum(room)
            self.ends[users[moving]], targets[moving] = ends, ends - room
            self.pool = self.pool._make(grown(column, ends[-1]) for column in self.pool)
        return targets

    def compact(self) -> None:
        """Drop all spare room. `starts` and `stops` then read as a CSR matrix's row bounds."""
        lengths, kept = self.stops - self.starts, spans(self.starts, self.stops)
        for name in self.pool._fields:  # one column at a time, so that only one is held twice
            self.pool = self.pool._replace(**{name: getattr(self.pool, name)[kept]})
        self.stops = np.cumsum(lengths)
        self.starts, self.ends = self.stops - lengths, self.stops.copy()
