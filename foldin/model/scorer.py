"""A model as it serves.

A user's score for an item is a logit of four terms: the product of their vectors, the votes of the user's
past items for their neighbours, the TF-IDF match of their features, and the item's bias, which includes
its popularity. An item's score for another is a weighted mean of two cosines: of vectors and of features.
"""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import NO_ROWS, Array, empty, grown, inverse_lengths
from foldin.arrays.keys import ITEM_FEATURES, USER_FEATURES, Namespace
from foldin.arrays.keytable import MISSING
from foldin.arrays.ragged import Ragged
from foldin.data.changes import PutItems
from foldin.data.corpus import Corpus
from foldin.data.features import Encoder
from foldin.model import kernels
from foldin.model.batch import Batch
from foldin.model.lists import Lists
from foldin.model.query import NO_FEATURES, Parts, Query
from foldin.model.recipe import Blend, Patch
from foldin.model.sums import OUTLOOKS, centred, item_terms, rarity, summed
from foldin.schemas.records import Record

HALF_LIVES = (np.inf, 0.2, 0.04)  # of popularity, as shares of all interactions
UNTRAINED_DIM = 64
# The share of a similarity that goes to the match of features: for a well-known item, and a new one.
CONTENT_SHARES = (0.15, 0.35)
CHUNK = 16_384  # items summed at a time
FIRST_ROW = np.zeros(1, np.int64)


def _known(corpus: Corpus, record: Record, encoder: Encoder, namespace: Namespace) -> Ragged:
    """An inline record's features, as one row. Those that no stored record has can match nothing."""
    found = encoder.encode(record)
    rows = corpus.features.find(namespace.keys(found))
    values, known = np.array(list(found.values()), np.float32), rows != MISSING
    return Ragged(FIRST_ROW, FIRST_ROW + np.count_nonzero(known), rows[known], values[known])


