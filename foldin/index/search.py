"""Best-first search of the trees.

Each node has an estimated upper bound on its rows' scores: the score of its mean, plus its radius times a
calibrated factor. The node with the highest bound is opened, until no bound is above the worst row kept.
So a search goes as deep as its query, count and filter require.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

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

BAD_QUERY, SMALL_SCRATCH, FAR_FILTER, OVER_BUDGET = -1, -2, -3, -4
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


class _Walk(NamedTuple):
    """What stays the same through one search."""

    slots: Slots
    nodes: Nodes
    scratch: Scratch
    per_code: Number
    per_bias: Number
    allowed: Array
    any_banned: bool
    is_marked: bool  # whether only marked nodes are opened
    rows_kept: int
    cutoff: tuple[int, float]


@bare_helper
def _open_branch(
    walk: _Walk, node: int, ahead: int, base: Number, per_radius: float, floor: Number, waiting: int
) -> int:
    """Bound the node's children, and add them to the frontier. Returns the frontier's new size."""
    slots, nodes, scratch = walk.slots, walk.nodes, walk.scratch
    start, stop = nodes.starts[node], nodes.starts[node] + nodes.sizes[node]
    arrays = slots.codes, slots.scales, slots.biases, slots.radii, scratch.query, scratch.bounds
    numbers = base, walk.per_code, walk.per_bias, np.float32(per_radius * nodes.bound_factors[node]), floor
    for first in range(start, stop, BLOCK):
        score_block(arrays, (first, ahead + first - start, first), numbers)
    for first in range(start, stop, BLOCK):
        lanes = _lanes(first, stop)
        if walk.is_marked:
            lanes &= _children_in(scratch.marked, slots, first)
        bound, slot = best_in_block(scratch.bounds, first, lanes)
        if bound > floor:
            push(scratch.frontier, waiting, pack(-bound, slot))
            waiting += 1
    return waiting


@bare_helper
def _keep(walk: _Walk, score: Number, row: Number) -> Number:
    """Keep a row in place of the worst. Returns the score that the next one has to beat."""
    kept, (place, margin) = walk.scratch.kept, walk.cutoff
    replace_least(kept, walk.rows_kept, pack_row(score, row))
    if not place:
        return least_score(kept)
    leading = kept[walk.rows_kept :]  # a second heap, of the rows up to the cutoff's place
    if score > least_score(leading):
        replace_least(leading, place, pack_row(score, row))
    return max(least_score(kept), np.float32(least_score(leading) - margin))


@bare_helper
def _read_leaf(
    walk: _Walk, node: int, ahead: int, base: Number, worst: Number, filter_first: bool
) -> tuple[Number, int, int]:
    """Keep the leaf's good rows. Returns the new worst score, and how many the filter passed and refused.

    With `filter_first`, every row is looked up in the filter. Otherwise only the good ones are.
    """
    slots, scratch, allowed = walk.slots, walk.scratch, walk.allowed
    start, stop = walk.nodes.starts[node], walk.nodes.starts[node] + walk.nodes.sizes[node]
    # Rows have no radius. Their biases, which are in the cache, stand in with a factor of zero.
    arrays = slots.codes, slots.scales, slots.biases, slots.biases, scratch.query, scratch.totals
    passed = refused = 0
    for first in range(start, stop, BLOCK):
        lanes, coming = _lanes(first, stop), ahead + first - start
        prefetch(slots.children, coming)
        if filter_first:
            lanes, coming = lanes & _children_in(allowed, slots, first), first
            if not lanes:
                continue
            passed += count_ones(lanes)
        lanes &= score_block(arrays, (first, coming, 0), (base, walk.per_code, walk.per_bias, ZERO, worst))
        while lanes:
            lane, lanes = lowest_one(lanes), lanes & (lanes - 1)
            score, row = scratch.totals[np.uint64(lane)], np.uint32(slots.children[np.uint64(first + lane)])
            if len(allowed) and not has(allowed, row):
                refused += 1
            elif score > worst and not (walk.any_banned and has(scratch.banned, row)):
                worst, passed = _keep(walk, score, row), passed + (not filter_first)
    return worst, passed, refused


@bare_helper
def _walk_trees(
    walk: _Walk, query: Array, per_radius: float, fewest: float, budget: int, spacing: int
) -> int:
    """Open nodes best first, filling the heap of kept rows. Returns 0, or why it stopped early."""
    slots, nodes, frontier = walk.slots, walk.nodes, walk.scratch.frontier
    node, waiting, worst, floor = LATE, 0, NEVER, NEVER
    looked_at, met, filter_first, excess = 0, 0, walk.is_marked, 0
    while True:
        base = _score_position(nodes, node, query, walk.per_bias)
        # The node that is likely to come next is fetched while this one is scored.
        coming = slots.children[frontier[0] & LOW_HALF] if waiting else node
        for d in range(0, len(query) + 16, 16):
            prefetch(nodes.positions, coming * (len(query) + 1) + d)
        if nodes.heights[node]:
            waiting = _open_branch(walk, node, nodes.starts[coming], base, per_radius, floor, waiting)
        else:
            worst, passed, refused = _read_leaf(walk, node, nodes.starts[coming], base, worst, filter_first)
            looked_at, met, excess = looked_at + nodes.sizes[node], met + passed, excess + refused - passed
            filter_first |= excess > FILTER_FIRST_AFTER
        if looked_at > budget:
            return OVER_BUDGET
        if looked_at >= fewest and worst != NEVER:
            floor = np.float32(worst + TIE * abs(worst))
        if node == LATE:
            node = BUILT
        elif not waiting or -score_of(frontier[0]) <= floor:
            return 0
        elif spacing and looked_at > spacing * (FAR_AFTER + FAR_FACTOR * met):
            return FAR_FILTER
        else:
            node, waiting = _take_best(slots, walk.scratch, waiting)


@bare_helper
def _has_room(scratch: Scratch, slots: Slots, nodes: int, rows: int, kept: int) -> bool:
    return (
        len(scratch.query) >= 2 * slots.codes.shape[1]
        and len(scratch.bounds) >= len(slots.scales)
        and min(len(scratch.frontier), WORD * len(scratch.marked)) > nodes
        and WORD * len(scratch.banned) > rows
        and len(scratch.kept) >= kept
    )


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
    """Write the best rows and their scores to `results`, best first. Returns their number, or a failure.

    `limits`: the rows to keep, how many rows to look at before giving up, and the rows held for each allowed
    one. If that is not zero, and far fewer allowed rows turn up than it promises, FAR_FILTER is returned.
    `tuning`: the effort, the rows to look at whatever the bounds say, the weight of a bias in a point, and
    the least length that a query counts as having.
    `cutoff`: a place in the list, or zero, and the most by which a row may score below the row in that place.
    `rules`: the bits of the allowed rows, or none to allow all; those rows listed, or none; and the
    banned rows. `exact`: the vectors to rescore with, if any, and whether the metric is the cosine.
    """
    (slots, nodes, row_slots), (count, budget, spacing) = trees, limits
    effort, fewest, bias_weight, shortest = tuning
    (allowed, members, banned_rows), (vectors, cosine), (rows, scores) = rules, exact, results
    if not _has_room(scratch, slots, len(nodes.starts), len(row_slots), count + cutoff[0]):
        return SMALL_SCRATCH
    step, length = _quantise(query, scratch.query, 2 * slots.codes.shape[1])
    if math.isnan(length):
        return BAD_QUERY
    per_code, per_bias = np.float32(step), np.float32(length if cosine else 1 / bias_weight)
    per_radius = max(length, shortest) * min(effort, 1e6) ** 0.25  # The work grows as about its fourth power.
    for row in banned_rows:
        if 0 <= row < len(row_slots):
            put(scratch.banned, row)
    if len(members):
        _mark_holders(slots, nodes, row_slots, members, scratch.marked)
    for at in range(count + cutoff[0]):
        scratch.kept[at] = EMPTY

    any_banned, is_marked = len(banned_rows) > 0, len(members) > 0
    walk = _Walk(slots, nodes, scratch, per_code, per_bias, allowed, any_banned, is_marked, count, cutoff)
    failure = _walk_trees(walk, query, per_radius, fewest * effort, budget, spacing)

    for row in banned_rows:
        if 0 <= row < len(row_slots):
            drop(scratch.banned, row)
    if failure:
        return failure
    if len(vectors):
        _rescore(vectors, query, length, cosine, scratch.kept, count)
    found, (place, margin) = unpack_best(scratch.kept, count, rows, scores), cutoff
    while 0 < place < found and scores[found - 1] < scores[place - 1] - margin:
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
