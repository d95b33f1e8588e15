"""Freshness: an item that a user was shown and ignored is lowered for them, less so as time passes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.data.catalogue import Catalogue
from foldin.data.corpus import Corpus
from foldin.data.seen import ignored_impressions
from foldin.ranking.rules.boosts import rescale
from foldin.ranking.rules.caps import products_of, rows_of_products

HALF_LIFE = 7 * 86_400  # seconds, counted back from the newest stored interaction
FORGOTTEN_AFTER = 8 * HALF_LIFE
# One fresh impression takes 0.3 from an item's log odds, ten take 1.7, and fifty take 5.6.
FIRST_PENALTY, GROWTH = 0.3, 0.75


class Penalties(NamedTuple):
    rows: Array  # distinct, in ascending order
    amounts: Array  # in log odds

    def apply(self, rows: Array, scores: Array, are_log_odds: bool) -> Array:
        places = self.rows.searchsorted(rows)
        amounts = self.amounts.take(places, mode="clip") * (self.rows.take(places, mode="clip") == rows)
        lowered: Array = scores - amounts if are_log_odds else rescale(scores, -amounts)
        return lowered


def impression_penalties(corpus: Corpus, catalogue: Catalogue, user: int) -> Penalties | None:
    """Variants are shown, answered and lowered as one product, or another size would take the place."""
    as_products = partial(products_of, catalogue) if catalogue.variant_count else None
    items, times = ignored_impressions(corpus, user, as_products)
    if not len(items) or corpus.newest - times[0] >= FORGOTTEN_AFTER:
        return None
    ages = corpus.newest - times
    recent = ages < FORGOTTEN_AFTER
    rows, places = np.unique(items[recent], return_inverse=True)
    showings = np.bincount(places, np.exp2(-ages[recent] / HALF_LIFE))
    if as_products:
        products, rows = rows, rows_of_products(catalogue, rows)
        showings = showings[products.searchsorted(as_products(rows))]
    return Penalties(rows, FIRST_PENALTY * showings**GROWTH)
