"""The item encoder: an item is the sum of its id, its IDF-weighted features and its projected `vector`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldin.arrays import NO_ROWS, Array, inverse_lengths
from foldin.arrays.csr import Csr, bounds_of
from foldin.arrays.jit import kernel
from foldin.arrays.ragged import Ragged
from foldin.data.item_vectors import ItemVectors
from foldin.model.encoders.sums import add_row

SHORTEST = 1e-12  # a vector shorter than this has no direction

Records = tuple[Array, Array, Array, Array]


def arrays_of(records: Ragged) -> Records:
    """The form in which a kernel takes records' features."""
    return records.starts, records.stops, records.indices, records.weights


@kernel
def _sum_features(
    records: Records, rows: Array, idf: Array, table: Array, sums: Array, scales: Array
) -> None:
    starts, stops, features, values = records
    for k in range(rows.size):
        squares, total = 0.0, sums[k]
        for at in range(starts[rows[k]], stops[rows[k]]):
            squares += (np.float64(values[at]) * idf[features[at]]) ** 2
        scales[k] = 1 / np.sqrt(squares) if squares > SHORTEST**2 else 0
        for at in range(starts[rows[k]], stops[rows[k]]):
            add_row(total, values[at] * idf[features[at]] * scales[k], table, features[at], total.size)


def tf_idf(records: Ragged, rows: Array, idf: Array) -> Csr:
    """Features times their IDF. Each row has length one, so that many tags do not drown an id."""
    positions, lengths = records.positions(rows), records.stops[rows] - records.starts[rows]
    features = records.indices[positions]
    scales = sum_features(records, rows, idf, np.zeros((0, 0), np.float32))[1]
    weights = records.weights[positions] * idf[features] * np.repeat(scales, lengths)
    return Csr(bounds_of(lengths), features, weights)


def sum_features(records: Ragged, rows: Array, idf: Array, table: Array) -> tuple[Array, Array]:
    """The product of `tf_idf` and a table by feature row, and the factor that gave each row length one."""
    sums, scales = np.zeros((len(rows), table.shape[1]), np.float32), np.empty(len(rows), np.float32)
    _sum_features(arrays_of(records), np.ascontiguousarray(rows, np.int64), idf, table, sums, scales)
    return sums, scales


class DenseRows(NamedTuple):
    """The `vector`s of some items. Only an item that has one takes room."""

    places: Array  # among the items
    values: Array

    @classmethod
    def of(cls, vectors: ItemVectors, rows: Array) -> "DenseRows":
        places = np.flatnonzero(vectors.has(rows))
        return cls(places, vectors.values[vectors.slots[rows[places]]])

    def centred(self, centre: Array) -> "DenseRows":
        """Each less the mean one, at length one. Those of another length than in training are left out."""
        if self.values.shape[1] != len(centre):
            return DenseRows(self.places[:0], np.zeros((0, len(centre)), np.float32))
        moved = self.values - centre
        return DenseRows(self.places, moved * inverse_lengths(moved)[:, None])


NO_DENSE = DenseRows(NO_ROWS, np.zeros((0, 0), np.float32))


@dataclass
class Weights:
    """Learned rows, by the corpus's numbering. Each is an embedding and then a bias."""

    items: Array  # for each item's id; float16 when serving
    users: Array  # for each user's id, under the paper's losses only
    features: Array  # when serving, these rows go on with the feature's popularity priors
    projection: Array  # for each entry of a `vector`
    idf: Array
    centre: Array

    def add_projected(self, sums: Array, dense: DenseRows) -> None:
        if len(dense.places):
            places, values = dense.centred(self.centre)
            sums[places, : self.projection.shape[1]] += values @ self.projection

    def sum_items(self, records: Ragged, rows: Array, dense: DenseRows) -> tuple[Array, Array]:
        """The sums of these items, and the factors from `sum_features`."""
        sums, scales = sum_features(records, rows, self.idf, self.features)
        sums[:, : self.items.shape[1]] += self.items[rows]
        self.add_projected(sums, dense)
        return sums, scales


class Rows(NamedTuple):
    keys: Array
    values: Array


@dataclass
class Patch:
    """Rows of `Weights` that online learning has changed, by key. Unknown keys are ignored."""

    items: Rows
    features: Rows
    users: Rows
    stale_items: Array  # the keys of further items to sum again, because their features or counts moved
    encoder: str = "embedding"  # which of `ItemTable.encoders` the rows belong to
