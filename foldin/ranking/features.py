"""Rankings of features: similar tags, tags to add, and genres for a user (Kula 2015, §6.3)."""

import numpy as np

from foldin import deadline
from foldin.arrays import NO_ROWS, Array
from foldin.arrays.jit import kernel
from foldin.arrays.keys import ITEM_FEATURES
from foldin.arrays.keytable import MISSING
from foldin.data.catalogue.catalogue import ALL_FIELDS
from foldin.data.catalogue.language import EVERYTHING, Clause
from foldin.data.catalogue.selections import select
from foldin.data.catalogue.values import texts_passing
from foldin.data.corpus import Corpus
from foldin.data.features import TEXT_FIELD
from foldin.data.seen import seen_rows
from foldin.errors import NotFound
from foldin.ranking.search import PageSearch
from foldin.ranking.subjects.learned import ModelScores, known_item
from foldin.retrieval.picking import best_among
from foldin.schemas.queries import FeatureQuery, Ranking, RecommendFeaturesQuery, SimilarFeaturesQuery
from foldin.snapshot import Snapshot

VOTERS = 50  # the best items, whose features are counted
EMBEDDING_WEIGHT = 0.05
HALF_TRUST_ITEMS = 20  # the embedding of a feature that this many items have counts half
SAMPLED_ITEMS = 5_000  # that show whether items have one value of a field
STRAY_SHARE = 0.02  # of them may have several, as a product of two brands does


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
    return rows if field is None else _in_field(corpus, rows, field)


def _in_field(corpus: Corpus, rows: Array, field: str) -> Array:
    # ";" follows ":", so the names that start with `field:` lie between these two.
    for operator, bound in (("$gte", f"{field}:"), ("$lt", f"{field};")):
        rows = rows[texts_passing(corpus.feature_names, rows, Clause(operator, field, bound))]
    return rows


def _ruled_out(snapshot: Snapshot, item: int) -> Array:
    """The item's own features, and all others of each field that it has and that items have one value of."""
    corpus, (sent,) = snapshot.corpus, snapshot.catalogue.fields_of(np.array([item]), [ALL_FIELDS])
    records, described = corpus.item_features, described_features(corpus)
    own = records.row(item)[0]
    sample = np.arange(0, len(records), len(records) // SAMPLED_ITEMS + 1)
    sampled = records.indices[records.positions(sample)]
    owners = np.repeat(sample, (records.stops - records.starts)[sample])
    ruled_out = [own]
    for field in {name.partition(":")[0] for name in corpus.feature_names.take(own)} - {TEXT_FIELD}:
        deadline.check()
        if not isinstance(sent.get(field), list | dict):  # a list has room for more, however short it is
            features = _in_field(corpus, described, field)
            counts = np.bincount(owners[np.isin(sampled, features)])
            if np.count_nonzero(counts > 1) <= STRAY_SHARE * np.count_nonzero(counts):
                ruled_out.append(features)
    return np.concatenate(ruled_out)


def similar_features(snapshot: Snapshot, query: SimilarFeaturesQuery) -> Ranking:
    corpus = snapshot.corpus
    row = corpus.features.row(ITEM_FEATURES.key(query.feature))
    if row == MISSING or not corpus.feature_counts[row]:
        raise NotFound(
            f'no item has the feature "{query.feature[:200]}"; numbers go by bucket, such as price:10..20, '
            "and words in lower case, such as text:linen",
            "feature",
        )
    rows, embedding = _offered(corpus, query, np.array([row])), snapshot.scorer.embeddings[row]
    scores = cosines(snapshot.scorer.weights.features, rows, embedding) if embedding.any() else None
    return _ranking(snapshot, query, rows, scores)


def recommend_features(snapshot: Snapshot, query: RecommendFeaturesQuery) -> Ranking:
    """A feature scores by its share of the best items for the user or item, and a little by its embedding.

    Embeddings alone put rare features first, whose directions are mostly noise.
    """
    corpus, scorer = snapshot.corpus, snapshot.scorer
    if query.item_id is not None:
        row = known_item(corpus, query.item_id)
        subject, shortlists = scorer.like_item(corpus, row), snapshot.indexes.cosine
        banned, held = np.array([row], np.int32), _ruled_out(snapshot, row)
    else:
        row = corpus.user_row(query.user_id or "")
        subject, shortlists = scorer.for_user(corpus, row), snapshot.indexes.dot
        banned, held = NO_ROWS if row == MISSING else seen_rows(corpus, row, False), NO_ROWS
    rows = _offered(corpus, query, held)
    if subject is None:
        return _ranking(snapshot, query, rows, None)
    eligible = select(corpus, snapshot.catalogue, EVERYTHING)
    items, _ = PageSearch(snapshot, ModelScores(subject, shortlists), eligible, banned).page(0, VOTERS)
    scores = _shares(corpus, items)[rows]
    if (vector := subject.vector[: scorer.dim]).any():
        item_counts = corpus.feature_counts[rows]
        trust = EMBEDDING_WEIGHT * item_counts / (item_counts + HALF_TRUST_ITEMS)
        scores += trust * cosines(scorer.weights.features, rows, vector)
    return _ranking(snapshot, query, rows, scores)


def _shares(corpus: Corpus, items: Array) -> Array:
    """By feature, the share of these items that have it. Earlier items count for more."""
    records, votes = corpus.item_features, 1 / (np.arange(len(items)) + VOTERS / 5)
    positions = records.positions(items)
    weights = np.repeat(votes / votes.sum(), records.stops[items] - records.starts[items])
    weights *= np.sign(records.weights[positions])
    return np.bincount(records.indices[positions], weights, len(corpus.features)).astype(np.float32)


def _offered(corpus: Corpus, query: FeatureQuery, withheld: Array) -> Array:
    rows = described_features(corpus, query.field)
    offered: Array = rows[~np.isin(rows, withheld)]
    return offered


def _ranking(snapshot: Snapshot, query: FeatureQuery, rows: Array, scores: Array | None) -> Ranking:
    """With no scores, the features that most items have."""
    corpus = snapshot.corpus
    counts = corpus.feature_counts[rows].astype(np.float32)
    best, best_scores = best_among(rows, counts if scores is None else scores, corpus.features.keys, query.n)
    ranking: Ranking = {
        "items": [
            {"id": name, "score": score}
            for name, score in zip(corpus.feature_names.take(best), best_scores.tolist(), strict=True)
        ],
        "model_version": snapshot.version,
        "source": "popular" if scores is None else "model",
    }
    if query.field is not None and not len(rows) and not len(described_features(corpus, query.field)):
        ranking["warnings"] = [f'field: no item has a feature in the field "{query.field}"']
    return ranking
