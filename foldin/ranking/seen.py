"""Which of a user's past items are not offered again."""

from collections.abc import Sequence

import numpy as np

from foldin.arrays import Array
from foldin.corpus import Corpus
from foldin.histories import Touches


def withheld(corpus: Corpus, touches: Touches, exclude_seen: bool | Sequence[str]) -> Array:
    """A flag for each touch. A dislike always counts, and a bare impression only if its type is named."""
    flags: Array
    if exclude_seen is True:
        flags = touches.weights != 0
    else:
        types = np.uint64(corpus.type_mask(exclude_seen or ()))
        flags = (touches.weights < 0) | (touches.types & types != 0)
    return flags
