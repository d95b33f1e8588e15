"""Approximate nearest neighbours over a plain array of vectors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from foldin.arrays import NO_ROWS, Array, packing
from foldin.errors import InvalidInput, UnreadableFormat
from foldin.index.checks import Metric, as_floats, check_count, check_query
from foldin.index.exact import QUERY_BLOCK, run_in_threads
from foldin.index.inputs import BuildInput
from foldin.index.trees import NO_BUDGET, Trees

FORMAT = 2  # of a saved forest


@dataclass
class Forest:
    """Random-projection trees, searched over int8 codes and rescored exactly. Queries are thread-safe."""

    trees: Trees
    vectors: Array

    @classmethod
    def build(
        cls,
        vectors: ArrayLike,
        metric: Metric = "cosine",
        threads: int = 1,
        *,
        queries: ArrayLike | None = None,
        seed: int = 0,
    ) -> "Forest":
        """Index the rows of `vectors`. A contiguous float32 array is kept, not copied: leave it unchanged.

        The search is tuned to the data. If queries will not look like the rows, as users do not look like
        items, a few hundred sample `queries` tune it better.
        """
        source = BuildInput.validate(vectors, metric, None, queries, None, threads, seed)
        return cls(Trees.build(source), source.vectors)

    def query(
        self, vector: ArrayLike, n: int = 10, effort: float = 1.0, threads: int = 1
    ) -> tuple[Array, Array]:
        """The best `n` rows found and their exact scores, best first; all rows if there are fewer.

        Given a matrix, both results have one row for each of its rows, which `threads` share.
        `effort` 1 aims at a recall of 0.95. More is slower and finds more.
        """
        asked, trees = np.array(vector, np.float32, order="C"), self.trees
        if asked.ndim == 2:
            return self._query_many(as_floats("the queries", asked, None, trees.dim), n, effort, threads)
        check_query(asked, trees.dim, n, effort)
        return trees.best(asked, n, effort, None, NO_ROWS, NO_BUDGET, self.vectors)

    def _query_many(self, queries: Array, n: int, effort: float, threads: int) -> tuple[Array, Array]:
        check_count("threads", threads, 1)
        check_count("the number of rows wanted", n, 0)
        shape = len(queries), min(n, len(self.vectors))
        rows, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)

        def answer(first: int) -> None:
            for at in range(first, min(first + QUERY_BLOCK, len(queries))):
                rows[at], scores[at] = self.query(queries[at], n, effort)

        run_in_threads(answer, range(0, len(queries), QUERY_BLOCK), threads)
        return rows, scores

    def save(self, path: str | Path) -> None:
        """Write the trees and the vectors to one file, which holds no pickle."""
        packing.save(_SavedForest(FORMAT, self), Path(path))

    @classmethod
    def load(cls, path: str | Path) -> "Forest":
        """Map a saved forest. Its pages are read when a search needs them, and processes share them."""
        try:
            saved = packing.load(_SavedForest, Path(path))
        except (ValueError, UnreadableFormat) as error:
            raise InvalidInput(f"{path} is not a whole forest of format {FORMAT}: {error}") from error
        if saved.format != FORMAT:
            raise InvalidInput(f"{path} is a forest of format {saved.format}; this version reads {FORMAT}")
        return saved.forest


@dataclass
class _SavedForest:
    format: int
    forest: Forest
