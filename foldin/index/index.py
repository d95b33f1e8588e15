"""The index that the service searches: one interface over two back ends."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.rowset import RowSet
from foldin.index.annoy import AnnoyBackend
from foldin.index.checks import Metric, as_floats, as_rows, check_metric, check_query
from foldin.index.inputs import BuildInput
from foldin.index.trees import NO_BUDGET, NO_CUTOFF, NO_VECTORS, Cutoff, Trees

Backend = Literal["forest", "annoy"]


@dataclass
class Index:
    """Finds the rows worth scoring. Many threads may search it at once, but none during `update`."""

    trees: Trees  # with Annoy, which cannot grow, only the rows updated since the build
    annoy: AnnoyBackend | None = None

    @classmethod
    def build(
        cls,
        vectors: ArrayLike,
        metric: Metric = "cosine",
        *,
        biases: ArrayLike | None = None,
        queries: ArrayLike | None = None,
        rows: ArrayLike | None = None,
        backend: Backend = "forest",
        threads: int = 1,
        seed: int = 0,
    ) -> "Index":
        """Index `rows` of `vectors`, or all of them. `biases` add to the dot product.

        `queries` are a few hundred like those to come, at their real length: the search is tuned on them.
        """
        if backend not in get_args(Backend):
            raise ValueError(f'backend must be "forest" or "annoy", not {backend!r}')
        source = BuildInput.validate(vectors, metric, biases, queries, rows, threads, seed)
        if backend == "forest":
            return cls(Trees.build(source))
        return cls(Trees.build(source.without_rows()), AnnoyBackend.build(source))

    def candidates(
        self,
        query: ArrayLike,
        count: int,
        effort: float = 1.0,
        allowed: RowSet | None = None,
        banned_rows: ArrayLike | None = None,
        budget: int = NO_BUDGET,
        cutoff: Cutoff = NO_CUTOFF,
    ) -> Array:
        """About the `count` best rows, best first. At `effort` 1 they are 95% of the true best or more.

        Fewer rows come back only if fewer are eligible or above the `cutoff`, which Annoy ignores. None come
        back if the search gave up after looking at `budget` rows.
        """
        asked = np.array(query, np.float32)
        check_query(asked, self.trees.dim, count, effort)
        if not count:
            return NO_ROWS
        banned = NO_ROWS if banned_rows is None else np.array(banned_rows, np.int32).ravel()
        if self.annoy is None:
            return self.trees.best(asked, count, effort, allowed, banned, budget, NO_VECTORS, cutoff)[0]
        late = self.trees.best(asked, count, effort, allowed, banned)
        return self.annoy.best(asked, count, effort, allowed, banned, budget, late)

    def update(self, rows: ArrayLike, vectors: ArrayLike, biases: ArrayLike | None = None) -> None:
        """Make new or moved rows findable at once. Each row has one vector, and the last of repeats wins."""
        check_metric("cosine" if self.trees.cosine else "dot", biases)
        changed = as_rows("rows", rows).copy()
        moved = as_floats("vectors", vectors, len(changed), self.trees.dim)
        if len(changed):
            self.trees.update(
                changed, moved, None if biases is None else as_floats("biases", biases, len(moved))
            )
            if self.annoy is not None:
                self.annoy.retire(changed)


def warm_up() -> None:
    """Compile or load every kernel that `candidates` and `update` use, so that no request waits for one."""
    vectors = np.random.default_rng(0).standard_normal((100, 2))
    index = Index.build(vectors[:0])
    index.update(np.arange(len(vectors)), vectors)
    index.candidates(vectors[0], 1)
