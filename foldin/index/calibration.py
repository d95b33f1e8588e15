"""Finding the least search effort that reaches the promised recall on the data at hand."""

from collections.abc import Callable, Iterable

import numpy as np

from foldin.arrays import Array
from foldin.index.exact import inverse_lengths, top_n
from foldin.index.source import Source

COUNT = 10
SAMPLE = 400
FEW_ROWS = 1000  # too few to calibrate on, and so few that searching them all costs little
# Above the promised 0.95 by about two standard errors of a sample this size.
RECALL = 0.967

# Takes a query and rows to leave out, and gives the best COUNT rows.
Search = Callable[[Array, Array], Array]


class Trial:
    """Queries with their exact answers. A row that ties with the last of those is as good as it."""

    def __init__(
        self, source: Source, queries: Array, own_rows: Array | None = None, recall: float = RECALL
    ) -> None:
        own_rows = np.full(len(queries), -1) if own_rows is None else own_rows
        self.recall = recall
        self.source, self.queries, self.own_rows = (
            source,
            queries.astype(np.float32),
            own_rows.astype(np.int32)[:, None],
        )
        held = np.zeros(len(source.vectors), bool)
        held[source.rows] = True
        self.best, _ = top_n(
            queries,
            source.vectors,
            COUNT,
            metric=source.metric,
            biases=source.biases,
            allowed=held,
            excluded=(np.concatenate([[0], np.cumsum(own_rows >= 0)]), own_rows[own_rows >= 0]),
            threads=source.threads,
        )
        scores = source.scores(queries, self.best)
        self.bars = scores.min(axis=1) - 1e-6 * np.abs(scores).max(axis=1)
        self.unsolved = np.ones(len(queries), bool)

    def passes(self, search: Search) -> bool:
        """Settings only rise, so a query once answered in full is not asked again."""
        spare = (1 - self.recall) * COUNT * len(self.queries)
        unsolved = np.flatnonzero(self.unsolved)
        for first in range(0, len(unsolved), 16):
            some = unsolved[first : first + 16]
            found = np.full((len(some), COUNT), -1)
            for rows, at in zip(found, some, strict=True):
                answer = search(self.queries[at], self.own_rows[at])
                rows[: len(answer)] = answer
            good = (self.source.scores(self.queries[some], found) >= self.bars[some, None]) & (found >= 0)
            self.unsolved[some] = ~good.all(axis=1)
            spare -= np.count_nonzero(~good)
            if spare < 0:
                return False
        return True


def trials_for(source: Source) -> list[Trial]:
    """One for each kind of query that may come."""
    random = np.random.default_rng(source.seed)
    rows = random.choice(source.rows, min(SAMPLE, len(source.rows)), replace=False)

    def at_length(vectors: Array) -> Array:
        scaled: Array = vectors * inverse_lengths(vectors)[:, None] * source.query_length
        return scaled

    own = at_length(source.vectors[rows])
    if source.queries is not None and len(source.queries) >= SAMPLE // 4:
        # Samples are seldom the whole story: a visitor with one click asks with little more than a row.
        return [Trial(source, random.permutation(source.queries)[:SAMPLE]), Trial(source, own, rows, 0.9)]
    noise = random.standard_normal((SAMPLE // 2, own.shape[1]), np.float32)
    trials = [Trial(source, own, rows), Trial(source, at_length(noise))]
    if source.metric == "dot":
        blends = source.vectors[random.choice(source.rows, (SAMPLE // 2, 3))].sum(axis=1)
        trials.append(Trial(source, at_length(blends)))
    if source.biases is not None:
        trials.append(Trial(source, 8 * own, rows))
    return trials


def least_passing(
    trials: list[Trial], search_at: Callable[[float], Search], settings: Iterable[float]
) -> float:
    """The first of the rising `settings` at which each trial reaches its recall, or else the last."""
    for setting in settings:
        search = search_at(setting)
        while trials and trials[0].passes(search):
            trials = trials[1:]
        if not trials:
            break
    return setting
