"""Adagrad steps on the paper's model (Kula 2015, §2.2) for the logistic, BPR and WARP losses.

A step takes a block: a few interactions of one user, and the negatives drawn for them. A loss only turns
the block's scores into slopes; scoring and updating are the same for all. Callers check bounds.
"""

import math
from typing import Any, NamedTuple

from numpy import float32, uint32, uint64

from foldin.arrays import Array
from foldin.jit import compiled, helper
from foldin.simd import prefetch
from foldin.trainer.lanes import LANES, blend, claim, dot, load, row_of, store, zeros

BLOCK = 8
LOGISTIC, BPR, WARP = range(3)
WARP_TRIES = 10
# What follows the embedding in a feature's row. Accumulators start at 1, so 0 marks a row never trained.
BIAS, ACCUMULATOR, BIAS_ACCUMULATOR, UNMERGED, EXTRAS = range(5)
ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)

Shape = tuple[int, ...]
# Without Numba's runtime, taking a row of an array counts no references.
bare_kernel = compiled(_nrt=False)


class Rows(NamedTuple):
    """Users or items as one thread sees them. An array that is not needed is empty."""

    table: Array
    starts: Array  # empty: each row is its own only feature
    stops: Array
    indices: Array
    weights: Array
    touched: Array
    slots: Array  # for each feature, its place in `hot` or -1
    hot: Array  # features that this thread updates privately, so that threads do not fight over them
    copies: Array  # for each of `hot`, the private row and then its value at the last merge


class Blocks(NamedTuple):
    """Interactions, grouped by user."""

    bounds: Array
    users: Array  # one for each block
    items: Array
    weights: Array
    candidates: Array  # empty: every item below `candidate_count`
    candidate_count: int
    known: Array  # a Bloom filter of the pairs that must not be drawn


class Rule(NamedTuple):
    loss: int
    dim: int
    negatives: int
    merge_after: float32
    learning_rate: float32
    l2: float32


class Terms(NamedTuple):
    """Scratch space for one block's items: those of its interactions, then the drawn ones."""

    items: Array  # two lines: this block's and the next one's
    usable: Array
    scores: Array
    slopes: Array  # of the objective, which is to rise, by each score
    moving: Array
    vectors: Array


@helper
def _mix(bits: Any) -> Any:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return bits ^ (bits >> uint64(31))


@helper
def _below(bits: Any, limit: Any) -> Any:
    return ((bits >> uint64(32)) * uint64(limit)) >> uint64(32)


@helper
def _fingerprint(known: Array, user: Any, item: Any) -> tuple[Any, Any]:
    """The word of the Bloom filter for a pair, and its three bits there."""
    bits, one, low = _mix(uint64(user) << uint64(32) | uint64(item)), uint64(1), uint64(63)
    mask = one << (bits & low) | one << (bits >> uint64(6) & low) | one << (bits >> uint64(12) & low)
    return _below(bits, known.size), mask


@bare_kernel
def remember(known: Array, users: Array, items: Array) -> None:
    """Add pairs to the Bloom filter."""
    for at in range(users.size):
        word, mask = _fingerprint(known, users[at], items[at])
        known[word] |= mask


@helper
def _span(side: Rows, row: Any) -> tuple[Any, Any]:
    if side.starts.size:
        return uint64(side.starts[row]), uint64(side.stops[row])
    return uint64(row), uint64(row) + uint64(1)


@helper
def _feature(side: Rows, at: Any) -> tuple[Any, Any]:
    if side.starts.size:
        return uint64(uint32(side.indices[at])), side.weights[at]
    return uint64(at), ONE


@helper
def _row(side: Rows, feature: Any) -> Any:
    if side.hot.size and side.slots[feature] >= 0:
        return row_of(side.copies, 2 * side.slots[feature])
    return row_of(side.table, feature)


@helper
def _merge(side: Rows, slot: Any, shape: Shape) -> None:
    """Add a private row's progress to the shared row, and start again from the result."""
    shared = row_of(side.table, side.hot[slot])
    private, before = row_of(side.copies, slot + slot), row_of(side.copies, slot + slot + uint64(1))
    end = len(shape) * LANES
    progress = blend(ONE, load(shape, private), -ONE, load(shape, before))
    merged = blend(ONE, load(shape, shared), ONE, progress)
    store(shared, merged)
    store(private, merged)
    store(before, merged)
    for at in range(end, end + UNMERGED):
        shared[at] = private[at] = before[at] = shared[at] + (private[at] - before[at])
    private[end + UNMERGED] = ZERO


@helper
def _represent(side: Rows, row: Any, shape: Shape) -> tuple[Any, Any]:
    """The weighted sums of a row's feature embeddings and biases."""
    vector, bias = zeros(shape), ZERO
    start, stop = _span(side, row)
    for at in range(start, stop):
        feature, weight = _feature(side, at)
        values = _row(side, feature)
        vector = blend(ONE, vector, weight, load(shape, values))
        bias += weight * values[len(shape) * LANES + BIAS]
    return vector, bias


