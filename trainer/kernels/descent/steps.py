"""One thread's part of an epoch: for each block, score its items, apply the loss, and update."""

from typing import Any, NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32, uint64

from foldin.arrays import Array
from foldin.arrays.jit import bare_kernel, helper
from foldin.arrays.simd import prefetch
from foldin.trainer.kernels.descent.adagrad import Step, anticipate, represent, update
from foldin.trainer.kernels.descent.blocks import Blocks, draw, mix, screen, shuffle
from foldin.trainer.kernels.descent.lanes import Shape, above, blend, dot, floats_at, load, store, zeros
from foldin.trainer.kernels.descent.losses import BPR, LOGISTIC, ONE, ZERO, Terms, bpr, logistic, warp
from foldin.trainer.kernels.descent.sharing import Rows, merge


class Rule(NamedTuple):
    loss: int
    dim: int
    draws_each: int
    draws_spare: int
    learning_rate: float32
    l2: float32
    rank_weights: Array


class Work(NamedTuple):
    """What one thread has to itself."""

    users: Rows
    items: Rows
    order: Array  # its blocks
    merges: Array  # to spread over the epoch
    rows: Array  # two lines: the items of this block and of the next
    sums: Array  # the vectors of this block's items
    terms: Terms


@helper
def _sum_of(work: Work, term: Any) -> Any:
    return floats_at(uint64(work.sums.ctypes.data) + uint64(term) * uint64(work.sums.strides[0]))


@helper
def _slopes(rule: Rule, weights: Array, total: Any, terms: Terms) -> Any:
    """Apply the loss. Return the slope of the user's bias, which cancels where items are compared."""
    bias_slope = ZERO
    if rule.loss == LOGISTIC:
        logistic(weights, rule.draws_each, terms)
        for at in range(total):
            bias_slope += terms.slopes[at]
    elif rule.loss == BPR:
        bpr(weights, terms)
    else:
        warp(weights, total, rule.rank_weights, terms)
    return bias_slope


@helper
def _moving(terms: Terms, total: Any) -> Any:
    """List the terms that have a slope in `terms.places`, and return how many. Under WARP, few do."""
    count, one = uint64(0), uint64(1)
    for first in range(uint64(0), total, uint64(16)):
        flags = above(terms.slopes, first, ZERO) | ~above(terms.slopes, first, float32(-1e-30))
        flags &= (one << min(total - first, uint64(16))) - one
        while flags:
            terms.places[count] = first + trailing_zeros(flags)
            count, flags = count + one, flags & (flags - one)
    return count


@helper
def _learn(
    work: Work,
    rule: Rule,
    user: Any,
    taste: Any,
    rows: Array,
    weights: Array,
    total: Any,
    seed: Any,
    shape: Shape,
) -> None:
    """Update a scored block's items and user."""
    terms, dim = work.terms, float32(rule.dim)
    bias_slope = _slopes(rule, weights, total, terms)
    moving = _moving(terms, total)
    if not moving:
        return
    step = Step(taste, dot(taste, taste) / dim, ONE, rule.learning_rate, rule.l2, rule.dim, seed)
    for at in range(moving):
        update(work.items, rows[terms.places[at]], terms.slopes[terms.places[at]], step, shape)
    gradient = zeros(shape)
    for at in range(moving):
        term = terms.places[at]
        gradient = blend(ONE, gradient, terms.slopes[term], load(shape, _sum_of(work, term)))
    # A block's pairs pull the user much the same way, so they accumulate as that many equal steps would.
    # Counted as one large step, they slow WARP to half its progress in an epoch.
    count = float32(weights.size)
    steps = ONE if rule.loss == LOGISTIC else count
    mean_square, l2 = dot(gradient, gradient) / (dim * steps), rule.l2 * count
    step = Step(gradient, mean_square, bias_slope, rule.learning_rate, l2, rule.dim, ~seed)
    update(work.users, user, ONE, step, shape)


@bare_kernel
def descend(work: Work, blocks: Blocks, rule: Rule, seed: Any, shape: Shape) -> None:
    """Shuffle the thread's blocks and take a step on each. Updates the tables in place."""
    order, last, pace = work.order, work.order.size - 1, len(work.merges) / work.order.size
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
        rows, next_rows = work.rows[uint64(position & 1)], work.rows[uint64(~position & 1)]
        count, total = coming
        coming = draw(blocks, following, rule.draws_each, rule.draws_spare, mix(seed), next_rows)
        anticipate(work.users, uint32(blocks.users[following]), shape)
        if position < 0:
            continue

        block = order[uint64(position)]
        user, start = uint32(blocks.users[block]), uint64(blocks.bounds[block])
        screen(blocks.known, user, rows, count, total, work.terms.usable)
        taste, user_bias = represent(work.users, user, shape)
        for at in range(total):
            anticipate(work.items, next_rows[at], shape)
            vector, bias = represent(work.items, rows[at], shape)
            store(_sum_of(work, at), vector)
            work.terms.scores[at] = dot(taste, vector) + user_bias + bias
        _learn(work, rule, user, taste, rows, blocks.weights[start : start + count], total, seed, shape)

        due = int(position * pace)
        if due >= merged + 8:
            merge(work.merges, merged, due, shape)
            merged = due


@bare_kernel
def merge_all(merges: Array, shape: Shape) -> None:
    merge(merges, 0, len(merges), shape)
