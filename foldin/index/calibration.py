"""Finding the least search effort that reaches the promised recall on the data at hand."""

from collections.abc import Callable, Iterable

import numpy as np

from foldin.arrays import Array, inverse_lengths
from foldin.index.exact import top_n
from foldin.index.inputs import BuildInput

COUNT = 10
SAMPLE = 400
SEEN = 300
FEW_ROWS = 1000  # too few to calibrate on, and so few that searching them all costs little
# Above the promised 0.95 by about two standard errors of a sample this size.
RECALL = 0.97

# Eight bits misplace the last rows of a list, however long a search goes on. So that this is not taken for
# too little effort, a search lists spare rows, and more of them deep in a ranking, where scores lie close.
SPARE, DEEP_SPARE = 2, 8

# Takes a query, the number of rows to list, and rows to leave out.
SearchFunction = Callable[[Array, int, Array], Array]


class RecallCheck:
    """Queries with their exact answers. A row that ties with the last of those is as good as it."""

    def __init__(
        self,
        source: BuildInput,
        queries: Array,
        banned: Array | None = None,
        recall: float = RECALL,
        best: Array | None = None,
    ) -> None:
        """`banned` has the same number of rows for each query."""
        self.source, self.queries, self.recall = source, queries.astype(np.float32), recall
        self.banned = np.zeros((len(queries), 0), np.int32) if banned is None else banned.astype(np.int32)
        self.best = self._exact(len(queries), COUNT) if best is None else best
        scores = source.scores(queries, self.best)
        self.thresholds = scores.min(axis=1) - 1e-6 * np.abs(scores).max(axis=1)
        self.unsolved = np.ones(len(queries), bool)
        self.listed = COUNT + (DEEP_SPARE if self.banned.shape[1] >= SEEN else SPARE)

    def deeper(self) -> "RecallCheck":
        """Some of the same queries from users who have seen all their best rows."""
        seen, best = np.hsplit(self._exact(SAMPLE // 4, SEEN + COUNT), [SEEN])
        banned = np.hstack([self.banned[: len(seen)], seen])
        return RecallCheck(self.source, self.queries[: len(seen)], banned, RECALL, best)

    def _exact(self, queries: int, count: int) -> Array:
        source, banned = self.source, self.banned[:queries]
        held = np.zeros(len(source.vectors), bool)
        held[source.rows] = True
        return top_n(
            self.queries[:queries],
            source.vectors,
            count,
            metric=source.metric,
            biases=source.biases,
            allowed=held,
            excluded=(np.arange(len(banned) + 1) * banned.shape[1], banned.ravel()),
            threads=source.threads,
        )[0]

    def passes(self, search: SearchFunction) -> bool:
        """Settings only rise, so a query once answered in full is not asked again."""
        spare = (1 - self.recall) * COUNT * len(self.queries)
        unsolved = np.flatnonzero(self.unsolved)
        for first in range(0, len(unsolved), 16):
            some = unsolved[first : first + 16]
            found = np.full((len(some), self.listed), -1)
            for rows, at in zip(found, some, strict=True):
                answer = search(self.queries[at], self.listed, self.banned[at])
                rows[: len(answer)] = answer
            good = (self.source.scores(self.queries[some], found) >= self.thresholds[some, None]) & (
                found >= 0
            )
            misses = np.maximum(COUNT - good.sum(axis=1), 0)
            self.unsolved[some] = misses > 0
            spare -= misses.sum()
            if spare < 0:
                return False
        return True


def recall_checks(source: BuildInput) -> list[RecallCheck]:
    """One for each kind of query that may come."""
    random = np.random.default_rng(source.seed)
    rows = random.choice(source.rows, min(SAMPLE, len(source.rows)), replace=False)

    def at_length(vectors: Array) -> Array:
        scaled: Array = vectors * inverse_lengths(vectors)[:, None] * source.query_length
        return scaled

    own = at_length(source.vectors[rows])
    # Behind a filter, the rows that are left may have nothing to do with the query, as if it were noise.
    noise = RecallCheck(source, at_length(random.standard_normal((SAMPLE // 2, own.shape[1]), np.float32)))
    if source.queries is not None and len(source.queries) >= SAMPLE // 4:
        # The samples may not cover a visitor with one click, whose query is nearly that item's own vector.
        return [
            RecallCheck(source, random.permutation(source.queries)[:SAMPLE]),
            RecallCheck(source, own, rows[:, None], 0.9),
            noise,
        ]
    checks = [RecallCheck(source, own, rows[:, None]), noise]
    if source.metric == "dot":
        blends = source.vectors[random.choice(source.rows, (SAMPLE // 2, 3))].sum(axis=1)
        checks.append(RecallCheck(source, at_length(blends)))
    if source.biases is not None:
        checks.append(RecallCheck(source, 8 * own, rows[:, None]))
    return checks


def least_passing(
    checks: list[RecallCheck], search_at: Callable[[float], SearchFunction], settings: Iterable[float]
) -> float:
    """The first of the rising `settings` at which each check reaches its recall, or else the last."""
    for setting in settings:
        search = search_at(setting)
        while checks and checks[0].passes(search):
            checks = checks[1:]
        if not checks:
            break
    return setting
