"""Rankings of features: similar tags, tags to add, and genres for a user (Kula 2015, §6.3)."""

import numpy as np

from foldin.arrays import Array
from foldin.catalogue.language import Clause
from foldin.catalogue.terms import texts_passing
from foldin.corpus import NO_ROWS, Corpus
from foldin.errors import NotFound
from foldin.jit import kernel
from foldin.keys import ITEM_FEATURES
from foldin.keytable import MISSING
from foldin.ranking.items import known_item
from foldin.ranking.picking import best_among
from foldin.ranking.queries import FeatureQuery, Ranking, RecommendFeaturesQuery, SimilarFeaturesQuery
from foldin.snapshot import Snapshot


@kernel
def _cosines(embeddings: Array, rows: Array, vector: Array, cosines: Array) -> None:
    """Each row starts with an embedding as long as `vector`, whose norm is 1. An untrained one gets 0."""
    for at in range(rows.size):
        product = square = np.float32(0)
        for d in range(vector.size):
            value = embeddings[rows[at], d]
            product += value * vector[d]
            square += value * value
        cosines[at] = product / np.sqrt(square) if square > 0 else 0


def cosines(embeddings: Array, rows: Array, vector: Array) -> Array:
    found = np.empty(len(rows), np.float32)
    _cosines(embeddings, rows, vector / np.linalg.norm(vector), found)
    return found


def described_features(corpus: Corpus, field: str | None = None) -> Array:
    """The rows of the features that some item has, in one field or in all. Users' features have no names."""
    names = corpus.feature_names
    rows = np.flatnonzero((corpus.feature_counts > 0) & (np.diff(names.offsets) > 0)).astype(np.int32)
    if field is not None:  # ";" follows ":", so the names that start with `field:` lie between
        rows = rows[texts_passing(names, rows, Clause("$gte", field, f"{field}:"))]
        rows = rows[texts_passing(names, rows, Clause("$lt", field, f"{field};"))]
    return rows


def similar_features(snapshot: Snapshot, query: SimilarFeaturesQuery) -> Ranking:
    corpus = snapshot.corpus
    row = corpus.features.row(ITEM_FEATURES.key(query.feature))
    if row == MISSING or not corpus.feature_counts[row]:
        raise NotFound(
            f'no item has the feature "{query.feature[:200]}"; numbers go by bucket, such as price:10..20, '
            "and words in lower case, such as text:linen",
            "feature",
        )
    return _ranking(snapshot, query, snapshot.scorer.embeddings[row], np.array([row]))


def recommend_features(snapshot: Snapshot, query: RecommendFeaturesQuery) -> Ranking:
    corpus, scorer = snapshot.corpus, snapshot.scorer
    if query.item_id is not None:
        row = known_item(corpus, query.item_id)
        return _ranking(snapshot, query, scorer.vectors[row], corpus.item_features.row(row)[0])
    subject = scorer.for_user(corpus, corpus.user_row(query.user_id or ""), NO_ROWS, None)
    return _ranking(snapshot, query, None if subject is None else subject.vector, NO_ROWS)


def _ranking(snapshot: Snapshot, query: FeatureQuery, vector: Array | None, withheld: Array) -> Ranking:
    """With nothing to go by, the features that most items have."""
    corpus = snapshot.corpus
    offered = described_features(corpus, query.field)
    rows = offered[~np.isin(offered, withheld)]
    answered = vector is not None and bool(vector.any())
    if vector is not None and answered:
        scores = cosines(snapshot.scorer.feature_rows, rows, vector)
    else:
        scores = corpus.feature_counts[rows].astype(np.float32)
    rows, scores = best_among(rows, scores, corpus.features.keys, query.n)
    ranking: Ranking = {
        "items": [
            {"id": name, "score": score}
            for name, score in zip(corpus.feature_names.take(rows), scores.tolist(), strict=True)
        ],
        "model_version": snapshot.version,
        "source": "model" if answered else "popular",
    }
    if query.field is not None and not len(offered):
        ranking["warnings"] = [f'field: no item has a feature in the field "{query.field}"']
    return ranking
