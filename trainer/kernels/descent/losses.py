"""Each loss turns a block's scores into slopes: the objective's derivative with respect to each score.

The first `len(weights)` scores are of the block's interactions, and the rest are of sampled negatives.
"""

from math import comb
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint64

from foldin.arrays import Array
from foldin.arrays.jit import helper
from foldin.trainer.kernels.descent.lanes import above

LOGISTIC, BPR, WARP, WARP_KOS, CLIMF = range(5)
LOSSES = {"logistic": LOGISTIC, "bpr": BPR, "warp": WARP, "warp-kos": WARP_KOS, "climf": CLIMF}
# These compare a user's positives with each other, so a block has to be a fair sample of them.
LISTWISE = ("warp-kos", "climf")
WARP_TRIES = 10
WARP_STRIDE = 2  # between one interaction's first try and the next one's
CLIMF_PAIRS = float32(0.3)  # the weight of the mean over other positives; tuned on MovieLens 100K
ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)


class BlockScratch(NamedTuple):
    """Scratch space with a place for each item of a block, and 16 more that `above` may read."""

    scores: Array
    usable: Array
    slopes: Array
    places: Array
    weights: Array


def draws(loss: str, negatives: int | None, weights: Array) -> tuple[int, int]:
    """How many items a block draws for each interaction, and how many more."""
    if loss in ("warp", "warp-kos"):
        return WARP_STRIDE, WARP_TRIES - WARP_STRIDE
    if loss in ("bpr", "climf"):
        return 1, 0
    if negatives is None:
        # A stray dislike among the positives is not enough to learn from.
        negatives = 3 if np.count_nonzero(weights < 0) < 0.05 * len(weights) else 0
    return int(negatives), 0


def warp_weights(candidates: int) -> Array:
    """The log of the rank that each number of tries implies; last, 0 for when all tries fail."""
    ranks = np.maximum((candidates - 1) // np.arange(1, WARP_TRIES + 1), 2)
    return np.append(np.log(ranks), 0).astype(np.float32)


def kos_weights(most: int) -> Array:
    """At [m, r]: m times the chance that the r-th best of m positives is the median of m draws from them.

    LightFM's default is a median too: the 5th best of 10 draws.
    """

    def chance_within(share: float, count: int) -> float:
        k, n = (count + 1) // 2, count
        return sum(comb(n, hits) * share**hits * (1 - share) ** (n - hits) for hits in range(k, n + 1))

    table = np.zeros((most + 1, most), np.float32)
    for count in range(1, most + 1):
        table[count, :count] = count * np.diff([chance_within(r / count, count) for r in range(count + 1)])
    return table


@helper
def _sigmoid_neg(margin: Any) -> Any:
    """sigmoid(-margin) to within 0.0001. Calling `exp` would empty the vector registers."""
    small = min(max(margin, float32(-30)), float32(30)) / float32(64)
    power = ONE + small * (ONE + small * HALF)
    for _ in range(6):
        power *= power
    return ONE / (ONE + power)


@helper
def logistic(weights: Array, negatives: int, scratch: BlockScratch) -> None:
    """The paper's likelihood. A drawn negative weighs as much as the positive that it was drawn for."""
    count = uint64(weights.size)
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        scratch.slopes[at] = weights[at] * _sigmoid_neg(sign * scratch.scores[at])
    for negative in range(uint64(negatives)):
        for at in range(count):
            drawn = count + negative * count + at
            scratch.slopes[drawn] = (
                -max(weights[at], ZERO) * scratch.usable[drawn] * _sigmoid_neg(-scratch.scores[drawn])
            )


@helper
def bpr(weights: Array, scratch: BlockScratch) -> None:
    """Rendle et al. 2009. A negative interaction should rank below the drawn item instead of above."""
    count = uint64(weights.size)
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        error = _sigmoid_neg(sign * (scratch.scores[at] - scratch.scores[count + at]))
        scratch.slopes[at] = weights[at] * scratch.usable[count + at] * error
        scratch.slopes[count + at] = -scratch.slopes[at]


@helper
def warp(weights: Array, total: Any, rank_weights: Array, scratch: BlockScratch) -> None:
    """Weston et al. 2011, mirrored for negative interactions. A block's tries overlap, to share scores."""
    count = uint64(weights.size)
    for at in range(count, total):
        scratch.slopes[at] = ZERO
    for at in range(count):
        sign = ONE if weights[at] > 0 else -ONE
        first = count + at * uint64(WARP_STRIDE)
        too_close = above(scratch.scores, first, scratch.scores[at] - sign) ^ (uint64(0) - uint64(sign < 0))
        found = trailing_zeros(too_close & above(scratch.usable, first, ZERO) | uint64(1 << WARP_TRIES))
        scratch.slopes[at], scratch.places[at] = weights[at] * rank_weights[found], first + found
    # This is a second loop because a store whose address is computed late stalls every load behind it.
    for at in range(count):
        scratch.slopes[scratch.places[at]] -= scratch.slopes[at]


@helper
def weigh_by_order(weights: Array, order_weights: Array, scratch: BlockScratch) -> None:
    """The k-order statistic (Weston et al. 2013), as weights for WARP in `scratch.weights`.

    The paper draws one positive by its rank among the user's positives. Here each positive of the block is
    weighted by its chance of being that one, which has the same expected gradient and wastes no score.
    """
    count, positives = uint64(weights.size), 0
    for at in range(count):
        positives += weights[at] > 0
    for at in range(count):
        rank, score = 0, scratch.scores[at]
        for other in range(count):
            better = (scratch.scores[other] > score) | ((scratch.scores[other] == score) & (other < at))
            rank += better & (weights[other] > 0)
        scratch.weights[at] = weights[at] * (order_weights[positives, rank] if weights[at] > 0 else ONE)


@helper
def climf(weights: Array, scratch: BlockScratch) -> None:
    """Shi et al. 2012: a bound on the reciprocal rank, log sigmoid(f_j) + sum_k log sigmoid(f_j - f_k).

    The paper weighs a user's positives j equally. That pulls them all to one score, and on MovieLens 100K it
    ranks worse than popularity. The bound holds for any weights, so here they fall as the rank squared.

    The paper's first term lets all scores rise together. Here it is taken against a drawn item, as in BPR.
    """
    count, positives, total = uint64(weights.size), ZERO, ZERO
    for at in range(count):
        rank = HALF  # Its comparison with itself adds the other half.
        for other in range(count):
            rank += _sigmoid_neg(scratch.scores[at] - scratch.scores[other]) * float32(weights[other] > 0)
        scratch.weights[at] = ONE / (rank * rank)
        if weights[at] > 0:
            positives, total = positives + ONE, total + scratch.weights[at]
    for at in range(count):
        share = scratch.weights[at] * positives / total if weights[at] > 0 else ONE
        scratch.weights[at] = weights[at] * share
    bpr(scratch.weights[: weights.size], scratch)
    for at in range(count):
        for other in range(at):
            if min(weights[at], weights[other]) > 0:
                behind = _sigmoid_neg(scratch.scores[at] - scratch.scores[other])
                pull = scratch.weights[at] * behind - scratch.weights[other] * (ONE - behind)
                scratch.slopes[at] += CLIMF_PAIRS * pull / positives
                scratch.slopes[other] -= CLIMF_PAIRS * pull / positives
