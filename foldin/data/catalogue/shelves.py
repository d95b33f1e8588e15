"""A run of numbers for each item, which an edit overwrites in place."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, grown, spans


@dataclass
class Shelves:
    """Row r is `data[starts[r]:starts[r] + lengths[r]]`. A stream of stock changes leaves nothing behind."""

    data: Array
    starts: Array = field(default_factory=empty(np.int64))
    lengths: Array = field(default_factory=empty(np.int32))
    rooms: Array = field(default_factory=empty(np.int32))

    def grow(self, count: int) -> None:
        self.starts, self.lengths, self.rooms = (
            grown(column, count) for column in (self.starts, self.lengths, self.rooms)
        )

    def positions(self, rows: Array) -> Array:
        starts = self.starts[rows]
        return spans(starts, starts + self.lengths[rows])

    def put(self, rows: Array, lengths: Array, data: Array) -> None:
        """Replace distinct `rows`. One that outgrows its room moves to the end, with room to spare."""
        cramped = np.flatnonzero(lengths > self.rooms[rows])
        if len(cramped):
            moving = rows[cramped]
            rooms = lengths[cramped] + self.rooms[moving] // 2
            ends = len(self.data) + np.cumsum(rooms)
            self.starts[moving], self.rooms[moving] = ends - rooms, rooms
            self.data = grown(self.data, ends[-1])
        self.lengths[rows] = lengths
        self.data[self.positions(rows)] = data
