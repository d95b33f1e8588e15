"""Sampled softmax over a batch's own items (Yi et al. 2019), with users as sums of the items they touched.

A step splits each history at random and predicts one part from the other. A table's row is an embedding,
then a bias and their two Adagrad accumulators. Callers check bounds.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from foldin.arrays import Array
from foldin.arrays.jit import bare_helper, kernel
from foldin.arrays.simd import prefetch

EMBEDDING_SQUARES, BIAS_SQUARES, EXTRAS = 1, 2, 4  # columns after the embedding; the first is the bias
single: Any = np.float32  # float64 constants would double the width of every vector loop they touch
BIAS_RATE = single(0.3)
SHORT_SHARE = 0.1  # of splits that leave a user only a session's worth of items
SESSION = 4
BARE_SHARE = 0.15  # of splits that leave a user with features nothing else
DISLIKE_MARGIN = single(1.5)  # added to a disliked item's logit, so that it is pushed away harder
ZERO, ONE, TINY = single(0), single(1), single(1e-12)


class Sparse(NamedTuple):
    """A CSR matrix whose columns are rows of the table."""

    bounds: Array
    slots: Array
    weights: Array


class Lessons(NamedTuple):
    item_slots: Array  # each item's own row, or -1
    item_features: Sparse
    dense: Array  # items by `vector` entries
    dense_slots: Array
    user_features: Sparse
    bounds: Array  # user u's interactions are bounds[u]:bounds[u + 1] of the next three
    items: Array
    strengths: Array  # as a description of the user
    targets: Array  # as something to predict; 0 for a dislike
    corrections: Array  # by item: minus the log of its chance to be in a batch
    rates: Array  # by row of the table


class Rule(NamedTuple):
    users: int  # in a batch
    span: int  # the most items taken from one history at a time
    splits: int  # of each history; 0 for one split in which no item describes the user
    negatives: int  # uniform items added to a batch
    sharpness: float
    dropout: float  # the chance that an item must do without its id
    l2: float


class Work(NamedTuple):
    """One thread's scratch. A column is one of a batch's items, and a query one split of a history."""

    columns: Array  # by item; -1 between steps
    column_items: Array
    with_id: Array
    vectors: Array  # this and the next end in a bias
    vector_gradients: Array
    inverse_lengths: Array
    dense: Array
    projection: Array
    picks: Array  # users by span: positions of interactions
    pick_counts: Array
    context: Array  # queries by span: whether the pick describes the user
    queries: Array
    query_gradients: Array
    query_scales: Array
    logits: Array
    places: Array  # by row of the table: where its gradient is; -1 between steps
    touched: Array
    gradients: Array


def _from_bits(_typing: Any, _bits: Any) -> Any:
    return types.float32(types.int32), lambda _c, builder, _s, given: builder.bitcast(
        given[0], ir.FloatType()
    )


_float_from_bits = intrinsic(_from_bits)


@bare_helper
def _exp(x: float) -> float:
    """Within 0.02%, and vectorised, which libm's is not."""
    power = min(max(x, single(-60)), single(60)) * single(1.442695)
    whole = np.floor(power)
    part = power - whole
    series: float = ONE + part * (single(0.695976) + part * (single(0.22494) + part * single(0.079083)))
    scale: float = _float_from_bits(np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)))
    return scale * series


@bare_helper
def _add(target: Array, row: int, weight: float, source: Array, source_row: int, width: int) -> None:
    to, at = np.uint64(row), np.uint64(source_row)
    for d in range(width):
        target[to, d] += weight * source[at, d]


@bare_helper
def _dot(first: Array, second: Array, row: int, dim: int) -> float:
    total: float = ZERO
    for d in range(dim):
        total += first[np.uint64(row), d] * second[np.uint64(row), d]
    return total


@bare_helper
def _scale(rows: Array, row: int, factor: float, width: int) -> None:
    for d in range(width):
        rows[np.uint64(row), d] *= factor


@bare_helper
def _clear(rows: Array, row: int) -> None:
    for d in range(rows.shape[1]):
        rows[np.uint64(row), d] = 0


@bare_helper
def _enter(work: Work, item: int, count: int) -> int:
    if work.columns[item] >= 0:
        return count
    work.columns[item], work.column_items[count] = count, item
    return count + 1


@bare_helper
def _pick(lessons: Lessons, rule: Rule, work: Work, users: Array) -> int:
    """Sample each user's interactions and the uniform negatives. Returns the number of columns."""
    count = 0
    for member in range(users.size):
        start, stop = lessons.bounds[users[member]], lessons.bounds[users[member] + 1]
        picked = 0
        for at in range(start, stop):
            if stop - start <= rule.span or np.random.random() * (stop - at) < rule.span - picked:
                work.picks[member, picked] = at
                picked += 1
                count = _enter(work, lessons.items[at], count)
        work.pick_counts[member] = picked
    for _ in range(rule.negatives):
        count = _enter(work, int(np.random.random() * work.columns.size), count)
    return count


