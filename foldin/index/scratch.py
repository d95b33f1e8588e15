"""The memory that a search works in, kept per thread so that a search allocates nothing."""

import threading
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array

BATCH = 512  # slots scored together, beyond those of one node


class Scratch(NamedTuple):
    query: Array  # int16, padded with zeros
    frontier: Array  # nodes to open: a heap from the start, and a stack of leaves from the end
    node_scores: Array
    picked: Array  # slots being scored
    totals: Array  # their scores
    kept: Array  # a heap of the best rows
    banned: Array  # one bit per row, clear between searches
    rows: Array
    scores: Array


class PerThread(threading.local):
    """One scratch serves every index that a thread searches."""

    def __init__(self) -> None:
        kinds = ("i2", "i8", "f4", "u4", "f4", "i8", "u1", "i4", "f4")
        self.scratch = Scratch(*(np.zeros(0, kind) for kind in kinds))

    def enlarge(self, width: int, nodes: int, rows: int, count: int) -> None:
        needs = (width, nodes, nodes, nodes + BATCH, nodes + BATCH, count, rows // 8 + 1, count, count)
        arrays = zip(self.scratch, needs, strict=True)
        self.scratch = Scratch(*(old if len(old) >= n else np.zeros(2 * n, old.dtype) for old, n in arrays))
