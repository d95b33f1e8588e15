"""One thread's part of an epoch: for each block, score its items, apply the loss, and update."""

from typing import Any, NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32, uint64

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, helper
from foldin.arrays.simd import prefetch
from foldin.trainer.kernels.descent import losses
from foldin.trainer.kernels.descent.adagrad import Step, prefetch_features, sum_features, update
from foldin.trainer.kernels.descent.blocks import Blocks, draw, mark_usable, mix, shuffle
from foldin.trainer.kernels.descent.lanes import (
    Shape,
    above,
    dot,
    floats_at,
    load,
    store,
    weighted_sum,
    zeros,
)
from foldin.trainer.kernels.descent.losses import LOGISTIC, ONE, ZERO, BlockScratch
from foldin.trainer.kernels.descent.sharing import Rows, merge


class StepConfig(NamedTuple):
    loss: int
    dim: int
    draws_each: int
    draws_spare: int
    learning_rate: float32
    l2: float32
    rank_weights: Array
    order_weights: Array


class ThreadState(NamedTuple):
    """What one thread has to itself."""

    users: Rows
    items: Rows
    order: Array  # its blocks
    merges: Array  # to spread over the epoch
    rows: Array  # two lines: the items of this block and of the next
    sums: Array  # the vectors of this block's items
    scratch: BlockScratch


@helper
def _sum_of(state: ThreadState, term: Any) -> Any:
    return floats_at(uint64(state.sums.ctypes.data) + uint64(term) * uint64(state.sums.strides[0]))


@helper
def _slopes(config: StepConfig, weights: Array, total: Any, scratch: BlockScratch) -> Any:
    """Apply the loss. Return the slope of the user's bias, which cancels where items are compared."""
    bias_slope = ZERO
    if config.loss == LOGISTIC:
        losses.logistic(weights, config.draws_each, scratch)
        for at in range(total):
            bias_slope += scratch.slopes[at]
    elif config.loss == losses.BPR:
        losses.bpr(weights, scratch)
    elif config.loss == losses.CLIMF:
        losses.climf(weights, scratch)
    else:
        if config.loss == losses.WARP_KOS:
            losses.weigh_by_order(weights, config.order_weights, scratch)
            weights = scratch.weights[: weights.size]
        losses.warp(weights, total, config.rank_weights, scratch)
    return bias_slope


@helper
def _nonzero_slopes(scratch: BlockScratch, total: Any) -> Any:
    """List the items that have a slope in `scratch.places`, and return how many. Under WARP, few do."""
    count, one = uint64(0), uint64(1)
    for first in range(uint64(0), total, uint64(16)):
        flags = above(scratch.slopes, first, ZERO) | ~above(scratch.slopes, first, float32(-1e-30))
        flags &= (one << min(total - first, uint64(16))) - one
        while flags:
            scratch.places[count] = first + trailing_zeros(flags)
            count, flags = count + one, flags & (flags - one)
    return count


@helper
def _learn(
    state: ThreadState,
    config: StepConfig,
    user: Any,
    user_vector: Any,
    rows: Array,
    weights: Array,
    total: Any,
    seed: Any,
    shape: Shape,
) -> None:
    """Update a scored block's items and user."""
    scratch, dim = state.scratch, float32(config.dim)
    bias_slope = _slopes(config, weights, total, scratch)
    moving = _nonzero_slopes(scratch, total)
    if not moving:
        return
    step = Step(
        user_vector,
        dot(user_vector, user_vector) / dim,
        ONE,
        config.learning_rate,
        config.l2,
        config.dim,
        seed,
    )
    for at in range(moving):
        update(state.items, rows[scratch.places[at]], scratch.slopes[scratch.places[at]], step, shape)
    gradient = zeros(shape)
    for at in range(moving):
        term = scratch.places[at]
        gradient = weighted_sum(ONE, gradient, scratch.slopes[term], load(shape, _sum_of(state, term)))
    # A block's pairs pull the user much the same way, so Adagrad counts them as that many equal steps.
    # Counting them as one large step would halve WARP's progress in an epoch.
    count = float32(weights.size)
    steps = ONE if config.loss == LOGISTIC else count
    mean_square, l2 = dot(gradient, gradient) / (dim * steps), config.l2 * count
    step = Step(gradient, mean_square, bias_slope, config.learning_rate, l2, config.dim, ~seed)
    update(state.users, user, ONE, step, shape)


@bare_kernel
def run_epoch(state: ThreadState, blocks: Blocks, config: StepConfig, seed: Any, shape: Shape) -> None:
    """Shuffle the thread's blocks and take a step on each. Updates the tables in place."""
    order, last, pace = state.order, state.order.size - 1, len(state.merges) / state.order.size
    shuffle(order, mix(seed + order[0]))
    coming, merged = (uint64(0), uint64(0)), 0
    for position in range(-1, order.size):
        # Each stage asks for the memory that the next one will need a block or two later.
        far, near = order[uint64(min(position + 5, last))], order[uint64(min(position + 3, last))]
        prefetch(blocks.bounds, far)
        prefetch(blocks.users, far)
        prefetch(blocks.items, blocks.bounds[near])
        prefetch(blocks.weights, blocks.bounds[near])
        following = uint64(order[uint64(min(position + 1, last))])
        rows, next_rows = state.rows[uint64(position & 1)], state.rows[uint64(~position & 1)]
        count, total = coming
        coming = draw(blocks, following, config.draws_each, config.draws_spare, mix(seed), next_rows)
        prefetch_features(state.users, uint32(blocks.users[following]), shape)
        if position < 0:
            continue

        block = order[uint64(position)]
        user, start = uint32(blocks.users[block]), uint64(blocks.bounds[block])
        mark_usable(blocks.known, user, rows, count, total, state.scratch.usable)
        user_vector, user_bias = sum_features(state.users, user, shape)
        for at in range(total):
            prefetch_features(state.items, next_rows[at], shape)
            vector, bias = sum_features(state.items, rows[at], shape)
            store(_sum_of(state, at), vector)
            state.scratch.scores[at] = dot(user_vector, vector) + user_bias + bias
        _learn(
            state, config, user, user_vector, rows, blocks.weights[start : start + count], total, seed, shape
        )

        due = int(position * pace)
        if due >= merged + 8:
            merge(state.merges, merged, due, shape)
            merged = due


@bare_kernel
def merge_all(merges: Array, shape: Shape) -> None:
    merge(merges, 0, len(merges), shape)
