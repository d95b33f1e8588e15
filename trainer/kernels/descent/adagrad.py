"""Summing a user's or an item's features, and the one update that every loss uses."""

import math
from typing import Any, NamedTuple

from numpy import float32, uint32, uint64

from foldin.arrays.jit import helper
from foldin.arrays.simd import prefetch
from foldin.trainer.kernels.descent.blocks import below, mix
from foldin.trainer.kernels.descent.lanes import (
    LANES,
    Shape,
    floats_at,
    load,
    prefetch_for_write,
    store,
    weighted_sum,
    zeros,
)
from foldin.trainer.kernels.descent.losses import HALF, ONE, ZERO
from foldin.trainer.kernels.descent.sharing import Rows, address_of
from foldin.trainer.kernels.descent.tables import ACCUMULATOR, BIAS, BIAS_ACCUMULATOR

LARGEST_ACCUMULATOR = float32(1e38)  # an accumulator stops short of infinity, whose estimated root is NaN


class Step(NamedTuple):
    """What is the same for every feature of a block's user, or of its items."""

    direction: Any  # the embedding's gradient, up to a factor
    mean_square: float32  # of `direction`
    bias_direction: float32
    learning_rate: float32
    l2: float32
    dim: int
    seed: uint64


@helper
def prefetch_features(side: Rows, row: Any, shape: Shape) -> None:
    """Ask for a row's memory early. Of several features the rare one, the id, usually comes first or last."""
    if not side.bounds.size:
        prefetch_for_write(shape, floats_at(address_of(side, row)))
        return
    start, stop = uint64(side.bounds[row]), uint64(side.bounds[uint64(row) + uint64(1)])
    if start < stop:
        prefetch(side.weights, start)
        prefetch_for_write(shape, floats_at(address_of(side, uint32(side.indices[start]))))
        prefetch_for_write(shape, floats_at(address_of(side, uint32(side.indices[stop - uint64(1)]))))


@helper
def sum_features(side: Rows, row: Any, shape: Shape) -> tuple[Any, Any]:
    """The weighted sums of a row's feature embeddings and biases."""
    end = len(shape) * LANES
    if not side.bounds.size:
        values = floats_at(address_of(side, row))
        return load(shape, values), values[end + BIAS]
    vector, bias = zeros(shape), ZERO
    for at in range(uint64(side.bounds[row]), uint64(side.bounds[uint64(row) + uint64(1)])):
        values = floats_at(address_of(side, uint32(side.indices[at])))
        vector = weighted_sum(ONE, vector, side.weights[at], load(shape, values))
        bias += side.weights[at] * values[end + BIAS]
    return vector, bias


@helper
def update(side: Rows, row: Any, slope: Any, step: Step, shape: Shape) -> None:
    """Move each feature of a row, whose gradient is `slope` times the step's directions."""
    if not side.bounds.size:
        _adagrad_step(side, row, slope, step, shape)
        return
    for at in range(uint64(side.bounds[row]), uint64(side.bounds[uint64(row) + uint64(1)])):
        _adagrad_step(side, uint32(side.indices[at]), slope * side.weights[at], step, shape)


@helper
def _adagrad_step(side: Rows, feature: Any, gradient: Any, step: Step, shape: Shape) -> None:
    """Adagrad (Duchi et al. 2011), with one accumulator for a whole embedding: of its gradient's mean square.

    Accumulators grow before the move is made, which bounds it whatever the weights are.
    """
    values, end = floats_at(address_of(side, feature)), len(shape) * LANES
    if not values[end + ACCUMULATOR] > 0:
        _initialise(values, step.dim, mix(step.seed + feature), shape)
    bias_gradient = gradient * step.bias_direction
    accumulated = min(values[end + ACCUMULATOR] + gradient * gradient * step.mean_square, LARGEST_ACCUMULATOR)
    bias_accumulated = values[end + BIAS_ACCUMULATOR] + bias_gradient * bias_gradient
    values[end + ACCUMULATOR], values[end + BIAS_ACCUMULATOR] = accumulated, bias_accumulated
    rate = step.learning_rate / float32(math.sqrt(accumulated))
    bias_rate = step.learning_rate / float32(math.sqrt(bias_accumulated))
    if step.l2 > 0:
        store(values, weighted_sum(max(ONE - rate * step.l2, ZERO), load(shape, values), ZERO, zeros(shape)))
        values[end + BIAS] *= max(ONE - bias_rate * step.l2, ZERO)
    store(values, weighted_sum(ONE, load(shape, values), rate * gradient, step.direction))
    values[end + BIAS] += bias_rate * bias_gradient


@helper
def _initialise(values: Any, dim: int, bits: Any, shape: Shape) -> None:
    """Give a fresh row its random start."""
    for at in range(dim):
        bits = mix(bits + uint64(1))
        values[at] = (float32(below(bits, 1 << 24)) / float32(1 << 24) - HALF) / float32(dim)
    values[len(shape) * LANES + ACCUMULATOR] = values[len(shape) * LANES + BIAS_ACCUMULATOR] = ONE
