"""A model as it serves: it makes queries of users, sessions and items."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import NO_ROWS, Array
from foldin.arrays.keys import ITEM_FEATURES, USER_FEATURES, Namespace
from foldin.arrays.keytable import MISSING
from foldin.arrays.ragged import Ragged
from foldin.arrays.rowset import RowSet
from foldin.data.changes import NewInteractions, PutItems
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.model.batch import Batch
from foldin.model.config import Blend, TermWeight
from foldin.model.context import Subject
from foldin.model.encoders.items import DenseRows, sum_features
from foldin.model.encoders.order import OrderNetwork
from foldin.model.explanation import break_down
from foldin.model.query import Query
from foldin.model.table import SIMILAR_FEATURES, SIMILAR_VECTOR, ItemTable, blank_weights
from foldin.model.terms import Terms
from foldin.schemas.records import Record

UNTRAINED_DIM = 64
# The content term's share of a similarity, for a well-known item and for a new one.
KNOWN_CONTENT_SHARE, NEW_CONTENT_SHARE = 0.15, 0.35
FIRST_ROW = np.zeros(1, np.int64)


def _known_features(corpus: Corpus, record: Record, encoder: Encoder, namespace: Namespace) -> Ragged:
    """An inline record's features, as one row. Those that no stored record has can match nothing."""
    found = encoder.encode(record)
    rows = corpus.features.find(namespace.keys(found))
    values, known = np.array(list(found.values()), np.float32), rows != MISSING
    return Ragged.of(np.array([0, np.count_nonzero(known)]), rows[known], values[known])


def _content_share(usual: float, has_vector: float, has_features: float) -> float:
    return 1.0 if not has_vector else usual if has_features else 0.0


@dataclass
class Scorer(ItemTable):
    terms: Terms = field(default_factory=Terms)

    @classmethod
    def untrained(cls, corpus: Corpus) -> "Scorer":
        """Scores by the match of features and of `vector`s, and by live counts."""
        weights, vectors = blank_weights(UNTRAINED_DIM), np.zeros((0, UNTRAINED_DIM), np.float32)
        scorer = cls(False, "softmax", Blend(Terms.default_weights()), 1.0, weights, vectors)
        scorer.refresh(corpus, np.arange(len(corpus.items)))
        return scorer

    def query(self, corpus: Corpus, subject: Subject, weights: dict[str, TermWeight] | None = None) -> Query:
        """A query with the blend's weights, unless others are given."""
        if (share := subject.content_share) is not None:
            weights = {"embedding": TermWeight(1 - share, 1 - share), "content": TermWeight(share, share)}
        return Query(self, corpus, subject, self.terms, weights or self.blend.terms)

    def user_subject(
        self, corpus: Corpus, row: int, session: Array = NO_ROWS, record: Record | None = None
    ) -> Subject:
        """An inline `record` replaces the user's stored one."""
        weights, records, at, base = self.weights, corpus.user_features, row, None
        if record is not None:
            records, at = _known_features(corpus, record, corpus.user_encoder, USER_FEATURES), 0
        if at != MISSING and records.stops.item(at) > records.starts.item(at):
            base = sum_features(records, np.array([at]), weights.idf, weights.features)[0][0, : self.dim]
        if 0 <= row < len(weights.users) and corpus.histories.stops[row] > corpus.histories.starts[row]:
            base = weights.users[row, : self.dim] + (0 if base is None else base)
        return Subject(row, np.ascontiguousarray(session, np.int32), base)

    def item_subject(self, row: int) -> Subject:
        users = self.counts.item(row, 0) + self.popularity.item(row) - self.built_popularity.item(row)
        share = KNOWN_CONTENT_SHARE + (NEW_CONTENT_SHARE - KNOWN_CONTENT_SHARE) / (1 + users)
        share = _content_share(
            share, self.scales.item(row, SIMILAR_VECTOR), self.scales.item(row, SIMILAR_FEATURES)
        )
        return Subject(session=np.array([row], np.int32), content_share=share)

    def _answered(
        self, corpus: Corpus, subject: Subject, weights: dict[str, TermWeight] | None = None
    ) -> Query | None:
        query = self.query(corpus, subject, weights)
        return query if query.answered else None

    def for_user(
        self,
        corpus: Corpus,
        user_row: int = MISSING,
        session: Array = NO_ROWS,
        record: Record | None = None,
        without: str | None = None,
    ) -> Query | None:
        """None if nothing that is known about the user could rank items. `without` names a term to omit."""
        weights = without and {name: weight for name, weight in self.blend.terms.items() if name != without}
        return self._answered(corpus, self.user_subject(corpus, user_row, session, record), weights or None)

    def like_item(self, corpus: Corpus, item_row: int) -> Query | None:
        return self._answered(corpus, self.item_subject(item_row))

    def like_record(self, corpus: Corpus, record: Record) -> Query | None:
        weights, features = self.weights, _known_features(corpus, record, corpus.item_encoder, ITEM_FEATURES)
        sums, scales = sum_features(features, FIRST_ROW, weights.idf, weights.features)
        if any(vector := record.get("vector") or ()):
            weights.add_projected(sums, DenseRows(FIRST_ROW, np.array([vector], np.float32)))
        base = sums[0, : self.dim]
        share = _content_share(NEW_CONTENT_SHARE, float(base @ base), scales.item())
        return self._answered(corpus, Subject(base=base, record=features, content_share=share))

    def for_users(self, corpus: Corpus, user_rows: Array) -> Batch:
        subjects = (self.user_subject(corpus, row) for row in user_rows.tolist())
        return Batch(self, corpus, (self.query(corpus, subject) for subject in subjects))

    def like_items(self, corpus: Corpus, item_rows: Array) -> Batch:
        return Batch(self, corpus, (self.query(corpus, self.item_subject(row)) for row in item_rows.tolist()))


def warm_up() -> None:
    """Compile every kernel that a request can reach."""
    corpus = Corpus()
    corpus.apply(PutItems([{"id": name, "text": "word"} for name in "ab"]))
    rows, ones = np.arange(2, dtype=np.int32), np.ones(2, np.float32)
    corpus.apply(NewInteractions(np.zeros(2, np.int64), ["a", "b"], rows, [""], 0 * rows, ones, np.zeros(2)))
    weights, vectors = blank_weights(2), np.zeros((0, 4), np.float32)
    scorer = Scorer(
        True, "softmax", Blend(Terms.default_weights(True)), 1.0, weights, vectors, blank_weights(2)
    )
    scorer.terms.order.network = OrderNetwork.initial(2, np.random.default_rng(0))
    scorer.refresh(corpus, rows)
    query = scorer.query(corpus, Subject(0, rows))
    query.with_sparse_candidates(NO_ROWS, 1, RowSet.of_mask(corpus.eligible), NO_ROWS)
    list(break_down(query, rows))
