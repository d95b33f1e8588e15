"""Sampled softmax over a batch's own items (Yi et al. 2019), with users as sums of the items they touched.

A step splits each history at random and predicts one part from the other. Callers check bounds.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from foldin.arrays import Array
from foldin.arrays.csr import Csr
from foldin.arrays.jit import bare_helper, kernel
from foldin.model.encoders.sums import (
    ONE,
    TINY,
    ZERO,
    add_row,
    add_rows,
    normalize,
    normalize_gradient,
    single,
)
from foldin.trainer.kernels.item_updates import (
    EXTRAS,
    ItemBatch,
    ItemData,
    add_column,
    add_shared_gradient,
    clear,
    encode_items,
    update_items,
)

SHORT_SHARE = 0.1  # of the splits, which leave a user only a session's worth of items
SESSION = 4
BARE_SHARE = 0.15  # of the splits of a user with features, which leave them nothing else
DISLIKE_MARGIN = single(1.5)  # added to a disliked item's logit, so that it is pushed away harder


class SoftmaxData(NamedTuple):
    catalogue: ItemData
    user_features: Csr
    bounds: Array  # user u's interactions are bounds[u]:bounds[u + 1] of the next three
    items: Array
    strengths: Array  # an interaction's weight as a description of the user
    targets: Array  # its weight as something to predict; 0 for a dislike
    corrections: Array  # by item, the logQ correction: minus the log of its chance to be in a batch


class BatchPlan(NamedTuple):
    users: int  # in a batch
    span: int  # the most items taken from one history at a time
    splits: int  # of each history; 0 for one split in which no item describes the user
    negatives: int  # uniform items added to a batch
    inverse_temperature: float
    dropout: float
    l2: float


class Workspace(NamedTuple):
    """One thread's scratch. A query is one split of a history."""

    batch: ItemBatch
    picks: Array  # users by span: positions of interactions
    pick_counts: Array
    pick_columns: Array
    context: Array  # queries by span: the pick's weight in the user's sum, or 0 if it is a target
    queries: Array
    query_gradients: Array
    inverse_lengths: Array
    logits: Array


def _from_bits(_typing: Any, _bits: Any) -> Any:
    return types.float32(types.int32), lambda _c, builder, _s, given: builder.bitcast(
        given[0], ir.FloatType()
    )


_float_from_bits = intrinsic(_from_bits)


@bare_helper
def fast_exp(x: float) -> float:
    """Within 0.02%, and vectorised, which libm's is not."""
    power = min(max(x, single(-60)), single(60)) * single(1.442695)
    whole = np.floor(power)
    part = power - whole
    series: float = ONE + part * (single(0.695976) + part * (single(0.22494) + part * single(0.079083)))
    scale: float = _float_from_bits(np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)))
    return scale * series


@bare_helper
def _pick(data: SoftmaxData, plan: BatchPlan, work: Workspace, users: Array) -> int:
    """Sample each user's interactions and the uniform negatives. Returns the number of columns."""
    count = 0
    for member in range(users.size):
        start, stop = data.bounds[users[member]], data.bounds[users[member] + 1]
        picked = 0
        for at in range(start, stop):
            if stop - start <= plan.span or np.random.random() * (stop - at) < plan.span - picked:
                work.picks[member, picked] = at
                count = add_column(work.batch, data.items[at], count)
                work.pick_columns[member, picked] = work.batch.columns[data.items[at]]
                picked += 1
        work.pick_counts[member] = picked
    for _ in range(plan.negatives):
        count = add_column(work.batch, int(np.random.random() * work.batch.columns.size), count)
    return count


@bare_helper
def _context_size(picked: int, described: bool) -> int:
    if described and np.random.random() < BARE_SHARE:
        return 0
    if np.random.random() < SHORT_SHARE:
        return 1 + int(np.random.random() * min(SESSION, picked - 1)) if picked > 1 else 0
    return min(int(picked * (0.4 + 0.5 * np.random.random()) + 0.5), picked - 1)


