"""`/recommend` and `/similar`: the model's score for a user or for an item."""

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keytable import MISSING
from foldin.arrays.rowset import RowSet
from foldin.data.corpus import Corpus
from foldin.errors import InvalidInput, NotFound
from foldin.model import Query
from foldin.ranking.explain import explanations
from foldin.ranking.subjects.shopping import ScoresWithRepeats
from foldin.ranking.subjects.subject import Notes, Scores, Subject, popularity
from foldin.retrieval.shortlists import Shortlists
from foldin.schemas.queries import Explanation, RecommendQuery, SimilarQuery
from foldin.schemas.records import Record
from foldin.snapshot import Snapshot


class ModelScores(Scores):
    def __init__(self, query: Query, shortlists: Shortlists | None) -> None:
        self._query, self._shortlists = query, shortlists
        self.has_shortlists = shortlists is not None

    def score(self, rows: Array) -> Array:
        return self._query.score(rows)

    def scan(self) -> Array:
        return self._query.scan()

    def shortlist(self, depth: int, band: RowSet, banned: Array, filtered: bool) -> Array | None:
        return self._shortlists.rows(self._query, depth, band, banned, filtered) if self._shortlists else None

    def explain(self, rows: Array) -> list[Explanation]:
        return explanations(self._query, rows)


def model_scores(snapshot: Snapshot, query: Query | None, shortlists: Shortlists | None) -> Scores:
    """The model's scores, or recent popularity if the model has nothing to go by."""
    if query is None:
        return popularity(snapshot)
    return ModelScores(query, shortlists)


def known_item(corpus: Corpus, item_id: str) -> int:
    if (row := corpus.item_row(item_id)) == MISSING:
        raise NotFound(f'item "{item_id}" is unknown; create it first with POST /items', "item_id")
    return row


def recommend(snapshot: Snapshot, query: RecommendQuery, notes: Notes) -> Subject:
    items, user, seen = notes.user_and_items(query)
    record = None if query.user is None else dict(query.user)
    known = user != MISSING or len(items) or record
    with_repeats = query.exclude_seen is not True and user != MISSING
    # A network that has learned from orders what completes a cart does better than the cart's look-alikes.
    without = "intent" if with_repeats and len(items) and snapshot.shopping.is_fitted_on_orders else None
    encoded = snapshot.scorer.for_user(snapshot.corpus, user, items, record, without) if known else None
    scores = model_scores(snapshot, encoded, snapshot.indexes.dot)
    if with_repeats and encoded is not None:
        scores = ScoresWithRepeats(snapshot, scores, items, user)
    return Subject(scores, items, user, seen)


def similar(snapshot: Snapshot, query: SimilarQuery, _: Notes) -> Subject:
    corpus, scorer = snapshot.corpus, snapshot.scorer
    record: Record | None = None
    if query.item_id is not None:
        row = known_item(corpus, query.item_id)
        encoded = scorer.like_item(corpus, row)
    else:
        record = dict(query.item or {})
        length, stored = len(record.get("vector") or ()), corpus.item_vectors.length
        if length and stored and length != stored:
            cause = f"has {length:,} numbers, but the stored items' vectors have {stored:,}"
            raise InvalidInput(f"item.vector: {cause}", "item.vector")
        row = corpus.item_row(record["id"]) if "id" in record else MISSING
        encoded = scorer.like_record(corpus, record)
    items = NO_ROWS if row == MISSING else np.array([row], np.int32)
    return Subject(model_scores(snapshot, encoded, snapshot.indexes.cosine), items, record=record)
