"""Whether the order of a user's events says anything about what comes next."""

import numpy as np

from foldin.arrays import Array
from foldin.model.terms.transitions import find_transitions
from foldin.trainer.fit.validation.holdout import Holdout

QUERIES, DEPTH = 10_000, 20
LEAST_RATIO, STANDARD_ERRORS = 1.08, 3.0


def order_matters(holdout: Holdout, random: np.random.Generator, threads: int) -> bool:
    """Whether transitions find the next item clearly better from the last one than from an earlier one."""
    queries = holdout.next_items.sample(QUERIES, random)
    pasts = queries.seen(holdout.corpus)
    chosen = np.flatnonzero(pasts.lengths > 1)
    if not len(chosen):
        return False
    pasts, relevant = pasts.take(chosen), queries.relevant.take(chosen)
    last, earlier = (
        pasts.indices[pasts.bounds[1:] - 1],
        pasts.indices[random.integers(pasts.bounds[:-1], pasts.bounds[1:] - 1)],
    )
    lists = find_transitions(holdout.corpus, threads, np.append(last, earlier))

    def gains(sources: Array) -> Array:
        heads, found = lists.take(sources, DEPTH), np.full((len(sources), DEPTH), -1)
        found[np.arange(DEPTH) < heads.lengths[:, None]] = heads.indices
        best: Array = (relevant.contains(found) / np.log2(2 + np.arange(DEPTH))).max(axis=1)
        return best

    from_last, from_earlier = gains(last), gains(earlier)
    noise = STANDARD_ERRORS * (from_last - from_earlier).std() / np.sqrt(len(last))
    return bool(from_last.mean() > max(LEAST_RATIO * from_earlier.mean(), from_earlier.mean() + noise))
