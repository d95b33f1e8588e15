"""The index that the service searches."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldin.arrays import Array, grown
from foldin.index.checks import Metric
from foldin.index.exact import inverse_lengths

Backend = Literal["forest", "annoy"]


@dataclass
class Index:
    metric: str
    vectors: Array
    biases: Array
    held: Array

    @classmethod
    def build(
        cls,
        vectors: Array,
        metric: Metric = "cosine",
        *,
        biases: Array | None = None,
        queries: Array | None = None,
        rows: Array | None = None,
        backend: Backend = "forest",
        threads: int = 1,
        seed: int = 0,
    ) -> "Index":
        index = cls(metric, np.zeros((0, vectors.shape[1]), "f"), np.zeros(0, "f"), np.zeros(0, bool))
        rows = np.arange(len(vectors)) if rows is None else rows
        index.update(rows, vectors[rows], None if biases is None else biases[rows])
        return index

    def update(self, rows: Array, vectors: Array, biases: Array | None = None) -> None:
        size = max(len(self.held), int(np.max(rows, initial=-1)) + 1)
        self.vectors, self.biases = grown(self.vectors, size), grown(self.biases, size)
        self.held = grown(self.held, size)
        self.vectors[rows] = (
            vectors * inverse_lengths(vectors)[:, None] if self.metric == "cosine" else vectors
        )
        self.biases[rows] = 0 if biases is None else biases
        self.held[rows] = True

    def candidates(
        self,
        query: Array,
        count: int,
        effort: float = 1.0,
        allowed: Array | None = None,
        banned_rows: Array | None = None,
    ) -> Array:
        eligible = self.held.copy()
        if allowed is not None:
            eligible[len(allowed) :] = False
            eligible[: len(allowed)] &= allowed[: len(eligible)] != 0
        if banned_rows is not None:
            eligible[banned_rows[banned_rows < len(eligible)]] = False
        rows = np.flatnonzero(eligible)
        scores = (self.vectors @ query + self.biases)[rows]
        return rows[np.argsort(-scores, kind="stable")[:count]].astype(np.int32)
