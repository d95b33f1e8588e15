"""Training the order encoder: predict each step's items from those before, by sampled softmax.

A batch is a few windows. A window is a row of four positions among the events: where its user's events
start, where the decayed sums start, its first target, and its end. Callers check bounds.
"""

from typing import NamedTuple

import numpy as np

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, kernel
from foldin.model.encoders.order import DECAYS, HIDDEN, OrderNetwork, advance
from foldin.model.encoders.sums import (
    ONE,
    TINY,
    ZERO,
    add_row,
    dot,
    normalize,
    normalize_gradient,
    scale,
    single,
)
from foldin.trainer.kernels.item_updates import (
    ItemBatch,
    ItemData,
    add_column,
    clear,
    encode_items,
    update_items,
)
from foldin.trainer.kernels.softmax import fast_exp

# These were tuned on MovieLens 1M and checked on Amazon Beauty and Diginetica.
INVERSE_TEMPERATURE = single(13)
ID_DROPOUT, HIDDEN_DROPOUT = single(0.1), 0.1
NETWORK_RATE = 0.002
MOMENTUM, SQUARES_DECAY = single(0.9), single(0.99)  # Adam's
MASKED = single(-60)


class OrderData(NamedTuple):
    catalogue: ItemData
    items: Array
    begins: Array  # whether the event is the first of its step


@bare_helper
def _copy(target: Array, source: Array) -> None:
    for k in range(source.shape[0]):
        for d in range(source.shape[1]):
            target[k, d] = source[k, d]


@kernel
def _encode(
    table: Array,
    data: OrderData,
    batch: ItemBatch,
    windows: Array,
    negatives: Array,
    dropout: float,
    seed: int,
) -> tuple[int, Array, Array]:
    """Give the negatives the first columns. Returns the columns' number, and each target's normalized sums
    with the inverse lengths that they had.
    """
    np.random.seed(seed)
    count, targets, dim = 0, 0, batch.vectors.shape[1] - 1
    for item in negatives:
        count = add_column(batch, item, count)
    for _, start, first, stop in windows:
        targets += stop - first
        for at in range(start, stop):
            count = add_column(batch, data.items[at], count)
    encode_items(table, data.catalogue, batch, count, dropout)
    sums, inverses = (
        np.empty((targets, DECAYS.size, dim), np.float32),
        np.empty((targets, DECAYS.size), np.float32),
    )
    state, before = np.empty((DECAYS.size, dim), np.float32), np.empty((DECAYS.size, dim), np.float32)
    target, columns, vectors, items, begins = 0, batch.columns, batch.vectors, data.items, data.begins
    for _, start, first, stop in windows:
        state[:] = 0
        for at in range(start, stop):
            if begins[at] or at == start:
                _copy(before, state)
            if at >= first:
                _copy(sums[target], before)
                for k in range(DECAYS.size):
                    inverses[target, k] = normalize(sums[target, k], ONE, dim)
                target += 1
            advance(state, begins[at], ONE, vectors, columns[items[at]])
    return count, sums, inverses


@kernel
def _normalize_rows(rows: Array) -> Array:
    inverses = np.empty(len(rows), np.float32)
    for k in range(len(rows)):
        inverses[k] = normalize(rows[k], INVERSE_TEMPERATURE, rows.shape[1])
    return inverses


@kernel
def _differentiate(
    items: Array, batch: ItemBatch, windows: Array, corrections: Array, queries: Array, logits: Array
) -> tuple[float, Array]:
    """Replace the negatives' logits by the loss's gradient, and add the targets' own part to the batch's.

    Returns the loss, and the targets' part of the queries' gradients. A user's own items are no negatives.
    """
    columns, vectors, gradients = batch.columns, batch.vectors, batch.gradients
    offsets, query_gradients = np.empty_like(corrections), np.zeros_like(queries)
    loss, target, dim = 0.0, 0, queries.shape[1]
    for user_start, _, first, stop in windows:
        for k in range(offsets.size):
            offsets[k] = corrections[k]
        for at in range(user_start, stop):
            column = columns[items[at]]
            if 0 <= column < offsets.size:
                offsets[column] = MASKED
            if at >= first:
                row, query = logits[target], queries[target]
                partition = own = fast_exp(dot(query, vectors[column], dim))
                for k in range(row.size):
                    row[k] = fast_exp(row[k] + offsets[k])
                    partition += row[k]
                for k in range(row.size):
                    row[k] = max(row[k] / partition, TINY)  # denormals would slow the products tenfold
                add_row(query_gradients[target], own / partition - ONE, vectors, column, dim)
                add_row(gradients[column], own / partition - ONE, queries, target, dim)
                loss -= np.log(own / partition)
                target += 1
    return loss, query_gradients


@kernel
def _normalize_gradients(gradients: Array, queries: Array, inverses: Array) -> None:
    for k in range(len(queries)):
        normalize_gradient(gradients[k], queries[k], INVERSE_TEMPERATURE, inverses[k], queries.shape[1])


