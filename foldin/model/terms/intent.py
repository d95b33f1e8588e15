"""The match of the item's features with those that the items of a known user's session have in common.

Three views of cat food say what the user wants now, whatever they usually buy. Three unrelated items share
no rare feature, and add next to nothing.
"""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.encoders.steps import SESSION_ITEMS
from foldin.model.table import SIMILAR_FEATURES
from foldin.model.terms.base import Term
from foldin.model.terms.content import feature_matches

FULL_AGREEMENT = 0.2  # the term has its full weight once an item's cosines with the others add up to this
ONE_ITEM_SHARE = 0.3  # of the weight, for a session of one item


@bare_kernel
def _add_shared_features(
    records: Records,
    items: Array,
    scales: Array,
    idf: Array,
    weight: float,
    profile: tuple[Array, Array, Array, int],
) -> int:
    (starts, stops, features, values), (sums, totals, listed, count) = records, profile
    first = end = count
    for item in items:
        for at in range(starts[item], stops[item]):
            value = values[at] * idf[features[at]] * scales[item, SIMILAR_FEATURES]
            end = add_entry(sums, listed, end, features[at], max(value, 0))
    # The square of a sum, less the sum of the squares, is the sum of the products of all pairs.
    for feature in listed[first:end]:
        sums[feature] *= sums[feature]
    for item in items[: items.size if items.size > 1 else 0]:
        for at in range(starts[item], stops[item]):
            value = values[at] * idf[features[at]] * scales[item, SIMILAR_FEATURES]
            sums[features[at]] -= np.float32(max(value, 0)) ** 2
    pairs = 1e-6
    for feature in listed[first:end]:
        pairs += max(sums[feature], 0)
    share = min(1, pairs / items.size / FULL_AGREEMENT) if items.size > 1 else ONE_ITEM_SHARE
    for k in range(first, end):
        feature = listed[k]
        amount, sums[feature] = weight * share * np.sqrt(max(sums[feature], 0) / pairs) * idf[feature], 0
        count = add_entry(totals, listed, count, feature, amount)
    return count


def _items(context: Context) -> Array:
    """The session's latest items, if the user has a history beyond them."""
    count = context.session_length
    return context.past_items[: min(count, SESSION_ITEMS) if count < len(context.past_items) else 0]


@dataclass
class IntentTerm(Term):
    # Orders alone cannot teach what a view means, so this prior has to give the session part of a top ten.
    default_weight = TermWeight(long=6.0, short=6.0)

    def add(self, context: Context, weight: float) -> None:
        if context.session_length and len(items := _items(context)):
            table, profile, records = context.table, context.profile, arrays_of(context.corpus.item_features)
            profile.count = _add_shared_features(
                records, items, table.scales, table.weights.idf, weight, profile.arrays()
            )

    def sources(self, context: Context, row: int) -> Array:
        return feature_matches(context, _items(context), row)
