"""What an index is built from."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from foldin.arrays import Array, inverse_lengths
from foldin.index.checks import Metric, as_floats, as_rows, check_count, check_metric


@dataclass
class BuildInput:
    vectors: Array
    metric: Metric
    biases: Array | None
    queries: Array | None
    query_length: float  # the usual one, which says how much a bias matters beside a vector
    rows: Array  # those to index, ascending
    threads: int
    seed: int

    @classmethod
    def validate(
        cls,
        vectors: ArrayLike,
        metric: Metric,
        biases: ArrayLike | None,
        queries: ArrayLike | None,
        rows: ArrayLike | None,
        threads: int,
        seed: int,
    ) -> "BuildInput":
        check_metric(metric, biases)
        check_count("threads", threads, 1)
        check_count("seed", seed, 0)
        table = as_floats("vectors", vectors, None, None)
        count, dim = table.shape
        row_biases = None if biases is None else as_floats("biases", biases, count)
        held = np.arange(count, dtype=np.int32) if rows is None else np.unique(as_rows("rows", rows, count))
        samples = table[:0] if queries is None else as_floats("queries", queries, None, dim)
        samples = samples[samples.any(axis=1)]
        lengths = np.linalg.norm(samples if len(samples) else table[held[:: len(held) // 1000 + 1]], axis=1)
        length = float(np.median(lengths[lengths > 0])) if metric == "dot" and lengths.any() else 1.0
        return cls(table, metric, row_biases, samples if len(samples) else None, length, held, threads, seed)

    def without_rows(self) -> "BuildInput":
        return replace(self, vectors=self.vectors[:0], rows=self.rows[:0])

    def scores(self, queries: Array, rows: Array) -> Array:
        """Each query's exact scores for its own list of rows. Cosines are times the length of the query."""
        vectors = self.vectors[rows]
        scores: Array = np.einsum("qrd,qd->qr", vectors, queries)
        if self.metric == "cosine":
            scores *= inverse_lengths(vectors)
        return scores if self.biases is None else scores + self.biases[rows]