@bare_helper
def _encode_users(table: Array, data: SoftmaxData, plan: BatchPlan, work: Workspace, users: Array) -> None:
    """Queries end in a 1, which picks up each item's bias in the product."""
    dim, (bounds, slots, weights) = table.shape[1] - EXTRAS, data.user_features
    for query in range(users.size * max(plan.splits, 1)):
        member, vector = query // max(plan.splits, 1), work.queries[query]
        start, stop, picked = bounds[users[member]], bounds[users[member] + 1], work.pick_counts[member]
        wanted = _context_size(picked, start < stop) if plan.splits else 0
        clear(vector)
        add_rows(vector, table, slots, weights, start, stop, dim)
        for k in range(picked):
            work.context[query, k] = 0
            if np.random.random() * (picked - k) < wanted:
                wanted, work.context[query, k] = wanted - 1, data.strengths[work.picks[member, k]]
                add_row(vector, work.context[query, k], work.batch.vectors, work.pick_columns[member, k], dim)
        work.inverse_lengths[query] = normalize(vector, plan.inverse_temperature, dim)
        vector[dim] = 1


@bare_helper
def _differentiate(data: SoftmaxData, plan: BatchPlan, work: Workspace, logits: Array) -> None:
    """Replace the logits by the loss's gradient."""
    for query in range(logits.shape[0]):
        member = query // max(plan.splits, 1)
        wanted, count = ZERO, 0
        for k in range(work.pick_counts[member]):
            at, column = work.picks[member, k], work.pick_columns[member, k]
            if work.context[query, k]:
                logits[query, column] = -np.inf
                continue
            # The user's own items are in the batch for certain, so they need no correction.
            logits[query, column] -= data.corrections[data.items[at]]
            if data.strengths[at] < 0:
                logits[query, column] += DISLIKE_MARGIN
            wanted, count = wanted + data.targets[at], count + 1
        partition = ZERO
        for column in range(logits.shape[1]):
            logits[query, column] = fast_exp(logits[query, column])
            partition += logits[query, column]
        share = single(max(count, 1) ** -0.3)  # so that long histories do not drown short ones
        factor = share * wanted / partition
        for column in range(logits.shape[1]):
            # Denormal products would slow the matrix products tenfold.
            logits[query, column] = max(logits[query, column] * factor, TINY)
        for k in range(work.pick_counts[member]):
            if not work.context[query, k]:
                logits[query, work.pick_columns[member, k]] -= share * data.targets[work.picks[member, k]]


@bare_helper
def _pass_back_users(data: SoftmaxData, plan: BatchPlan, work: Workspace, users: Array) -> int:
    """Pass each query's gradient to its items and features. Returns how many features have one."""
    (bounds, slots, weights), gradients, batch = data.user_features, work.query_gradients, work.batch
    dim, shared = gradients.shape[1] - 1, 0
    for query in range(users.size * max(plan.splits, 1)):
        member, inverse = query // max(plan.splits, 1), work.inverse_lengths[query]
        normalize_gradient(gradients[query], work.queries[query], plan.inverse_temperature, inverse, dim)
        for at in range(bounds[users[member]], bounds[users[member] + 1]):
            shared = add_shared_gradient(batch, shared, slots[at], weights[at], gradients, query, dim)
        for k in range(work.pick_counts[member]):
            if work.context[query, k]:
                add_row(
                    batch.gradients[work.pick_columns[member, k]],
                    work.context[query, k],
                    gradients,
                    query,
                    dim,
                )
    return shared


@kernel
def run(table: Array, data: SoftmaxData, plan: BatchPlan, work: Workspace, visits: Array, seed: int) -> None:
    """Learn from these users, a batch at a time."""
    np.random.seed(seed)
    batch = work.batch
    for start in range(0, visits.size, plan.users):
        users = visits[start : start + plan.users]
        count, queries = _pick(data, plan, work, users), users.size * max(plan.splits, 1)
        encode_items(table, data.catalogue, batch, count, plan.dropout)
        for column in range(count):
            batch.vectors[column, -1] += data.corrections[batch.items[column]]
        _encode_users(table, data, plan, work, users)
        logits = work.logits[: queries * count].reshape(queries, count)
        np.dot(work.queries[:queries], batch.vectors[:count].T, logits)
        _differentiate(data, plan, work, logits)
        np.dot(logits, batch.vectors[:count], work.query_gradients[:queries])
        np.dot(logits.T, work.queries[:queries], batch.gradients[:count])
        update_items(
            table, data.catalogue, batch, count, _pass_back_users(data, plan, work, users), plan.l2, ONE
        )