@helper
def _begin(values: Any, dim: int, bits: Any, shape: Shape) -> None:
    """Give a row its random start. Until now it was zero, and added nothing to any sum."""
    for at in range(dim):
        bits = _mix(bits + uint64(1))
        values[at] = (float32(_below(bits, 1 << 24)) / float32(1 << 24) - HALF) / float32(dim)
    values[len(shape) * LANES + ACCUMULATOR] = values[len(shape) * LANES + BIAS_ACCUMULATOR] = ONE


@helper
def _update(side: Rows, row: Any, direction: Any, sizes: Any, rule: Rule, bits: Any, shape: Shape) -> None:
    """One Adagrad step for each feature of a row, whose vector has the gradient `slope * direction`.

    An embedding has one accumulator, of its gradient's mean square. It grows before the step is taken, which
    bounds the step whatever the weights are.
    """
    slope, mean_square, bias_slope, l2 = sizes
    end = len(shape) * LANES
    start, stop = _span(side, row)
    for at in range(start, stop):
        feature, weight = _feature(side, at)
        values = _row(side, feature)
        if values[end + ACCUMULATOR] == 0:
            _begin(values, rule.dim, bits + feature * uint64(0x9E3779B97F4A7C15), shape)
        pull, bias_pull = weight * slope, weight * bias_slope
        accumulated = values[end + ACCUMULATOR] + pull * pull * mean_square
        bias_accumulated = values[end + BIAS_ACCUMULATOR] + bias_pull * bias_pull
        rate = rule.learning_rate / float32(math.sqrt(accumulated))
        bias_rate = rule.learning_rate / float32(math.sqrt(bias_accumulated))
        store(values, blend(max(ONE - rate * l2, ZERO), load(shape, values), rate * pull, direction))
        values[end + BIAS] = max(ONE - bias_rate * l2, ZERO) * values[end + BIAS] + bias_rate * bias_pull
        values[end + ACCUMULATOR] = accumulated
        values[end + BIAS_ACCUMULATOR] = bias_accumulated
        if side.touched.size:
            side.touched[feature] = 1
        if side.hot.size and side.slots[feature] >= 0:
            values[end + UNMERGED] += ONE
            if values[end + UNMERGED] >= rule.merge_after:
                _merge(side, uint64(side.slots[feature]), shape)


@helper
def _doubt(margin: Any) -> Any:
    """sigmoid(-margin) to within 0.0002. Calling `exp` would empty the vector registers."""
    small = min(max(margin, float32(-30)), float32(30)) / float32(64)
    power = ONE + small * (ONE + small * HALF)
    for _ in range(6):
        power *= power
    return ONE / (ONE + power)


@helper
def _logistic(weights: Array, count: Any, terms: Terms, negatives: Any) -> None:
    """The paper's likelihood. A drawn negative weighs as much as the positive that it was drawn for."""
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        terms.slopes[at] = weights[at] * _doubt(sign * terms.scores[at])
    for draw in range(uint64(negatives)):
        for at in range(count):
            drawn = count + draw * count + at
            terms.slopes[drawn] = -max(weights[at], ZERO) * terms.usable[drawn] * _doubt(-terms.scores[drawn])


@helper
def _bpr(weights: Array, count: Any, terms: Terms) -> None:
    """Rendle et al. 2009. A negative interaction should rank below the drawn item instead of above."""
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        doubt = _doubt(sign * (terms.scores[at] - terms.scores[count + at]))
        terms.slopes[at] = weights[at] * terms.usable[count + at] * doubt
        terms.slopes[count + at] = -terms.slopes[at]


@helper
def _warp(weights: Array, count: Any, total: Any, terms: Terms, rank_weights: Array) -> None:
    """Weston et al. 2011, mirrored for negative interactions. A block's tries overlap, sharing their scores."""
    for at in range(count, total):
        terms.slopes[at] = ZERO
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        first, found = count + at + at, uint64(WARP_TRIES)
        for back in range(WARP_TRIES):  # from the last try to the first, so that no branch is needed
            attempt = uint64(WARP_TRIES - 1 - back)
            shortfall = ONE - sign * (terms.scores[at] - terms.scores[first + attempt])
            found = attempt if shortfall * terms.usable[first + attempt] > 0 else found
        terms.slopes[at] = weights[at] * rank_weights[found]
        terms.slopes[first + found] -= terms.slopes[at]


