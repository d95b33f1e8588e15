"""A score taken apart: by term, by the item's features, and by the user's past items."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.model.encoders.items import DenseRows
from foldin.model.query import Query
from foldin.model.table import SIMILAR_FEATURES, SIMILAR_VECTOR, USER_FEATURES

OWN = -1  # among the features, this stands for the item's id and for who else touched the item
VECTOR = -2  # and this for the item's `vector`


class Amounts(NamedTuple):
    rows: Array
    amounts: Array


class Breakdown(NamedTuple):
    """The score less `bias` is the sum of `terms`, and of `features`, and of `items` and `user_features`.

    A query that is an item has no bias, `items` or `user_features`.
    """

    bias: float
    terms: dict[str, float]
    features: Amounts
    items: Amounts
    user_features: float


def _by_feature(query: Query, row: int, total: float) -> Amounts:
    table, corpus, rows, dim = query.table, query.corpus, np.array([row]), query.table.dim
    features, values = corpus.item_features.row(row)
    scale = table.scales[row, SIMILAR_FEATURES if query.for_item else USER_FEATURES]
    amounts = np.append(values * query.profile.totals[features] * scale, 0)
    for name, (weights, columns) in table.encoders.items():
        sums, feature_scales = table.sums(corpus, rows, name)
        # The item's vector is its sum times some factor, so each summand's part is its product with this.
        summed, projected = sums[0, :dim], np.zeros_like(sums)
        direction = (
            query.vector[columns] * (table.vectors[row, columns] @ summed) / max(summed @ summed, 1e-24)
        )
        if query.for_item:
            direction *= table.scales[row, SIMILAR_VECTOR]
        weights.add_projected(projected, DenseRows.of(corpus.item_vectors, rows))
        amounts[:-1] += (
            values * feature_scales * weights.idf[features] * (weights.features[features, :dim] @ direction)
        )
        amounts[-1] += projected[0, :dim] @ direction
    return Amounts(np.append(features, (VECTOR, OWN)), np.append(amounts, total - amounts.sum()))


def _by_source(query: Query, row: int, terms: dict[str, float]) -> tuple[Amounts, float]:
    past = query.past_items[: 0 if query.for_item else None]
    amounts = np.zeros(len(past) + 1)
    for name, value in () if query.for_item else filter(itemgetter(1), terms.items()):
        sources = query.terms[name].sources(query, row)
        if abs(total := sources.sum()) > 1e-12:
            amounts[: len(sources)] += sources * (value / total)
    items, places = np.unique(past, return_inverse=True)
    return Amounts(items, np.bincount(places, amounts[:-1], len(items))), float(amounts[-1])


def break_down(query: Query, rows: Array) -> Iterator[Breakdown]:
    values = {
        name: query.reweighted({name: weight}).score(rows, bias_weight=0.0).tolist()
        for name, weight in query.weights.items()
    }
    for at, row in enumerate(rows.tolist()):
        query.resume()
        terms = {name: column[at] for name, column in values.items()}
        bias = 0.0 if query.for_item else query.table.biases.item(row)
        yield Breakdown(
            bias, terms, _by_feature(query, row, sum(terms.values())), *_by_source(query, row, terms)
        )
