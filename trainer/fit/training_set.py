"""Events and their features, renumbered to point into a table of parameters, for any of the losses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.ragged import Ragged
from foldin.data.corpus import Corpus
from foldin.model.encoders.items import DenseRows, tf_idf
from foldin.model.events import Events
from foldin.trainer.fit.parameters import SALTS, Parameters, dense_keys

# A feature on this many items learns at half speed. At full speed, rare ones stand in for ids and overfit.
HALF_RATE_DOC_FREQ = 6
PROJECTION_RATE = 2.0


@dataclass
class TrainingSet:
    """Users and items are numbered by their places in `users` and `items`, which hold corpus rows."""

    corpus: Corpus
    idf: Array
    parameters: Parameters
    users: Array
    items: Array
    bounds: Array  # of each user's events
    events: Events
    item_slots: Array
    user_slots: Array
    item_features: Csr  # this and the next have slots as their indices
    user_features: Csr
    dense: DenseRows
    dense_slots: Array
    rates: Array  # by slot, as shares of the learning rate

    def update_counts(self, counted: Array | None = None) -> Array:
        """By slot, how many of the events, or of those that a mask counts, the row takes part in."""
        per_item = np.bincount(self.events.items, counted, len(self.items))
        per_user = np.bincount(self.events.users, counted, len(self.users))
        counts = np.zeros(len(self.rates))
        counts[self.item_slots], counts[self.user_slots] = per_item, per_user[: len(self.user_slots)]
        for side, uses in ((self.item_features, per_item), (self.user_features, per_user)):
            counts += np.bincount(side.indices, np.repeat(uses, side.lengths), len(counts))
        return counts


def one_each(slots: Array) -> Csr:
    """One feature for each row."""
    return Csr(np.arange(len(slots) + 1), slots, np.ones(len(slots), np.float32))


def joined(*parts: Csr) -> Csr:
    """Each row with the features that it has in any of the parts."""
    order = np.argsort(np.concatenate([part.owners() for part in parts]), kind="stable")
    bounds, slots, weights = zip(*parts, strict=True)
    return Csr.of(np.sum(bounds, axis=0), np.concatenate(slots)[order], np.concatenate(weights)[order])


def _renumber(rows: Array, count: int) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them. Sorts only when that is cheaper."""
    if 8 * len(rows) < count:
        distinct, places = np.unique(rows, return_inverse=True)
        return distinct, places.astype(np.int32)
    present = np.zeros(count, np.bool_)
    present[rows] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[rows]


def rate_by_doc_freq(features: Array, doc_freq: Array) -> Array:
    rates: Array = (doc_freq - 1) / (doc_freq - 1 + HALF_RATE_DOC_FREQ)
    return rates


def make_training_set(
    corpus: Corpus,
    idf: Array,
    centre: Array,
    parameters: Parameters,
    events: Events,
    users_with_ids: Callable[[Array], Array],
    feature_rates: Callable[[Array, Array], Array] = rate_by_doc_freq,
    encoder: str = "embedding",
) -> TrainingSet:
    """`feature_rates` takes feature rows and how many records in the set have each. A rate of 0 drops one."""
    users, bounds = events.by_user()
    items, places = _renumber(events.items, len(corpus.items))
    local = events._replace(users=Csr(bounds).owners().astype(np.int32), items=places)
    rated, salt = [], SALTS[encoder]

    def side(records: Ragged, rows: Array, used: bool = True) -> Csr:
        described = tf_idf(records, rows, idf)
        features, places = _renumber(described.indices, len(corpus.features))
        rates = feature_rates(features, np.bincount(places)) * used
        slots = np.zeros(len(features), np.int32)
        slots[rates > 0] = parameters.slots(corpus.features.keys[features[rates > 0]] ^ salt)
        rated.append((slots[rates > 0], rates[rates > 0]))
        kept = (rates > 0)[places]
        return Csr.of(bounds_of(kept)[described.bounds], slots[places[kept]], described.weights[kept])

    ids = (
        parameters.slots(corpus.items.keys[items] ^ salt),
        parameters.slots(corpus.users.keys[users_with_ids(users)]),
    )
    sides = side(corpus.item_features, items), side(corpus.user_features, users, encoder == "embedding")
    dense, dense_slots = (
        DenseRows.of(corpus.item_vectors, items).centred(centre),
        parameters.slots(dense_keys(centre) ^ salt),
    )
    rates = np.ones(len(parameters.keys), np.float32)
    for slots, shares in rated:
        rates[slots] = shares
    # Every entry of a `vector` moves at each step, so each moves less.
    rates[dense_slots] = min(1, PROJECTION_RATE / np.sqrt(max(len(centre), 1)))
    return TrainingSet(
        corpus, idf, parameters, users, items, bounds, local, *ids, *sides, dense, dense_slots, rates
    )