@helper
def _draw(blocks: Blocks, block: Any, rule: Rule, seed: Any, items: Array) -> Any:
    """Write a block's items and then its drawn negatives into `items`. Return how many there are in all."""
    start = uint64(blocks.bounds[block])
    count = uint64(blocks.bounds[block + uint64(1)]) - start
    total = count + count * uint64(rule.negatives) + uint64(WARP_TRIES - 2 if rule.loss == WARP else 0)
    for at in range(count):
        items[at] = blocks.items[start + at]
    bits = _mix(seed + block)
    for at in range(count, total):
        bits = bits * uint64(6364136223846793005) + uint64(1442695040888963407)  # Knuth's generator
        pick = _below(bits, blocks.candidate_count)
        items[at] = uint32(blocks.candidates[pick]) if blocks.candidates.size else uint32(pick)
        prefetch(blocks.known, _fingerprint(blocks.known, blocks.users[block], items[at])[0])
    return total


@helper
def _anticipate(side: Rows, row: Any, shape: Shape) -> None:
    if side.starts.size:
        prefetch(side.indices, side.starts[row])
        prefetch(side.weights, side.starts[row])
    else:
        claim(shape, _row(side, uint64(row)))


@bare_kernel
def descend(
    users: Rows,
    items: Rows,
    blocks: Blocks,
    order: Array,
    rule: Rule,
    terms: Terms,
    rank_weights: Array,
    seed: Any,
    shape: Shape,
) -> None:
    """Shuffle `order`, which lists blocks, and take a step on each. Updates the tables in place."""
    for at in range(order.size):
        other = _below(_mix(~seed + uint64(at)), at + 1)
        order[at], order[other] = order[other], order[at]
    last = order.size - 1
    coming = uint64(0)
    for position in range(-1, order.size):
        # Each stage asks for the memory that the next will need one block later.
        far, near = (
            uint64(order[uint64(min(position + 3, last))]),
            uint64(order[uint64(min(position + 2, last))]),
        )
        prefetch(blocks.bounds, far)
        prefetch(blocks.users, far)
        prefetch(blocks.items, blocks.bounds[near])
        prefetch(blocks.weights, blocks.bounds[near])
        following = uint64(order[uint64(min(position + 1, last))])
        rows, next_rows = terms.items[uint64(position & 1)], terms.items[uint64(~position & 1)]
        total, coming = coming, _draw(blocks, following, rule, seed, next_rows)
        _anticipate(users, uint32(blocks.users[following]), shape)
        if position < 0:
            continue

        block = uint64(order[uint64(position)])
        user = uint32(blocks.users[block])
        weights = blocks.weights[blocks.bounds[block] : blocks.bounds[block + uint64(1)]]
        count = uint64(weights.size)
        taste, user_bias = _represent(users, user, shape)
        for at in range(total):
            _anticipate(items, next_rows[at], shape)
            vector, bias = _represent(items, rows[at], shape)
            store(row_of(terms.vectors, at), vector)
            terms.scores[at] = dot(taste, vector) + user_bias + bias
        for at in range(count, total):
            word, mask = _fingerprint(blocks.known, user, rows[at])
            terms.usable[at] = float32(blocks.known[word] & mask != mask)

        if rule.loss == LOGISTIC:
            _logistic(weights, count, terms, rule.negatives)
        elif rule.loss == BPR:
            _bpr(weights, count, terms)
        else:
            _warp(weights, count, total, terms, rank_weights)

        moving = uint64(0)
        for at in range(total):
            terms.moving[moving] = at
            moving += uint64(terms.slopes[at] != 0)
        if not moving:
            continue
        mean_square = dot(taste, taste) / float32(rule.dim)
        for at in range(moving):
            slope = terms.slopes[terms.moving[at]]
            _update(
                items, rows[terms.moving[at]], taste, (slope, mean_square, slope, rule.l2), rule, seed, shape
            )
        gradient, bias_slope = zeros(shape), ZERO
        for at in range(moving):
            slope = terms.slopes[terms.moving[at]]
            gradient = blend(ONE, gradient, slope, load(shape, row_of(terms.vectors, terms.moving[at])))
            bias_slope += slope
        if rule.loss != LOGISTIC:
            bias_slope = ZERO  # it cancels in a pair, up to rounding
        sizes = (ONE, dot(gradient, gradient) / float32(rule.dim), bias_slope, rule.l2 * float32(count))
        _update(users, user, gradient, sizes, rule, ~seed, shape)


@bare_kernel
def merge_all(side: Rows, shape: Shape) -> None:
    """Bring a thread's private rows and the shared ones together."""
    for slot in range(uint64(side.hot.size)):
        _merge(side, slot, shape)


@bare_kernel
def cut_blocks(users: Array, bounds: Array) -> int:
    """Write where each block of the sorted `users` starts, and where the last ends. Return how many bounds."""
    count, start = 0, 0
    for at in range(users.size):
        if at == 0 or users[at] != users[start] or at - start == BLOCK:
            bounds[count] = start = at
            count += 1
    bounds[count] = users.size
    return count + 1


@bare_kernel
def count_uses(side: Rows, visits: Array, uses: Array) -> None:
    """Add each row's `visits` to the `uses` of its features."""
    for row in range(visits.size):
        for at in range(side.starts[row], side.stops[row]):
            uses[side.indices[at]] += visits[row]
