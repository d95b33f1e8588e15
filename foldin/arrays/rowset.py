"""Sets of rows at one bit a row. Combining two sets of 8 million rows takes some tens of microseconds."""

from typing import Self

import numpy as np

from foldin.arrays.dense import Array, grow_to
from foldin.arrays.heap import Number
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.simd import count_ones, lowest_one

WORD = 64
FEW_BYTES = 2**16


@bare_helper
def has(bits: Array, row: Number) -> bool:
    """Whether a row is in the set. A row past the end is not."""
    word, last = np.uint64(row) >> np.uint64(6), np.uint64(len(bits) - 1)
    return (bits[min(word, last)] >> (row & 63) & 1 != 0) & (word <= last)  # type: ignore[no-any-return]


@bare_helper
def put(bits: Array, row: int) -> None:
    bits[np.uint64(row) >> np.uint64(6)] |= 1 << (row & 63)


@bare_helper
def drop(bits: Array, row: int) -> None:
    bits[np.uint64(row) >> np.uint64(6)] &= ~(1 << (row & 63))


@bare_kernel
def put_all(bits: Array, rows: Array) -> None:
    for row in rows:
        put(bits, row)


@bare_kernel
def _assign(bits: Array, rows: Array, members: Array) -> int:
    """Returns how many more rows the set has afterwards."""
    gained = 0
    for at in range(rows.size):
        gained += int(members[at]) - int(has(bits, rows[at]))
        if members[at]:
            put(bits, rows[at])
        else:
            drop(bits, rows[at])
    return gained


@bare_kernel
def _test(bits: Array, rows: Array, members: Array) -> None:
    for at in range(rows.size):
        members[at] = has(bits, rows[at])


@bare_kernel
def _count(bits: Array) -> int:
    count = 0
    for at in range(bits.size):
        count += count_ones(bits[at])
    return count


@bare_kernel
def _list(bits: Array, rows: Array) -> None:
    count = 0
    for at in range(bits.size):
        word = bits[at]
        while word:
            rows[np.uint64(count)] = WORD * at + lowest_one(word)
            word, count = word & (word - 1), count + 1


def no_bits(size: int) -> Array:
    """The words of an empty set. There is always one, so that `has` needs no test for none."""
    return np.zeros(size // WORD + 1, np.int64)


class RowSet:
    """Some of the rows below `size`. Only a set's maker may change it, and callers must not change `rows`."""

    def __init__(self, bits: Array, size: int) -> None:
        self.bits, self.size = bits, size
        self._count: int | None = None
        self._rows: Array | None = None

    @classmethod
    def of_mask(cls, mask: Array) -> Self:
        bits, packed = no_bits(len(mask)), np.packbits(mask, bitorder="little")
        bits.view(np.uint8)[: len(packed)] = packed
        return cls(bits, len(mask))

    @classmethod
    def of_rows(cls, rows: Array, size: int) -> Self:
        bits = no_bits(size)
        put_all(bits, np.ascontiguousarray(rows, np.int32))
        return cls(bits, size)

    @property
    def count(self) -> int:
        if self._count is None:
            self._count = _count(self.bits)
        return self._count

    @property
    def rows(self) -> Array:
        """The rows in ascending order. They are kept only if they take little more memory than the bits."""
        if (rows := self._rows) is None:
            rows = np.empty(self.count, np.int32)
            _list(self.bits, rows)
            self._rows = rows if rows.nbytes <= max(self.bits.nbytes, FEW_BYTES) else None
        return rows

    @property
    def most_bytes(self) -> int:
        """What the set may come to take, with its rows."""
        return self.bits.nbytes + max(self.bits.nbytes, min(4 * self.size, FEW_BYTES))

    def to_mask(self) -> Array:
        """A new array with a flag for each row."""
        return np.unpackbits(self.bits.view(np.uint8), count=self.size, bitorder="little").view(np.bool_)

    def __contains__(self, row: int) -> bool:
        return row < self.size and bool(self.bits.item(row // WORD) >> row % WORD & 1)

    def contains(self, rows: Array) -> Array:
        members = np.empty(len(rows), np.bool_)
        _test(self.bits, np.ascontiguousarray(rows, np.int32), members)
        return members

    def assign(self, rows: Array, members: Array) -> None:
        """Put each row in or take it out, as its flag in `members` says."""
        gained = _assign(self.bits, np.ascontiguousarray(rows, np.int32), members)
        self._count, self._rows = None if self._count is None else self._count + gained, None

    def grow(self, size: int) -> None:
        self.bits, self.size = grow_to(self.bits, size // WORD + 1), size

    def __and__(self, other: "RowSet") -> "RowSet":
        return RowSet(self.bits & other.bits, self.size)

    def __or__(self, other: "RowSet") -> "RowSet":
        return RowSet(self.bits | other.bits, self.size)

    def __sub__(self, other: "RowSet") -> "RowSet":
        bits = ~other.bits
        bits &= self.bits
        return RowSet(bits, self.size)
