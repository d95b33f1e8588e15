"""What serving derives from the learned weights for each item, and how that follows the change log."""

from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, grow_to, inverse_lengths
from foldin.arrays.csr import Csr
from foldin.arrays.keytable import MISSING
from foldin.data.corpus import Corpus
from foldin.data.histories import Histories
from foldin.model.config import Blend
from foldin.model.encoders.items import DenseRows, Patch, Weights
from foldin.model.encoders.steps import SESSION_SECONDS
from foldin.model.encoders.users import geometry_of
from foldin.model.events import HALF_LIVES, popularity

CHUNK = 16_384  # items summed at a time
# A lone user has touched one item and nothing else. Such visits are cheap to fake and say nothing about what
# other users want, so each counts for this much less in an item's bias.
LONE_DISCOUNT = 0.9
CLOCK_QUANTILE = 0.995  # of the times of users' last events
WELL_KNOWN = 3  # this many users are full evidence about an item, whatever its features
PRIORS = 3  # the columns of `Weights.features` that follow the learned ones; see `bias_parts`
# The columns of `ItemTable.scales`. They share an array so that scoring an item reads one cache line of it.
# These factors multiply an item's vector and its raw features, in a similarity and in a user's score.
SIMILAR_VECTOR, SIMILAR_FEATURES, USER_FEATURES = range(3)
PAST_VECTOR = 3  # multiplies the vector when the item is in a user's history


def newness(counts: Array) -> Array:
    """1 for an item that nobody has touched, falling towards 0."""
    new: Array = 1 / (1 + counts[:, 0])
    return new


def bias_parts(sums: Array, counts: Array) -> dict[str, Array]:
    """What `Blend.bias` weighs, from items' sums and their popularity at each half-life.

    Each sum ends in three priors: how typical the item's features are of what people have touched lately,
    and the popularity that those features predict, over all time and lately.
    """
    learned, typicality, expected, expected_recent = sums[:, -PRIORS - 1 :].T
    (popularity, recent, latest), new = np.log1p(counts).T, newness(counts)
    return {
        "learned": learned,
        "learned_if_new": learned * new,
        "popularity": popularity,
        "recent_popularity": recent,
        "latest_popularity": latest,
        "newness": new,
        "typicality": typicality,
        "typicality_if_new": typicality * new,
        "expected_popularity_if_new": expected * new,
        "expected_recent_popularity_if_new": expected_recent * new,
    }


def blank_weights(dim: int, priors: int = PRIORS) -> Weights:
    def rows(width: int, dtype: type = np.float32) -> Array:
        return np.zeros((0, width), dtype)

    idf, centre = np.zeros(0, np.float32), np.zeros(0, np.float32)
    return Weights(
        rows(dim + 1, np.float16), rows(dim + 1), rows(dim + 1 + priors), rows(dim + 1), idf, centre
    )


