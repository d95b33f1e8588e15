"""Which of a user's past items are not offered again."""

from collections.abc import Sequence

import numpy as np

from foldin.arrays import Array
from foldin.data.corpus import Corpus


def withheld(corpus: Corpus, positions: Array | slice, exclude_seen: bool | Sequence[str]) -> Array:
    """Flags places in the pool of histories. A dislike always counts; a bare impression, only if named."""
    pool = corpus.histories.pool
    flags: Array
    if exclude_seen is True:
        flags = pool.weights[positions].astype(np.bool_)
    else:
        types = np.uint64(corpus.type_mask(exclude_seen or ()))
        flags = (pool.weights[positions] < 0) | (pool.types[positions] & types != 0)
    return flags


def seen_rows(corpus: Corpus, user: int, exclude_seen: bool | Sequence[str]) -> Array:
    histories = corpus.histories
    span = slice(histories.starts.item(user), histories.stops.item(user))
    rows: Array = histories.pool.items[span][withheld(corpus, span, exclude_seen)]
    return rows
