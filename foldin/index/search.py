"""Best-first search of the trees.

Each node has an estimated upper bound on its rows' scores: the score of its mean, plus its radius times a
calibrated factor. The node with the highest bound is opened, until no bound is above the worst row kept.
So a search goes as deep as its query, count and filter require.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numba import typeof

from foldin.arrays import Array
from foldin.arrays.heap import (
    EMPTY,
    LOW_HALF,
    Number,
    least_score,
    pack,
    pack_row,
    push,
    replace_least,
    row_of,
    score_of,
    unpack_best,
)
from foldin.arrays.jit import bare_helper, bare_kernel
from foldin.arrays.rowset import WORD, drop, has, put
from foldin.arrays.simd import count_ones, lowest_one, prefetch
from foldin.index.blocks import best_in_block, score_block
from foldin.index.checks import LARGEST_VALUE
from foldin.index.nodes import BLOCK, BUILT, LATE, Nodes, Slots, no_nodes, no_slots, owner_of
from foldin.index.scratch import PerThread, Scratch

BAD_QUERY, SMALL_SCRATCH, FAR_FILTER = -1, -2, -3
# A bound this close to the worst score differs only by rounding. Without this, every duplicate would be read.
TIE = 1e-6
# Rows are looked up in the filter before they are scored once it has refused this many more good rows than
# it has passed. Blocks with no allowed row are then not read.
FILTER_FIRST_AFTER = 32
# A filter lies far from the query if its rows turn up FAR_FACTOR times as seldom as usual, once FAR_AFTER of
# them should have.
FAR_AFTER, FAR_FACTOR = 6, 4
ZERO, NEVER = np.float32(0), np.float32(-math.inf)
AHEAD = 16  # how many of a filter's members are fetched before they are needed


@bare_helper
def _quantise(query: Array, codes: Array, width: int) -> tuple[float, float]:
    """Write the query as int16, scaled so that no int32 sum overflows. Returns the scale and its length."""
    largest = total = squares = 0.0
    for d in range(len(query)):
        largest, total, squares = max(largest, abs(query[d])), total + abs(query[d]), squares + query[d] ** 2
    steps = min(32767 / largest, 2**23 / total) if largest > 1e-30 else 0.0
    for d in range(len(query)):
        codes[d] = np.int32(np.rint(query[d] * steps))
    for d in range(len(query), width):
        codes[d] = 0
    return (1 / steps if steps else 0.0), (math.sqrt(squares) if largest <= LARGEST_VALUE else math.nan)


@bare_helper
def _mark_holders(slots: Slots, nodes: Nodes, row_slots: Array, members: Array, marked: Array) -> None:
    """Mark the nodes that have any of the `members` under them."""
    for at in range(len(nodes.starts) // WORD + 1):
        marked[at] = 0
    for at in range(len(members)):
        prefetch(row_slots, members[min(at + AHEAD, len(members) - 1)])
        slot = row_slots[members[at]] if members[at] < len(row_slots) else -1
        while slot >= 0 and not has(marked, owner_of(slots, slot)):
            put(marked, owner_of(slots, slot))
            slot = nodes.slots[owner_of(slots, slot)]


@bare_helper
def _lanes(first: int, stop: int) -> int:
    """A bit for each slot of a block that comes before `stop`."""
    return (1 << min(stop - first, BLOCK)) - 1


@bare_helper
def _children_in(bits: Array, slots: Slots, first: int) -> int:
    """A bit for each slot of a block whose child is in the set."""
    lanes = 0
    for lane in range(BLOCK):
        lanes |= int(has(bits, slots.children[np.uint64(first + lane)])) << lane
    return lanes


@bare_helper
def _score_position(nodes: Nodes, node: int, query: Array, per_bias: Number) -> Number:
    """A position is long beside the offsets from it, so its score needs the unrounded query."""
    position, score = nodes.positions[np.uint64(node)], np.float32(0)
    for d in range(len(query)):
        score += query[d] * position[d]
    return score + per_bias * position[len(query)]


@bare_helper
def _take_best(slots: Slots, scratch: Scratch, waiting: int) -> tuple[int, int]:
    """Take the node with the highest bound from the frontier. Returns it and the frontier's new size."""
    slot = scratch.frontier[0] & LOW_HALF
    bound, sibling = best_in_block(scratch.bounds, slot & -BLOCK, ~(1 << (slot & (BLOCK - 1))))
    waiting -= bound == NEVER
    entry = scratch.frontier[waiting] if bound == NEVER else pack(-bound, sibling)
    replace_least(scratch.frontier, waiting, entry)
    return slots.children[slot], waiting