@kernel
def _pass_back(
    table: Array,
    data: OrderData,
    batch: ItemBatch,
    windows: Array,
    sums: tuple[Array, Array, Array],
    count: int,
    rate: float,
) -> None:
    """Run the decayed sums backwards, from their gradients to the items', and update the items."""
    normalized, inverses, gradients = sums
    target, dim = len(normalized), normalized.shape[2]
    state, before = np.empty((DECAYS.size, dim), np.float32), np.empty((DECAYS.size, dim), np.float32)
    columns, item_gradients, items, begins = batch.columns, batch.gradients, data.items, data.begins
    for _, start, first, stop in windows[::-1]:
        state[:] = 0
        before[:] = 0
        for at in range(stop - 1, start - 1, -1):
            target -= at >= first
            for k in range(DECAYS.size):
                add_row(item_gradients[columns[items[at]]], ONE, state, k, dim)
                if at >= first:
                    normalize_gradient(
                        gradients[target, k], normalized[target, k], ONE, inverses[target, k], dim
                    )
                    add_row(before[k], ONE, gradients[target], k, dim)
                if begins[at]:
                    scale(state[k], DECAYS[k], dim)
                    add_row(state[k], ONE, before, k, dim)
                    clear(before[k])
    update_items(table, data.catalogue, batch, count, 0, ZERO, single(rate))


@kernel
def _adam_step(weights: Array, gradient: Array, mean: Array, squares: Array, rate: float) -> None:
    for k in range(weights.size):
        mean[k] = MOMENTUM * mean[k] + (ONE - MOMENTUM) * gradient[k] + TINY
        squares[k] = SQUARES_DECAY * squares[k] + (ONE - SQUARES_DECAY) * gradient[k] * gradient[k] + TINY
        weights[k] -= single(rate) * mean[k] / (np.sqrt(squares[k]) + single(1e-6))


class Adam:
    def __init__(self, network: OrderNetwork) -> None:
        self._layers = [(layer.ravel(), *np.zeros((2, layer.size), np.float32)) for layer in network]
        self._steps = 0

    def step(self, gradients: tuple[Array, ...], rate: float) -> None:
        self._steps += 1
        rate *= NETWORK_RATE * float((1 - SQUARES_DECAY**self._steps) ** 0.5 / (1 - MOMENTUM**self._steps))
        for (weights, mean, squares), gradient in zip(self._layers, gradients, strict=True):
            _adam_step(weights, gradient.ravel(), mean, squares, rate)


class OrderStepper:
    """One thread's steps. With no optimiser for it, the network stays as it is."""

    def __init__(
        self,
        table: Array,
        data: OrderData,
        batch: ItemBatch,
        network: OrderNetwork,
        adam: Adam | None,
        seed: int,
    ) -> None:
        self.table, self.data, self.batch, self.network, self.adam = table, data, batch, network, adam
        self.random = np.random.default_rng(seed)
        self._masks = np.zeros((0, HIDDEN), np.float32)

    def _dropout(self, rows: int) -> Array:
        """Drawing a mask would take longer than the layer does, so it is a random slice of a stored one."""
        if 2 * rows > len(self._masks):
            kept = self.random.random((3 * rows, HIDDEN), np.float32) > HIDDEN_DROPOUT
            self._masks = kept / single(1 - HIDDEN_DROPOUT)
        first = self.random.integers(len(self._masks) - rows)
        return self._masks[first : first + rows]

    def step(self, windows: Array, negatives: Array, corrections: Array, rate: float) -> float:
        """Returns the summed loss. `negatives` are distinct. At a rate of 0, nothing changes."""
        table, data, batch, network = self.table, self.data, self.batch, self.network
        seed, dropout = int(self.random.integers(2**32)), ID_DROPOUT if rate else ZERO
        count, sums, inverses = _encode(table, data, batch, windows, negatives, dropout, seed)
        inputs, others = sums.reshape(len(sums), -1), batch.vectors[: len(negatives), :-1]
        mixed, gates, hidden, queries = network.forward(
            inputs, self._dropout(len(sums)) if rate and self.adam else ONE
        )
        query_inverses = _normalize_rows(queries)
        logits, batch.gradients[:count] = queries @ others.T, 0
        loss, gradients = _differentiate(data.items, batch, windows, corrections, queries, logits)
        if not rate:
            batch.columns[batch.items[:count]] = -1
            return loss
        gradients += logits @ others
        batch.gradients[: len(negatives), :-1] += logits.T @ queries
        _normalize_gradients(gradients, queries, query_inverses)
        of_hidden, of_mixed, of_sums = network.backward(gates, gradients)
        _pass_back(table, data, batch, windows, (sums, inverses, of_sums.reshape(sums.shape)), count, rate)
        if self.adam:
            self.adam.step((inputs.T @ of_mixed, mixed.T @ of_hidden, hidden.T @ gradients), rate)
        return loss
