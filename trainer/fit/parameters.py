"""A generation's learned rows, by key."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, grown
from foldin.arrays.keys import Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.model import Recipe
from foldin.trainer.kernels import descent, softmax_passes

DENSE = Namespace("vector entry")
CHUNK = 65_536  # rows copied at a time
LARGEST = 1e4


def dense_keys(recipe: Recipe) -> Array:
    """The keys of the projection's rows: one for each entry of a `vector`."""
    return DENSE.keys(map(str, range(len(recipe.weighting.centre))))


@dataclass
class Parameters:
    """Items, users and features share one table. Only what has been trained has a row, or slot."""

    dim: int
    unit: bool
    table: Array
    keys: KeyTable = field(default_factory=KeyTable)
    lessons: Array = field(default_factory=empty(np.float32))  # how many times each row has been a target

    @classmethod
    def blank(cls, recipe: Recipe) -> "Parameters":
        width = (softmax_passes if recipe.unit else descent).row_width(recipe.dim)
        return cls(recipe.dim, recipe.unit, np.zeros((0, width), np.float32))

    def slots(self, keys: Array) -> Array:
        """Each key's slot. A new key gets a row of zeros, and `table` may then be a new array."""
        slots, _ = self.keys.add(keys)
        self.table, self.lessons = grown(self.table, len(self.keys)), grown(self.lessons, len(self.keys))
        return slots

    def values(self, keys: Array) -> Array:
        """Each key's embedding and then its bias; zeros for a key with no row."""
        slots = self.keys.find(keys)
        known = np.flatnonzero(slots != MISSING)
        values, rows = np.zeros((len(keys), self.dim + 1), np.float32), self.table[slots[known]]
        values[known] = (
            rows[:, : self.dim + 1] if self.unit else np.column_stack(descent.vectors(rows, self.dim))
        )
        return values

    def sound(self, slots: Array) -> Array:
        """Whether each row is finite, and small enough for the half precision that serving keeps ids in."""
        sound = np.empty(len(slots), np.bool_)
        for start in range(0, len(slots), CHUNK):
            chunk = slots[start : start + CHUNK]
            small = (np.abs(self.values(self.keys.keys[chunk])) < LARGEST).all(axis=1)
            sound[start : start + CHUNK] = small & np.isfinite(self.table[chunk]).all(axis=1)
        return sound

    def packed(self, slots: Array) -> Array:
        """Whole rows, as they are stored."""
        rows = np.empty((len(slots), self.table.shape[1] + 1), np.float32)
        for start in range(0, len(slots), CHUNK):
            chunk = slice(start, start + CHUNK)
            rows[chunk, :-1], rows[chunk, -1] = self.table[slots[chunk]], self.lessons[slots[chunk]]
        return rows

    def unpack(self, keys: Array, rows: Array) -> Array:
        slots = self.slots(keys)
        self.table[slots], self.lessons[slots] = rows[:, :-1], rows[:, -1]
        return slots
