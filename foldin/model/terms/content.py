"""The TF-IDF cosine of the item's features and those of the user's past items."""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, kernel
from foldin.arrays.simd import prefetch
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.encoders.sums import AHEAD
from foldin.model.table import SIMILAR_FEATURES
from foldin.model.terms.base import Term

# An inline item is the only row of its records, with a weight and scales of 1.
INLINE_ITEM = np.zeros(1, np.int32), np.ones(1, np.float32), np.ones((1, 4), np.float32)


@bare_kernel
def _add_profile(
    records: Records,
    past: tuple[Array, Array, Array],
    idf: Array,
    weight: float,
    profile: tuple[Array, Array, Array, int],
) -> int:
    (starts, stops, features, values), (items, weights, scales) = records, past
    sums, totals, listed, count = profile
    first = end = count
    for k in range(items.size):
        later, coming = items[min(k + 2 * AHEAD, items.size - 1)], items[min(k + AHEAD, items.size - 1)]
        prefetch(starts, later)
        prefetch(stops, later)
        prefetch(features, starts[coming])
        prefetch(values, starts[coming])
        item = np.uint32(items[k])
        factor = weights[k] * scales[item, SIMILAR_FEATURES]
        for at in range(np.uint64(starts[item]), np.uint64(stops[item])):
            end = add_entry(sums, listed, end, features[at], factor * values[at])
    squares = 0.0
    for k in range(first, end):
        squares += (sums[np.uint32(listed[k])] * idf[np.uint32(listed[k])]) ** 2
    factor = np.float32(weight / np.sqrt(squares) if squares > 1e-12 else 0)
    for k in range(first, end):
        feature = np.uint32(listed[k])
        # The IDF counts twice: once for the past items, and once for the item that will be scored.
        amount, sums[feature] = factor * sums[feature] * idf[feature] * idf[feature], 0
        if factor:
            count = add_entry(totals, listed, count, listed[k], amount)
    return count


@kernel
def _matches(records: Records, items: Array, row: int, idf: Array, zeros: Array) -> Array:
    """The product of each item's raw features with those of `row`, under the squared IDF."""
    starts, stops, features, values = records
    for at in range(starts[row], stops[row]):
        zeros[features[at]] = values[at] * idf[features[at]] ** 2
    matches = np.zeros(items.size)
    for k in range(items.size):
        for at in range(np.uint64(starts[items[k]]), np.uint64(stops[items[k]])):
            matches[k] += zeros[np.uint32(features[at])] * values[at]
    for at in range(starts[row], stops[row]):
        zeros[features[at]] = 0
    return matches


def feature_matches(context: Context, items: Array, row: int) -> Array:
    """The TF-IDF cosine of each item with `row`, up to a common factor."""
    table, records = context.table, arrays_of(context.corpus.item_features)
    matches: Array = _matches(records, items, row, table.weights.idf, context.profile.spare)
    matches *= table.scales[items, SIMILAR_FEATURES]
    return matches


@dataclass
class ContentTerm(Term):
    default_weight = TermWeight(long=1.5, short=2.0, new=1.5)

    def add(self, context: Context, weight: float) -> None:
        table, records, profile = context.table, context.subject.record, context.profile
        past = INLINE_ITEM
        if records is None:
            records, past = (
                context.corpus.item_features,
                (context.past_items, context.past_weights, table.scales),
            )
        profile.count = _add_profile(arrays_of(records), past, table.weights.idf, weight, profile.arrays())

    def sources(self, context: Context, row: int) -> Array:
        sources: Array = context.past_weights * feature_matches(context, context.past_items, row)
        return sources
