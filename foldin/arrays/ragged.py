"""Rows of differing lengths, held in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, append_rows, empty, grow_to, spans
from foldin.arrays.jit import bare_kernel


@bare_kernel
def _place(
    bounds: tuple[Array, Array, Array], rows: Array, added: Array, longest: int, size: int, targets: Array
) -> int:
    starts, stops, ends = bounds
    for k in range(rows.size):
        row = rows[k]
        targets[k], length = starts[row], min(stops[row] - starts[row] + added[k], longest)
        if starts[row] + length > ends[row]:
            # A new row gets no spare room, because a build writes most rows in one piece.
            targets[k] = size
            size += length + (length // 2 + 2 if ends[row] else 0)
            ends[row] = size
    return size


@dataclass
class Spans:
    """Where rows lie in some flat arrays: row r is `starts[r]:stops[r]`, and may grow up to `ends[r]`.

    A row that outgrows its room moves to the end of the arrays, with room to spare. It leaves a gap.
    """

    starts: Array = field(default_factory=empty(np.int64))
    stops: Array = field(default_factory=empty(np.int64))
    ends: Array = field(default_factory=empty(np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.stops - self.starts
        return lengths

    def grow(self, count: int) -> None:
        self.starts, self.stops, self.ends = (grow_to(a, count) for a in (self.starts, self.stops, self.ends))

    def positions(self, rows: Array) -> Array:
        return spans(self.starts[rows], self.stops[rows])

    def clear(self, rows: Array) -> None:
        self.stops[rows] = self.starts[rows]

    def _make_room(self, rows: Array, added: Array, size: int, longest: int = 2**62) -> tuple[Array, int]:
        """For `added` more entries in each of the distinct rows, up to the length `longest`.

        Returns where each row is to start, and the size that arrays of this `size` must grow to.
        """
        targets, bounds = np.empty(len(rows), np.int64), (self.starts, self.stops, self.ends)
        rows, added = np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(added, np.int64)
        return targets, _place(bounds, rows, added, longest, size, targets)


@dataclass
class Ragged(Spans):
    """Rows of `indices` that can be replaced, with `weights` if `put` gets any."""

    indices: Array = field(default_factory=empty(np.int32))
    weights: Array = field(default_factory=empty(np.float32))

    @classmethod
    def of(cls, bounds: Array, indices: Array, weights: Array) -> "Ragged":
        """A view for reading, of rows that follow each other."""
        return cls(bounds[:-1], bounds[1:], bounds[1:], indices, weights)

    def row(self, row: int) -> tuple[Array, Array]:
        span = slice(self.starts[row], self.stops[row])
        return self.indices[span], self.weights[span]

    def put(self, rows: Array, lengths: Array, indices: Array, weights: Array | None = None) -> None:
        """Replace distinct `rows`."""
        self.clear(rows)
        starts, size = self._make_room(rows, lengths, len(self.indices))
        self.starts[rows], self.stops[rows] = starts, starts + lengths
        positions, self.indices = self.positions(rows), grow_to(self.indices, size)
        self.indices[positions] = indices
        if weights is not None:
            self.weights = grow_to(self.weights, size)
            self.weights[positions] = weights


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
