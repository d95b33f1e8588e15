"""Ranking metrics for `Model`, from the exact rank of each held-out item."""

import numpy as np
from scipy import sparse

from foldin.arrays import Array
from foldin.arrays.jit import kernel
from foldin.errors import InvalidInput
from foldin.index.exact import run_in_threads
from foldin.trainer.matrix.checks import Matrix, entry_rows

SCORES_AT_ONCE = 2**20


def ranking_metrics(
    users: Array, items: Array, biases: Array, test: Matrix, seen: Matrix | None, n: int, threads: int
) -> dict[str, Array]:
    """Each user's metrics, which are NaN for one who has nothing to find.

    `test` and `seen` are CSR matrices of users by items. A test item that was also seen is ignored.
    """
    seen = sparse.csr_array(test.shape, dtype=bool) if seen is None else seen.astype(bool)
    relevant = (test > 0) > seen
    asked = np.flatnonzero(np.diff(relevant.indptr))
    if not len(asked):
        raise InvalidInput("test holds no positive interaction that is not in train")
    relevant, seen = relevant[asked], seen[asked]
    ranks, step = np.empty(relevant.nnz, np.int64), max(SCORES_AT_ONCE // len(items), 16)

    def rank_block(first: int) -> None:
        scores = users[asked[first : first + step]] @ items.T
        scores += biases
        hidden = seen[first : first + step]
        scores[entry_rows(hidden), hidden.indices] = -np.inf
        _rank(scores, relevant.indptr[first : first + step + 1], relevant.indices, ranks)

    run_in_threads(rank_block, range(0, len(asked), step), threads)
    counts, firsts = np.diff(relevant.indptr).astype(np.int64), relevant.indptr[:-1]
    hits = np.add.reduceat(ranks < n, firsts, dtype=np.int64)
    ideal = np.cumsum(1 / np.log2(np.arange(min(n, counts.max())) + 2))[np.minimum(counts, n) - 1]
    pairs = counts * (len(items) - np.diff(seen.indptr) - counts)
    inversions = np.add.reduceat(ranks, firsts) - counts * (counts - 1) // 2
    found = {
        "precision": hits / n,
        "recall": hits / counts,
        "ndcg": np.add.reduceat((ranks < n) / np.log2(ranks + 2), firsts) / ideal,
        "mrr": 1 / (ranks[firsts] + 1),
        "auc": np.where(pairs > 0, 1 - inversions / np.maximum(pairs, 1), 0.5),
    }
    per_user = np.full((len(found), len(users)), np.nan)
    per_user[:, asked] = list(found.values())
    return dict(zip(found, per_user, strict=True))


@kernel
def _rank(scores: Array, bounds: Array, relevant: Array, ranks: Array) -> None:
    """Write the ranks of each user's relevant items, from 0 and in rising order. A lower row wins a tie."""
    for user in range(len(scores)):
        for at in range(bounds[user], bounds[user + 1]):
            # Counting runs in vector registers, so it beats a binary search for each item up to some
            # hundreds of relevant items.
            row, ahead = np.uint64(relevant[at]), np.int32(0)
            score = scores[user, row]
            for other in range(row):
                ahead = np.int32(ahead + (scores[user, other] >= score))
            for other in range(row, np.uint64(scores.shape[1])):
                ahead = np.int32(ahead + (scores[user, other] > score))
            ranks[at] = ahead
        ranks[bounds[user] : bounds[user + 1]].sort()
