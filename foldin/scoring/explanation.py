"""The real terms of one score."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.scoring import kernels
from foldin.scoring.sums import weighted

if TYPE_CHECKING:
    from foldin.scoring.query import Query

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
    described, _ = weighted(corpus.item_features, rows, scorer.idf)
    projected = scorer.projected(corpus.item_dense[rows])[0, : scorer.dim]
    summed = scorer.sums(corpus, rows)[0][0, : scorer.dim]
    scale = np.linalg.norm(scorer.vectors[row]) / max(float(np.linalg.norm(summed)), 1e-12)
    direction = query.vector * scale * (mix[kernels.COSINE] * traits[kernels.TO_UNIT] if similar else 1)
    matched = query.scratch.profile[described.features] * corpus.item_features.row(row)[1]
    matched *= (
        mix[kernels.CONTENT_WEIGHT] * traits[kernels.FEATURES_TO_UNIT if similar else kernels.FEATURES_GATED]
    )
    embedded = described.weights * (scorer.embeddings[described.features] @ direction)
    amounts = _totals(described.features, embedded + matched)
    if projected.any():
        amounts[VECTOR] = float(projected @ direction)
    amounts[OWN] = varying - sum(amounts.values())
    return amounts


def _votes(query: "Query", row: int, past: Array) -> Array:
    """Each past item's vote for the row, before its own weight."""
    lists = query.scorer.neighbours
    depth = max(query.scorer.blend.reach // max(len(past), 1), kernels.FEWEST_NEIGHBOURS)
    positions, owners = lists.heads(past, depth)
    return np.bincount(owners, lists.weights[positions] * (lists.items[positions] == row), len(past))


def _by_past_item(query: "Query", row: int) -> dict[int, float]:
    scorer, records, mix, scratch = query.scorer, query.corpus.item_features, query.mix, query.scratch
    count = scratch.used[kernels.PAST]
    past, weights = scratch.past_items[:count], scratch.past_weights[:count]
    amounts = scorer.vectors[past] @ scorer.vectors[row] * scorer.traits[past, kernels.TO_USER]
    amounts *= mix[kernels.VECTOR_SCALE]

    features, values = records.row(row)
    if len(features):
        theirs, _ = weighted(records, past, scorer.idf)
        order = np.argsort(features)
        places = order[np.searchsorted(features, theirs.features, sorter=order) % len(features)]
        shared = (features[places] == theirs.features) * values[places] * scorer.idf[theirs.features]
        scale = mix[kernels.CONTENT_WEIGHT] * scorer.traits[row, kernels.FEATURES_GATED]
        amounts += scale * np.bincount(theirs.owners(), shared * theirs.weights, count)

    # Votes are damped together, so each past item gets its share of their joint effect.
    votes = _votes(query, row, past)
    if abs(total := votes @ weights) > 1e-12:
        amounts += votes * mix[kernels.NEIGHBOUR_WEIGHT] * kernels.damped(scratch.votes[row]) / total
    return _totals(past, amounts * weights)


def explained(query: "Query", row: int) -> Terms:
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
    return Terms(features, _by_past_item(query, row), user_features, base)
