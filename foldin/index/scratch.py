"""The memory that a search works in, kept per thread so that a search allocates nothing."""

import threading
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.rowset import WORD
from foldin.index.nodes import BLOCK


class Scratch(NamedTuple):
    query: Array  # int16, padded with zeros
    totals: Array  # the scores of one block
    bounds: Array  # by slot, for the children of opened branches; minus infinity once a child is opened
    frontier: Array  # a heap with the highest of those bounds in each block
    marked: Array  # a bit for each node that holds a member of a narrow filter
    banned: Array  # a bit for each row, clear between searches
    kept: Array  # a heap of the best rows


class PerThread(threading.local):
    """One scratch serves every index that a thread searches. Pages that it never touches take no memory."""

    def __init__(self) -> None:
        self.scratch = Scratch(*(np.zeros(0, kind) for kind in ("i2", "f4", "f4", "i8", "i8", "i8", "i8")))

    def enlarge(self, width: int, slots: int, nodes: int, rows: int, count: int) -> None:
        needs = (width, BLOCK, slots, nodes, nodes // WORD + 1, rows // WORD + 1, count)
        arrays = zip(self.scratch, needs, strict=True)
        self.scratch = Scratch(*(old if len(old) >= n else np.zeros(2 * n, old.dtype) for old, n in arrays))
