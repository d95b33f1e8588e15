"""The item encoder in training: sum a batch's items, and pass their gradients back by Adagrad.

A table's row is an embedding, then a bias and their two Adagrad accumulators. Callers check bounds.
"""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.csr import Csr
from foldin.arrays.jit import bare_helper, helper
from foldin.model.encoders.sums import (
    ONE,
    add_row,
    add_rows,
    dot,
    normalize,
    normalize_gradient,
    prefetch_row,
    single,
)

EMBEDDING_SQUARES, BIAS_SQUARES, EXTRAS = 1, 2, 4  # columns after the embedding; the first is the bias
BIAS_RATE = single(0.3)


class ItemData(NamedTuple):
    """Items, by the slots of the table's rows that they are summed from."""

    slots: Array  # of each item's id, or -1
    features: Csr
    dense_rows: Array  # each item's row in `dense`, or -1 if it has no `vector`
    dense: Array
    dense_slots: Array
    rates: Array  # by slot


class ItemBatch(NamedTuple):
    """One thread's scratch. Each distinct item of a batch has a column."""

    columns: Array  # by item; -1 between steps
    items: Array  # by column, like the next four
    with_id: Array
    vectors: Array  # this and the next end in a bias
    gradients: Array
    inverse_lengths: Array
    dense: Array  # this and the next have a row for each column that has a `vector`
    projected: Array
    projection: Array
    places: Array  # by slot: where the gradient of a row that items share is; -1 between steps
    shared_slots: Array
    shared_gradients: Array


def new_batch(table: Array, data: ItemData, columns: int, other_shared: int = 0) -> ItemBatch:
    width, entries = table.shape[1] - EXTRAS + 1, len(data.dense_slots)
    columns = min(columns, len(data.slots))
    shared = min(len(table), columns * data.features.lengths.max(initial=0) + other_shared)
    return ItemBatch(
        columns=np.full(len(data.slots), -1, np.int32),
        items=np.empty(columns, np.int32),
        with_id=np.empty(columns, np.bool_),
        vectors=np.empty((columns, width), np.float32),
        gradients=np.empty((columns, width), np.float32),
        inverse_lengths=np.empty(columns, np.float32),
        dense=np.empty((min(columns, len(data.dense)), entries), np.float32),
        projected=np.empty((min(columns, len(data.dense)), width), np.float32),
        projection=np.empty((entries, width), np.float32),
        places=np.full(len(table), -1, np.int32),
        shared_slots=np.empty(shared, np.int32),
        shared_gradients=np.empty((shared, width), np.float32),
    )


@bare_helper
def clear(vector: Array) -> None:
    for d in range(vector.size):
        vector[d] = 0


@bare_helper
def add_column(batch: ItemBatch, item: int, count: int) -> int:
    """Give an item a column, unless it has one. Returns the number of columns."""
    if batch.columns[item] >= 0:
        return count
    batch.columns[item], batch.items[count] = count, item
    return count + 1


@bare_helper
def _copy_dense(table: Array, data: ItemData, batch: ItemBatch, count: int) -> int:
    """Gather the columns' `vector`s, and the projection if there are any. Returns how many there are."""
    found = 0
    for item in batch.items[:count]:
        if data.dense_rows[item] >= 0:
            for k in range(data.dense_slots.size):
                batch.dense[found, k] = data.dense[data.dense_rows[item], k]
            found += 1
    for k in range(data.dense_slots.size if found else 0):
        for d in range(batch.projection.shape[1]):
            batch.projection[k, d] = table[data.dense_slots[k], d]
    return found


@bare_helper
def _add_features(table: Array, data: ItemData, batch: ItemBatch, count: int, dropout: float) -> None:
    dim, (bounds, slots, weights) = table.shape[1] - EXTRAS, data.features
    projected = 0
    for column in range(count):
        prefetch_row(table, data.slots[batch.items[min(column + 4, count - 1)]], dim + 1)
        item, vector = batch.items[column], batch.vectors[column]
        clear(vector)
        if data.dense.size and data.dense_rows[item] >= 0:
            add_row(vector, ONE, batch.projected, projected, dim + 1)
            projected += 1
        add_rows(vector, table, slots, weights, bounds[item], bounds[item + 1], dim + 1)
        described = dot(vector, vector, dim) > 0
        batch.with_id[column] = data.slots[item] >= 0 and not (described and np.random.random() < dropout)
        if batch.with_id[column]:
            add_row(vector, ONE, table, data.slots[item], dim + 1)
        batch.inverse_lengths[column] = normalize(vector, ONE, dim)


