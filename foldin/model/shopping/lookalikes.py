"""Candidates among items that no basket ties to a cart, as behind a filter for another department."""

import numpy as np

from foldin.arrays import Array, heap
from foldin.arrays.jit import kernel
from foldin.arrays.keytable import MISSING
from foldin.arrays.simd import prefetch
from foldin.data.corpus import Corpus
from foldin.model.shopping.counts import INVERSE_LENGTH, LEADING, BasketCounts
from foldin.model.shopping.signals import (
    CART_PROFILE,
    COMPLEMENTS_PROFILE,
    add_complements,
    add_to_profile,
    clear_profiles,
    scratch_for,
    tables_of,
)
from foldin.model.shopping.votes import Scratch, Tables

AHEAD = 16  # rows are fetched this long before they are read


@kernel
def _best_matches(tables: Tables, scratch: Scratch, cart: Array, rows: Array, count: int) -> Array:
    for source in cart:
        add_to_profile(tables, scratch, source, CART_PROFILE, 1.0)
        add_complements(tables, scratch, source, 1.0)
    best, profiles = np.full(count, heap.pack_row(0.0, 0)), scratch.profiles
    for at, item in enumerate(rows):
        coming = rows[min(at + AHEAD, rows.size - 1)]
        prefetch(tables.leading, coming * LEADING)
        prefetch(tables.items, coming * tables.items.shape[1] + INVERSE_LENGTH)
        alike = complement = np.float32(0)
        for place in range(LEADING):
            feature = tables.leading[np.uint32(item), place]
            if feature == MISSING:
                break
            alike += profiles[np.uint32(feature), CART_PROFILE]
            complement += profiles[np.uint32(feature), COMPLEMENTS_PROFILE]
        scale = tables.items[np.uint32(item), INVERSE_LENGTH]
        entry = heap.pack_row(scale * (alike + scale * complement), item)
        if entry > best[0]:
            heap.replace_least(best, count, entry)
    for source in cart:
        clear_profiles(tables, scratch, source)
        add_complements(tables, scratch, source, 0.0)
    return np.array([heap.row_of(entry) for entry in best if heap.score_of(entry) > 0], np.int32)


def lookalikes(counts: BasketCounts, corpus: Corpus, cart: Array, rows: Array, count: int) -> Array:
    """Up to `count` of `rows`, whose features best match the cart's or those that go with them."""
    return _best_matches(tables_of(counts, corpus), scratch_for(counts), cart, rows, count)
