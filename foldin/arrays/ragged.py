"""Rows of differing lengths, held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, append_rows, empty, grow_to, spans


@dataclass
class Ragged:
    """Rows that can be replaced: row r is `indices[starts[r]:stops[r]]`, with `weights` if `put` gets any.

    A row is overwritten in place if it fits before `ends[r]`, so a stream of edits leaves nothing behind.
    """

    starts: Array = field(default_factory=empty(np.int64))
    stops: Array = field(default_factory=empty(np.int64))
    indices: Array = field(default_factory=empty(np.int32))
    weights: Array = field(default_factory=empty(np.float32))
    ends: Array = field(default_factory=empty(np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def grow(self, length: int) -> None:
        self.starts, self.stops, self.ends = (
            grow_to(a, length) for a in (self.starts, self.stops, self.ends)
        )

    def row(self, row: int) -> tuple[Array, Array]:
        span = slice(self.starts[row], self.stops[row])
        return self.indices[span], self.weights[span]

    def positions(self, rows: Array) -> Array:
        return spans(self.starts[rows], self.stops[rows])

    def put(self, rows: Array, lengths: Array, indices: Array, weights: Array | None = None) -> None:
        """Replace distinct `rows`. One that outgrows its room moves to the end, with room to spare."""
        rooms = self.ends[rows] - self.starts[rows]
        if len(cramped := np.flatnonzero(lengths > rooms)):
            rooms = lengths[cramped] + rooms[cramped] // 2
            ends = len(self.indices) + np.cumsum(rooms)
            self.starts[rows[cramped]], self.ends[rows[cramped]] = ends - rooms, ends
            self.indices = grow_to(self.indices, ends[-1])
        self.stops[rows] = self.starts[rows] + lengths
        positions = self.positions(rows)
        self.indices[positions] = indices
        if weights is not None:
            self.weights = grow_to(self.weights, len(self.indices))
            self.weights[positions] = weights

    def clear(self, rows: Array) -> None:
        self.stops[rows] = self.starts[rows]


@dataclass
class Texts:
    """A list of strings that only grows, as UTF-8."""

    offsets: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    data: Array = field(default_factory=empty(np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return str(self.data.data[self.offsets[row] : self.offsets[row + 1]], "utf-8")

    def take(self, rows: Array) -> list[str]:
        data, offsets = self.data.data, self.offsets.data
        return [str(data[offsets[row] : offsets[row + 1]], "utf-8") for row in rows.tolist()]

    def extend(self, texts: Sequence[str]) -> None:
        encoded = [text.encode() for text in texts]
        ends = len(self.data) + np.cumsum([len(text) for text in encoded], dtype=np.int64)
        self.offsets = append_rows(self.offsets, ends)
        self.data = append_rows(self.data, np.frombuffer(b"".join(encoded), np.uint8))