@bare_helper
def _copy_dense(table: Array, lessons: Lessons, work: Work, count: int) -> None:
    for k in range(lessons.dense_slots.size):
        for d in range(work.projection.shape[1]):
            work.projection[k, d] = table[lessons.dense_slots[k], d]
    for column in range(count):
        for k in range(lessons.dense_slots.size):
            work.dense[column, k] = lessons.dense[work.column_items[column], k]


@bare_helper
def _sum_items(table: Array, lessons: Lessons, rule: Rule, work: Work, count: int) -> None:
    """If items have `vector`s, `work.vectors` holds their projections on entry."""
    dim, features, vectors = table.shape[1] - EXTRAS, lessons.item_features, work.vectors
    for column in range(count):
        coming = lessons.item_slots[work.column_items[min(column + 4, count - 1)]]
        for d in range(0, dim + 1, 16):
            prefetch(table, coming * table.shape[1] + d)
        item = work.column_items[column]
        if not lessons.dense_slots.size:
            _clear(vectors, column)
        for at in range(features.bounds[item], features.bounds[item + 1]):
            _add(vectors, column, features.weights[at], table, features.slots[at], dim + 1)
        described = _dot(vectors, vectors, column, dim) > 0
        work.with_id[column] = lessons.item_slots[item] >= 0 and not (
            described and np.random.random() < rule.dropout
        )
        if work.with_id[column]:
            _add(vectors, column, ONE, table, lessons.item_slots[item], dim + 1)
        work.inverse_lengths[column] = ONE / np.sqrt(_dot(vectors, vectors, column, dim) + TINY)
        _scale(vectors, column, work.inverse_lengths[column], dim)
        vectors[column, dim] += lessons.corrections[item]


@bare_helper
def _context_size(picked: int, described: bool) -> int:
    if described and np.random.random() < BARE_SHARE:
        return 0
    if np.random.random() < SHORT_SHARE:
        return 1 + int(np.random.random() * min(SESSION, picked - 1)) if picked > 1 else 0
    return min(int(picked * (0.4 + 0.5 * np.random.random()) + 0.5), picked - 1)


@bare_helper
def _sum_users(table: Array, lessons: Lessons, rule: Rule, work: Work, users: Array) -> None:
    """Queries end in a 1, which picks up each item's bias in the product."""
    dim, features, splits = table.shape[1] - EXTRAS, lessons.user_features, max(rule.splits, 1)
    for query in range(users.size * splits):
        member = query // splits
        start, stop = features.bounds[users[member]], features.bounds[users[member] + 1]
        picked = work.pick_counts[member]
        wanted = _context_size(picked, start < stop) if rule.splits else 0
        _clear(work.queries, query)
        for at in range(start, stop):
            _add(work.queries, query, features.weights[at], table, features.slots[at], dim)
        for k in range(picked):
            work.context[query, k] = np.random.random() * (picked - k) < wanted
            if work.context[query, k]:
                wanted, at = wanted - 1, work.picks[member, k]
                _add(
                    work.queries,
                    query,
                    lessons.strengths[at],
                    work.vectors,
                    work.columns[lessons.items[at]],
                    dim,
                )
        work.query_scales[query] = rule.sharpness / np.sqrt(
            _dot(work.queries, work.queries, query, dim) + TINY
        )
        _scale(work.queries, query, work.query_scales[query], dim)
        work.queries[query, dim] = 1


@bare_helper
def _differentiate(lessons: Lessons, rule: Rule, work: Work, logits: Array) -> None:
    """Replace the logits by the loss's gradient."""
    for query in range(logits.shape[0]):
        member = query // max(rule.splits, 1)
        wanted, count = ZERO, 0
        for k in range(work.pick_counts[member]):
            at = work.picks[member, k]
            column = work.columns[lessons.items[at]]
            if work.context[query, k]:
                logits[query, column] = -np.inf
                continue
            # The user's own items are in the batch for certain, so they need no correction.
            logits[query, column] -= lessons.corrections[lessons.items[at]]
            if lessons.strengths[at] < 0:
                logits[query, column] += DISLIKE_MARGIN
            wanted, count = wanted + lessons.targets[at], count + 1
        partition = ZERO
        for column in range(logits.shape[1]):
            logits[query, column] = _exp(logits[query, column])
            partition += logits[query, column]
        share = single(max(count, 1) ** -0.3)  # so that long histories do not drown short ones
        factor = share * wanted / partition
        for column in range(logits.shape[1]):
            # Denormal products would slow the matrix products tenfold.
            logits[query, column] = max(logits[query, column] * factor, TINY)
        for k in range(work.pick_counts[member]):
            if not work.context[query, k]:
                at = work.picks[member, k]
                logits[query, work.columns[lessons.items[at]]] -= share * lessons.targets[at]


