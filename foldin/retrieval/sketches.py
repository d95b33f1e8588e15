"""Points whose cosine is close to the whole similarity of two items, the match of their features included.

A point is an item's direction, then a random projection of its TF-IDF features. On Complete Journey an
index of directions alone needs five times the shortlist for the same recall, and it cannot find an item
whose features are all too new to have embeddings.
"""

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import helper, kernel
from foldin.data.corpus import Corpus
from foldin.model import Query, Scorer
from foldin.model.encoders.items import Records, arrays_of

SIGNS = 31  # bits of a feature's key that serve as its random signs; one more coordinate pads the length
SHARE = 0.28  # of a point's squared length that the projection has: about the features' share of a score
TRUST = 0.5  # the projection is noisy, and at full weight its noise drowns the order of distant items


@helper
def _scale(point: Array, start: int, stop: int, length: float) -> float:
    """Scale a span to this length, unless it is zero. Returns its squared length."""
    squares = 0.0
    for d in range(start, stop):
        squares += np.float64(point[d]) ** 2
    factor = length / np.sqrt(squares) if squares > 1e-24 else 0.0
    for d in range(start, stop):
        point[d] *= factor
    return length * length if factor else 0.0


@kernel
def _place(
    vector: Array,
    features: Array,
    values: Array,
    idf: Array,
    keys: Array,
    lengths: tuple[float, float],
    point: Array,
) -> None:
    dim = point.size - SIGNS - 1
    for d in range(point.size):
        point[d] = vector[d] if d < dim else 0
    for at in range(features.size):
        weight, key = values[at] * idf[features[at]], keys[features[at]]
        for bit in range(SIGNS):
            point[dim + bit] += weight if key >> bit & 1 else -weight
    squares = _scale(point, 0, dim, lengths[0]) + _scale(point, dim, dim + SIGNS, lengths[1])
    point[-1] = np.sqrt(max(1 - squares, 0))


@kernel
def _place_items(
    items: tuple[Array, Array], records: Records, idf: Array, keys: Array, rows: Array, points: Array
) -> None:
    (vectors, evidence), (starts, stops, features, values) = items, records
    for at in range(rows.size):
        row, start, stop = rows[at], starts[rows[at]], stops[rows[at]]
        lengths = evidence[row] * np.sqrt(1 - SHARE), evidence[row] * np.sqrt(SHARE)
        _place(vectors[row], features[start:stop], values[start:stop], idf, keys, lengths, points[at])


def item_points(corpus: Corpus, scorer: Scorer, rows: Array) -> Array:
    points, records = (
        np.empty((len(rows), scorer.dim + SIGNS + 1), np.float32),
        arrays_of(corpus.item_features),
    )
    _place_items(
        (scorer.vectors, scorer.evidence),
        records,
        scorer.weights.idf,
        corpus.features.keys,
        rows.astype(np.int64),
        points,
    )
    return points


def query_point(query: Query, vector_scale: float = 1.0) -> Array:
    """What to search with: a user's vector, scaled, or an item's point weighted as its score is."""
    subject, share = query.subject, query.subject.content_share
    if share is None:
        return query.vector if vector_scale == 1 else query.vector * vector_scale
    corpus, point = query.corpus, np.empty(query.table.dim + SIGNS + 1, np.float32)
    features, values = (
        corpus.item_features.row(subject.session[0]) if subject.record is None else subject.record.row(0)
    )
    lengths = (1 - share) / (1 - SHARE) ** 0.5, TRUST * share / SHARE**0.5
    _place(query.vector, features, values, query.table.weights.idf, corpus.features.keys, lengths, point)
    point[-1] = 0
    return point
