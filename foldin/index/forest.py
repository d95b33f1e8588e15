"""Approximate nearest neighbours over a plain array of vectors."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from foldin.arrays import Array
from foldin.index.checks import Metric, as_query
from foldin.index.inputs import BuildInput
from foldin.index.trees import Trees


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

    def query(self, vector: ArrayLike, n: int = 10, effort: float = 1.0) -> tuple[Array, Array]:
        """The best `n` rows found and their exact scores, best first; all rows if there are fewer.

        `effort` 1 aims at a recall of 0.95. More is slower and finds more.
        """
        asked = as_query(vector, self.trees.dim, n, effort)
        rows, scores = self.trees.best(asked, n, effort, vectors=self.vectors)
        return rows[:n].copy(), scores[:n].copy()
