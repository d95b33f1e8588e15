"""A generation's learned rows with their optimiser state, by key."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from foldin.arrays import Array, empty, grow_to
from foldin.arrays.csr import bounds_of
from foldin.arrays.keys import Namespace
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.arrays.ragged import Ragged
from foldin.data.corpus import Corpus
from foldin.model import ModelConfig
from foldin.model.encoders.items import DenseRows, Weights
from foldin.model.encoders.users import geometry_of

DENSE = Namespace("vector entry")
# Each item encoder has rows of its own, under keys that are XORed with its salt.
SALTS = {"embedding": 0, "order": Namespace("encoder").key("order")}
CHUNK = 65_536  # rows copied at a time
LARGEST = 1e4


def dense_keys(centre: Array) -> Array:
    """The keys of the projection's rows: one for each entry of a `vector`."""
    return DENSE.keys(map(str, range(len(centre))))


@dataclass
class Parameters:
    """Items, users and features share one table. Only what has been trained has a row, called its slot."""

    dim: int
    table: Array
    read: Callable[[Array], Array]  # takes rows of the table to their embeddings and then their biases
    keys: KeyTable = field(default_factory=KeyTable)
    update_counts: Array = field(default_factory=empty(np.float32))

    def slots(self, keys: Array) -> Array:
        """Each key's slot. A new key gets a row of zeros, and `table` may then be a new array."""
        slots, _ = self.keys.add(keys)
        self.table = grow_to(self.table, len(self.keys))
        self.update_counts = grow_to(self.update_counts, len(self.keys))
        return slots

    def values(self, keys: Array) -> Array:
        """Each key's embedding and then its bias; zeros for a key with no row."""
        slots, values = self.keys.find(keys), np.zeros((len(keys), self.dim + 1), np.float32)
        values[slots != MISSING] = self.read(self.table[slots[slots != MISSING]])
        return values

    def sum_records(
        self,
        corpus: Corpus,
        idf: Array,
        records: Ragged,
        keys: Array,
        rows: Array,
        dense: DenseRows,
        centre: Array,
    ) -> Array:
        """Run the item encoder on a few items or users, reading only the rows that they need."""
        positions, bounds = records.positions(rows), bounds_of(records.stops[rows] - records.starts[rows])
        features, places = np.unique(records.indices[positions], return_inverse=True)
        renumbered = Ragged.of(bounds, places.astype(np.int32), records.weights[positions])
        ids, tables = (
            self.values(keys[rows]),
            map(self.values, (corpus.features.keys[features], dense_keys(centre))),
        )
        weights = Weights(ids, ids, next(tables), next(tables), idf[features], centre)
        return weights.sum_items(renumbered, np.arange(len(rows)), dense)[0]

    def encode_items(
        self, corpus: Corpus, config: ModelConfig, idf: Array, rows: Array
    ) -> tuple[Array, Array]:
        """These items' vectors and learned biases, as the parameters stand."""
        records, dense, centre = (
            corpus.item_features,
            DenseRows.of(corpus.item_vectors, rows),
            config.weighting.centre,
        )
        sums = self.sum_records(corpus, idf, records, corpus.items.keys, rows, dense, centre)
        return sums[:, :-1] * geometry_of(config.settings["loss"]).item_scales(sums[:, :-1])[:, None], sums[
            :, -1
        ]

    def are_finite(self, slots: Array) -> Array:
        """Whether each row is finite, and small enough for the half precision that serving keeps ids in."""
        finite = np.empty(len(slots), np.bool_)
        for start in range(0, len(slots), CHUNK):
            rows = self.table[slots[start : start + CHUNK]]
            small = (np.abs(self.read(rows)) < LARGEST).all(axis=1)
            finite[start : start + CHUNK] = small & np.isfinite(rows).all(axis=1)
        return finite

    def pack(self, slots: Array) -> Array:
        """Whole rows, as they are stored."""
        rows = np.empty((len(slots), self.table.shape[1] + 1), np.float32)
        for start in range(0, len(slots), CHUNK):
            chunk = slice(start, start + CHUNK)
            rows[chunk, :-1], rows[chunk, -1] = self.table[slots[chunk]], self.update_counts[slots[chunk]]
        return rows

    def unpack(self, keys: Array, rows: Array) -> Array:
        slots = self.slots(keys)
        self.table[slots], self.update_counts[slots] = rows[:, :-1], rows[:, -1]
        return slots
