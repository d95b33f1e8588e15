"""A hash table from keys to rows, in flat arrays so that workers can share it."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, append_rows, empty
from foldin.arrays.jit import helper, kernel

MISSING = -1


@helper
def _slot(slots: Array, keys: Array, key: int) -> int:
    """Where `key` is, or else the free slot where it belongs. Keys are hashes already."""
    mask = slots.size - 1
    slot = key & mask
    while slots[slot] != MISSING and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def find_row(slots: Array, keys: Array, key: int) -> int:
    """The key's row, or MISSING. Other kernels may call this with a KeyTable's arrays."""
    return int(slots[_slot(slots, keys, key)])


@kernel
def _find(slots: Array, keys: Array, wanted: Array, rows: Array) -> None:
    for at in range(wanted.size):
        rows[at] = slots[_slot(slots, keys, wanted[at])]


@kernel
def _enter(slots: Array, keys: Array, first: int) -> None:
    for row in range(first, keys.size):
        slots[_slot(slots, keys, keys[row])] = row


@dataclass
class KeyTable:
    """Rows are handed out in order of first appearance, and `keys[row]` is the way back."""

    keys: Array = field(default_factory=empty(np.int64))
    slots: Array = field(default_factory=lambda: np.full(16, MISSING, np.int32))

    def __len__(self) -> int:
        return len(self.keys)

    def row(self, key: int) -> int:
        """The key's row, or MISSING."""
        return find_row(self.slots, self.keys, key)

    def find(self, keys: Array) -> Array:
        """Each key's row as int32, or MISSING."""
        rows = np.empty(len(keys), np.int32)
        _find(self.slots, self.keys, np.require(keys, np.int64, ["C", "A", "W"]), rows)
        return rows

    def add(self, keys: Array) -> tuple[Array, Array]:
        """Each key's row, made if need be; and for each new row, the position in `keys` that made it."""
        rows = self.find(keys)
        unknown = np.flatnonzero(rows == MISSING)
        if not len(unknown):
            return rows, unknown
        firsts = unknown[np.sort(np.unique(keys[unknown], return_index=True)[1])]
        entered = len(self.keys)
        self.keys = append_rows(self.keys, keys[firsts])
        if 2 * len(self.keys) > len(self.slots):
            self.slots, entered = np.full(1 << (3 * len(self.keys)).bit_length(), MISSING, np.int32), 0
        _enter(self.slots, self.keys, entered)
        rows[unknown] = self.find(keys[unknown])
        return rows, firsts
