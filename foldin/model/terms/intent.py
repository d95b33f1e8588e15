"""The match of the item's features with those that the items of a known user's session have in common.

Three views of cat food say what the user wants now, whatever they usually buy. Three unrelated items share
no rare feature, and add next to nothing. A match that was strong enough to reach every top ten would fill
most of them, so only a few matching items are lifted that far.
"""

from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array, heap
from foldin.arrays.jit import kernel
from foldin.model.config import TermWeight
from foldin.model.context import Context, add_entry, local
from foldin.model.encoders.items import Records, arrays_of
from foldin.model.encoders.steps import SESSION_ITEMS
from foldin.model.table import SIMILAR_FEATURES
from foldin.model.terms.base import Term
from foldin.model.terms.content import feature_matches

FULL_AGREEMENT = 0.15  # the term has its full weight once an item's cosines with the others add up to this
ONE_ITEM_SHARE = 0.3  # of the weight, for a session of one item
LIFTS = np.array([6.0, 5.0, 4.0, 3.0], np.float32)  # what the best few matches get beside their cosine
# They are chosen by MATCH_WEIGHT times the cosine plus the bias, from the strongest features' posting lists.
MATCH_WEIGHT, LEADING_FEATURES, CANDIDATES = 10.0, 3, 24


@kernel
def _shared_features(
    records: Records, items: Array, scales: Array, idf: Array, zeros: Array
) -> tuple[Array, Array, float]:
    """The features that pairs of items share, their weights at length one, and how far the items agree."""
    starts, stops, features, values = records
    listed, count = np.empty((stops[items] - starts[items]).sum() + 1, np.int32), 0
    for item in items:
        for at in range(starts[item], stops[item]):
            value = values[at] * idf[features[at]] * scales[item, SIMILAR_FEATURES]
            count = add_entry(zeros, listed, count, features[at], max(value, 0))
    # The square of a sum, less the sum of the squares, is the sum of the products of all pairs.
    for feature in listed[:count]:
        zeros[feature] *= zeros[feature]
    for item in items[: items.size if items.size > 1 else 0]:
        for at in range(starts[item], stops[item]):
            value = values[at] * idf[features[at]] * scales[item, SIMILAR_FEATURES]
            zeros[features[at]] -= max(value, 0) ** 2
    weights, pairs, shared = np.empty(count, np.float32), 0.0, 0
    for feature in listed[:count]:
        if zeros[feature] > 1e-6:
            listed[shared], weights[shared] = feature, np.sqrt(zeros[feature])
            pairs, shared = pairs + zeros[feature], shared + 1
        zeros[feature] = 0
    weights /= np.sqrt(pairs)
    agreement = min(1, pairs / items.size / FULL_AGREEMENT) if items.size > 1 else ONE_ITEM_SHARE
    return listed[:shared], weights[:shared], agreement


@kernel
def _best_matches(
    records: Records,
    table: tuple[Array, Array, Array, Array],
    shared: tuple[Array, Array],
    rules: tuple[Array, Array, Array],
    scratch: tuple[Array, Array],
) -> Array:
    """The best few eligible items that have a leading feature, other than the user's and the session's."""
    (starts, stops, features, values), (scales, biases, bounds, postings) = records, table
    (listed, weights), (eligible, history, session), (profile, taken) = shared, rules, scratch
    leading, best = np.full(LEADING_FEATURES, heap.EMPTY), np.full(LIFTS.size, heap.EMPTY)
    for k, feature in enumerate(listed):
        profile[feature] = weights[k]
        if weights[k] > heap.least_score(leading) and feature < bounds.size - 1:
            heap.replace_least(leading, leading.size, heap.pack_row(weights[k], feature))
    for rows in (history, session):
        for item in rows:
            taken[item] = True
    found, count = np.empty(LEADING_FEATURES * CANDIDATES, np.int32), 0
    for entry in leading:
        most, feature = count + CANDIDATES, heap.row_of(entry)
        for item in postings[bounds[feature] : bounds[feature + 1]] if entry != heap.EMPTY else postings[:0]:
            if count < most and eligible[item] and not taken[item]:
                found[count], taken[item], count, match = item, True, count + 1, 0.0
                for at in range(starts[item], stops[item]):
                    match += profile[features[at]] * values[at]
                score = MATCH_WEIGHT * match * scales[item, SIMILAR_FEATURES] + biases[item]
                if score > heap.least_score(best):
                    heap.replace_least(best, best.size, heap.pack_row(score, item))
    for rows in (history, session, found[:count]):
        for item in rows:
            taken[item] = False
    for feature in listed:
        profile[feature] = 0
    return found[: heap.unpack_best(best, best.size, found, np.empty(best.size, np.float32))]


def _items(context: Context) -> Array:
    """The session's latest items, if the user has a history beyond them."""
    count = context.session_length
    return context.past_items[: min(count, SESSION_ITEMS) if count < len(context.past_items) else 0]


@dataclass
class IntentTerm(Term):
    # Orders alone cannot teach what a view means, so this prior has to give the session part of a top ten.
    default_weight = TermWeight(long=1.2, short=1.2)

    def add(self, context: Context, weight: float) -> None:
        if not context.session_length or not len(items := _items(context)):
            return
        table, corpus, zeros = context.table, context.corpus, context.profile.spare
        records, idf, histories, user = (
            arrays_of(corpus.item_features),
            table.weights.idf,
            corpus.histories,
            context.subject.user,
        )
        features, weights, agreement = _shared_features(records, items, table.scales, idf, zeros)
        weights *= idf[features]
        best = _best_matches(
            records,
            (table.scales, table.biases, *table.postings[:2]),
            (features, weights),
            (
                corpus.eligible,
                histories.pool.items[histories.starts.item(user) : histories.stops.item(user)],
                context.past_items,
            ),
            (zeros, local.scratch.marks),
        )
        context.profile.add(features, weights, weight * agreement)
        context.item_scores.add(best, LIFTS, weight * agreement)

    def sources(self, context: Context, row: int) -> Array:
        return feature_matches(context, _items(context), row)
