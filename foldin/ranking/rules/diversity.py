"""`diversity`, by maximal marginal relevance (Carbonell and Goldstein 1998).

The best items form a pool. Each next result is the item whose score is highest after a deduction for its
likeness to the nearest result so far. Likeness is the score that `/similar` gives.
"""

import numpy as np

from foldin import deadline
from foldin.arrays import Array
from foldin.snapshot import Snapshot

SMALLEST_POOL, LARGEST_POOL = 50, 250
# At 1, the deduction for an identical item is ten times the range of the pool's scores. Scores then do
# little more than break ties.
STRONGEST = 10


def pool_size(diversity: float) -> int:
    """It does not depend on the page, so every page is cut from the same list."""
    return round(SMALLEST_POOL + diversity * (LARGEST_POOL - SMALLEST_POOL))


def diversify(
    snapshot: Snapshot, rows: Array, scores: Array, diversity: float, count: int
) -> tuple[Array, Array]:
    """The first `count` of the best `rows` in their new order, and their scores after the deduction."""
    if not len(rows):
        return rows, scores
    pool, plain = rows[: pool_size(diversity)], scores[: pool_size(diversity)].astype(np.float64)
    weight = (np.ptp(plain) or 1.0) * diversity / (1 + 1 / STRONGEST - diversity)
    marginal, order, kept = plain.copy(), [], []
    for _ in range(min(count, len(pool))):
        deadline.check()
        order.append(best := int(marginal.argmax()))
        kept.append(marginal[best])
        marginal[best] = -np.inf
        if similar := snapshot.scorer.like_item(snapshot.corpus, int(pool[best])):
            np.minimum(marginal, plain - weight * np.minimum(similar.score(pool), 1), out=marginal)
    # Items past the pool take the largest deduction, which keeps the scores falling.
    rest = slice(len(pool), count)
    return np.concatenate((pool[order], rows[rest])), np.concatenate((kept, scores[rest] - weight))
