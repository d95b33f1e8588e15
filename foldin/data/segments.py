"""Lists that grow, one for each user, packed into shared columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from foldin.arrays import Array, grow_to, spans
from foldin.arrays.ragged import Spans
from foldin.arrays.spill import release_pages

BLOCK_ROWS = 2**19
SAMPLED_ROWS = 100_000


def block_edges(lengths: Array) -> Array:
    """Cuts lists of these lengths into blocks of about BLOCK_ROWS rows. There is at least one block."""
    numbers = (np.cumsum(lengths) - lengths) // BLOCK_ROWS
    return np.concatenate(([0], np.flatnonzero(np.diff(numbers)) + 1, [len(lengths)]))


@dataclass
class Segments(Spans):
    """Each user's list is a span of `pool`."""

    pool: Any = None  # a named tuple of columns, one of which is `times`

    def positions_and_users(self, users: Array) -> tuple[Array, Array]:
        """The rows of these users' lists in the pool, and for each row its user."""
        return self.positions(users), np.repeat(users, self.stops[users] - self.starts[users])

    def blocks(self) -> Iterator[Array]:
        """All the users, a block at a time. A pass that goes by these holds little of a spilled pool."""
        for first, stop in pairwise(block_edges(self.lengths).tolist()):
            yield np.arange(first, stop, dtype=np.int32)
            release_pages()

    def sample_times(self, positions_of: Callable[[Array], Array]) -> Array:
        """The times at the positions that a function gives for users, thinned as all rows to SAMPLED_ROWS."""
        step = int(self.lengths.sum()) // SAMPLED_ROWS + 1
        return np.concatenate([self.pool.times[positions_of(users)[::step]] for users in self.blocks()])

    def last_times(self) -> Array:
        """The latest time in each list that is not empty."""
        stops = (self.stops[users][self.stops[users] > self.starts[users]] for users in self.blocks())
        return np.concatenate([self.pool.times[block - 1] for block in stops])

    def with_users(self, kept: Array) -> Self:
        """A view for reading, in which a list is empty unless the mask `kept` marks its user."""
        return replace(self, stops=np.where(kept, self.stops, self.starts))

    def _reserve(self, users: Array, added: Array, longest: int = 2**62) -> Array:
        """Make room for `added` more rows in each list, up to the length `longest`.

        Returns where each list is to start. The caller moves those that start elsewhere.
        """
        targets, needed = self._make_room(users, added, len(self.pool[0]), longest)
        if needed > len(self.pool[0]):
            self.pool = self.pool._make(grow_to(column, needed) for column in self.pool)
        return targets

    def compact(self) -> None:
        """Drop all spare room. `starts` and `stops` then read as a CSR matrix's row bounds."""
        kept = spans(self.starts, self.stops)
        self.pack(self.lengths, self.pool._make(column[kept] for column in self.pool))

    def pack(self, lengths: Array, pool: Any) -> None:
        """Take on a pool in which lists of these lengths follow each other with no room between."""
        self.pool, self.stops = pool, np.cumsum(lengths)
        self.starts, self.ends = self.stops - lengths, self.stops.copy()