@helper
def encode_items(table: Array, data: ItemData, batch: ItemBatch, count: int, dropout: float) -> None:
    """Write the columns' vectors. `dropout` is the chance that an item has to do without its id."""
    found = _copy_dense(table, data, batch, count) if data.dense.size else 0
    if found:
        np.dot(batch.dense[:found], batch.projection, batch.projected[:found])
    _add_features(table, data, batch, count, dropout)


@bare_helper
def add_shared_gradient(
    batch: ItemBatch, count: int, slot: int, weight: float, source: Array, row: int, width: int
) -> int:
    """Add to the gradient of a feature's row. Returns how many rows have one."""
    if batch.places[slot] < 0:
        batch.places[slot], batch.shared_slots[count] = count, slot
        clear(batch.shared_gradients[count])
        count += 1
    add_row(batch.shared_gradients[batch.places[slot]], weight, source, row, width)
    return count


@bare_helper
def _adagrad_step(table: Array, slot: int, rate: float, l2: float, gradients: Array, row: int) -> None:
    """There is one accumulator for a whole embedding."""
    if rate == 0:
        return
    dim, gradient = table.shape[1] - EXTRAS, gradients[row]
    if l2:
        add_row(gradient, l2, table, slot, dim)
    # Each is read once, because between two reads another thread could put a smaller sum back.
    squares = table[slot, dim + EMBEDDING_SQUARES] + dot(gradient, gradient, dim)
    bias_squares = table[slot, dim + BIAS_SQUARES] + gradient[dim] * gradient[dim]
    table[slot, dim + EMBEDDING_SQUARES], table[slot, dim + BIAS_SQUARES] = squares, bias_squares
    add_row(table[slot], -rate / np.sqrt(squares + single(1e-6)), gradients, row, dim)
    table[slot, dim] -= (
        min(single(3) * rate, BIAS_RATE) * gradient[dim] / np.sqrt(bias_squares + single(0.01))
    )


@bare_helper
def _update_rows(
    table: Array, data: ItemData, batch: ItemBatch, count: int, shared: int, l2: float, rate: float
) -> None:
    dim, (bounds, slots, weights), rates = table.shape[1] - EXTRAS, data.features, data.rates
    for column in range(count):
        item = batch.items[column]
        batch.columns[item] = -1
        normalize_gradient(
            batch.gradients[column], batch.vectors[column], ONE, batch.inverse_lengths[column], dim
        )
        for at in range(bounds[item], bounds[item + 1]):
            if rates[slots[at]] > 0:
                shared = add_shared_gradient(
                    batch, shared, slots[at], weights[at], batch.gradients, column, dim + 1
                )
        if batch.with_id[column]:
            _adagrad_step(
                table, data.slots[item], rate * rates[data.slots[item]], l2, batch.gradients, column
            )
    for place in range(shared):
        slot = batch.shared_slots[place]
        batch.places[slot] = -1
        _adagrad_step(table, slot, rate * rates[slot], l2, batch.shared_gradients, place)


@helper
def update_items(
    table: Array, data: ItemData, batch: ItemBatch, count: int, shared: int, l2: float, rate: float
) -> None:
    """Step by the columns' gradients and the first `shared` shared ones, and empty the batch."""
    _update_rows(table, data, batch, count, shared, l2, rate)
    found = 0
    for column in range(count if data.dense.size else 0):
        if data.dense_rows[batch.items[column]] >= 0:
            clear(batch.projected[found])
            add_row(batch.projected[found], ONE, batch.gradients, column, batch.gradients.shape[1])
            found += 1
    if found:
        np.dot(batch.dense[:found].T, batch.projected[:found], batch.projection)
        for k, slot in enumerate(data.dense_slots):
            _adagrad_step(table, slot, rate * data.rates[slot], l2, batch.projection, k)