@dataclass
class Scorer:
    trained: bool
    unit: bool  # whether users and items are scaled to length one
    blend: Blend
    unseen_idf: float
    # An embedding and a bias for each: item id (float16), user id (the paper's losses only), `vector` entry.
    own: Array
    user_own: Array
    projection: Array
    centre: Array
    # By feature: its embedding, its bias, and the outlooks that `item_terms` describes.
    feature_rows: Array
    idf: Array
    vectors: Array
    biases: Array = field(default_factory=empty(np.float32))
    traits: Array = field(default_factory=empty(np.float32, 4))
    popularity: Array = field(default_factory=empty(np.float32))
    counts: Array = field(default_factory=empty(np.float32, len(HALF_LIVES)))
    counted: Array = field(
        default_factory=empty(np.int32)
    )  # the corpus's live counts, when `counts` were made
    neighbours: Lists = field(default_factory=Lists)
    carriers: Lists = field(default_factory=Lists)
    _tables: kernels.Tables | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def blank(cls, dim: int, *, trained: bool, unit: bool, blend: Blend, unseen_idf: float) -> "Scorer":
        """With no rows in any table."""
        own, users, projection = (
            np.zeros((0, dim + 1), kind) for kind in (np.float16, np.float32, np.float32)
        )
        centre, idf = np.zeros(0, np.float32), np.zeros(0, np.float32)
        features, vectors = np.zeros((0, dim + 1 + OUTLOOKS), np.float32), np.zeros((0, dim), np.float32)
        return cls(trained, unit, blend, unseen_idf, own, users, projection, centre, features, idf, vectors)

    @classmethod
    def untrained(cls, corpus: Corpus) -> "Scorer":
        """Scores by the match of features and of `vector`s, and by live counts."""
        scorer = cls.blank(UNTRAINED_DIM, trained=False, unit=True, blend=Blend(), unseen_idf=1.0)
        scorer.refresh(corpus, np.arange(len(corpus.items)))
        return scorer

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    @property
    def embeddings(self) -> Array:
        """By feature row; zero where a feature is untrained."""
        return self.feature_rows[:, : self.dim]

    def tables(self, corpus: Corpus) -> kernels.Tables:
        if self._tables is None:
            blend, records, lists = self.blend, corpus.item_features, self.neighbours
            gates = (*blend.embedding[:2], *blend.neighbours[:2], *blend.content[:2])
            self._tables = kernels.Tables(
                *(self.vectors, self.biases, self.traits),
                *(records.starts, records.stops, records.indices, records.weights, self.idf),
                *(lists.bounds, lists.items, lists.weights),
                np.array((*gates, blend.decay, blend.reach, blend.window, self.unit), np.float32),
            )
        return self._tables

    def grow(self, corpus: Corpus) -> None:
        """Give new items and features their rows."""
        self._tables = None
        if len(self.vectors) < (count := len(corpus.items)):
            self.own, self.vectors, self.biases, self.traits = (
                grown(table, count) for table in (self.own, self.vectors, self.biases, self.traits)
            )
            self.popularity, self.counts, self.counted = (
                grown(table, count) for table in (self.popularity, self.counts, self.counted)
            )
        self.feature_rows = grown(self.feature_rows, len(corpus.features))
        self.idf = grown(self.idf, len(corpus.features), self.unseen_idf)
        if not self.trained and len(self.centre) != (width := corpus.item_dense.shape[1]):
            # A random projection keeps cosines about as they are. This generator's stream never changes.
            draws = np.random.RandomState(0).standard_normal((width, self.dim)) / np.sqrt(self.dim)
            self.projection, self.centre = (
                np.zeros((width, self.dim + 1), np.float32),
                np.zeros(width, np.float32),
            )
            self.projection[:, : self.dim] = draws if width > self.dim else np.eye(width, self.dim)

    def projected(self, dense: Array) -> Array:
        """What `vector`s add to embeddings and biases. Of another length than in training, nothing."""
        if dense.shape[1] != len(self.centre):
            return np.zeros((len(dense), self.dim + 1), np.float32)
        projected: Array = centred(dense, self.centre) @ self.projection
        return projected

    def sums(self, corpus: Corpus, rows: Array) -> tuple[Array, Array]:
        """Items as sums of `feature_rows`, with ids and `vector`s; and the scales of their raw features."""
        sums, scales = summed(corpus.item_features, rows, self.idf, self.feature_rows)
        sums[:, :-OUTLOOKS] += self.own[rows]
        if len(self.centre):
            sums[:, :-OUTLOOKS] += self.projected(corpus.item_dense[rows])
        return sums, scales

    def live_counts(self, corpus: Corpus, rows: Array) -> Array:
        """Popularity at each half-life. Whoever came since it was counted counts in full."""
        fresh = np.maximum(corpus.histories.item_counts[rows] - self.counted[rows], 0).astype(np.float32)
        counts: Array = self.counts[rows] + fresh[:, None]
        return counts

    def refresh(self, corpus: Corpus, item_rows: Array) -> None:
        """Follow any change to the corpus: grow the tables, and sum these items again."""
        self.grow(corpus)
        for start in range(0, len(item_rows), CHUNK):
            rows = item_rows[start : start + CHUNK]
            sums, scales = self.sums(corpus, rows)
            counts = self.live_counts(corpus, rows)
            rare, vectors = rarity(counts), sums[:, : self.dim]
            gates = 1 + (self.blend.embedding.rare - 1) * rare
            vectors *= (gates * inverse_lengths(vectors) if self.unit else gates)[:, None]
            content_gates = 1 + (self.blend.content.rare - 1) * rare
            self.vectors[rows] = vectors
            self.traits[rows] = np.column_stack(
                (inverse_lengths(vectors), 1 / gates, scales, scales * content_gates)
            )
            self.biases[rows] = (item_terms(sums, counts) * self.blend.item).sum(axis=1)
            self.popularity[rows] = counts[:, 1:].mean(axis=1)

    def count(self, corpus: Corpus, item_rows: Array) -> None:
        """Follow new interactions with these items. A trained model's biases wait for the trainer's patch."""
        if self.trained:
            self.popularity[item_rows] = self.live_counts(corpus, item_rows)[:, 1:].mean(axis=1)
        else:
            self.refresh(corpus, np.unique(item_rows))

    def apply(self, corpus: Corpus, patch: Patch) -> Array:
        """Take in newly learned rows. Returns the rows of the items that moved."""
        self.grow(corpus)
        if len(patch.users.keys):
            self.user_own = grown(self.user_own, len(corpus.users))
        for keys, table, learned in (
            (corpus.items, self.own, patch.items),
            (corpus.features, self.feature_rows[:, :-OUTLOOKS], patch.features),
            (corpus.users, self.user_own, patch.users),
        ):
            rows = keys.find(learned.keys)
            table[rows[rows != MISSING]] = learned.values[rows != MISSING]
        named = np.unique(corpus.items.find(np.concatenate((patch.items.keys, patch.carriers))))
        moved: Array = named[named != MISSING]
        self.refresh(corpus, moved)
        return moved

    def forget(self, corpus: Corpus, user_keys: Array) -> None:
        """Erase these users' own rows, which only the paper's losses have."""
        rows = corpus.users.find(user_keys)
        self.user_own[rows[(rows != MISSING) & (rows < len(self.user_own))]] = 0

    def query(
        self, corpus: Corpus, row: int, session: Array = NO_ROWS, record: Record | None = None
    ) -> Query:
        """As `for_user`, but a query with no signal is returned too, and scores by bias."""
        start = stop = 0
        base, features = None, NO_FEATURES
        records, at = None, row
        if row != MISSING:
            start, stop = corpus.histories.starts.item(row), corpus.histories.stops.item(row)
            if corpus.user_features.stops.item(row) > corpus.user_features.starts.item(row):
                records = corpus.user_features
        if record is not None:
            records, at = _known(corpus, record, corpus.user_encoder, USER_FEATURES), 0
        if records is not None:
            sums, scales = summed(records, np.array([at]), self.idf, self.feature_rows)
            indices, values = records.row(at)
            base, features = sums[0, : self.dim], (indices, values * scales)
        if start < stop and row < len(self.user_own):
            base = self.user_own[row, :-1] + (0 if base is None else base)
        return Query(self, corpus, Parts(start, stop, session, base, features))

    def _item(self, corpus: Corpus, row: int) -> Query:
        known, new = CONTENT_SHARES
        share = known + (new - known) / (1 + self.counts.item(row, 0))
        return Query(self, corpus, Parts(session=np.array([row], np.int32), content_share=share))

    def for_user(
        self, corpus: Corpus, user_row: int = MISSING, session: Array = NO_ROWS, record: Record | None = None
    ) -> Query | None:
        """None if nothing known could rank items. An inline `record` replaces the user's stored one."""
        query = self.query(corpus, user_row, np.ascontiguousarray(session, np.int32), record)
        return query if query.answered else None

    def like_item(self, corpus: Corpus, item_row: int) -> Query | None:
        query = self._item(corpus, item_row)
        return query if query.answered else None

    def like_record(self, corpus: Corpus, record: Record) -> Query | None:
        records = _known(corpus, record, corpus.item_encoder, ITEM_FEATURES)
        sums, scales = summed(records, FIRST_ROW, self.idf, self.feature_rows)
        base = sums[0, : self.dim]
        if vector := record.get("vector"):
            base += self.projected(np.array([vector], np.float32))[0, :-1]
        features = (records.indices, records.weights * scales)
        query = Query(self, corpus, Parts(base=base, item_features=features, content_share=CONTENT_SHARES[1]))
        return query if query.answered else None

    def for_users(self, corpus: Corpus, user_rows: Array) -> Batch:
        return Batch(self.tables(corpus), (self.query(corpus, row) for row in user_rows.tolist()))

    def like_items(self, corpus: Corpus, item_rows: Array) -> Batch:
        return Batch(self.tables(corpus), (self._item(corpus, row) for row in item_rows.tolist()))


def warm_up() -> None:
    """Compile every kernel that a request can reach."""
    corpus = Corpus()
    corpus.apply(PutItems([{"id": "item", "text": "word"}]))
    query = Scorer.untrained(corpus).like_item(corpus, 0)
    assert query is not None
    query.score(query.favoured(1))
