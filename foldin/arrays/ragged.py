"""Rows of differing lengths, held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, appended, empty, grown, spans


@dataclass
class Ragged:
    """A sparse matrix whose rows can be replaced: row r is `indices[starts[r]:stops[r]]`, with weights."""

    starts: Array = field(default_factory=empty(np.int64))
    stops: Array = field(default_factory=empty(np.int64))
    indices: Array = field(default_factory=empty(np.int32))
    weights: Array = field(default_factory=empty(np.float32))

    def __len__(self) -> int:
        return len(self.starts)

    def grow(self, length: int) -> None:
        self.starts, self.stops = grown(self.starts, length), grown(self.stops, length)

    def row(self, row: int) -> tuple[Array, Array]:
        span = slice(self.starts[row], self.stops[row])
        return self.indices[span], self.weights[span]

    def positions(self, rows: Array) -> Array:
        return spans(self.starts[rows], self.stops[rows])

    def put(self, rows: Array, lengths: Array, indices: Array, weights: Array) -> None:
        """Replace distinct `rows`. What they held stays behind, unused, until the next snapshot."""
        self.stops[rows] = len(self.indices) + np.cumsum(lengths)
        self.starts[rows] = self.stops[rows] - lengths
        self.indices, self.weights = appended(self.indices, indices), appended(self.weights, weights)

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
        self.offsets = appended(self.offsets, ends)
        self.data = appended(self.data, np.frombuffer(b"".join(encoded), np.uint8))
