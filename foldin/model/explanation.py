"""The real terms of one score."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldin.arrays import Array, spans
from foldin.model import kernels
from foldin.model.sums import weighted

if TYPE_CHECKING:
    from foldin.model.query import Query

OWN = -1  # stands for the item's or user's own id, and for who else touched the item
VECTOR = -2  # stands for the item's `vector`


class Terms(NamedTuple):
    """`base` plus `features` is the score, and so is `base` plus `items` and `user_features`.

    A query that is an item has no `items` or `user_features`.
    """

    features: dict[int, float]  # by the item's feature rows, OWN and VECTOR
    items: dict[int, float]  # by past item rows
    user_features: dict[int, float]  # by the user's feature rows and OWN
    base: float  # popularity and bias


def _totals(rows: Array, amounts: Array) -> dict[int, float]:
    totals: dict[int, float] = defaultdict(float)
    for row, amount in zip(rows.tolist(), amounts.tolist(), strict=True):
        totals[row] += amount
    return dict(totals)


def _by_feature(query: "Query", row: int, varying: float) -> dict[int, float]:
    scorer, corpus, mix, rows = query.scorer, query.corpus, query.mix, np.array([row])
    traits, similar = scorer.traits[row], query.parts.content_share is not None
    summed = scorer.sums(corpus, rows)[0][0, : scorer.dim]
    scale = (scorer.vectors[row] @ summed) / max(summed @ summed, 1e-24)
    direction = query.vector * (scale * mix[kernels.COSINE] * traits[kernels.TO_UNIT] if similar else scale)
    features, values = corpus.item_features.row(row)
    embedded = (
        traits[kernels.FEATURES_TO_UNIT] * scorer.idf[features] * (scorer.embeddings[features] @ direction)
    )
    weight = (
        mix[kernels.CONTENT_WEIGHT] * traits[kernels.FEATURES_TO_UNIT if similar else kernels.FEATURES_GATED]
    )
    amounts = _totals(features, values * (embedded + weight * query.scratch.profile[features]))
    if len(scorer.centre) and corpus.item_dense[row].any():
        amounts[VECTOR] = float(scorer.projected(corpus.item_dense[rows])[0, :-1] @ direction)
    amounts[OWN] = varying - sum(amounts.values())
    return amounts


class _Grouped:
    """Amounts, each from one past item, that can be looked up by a feature or item row."""

    def __init__(self, rows: Array, owners: Array, amounts: Array) -> None:
        order = np.argsort(rows)
        self._rows, self._owners, self._amounts = rows[order], owners[order], amounts[order]

    def totals(self, rows: Array, weights: Array, count: int) -> Array:
        """By past item, the weighted sum of its amounts for these rows."""
        starts, stops = (np.searchsorted(self._rows, rows, side) for side in ("left", "right"))
        found = spans(starts, stops)
        return np.bincount(
            self._owners[found], self._amounts[found] * np.repeat(weights, stops - starts), count
        )


class Explainer:
    """What the explanations of one query's scores have in common."""

    def __init__(self, query: "Query") -> None:
        scorer, scratch = query.scorer, query.scratch
        count = scratch.used[kernels.PAST] if query.parts.content_share is None else 0
        past, weights = scratch.past_items[:count].copy(), scratch.past_weights[:count]
        factors = weights * scorer.traits[past, kernels.TO_USER] * query.mix[kernels.VECTOR_SCALE]
        self._past, self._vectors = past, scorer.vectors[past] * factors[:, None]
        theirs, _ = weighted(query.corpus.item_features, past, scorer.idf)
        owners = theirs.owners()
        self._content = _Grouped(
            theirs.features, owners, theirs.weights * scorer.idf[theirs.features] * weights[owners]
        )
        lists = scorer.neighbours
        found, owners = lists.heads(past, max(scorer.blend.reach // max(count, 1), kernels.FEWEST_NEIGHBOURS))
        self._votes = _Grouped(lists.items[found], owners, lists.weights[found] * weights[owners])

    def _by_past_item(self, query: "Query", row: int) -> dict[int, float]:
        scorer, mix, count = query.scorer, query.mix, len(self._past)
        matches = self._content.totals(*query.corpus.item_features.row(row), count)
        scale = mix[kernels.CONTENT_WEIGHT] * scorer.traits[row, kernels.FEATURES_GATED]
        amounts = self._vectors @ scorer.vectors[row] + scale * matches
        # Votes are damped together, so each past item gets its share of their joint effect.
        votes = self._votes.totals(np.array([row], np.int32), np.ones(1), count)
        if abs(total := votes.sum()) > 1e-12:
            amounts += (
                votes * mix[kernels.NEIGHBOUR_WEIGHT] * kernels.damped(query.scratch.votes[row]) / total
            )
        return _totals(self._past, amounts)

    def terms(self, query: "Query", row: int) -> Terms:
        scorer, parts = query.scorer, query.parts
        base = float(scorer.biases[row] * query.mix[kernels.BIAS_WEIGHT])
        features = _by_feature(query, row, float(query.score(np.array([row]))[0]) - base)
        if parts.content_share is not None:
            return Terms(features, {}, {}, base)
        user_features = {}
        if parts.base is not None:
            direction = scorer.vectors[row] * query.mix[kernels.VECTOR_SCALE]
            rows, values = parts.user_features
            user_features = _totals(rows, values * scorer.idf[rows] * (scorer.embeddings[rows] @ direction))
            if not scorer.unit:
                user_features[OWN] = float(parts.base @ direction) - sum(user_features.values())
        return Terms(features, self._by_past_item(query, row), user_features, base)