@bare_helper
def _rescore(vectors: Array, query: Array, length: float, cosine: bool, kept: Array, count: int) -> None:
    """Give the rows in the heap their exact scores."""
    for at in range(count):
        for d in range(0, len(query), 16):
            prefetch(vectors, row_of(kept[at]) * len(query) + d)
    for at in range(count):
        key = kept[at]
        if key != EMPTY:
            vector = vectors[row_of(key)]
            dot = squares = np.float32(0)
            for d in range(len(query)):
                dot, squares = dot + vector[d] * query[d], squares + vector[d] * vector[d]
            lengths = math.sqrt(squares) * length if cosine else 1.0
            key = pack(dot / lengths if lengths else 0.0, key & LOW_HALF)
        push(kept, at, key)


@bare_kernel
def _search(
    trees: tuple[Slots, Nodes, Array],
    limits: tuple[int, int, int],
    tuning: tuple[float, float, float, float],
    cutoff: tuple[int, float],
    query: Array,
    rules: tuple[Array, Array, Array],
    exact: tuple[Array, bool],
    scratch: Scratch,
    results: tuple[Array, Array],
) -> int:
    """Write the best rows and their scores to `results`, best first, and return their number.

    `limits`: the rows to keep, how many rows to look at before giving up, and the rows held for each allowed
    one. If that is not zero, and far fewer allowed rows turn up than it promises, FAR_FILTER is returned.
    `tuning`: the effort, the rows to score whatever the bounds say, the weight of a bias in a point, and
    the least length that a query counts as having.
    `cutoff`: a place in the list, or zero, and the most by which a row may score below the row in that place.
    `rules`: the bits of the allowed rows, or none to allow all; those rows listed, or none; and the
    banned rows. `exact`: the vectors to rescore with, if any, and whether the metric is the cosine.
    """
    (slots, nodes, row_slots), (count, budget, spacing), (effort, fewest, bias_weight, shortest) = (
        trees,
        limits,
        tuning,
    )
    (allowed, members, banned_rows), (vectors, cosine) = rules, exact
    frontier, kept, banned, totals = scratch.frontier, scratch.kept, scratch.banned, scratch.totals
    (place, margin), width = cutoff, 2 * slots.codes.shape[1]
    if len(scratch.query) < width or len(kept) < count + place or WORD * len(banned) <= len(row_slots):
        return SMALL_SCRATCH
    if len(scratch.bounds) < len(slots.scales) or min(len(frontier), WORD * len(scratch.marked)) <= len(
        nodes.starts
    ):
        return SMALL_SCRATCH
    step, length = _quantise(query, scratch.query, width)
    if math.isnan(length):
        return BAD_QUERY
    per_code, per_bias = np.float32(step), np.float32(length if cosine else 1 / bias_weight)
    per_radius = max(length, shortest) * min(effort, 1e6) ** 0.25  # the work grows as about its fourth power
    for row in banned_rows:
        if 0 <= row < len(row_slots):
            put(banned, row)
    if len(members):
        _mark_holders(slots, nodes, row_slots, members, scratch.marked)
    for at in range(count + place):
        kept[at] = EMPTY
    leading = kept[count:]  # a second heap, of the best `place` rows
    of_branch = slots.codes, slots.scales, slots.biases, slots.radii, scratch.query, scratch.bounds
    # Rows have no radius. Their biases, which are in the cache, stand in with a factor of zero.
    of_leaf = slots.codes, slots.scales, slots.biases, slots.biases, scratch.query, totals
    node, waiting, worst, floor = LATE, 0, NEVER, NEVER
    looked_at, scored, met, refusals = 0, 0, 0, 2**40 if len(members) else 0

    while True:
        start, stop = nodes.starts[node], nodes.starts[node] + nodes.sizes[node]
        base = _score_position(nodes, node, query, per_bias)
        # The node that is likely to come next is fetched while this one is scored.
        coming = slots.children[frontier[0] & LOW_HALF] if waiting else node
        for d in range(0, len(query) + 16, 16):
            prefetch(nodes.positions, coming * (len(query) + 1) + d)
        if nodes.heights[node]:
            factor = np.float32(per_radius * nodes.bound_factors[node])
            for first in range(start, stop, BLOCK):
                ahead = nodes.starts[coming] + first - start
                score_block(of_branch, (first, ahead, first), (base, per_code, per_bias, factor, floor))
            for first in range(start, stop, BLOCK):
                lanes = _lanes(first, stop)
                lanes &= _children_in(scratch.marked, slots, first) if len(members) else lanes
                bound, slot = best_in_block(scratch.bounds, first, lanes)
                if bound > floor:
                    push(frontier, waiting, pack(-bound, slot))
                    waiting += 1
        else:
            looked_at, filter_first = looked_at + stop - start, refusals > FILTER_FIRST_AFTER
            for first in range(start, stop, BLOCK):
                lanes, ahead = _lanes(first, stop), nodes.starts[coming] + first - start
                prefetch(slots.children, ahead)
                if filter_first:
                    lanes, ahead = lanes & _children_in(allowed, slots, first), first
                    if not lanes:
                        continue
                    met += count_ones(lanes)
                scored += min(stop - first, BLOCK)
                lanes &= score_block(of_leaf, (first, ahead, 0), (base, per_code, per_bias, ZERO, worst))
                while lanes:
                    lane, lanes = lowest_one(lanes), lanes & (lanes - 1)
                    score, row = totals[np.uint64(lane)], np.uint32(slots.children[np.uint64(first + lane)])
                    if len(allowed) and not has(allowed, row):
                        refusals += 1
                    elif score > worst and not (len(banned_rows) and has(banned, row)):
                        met, refusals = met + (not filter_first), refusals - (not filter_first)
                        replace_least(kept, count, pack_row(score, row))
                        worst = least_score(kept)
                        if place:
                            if score > least_score(leading):
                                replace_least(leading, place, pack_row(score, row))
                            worst = max(worst, np.float32(least_score(leading) - margin))
        if scored >= fewest * effort and worst != NEVER:
            floor = np.float32(worst + TIE * abs(worst))
        is_far = spacing > 0 and looked_at > spacing * (FAR_AFTER + FAR_FACTOR * met)
        if node == LATE:
            node = BUILT
        elif waiting and -score_of(frontier[0]) > floor and looked_at <= budget and not is_far:
            node, waiting = _take_best(slots, scratch, waiting)
        else:
            break

    for row in banned_rows:
        if 0 <= row < len(row_slots):
            drop(banned, row)
    if is_far or looked_at > budget:
        return FAR_FILTER if is_far else 0
    if len(vectors):
        _rescore(vectors, query, length, cosine, kept, count)
    found = unpack_best(kept, count, results[0], results[1])
    while place and found and results[1][found - 1] < worst:
        found -= 1
    return found


@cache
def compiled_search() -> Callable[..., int]:
    """`_search` without Numba's dispatch, which spends 4 microseconds a call on the types of its arguments.

    So callers must give exactly these types, and contiguous arrays.
    """
    bits, rows, floats = (np.zeros(0, kind) for kind in ("i8", "i4", "f4"))
    examples = (
        *((no_slots(1), no_nodes(1), rows), (0, 0, 0), (0.0,) * 4, (0, 0.0), floats, (bits, rows, rows)),
        *((np.zeros((0, 0), "f4"), False), PerThread().scratch, (rows, floats)),
    )
    return _search.compile(tuple(map(typeof, examples)))  # type: ignore[attr-defined,no-any-return]