@dataclass
class ItemTable:
    trained: bool
    loss: str
    blend: Blend
    unseen_idf: float
    weights: Weights
    vectors: Array  # the embedding term's, and then the order term's if there is one
    order_weights: Weights | None = None
    active_since: float = -np.inf  # a user with an event after this time may be in a session
    biases: Array = field(default_factory=empty(np.float32))
    scales: Array = field(default_factory=empty(np.float32, 4))
    popularity: Array = field(default_factory=empty(np.float32))
    # As of the snapshot: each item's users at each half-life with lone ones discounted, its `popularity`,
    # and the corpus's plain counts of its users and of its lone users.
    counts: Array = field(default_factory=empty(np.float32, len(HALF_LIVES)))
    built_popularity: Array = field(default_factory=empty(np.float32))
    built_users: Array = field(default_factory=empty(np.int32))
    built_lone_users: Array = field(default_factory=empty(np.int32))
    evidence: Array = field(
        default_factory=empty(np.float32)
    )  # from 0 to 1; it scales an item's similarities
    postings: Csr = field(default_factory=Csr)  # by feature, the items with the highest biases that have it
    well_described: float = 0.0  # the TF-IDF length at which an item's features are full evidence

    @property
    def dim(self) -> int:
        return int(self.weights.items.shape[1]) - 1

    @property
    def embeddings(self) -> Array:
        """By feature row. An untrained feature's is zero."""
        return self.weights.features[:, : self.dim]

    @property
    def encoders(self) -> dict[str, tuple[Weights, slice]]:
        """By the name of its term, each item encoder's weights and its columns of `vectors`."""
        found = {"embedding": (self.weights, slice(0, self.dim))}
        if self.order_weights:
            found["order"] = self.order_weights, slice(self.dim, None)
        return found

    def grow(self, corpus: Corpus) -> None:
        """Give new items and features their rows."""
        if len(self.vectors) < (count := len(corpus.items)):
            for name, column in vars(self).items():
                if isinstance(column, np.ndarray):
                    setattr(self, name, grow_to(column, count))
        for weights, _ in self.encoders.values():
            weights.items, weights.features = (
                grow_to(weights.items, count),
                grow_to(weights.features, len(corpus.features)),
            )
            weights.idf = grow_to(weights.idf, len(corpus.features), self.unseen_idf)
        if not self.trained and len(weights.centre) != (width := corpus.item_vectors.length):
            # A random projection keeps cosines about as they are. RandomState's stream never changes.
            draws = np.random.RandomState(0).standard_normal((width, self.dim)) / np.sqrt(self.dim)
            weights.projection = np.zeros((width, self.dim + 1), np.float32)
            weights.projection[:, : self.dim] = draws if width > self.dim else np.eye(width, self.dim)
            weights.centre = np.zeros(width, np.float32)

    def sums(self, corpus: Corpus, rows: Array, encoder: str = "embedding") -> tuple[Array, Array]:
        return self.encoders[encoder][0].sum_items(
            corpus.item_features, rows, DenseRows.of(corpus.item_vectors, rows)
        )

    def set_counts(self, histories: Histories, timed: bool) -> None:
        users, lone = popularity(histories, timed)
        self.counts[:], self.built_popularity[:] = users - LONE_DISCOUNT * lone, users[:, 1:].mean(axis=1)
        self.built_users[:], self.built_lone_users[:] = histories.item_counts, histories.lone_counts
        if len(times := histories.last_times()):
            # Answers may not depend on the clock. A quantile stands in for it, so one wrong date is harmless.
            self.active_since = float(np.quantile(times, CLOCK_QUANTILE, method="lower")) - SESSION_SECONDS

    def live_counts(self, corpus: Corpus, rows: Array) -> Array:
        """`counts`, with the users who came after the snapshot was built at an age of zero."""
        histories = corpus.histories
        lone = histories.lone_counts[rows] - self.built_lone_users[rows]
        fresh = histories.item_counts[rows] - self.built_users[rows] - LONE_DISCOUNT * lone
        counts: Array = self.counts[rows] + np.maximum(fresh, 0, dtype=np.float32)[:, None]
        return counts

    def _update_popularity(self, corpus: Corpus, rows: Array) -> None:
        fresh = corpus.histories.item_counts[rows] - self.built_users[rows]
        self.popularity[rows] = self.built_popularity[rows] + np.maximum(fresh, 0)

    def _evidence(self, corpus: Corpus, rows: Array, scales: Array, counts: Array) -> Array:
        """A cosine ignores how little is known about an item, so one common feature could make it a twin."""
        if not self.well_described:
            return np.ones(len(rows), np.float32)
        described = np.divide(1 / self.well_described, scales, np.zeros_like(scales), where=scales > 0)
        known = (
            np.square(described, dtype=np.float64) + counts[:, 0] / WELL_KNOWN + corpus.item_vectors.has(rows)
        )
        evidence: Array = np.sqrt(np.minimum(known, 1))
        return evidence

    def refresh(self, corpus: Corpus, item_rows: Array) -> None:
        """Follow any change to the corpus: grow the tables, and sum these items again."""
        self.grow(corpus)
        for start in range(0, len(item_rows), CHUNK):
            rows = item_rows[start : start + CHUNK]
            (sums, scales), counts = self.sums(corpus, rows), self.live_counts(corpus, rows)
            terms, new = self.blend.terms, newness(counts)
            for name, (_, columns) in self.encoders.items():
                vectors = (sums if name == "embedding" else self.sums(corpus, rows, name)[0])[:, : self.dim]
                # The factor for new items is stored in the vector, so that the index sees it too.
                factors = terms[name].item_factors(new) * geometry_of(self.loss).item_scales(vectors)
                self.vectors[rows, columns] = vectors * factors[:, None]
            self.evidence[rows] = evidence = self._evidence(corpus, rows, scales, counts)
            self.scales[rows, SIMILAR_VECTOR] = evidence * inverse_lengths(self.vectors[rows, : self.dim])
            self.scales[rows, SIMILAR_FEATURES] = evidence * scales
            self.scales[rows, USER_FEATURES] = scales * terms["content"].item_factors(new)
            self.scales[rows, PAST_VECTOR] = 1 / terms["embedding"].item_factors(new)
            parts = bias_parts(sums, counts)
            self.biases[rows] = sum(weight * parts[name] for name, weight in self.blend.bias.items())
            self._update_popularity(corpus, rows)

    def count(self, corpus: Corpus, item_rows: Array) -> None:
        """Follow a change in these items' users. A trained model's biases wait for the trainer's patch."""
        if self.trained:
            self._update_popularity(corpus, item_rows)
        else:
            self.refresh(corpus, np.unique(item_rows))

    def apply(self, corpus: Corpus, patch: Patch) -> Array:
        """Take in newly learned rows. Returns the rows of the items that moved."""
        self.grow(corpus)
        weights = self.encoders[patch.encoder][0]
        if len(patch.users.keys):
            weights.users = grow_to(weights.users, len(corpus.users))
        for keys, table, learned in (
            (corpus.items, weights.items, patch.items),
            (corpus.features, weights.features, patch.features),
            (corpus.users, weights.users, patch.users),
        ):
            rows = keys.find(learned.keys)
            table[rows[rows != MISSING], : learned.values.shape[1]] = learned.values[rows != MISSING]
        named = np.unique(corpus.items.find(np.concatenate((patch.items.keys, patch.stale_items))))
        moved: Array = named[named != MISSING]
        self.refresh(corpus, moved)
        return moved

    def forget(self, corpus: Corpus, user_keys: Array) -> None:
        """Erase these users' own rows, which only the paper's losses have."""
        rows, users = corpus.users.find(user_keys), self.weights.users
        users[rows[(rows != MISSING) & (rows < len(users))]] = 0