@bare_helper
def _gather(work: Work, count: int, slot: int, weight: float, source: Array, row: int, width: int) -> int:
    """Add to a shared row's gradient. Returns how many rows have one."""
    if work.places[slot] < 0:
        work.places[slot], work.touched[count] = count, slot
        _clear(work.gradients, count)
        count += 1
    _add(work.gradients, work.places[slot], weight, source, row, width)
    return count


@bare_helper
def _descend(table: Array, slot: int, rate: float, l2: float, gradients: Array, row: int) -> None:
    """Adagrad with one accumulator for a whole embedding."""
    if rate == 0:
        return
    dim = table.shape[1] - EXTRAS
    if l2:
        _add(gradients, row, l2, table, slot, dim)
    # Read once: between two reads, another thread could put a smaller sum back.
    squares = table[slot, dim + EMBEDDING_SQUARES] + _dot(gradients, gradients, row, dim)
    bias_squares = table[slot, dim + BIAS_SQUARES] + gradients[row, dim] * gradients[row, dim]
    table[slot, dim + EMBEDDING_SQUARES], table[slot, dim + BIAS_SQUARES] = squares, bias_squares
    _add(table, slot, -rate / np.sqrt(squares + single(1e-6)), gradients, row, dim)
    table[slot, dim] -= (
        min(single(3) * rate, BIAS_RATE) * gradients[row, dim] / np.sqrt(bias_squares + single(0.01))
    )


@bare_helper
def _update_users(table: Array, lessons: Lessons, rule: Rule, work: Work, users: Array) -> int:
    """Pass each query's gradient to its items and features. Returns how many shared rows have one."""
    dim, features, splits = table.shape[1] - EXTRAS, lessons.user_features, max(rule.splits, 1)
    gradients, shared = work.query_gradients, 0
    for query in range(users.size * splits):
        member = query // splits
        along = _dot(gradients, work.queries, query, dim) / (rule.sharpness * rule.sharpness)
        _add(gradients, query, -along, work.queries, query, dim)
        # A sum that all but cancelled has no direction worth keeping, and would give a huge gradient.
        _scale(gradients, query, min(work.query_scales[query], single(100) * rule.sharpness), dim)
        for at in range(features.bounds[users[member]], features.bounds[users[member] + 1]):
            shared = _gather(work, shared, features.slots[at], features.weights[at], gradients, query, dim)
        for k in range(work.pick_counts[member]):
            if work.context[query, k]:
                at = work.picks[member, k]
                column = work.columns[lessons.items[at]]
                _add(work.vector_gradients, column, lessons.strengths[at], gradients, query, dim)
    return shared


@bare_helper
def _update_items(table: Array, lessons: Lessons, rule: Rule, work: Work, count: int, shared: int) -> None:
    dim, features, gradients = table.shape[1] - EXTRAS, lessons.item_features, work.vector_gradients
    for column in range(count):
        item = work.column_items[column]
        work.columns[item] = -1
        _add(gradients, column, -_dot(gradients, work.vectors, column, dim), work.vectors, column, dim)
        _scale(gradients, column, min(work.inverse_lengths[column], single(100)), dim)
        for at in range(features.bounds[item], features.bounds[item + 1]):
            if lessons.rates[features.slots[at]] > 0:
                shared = _gather(
                    work, shared, features.slots[at], features.weights[at], gradients, column, dim + 1
                )
        if work.with_id[column]:
            slot = lessons.item_slots[item]
            _descend(table, slot, lessons.rates[slot], rule.l2, gradients, column)
    for place in range(shared):
        slot = work.touched[place]
        work.places[slot] = -1
        _descend(table, slot, lessons.rates[slot], rule.l2, work.gradients, place)


@kernel
def run(table: Array, lessons: Lessons, rule: Rule, work: Work, visits: Array, seed: int) -> None:
    """Learn from these users, a batch at a time."""
    np.random.seed(seed)
    for start in range(0, visits.size, rule.users):
        users = visits[start : start + rule.users]
        count, queries = _pick(lessons, rule, work, users), users.size * max(rule.splits, 1)
        if lessons.dense_slots.size:
            _copy_dense(table, lessons, work, count)
            np.dot(work.dense[:count], work.projection, work.vectors[:count])
        _sum_items(table, lessons, rule, work, count)
        _sum_users(table, lessons, rule, work, users)
        logits = work.logits[: queries * count].reshape(queries, count)
        np.dot(work.queries[:queries], work.vectors[:count].T, logits)
        _differentiate(lessons, rule, work, logits)
        np.dot(logits, work.vectors[:count], work.query_gradients[:queries])
        np.dot(logits.T, work.queries[:queries], work.vector_gradients[:count])
        _update_items(table, lessons, rule, work, count, _update_users(table, lessons, rule, work, users))
        if lessons.dense_slots.size:
            np.dot(work.dense[:count].T, work.vector_gradients[:count], work.projection)
            for k, slot in enumerate(lessons.dense_slots):
                _descend(table, slot, lessons.rates[slot], rule.l2, work.projection, k)
