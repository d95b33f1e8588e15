"""The items' `vector` fields. Only an item that has one takes room for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, grow_to
from foldin.arrays.keytable import MISSING


@dataclass
class ItemVectors:
    """Item r's vector is `values[slots[r]]`, unless that slot is MISSING. All zeros count as no vector."""

    slots: Array = field(default_factory=empty(np.int32))
    values: Array = field(default_factory=empty(np.float32, 0))  # rows that no slot names are unused

    @property
    def length(self) -> int:
        """The length that all the vectors have, or 0 if none was ever sent."""
        return int(self.values.shape[1])

    def grow(self, items: int) -> None:
        self.slots = grow_to(self.slots, items, MISSING)

    def has(self, rows: Array) -> Array:
        found: Array = self.slots[rows] != MISSING
        return found

    def of(self, rows: Array) -> Array:
        """The rows' vectors as a matrix, with zeros for items that have none."""
        matrix, present = np.zeros((len(rows), self.length), np.float32), self.has(rows)
        matrix[present] = self.values[self.slots[rows[present]]]
        return matrix

    def put(self, row: int, vector: Sequence[float] | None) -> None:
        if vector and len(vector) != self.length:  # the store holds one length at a time
            self.slots[:], self.values = MISSING, np.zeros((0, len(vector)), np.float32)
        if not vector or not any(vector):
            self.slots[row] = MISSING
            return
        if self.slots[row] == MISSING:
            self.slots[row] = len(self.values)
            self.values = grow_to(self.values, len(self.values) + 1)
        self.values[self.slots[row]] = vector
