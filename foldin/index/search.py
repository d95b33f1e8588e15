"""Best-first search of the trees.

Each node has an estimated upper bound on its rows' scores: the score of its mean, plus its radius times a
calibrated factor. The node with the highest bound is opened, until no bound is above the worst row kept.
So a search goes as deep as its query, count and filter require.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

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
from foldin.arrays.jit import bare_kernel, helper
from foldin.arrays.simd import prefetch
from foldin.index.checks import LARGEST_VALUE
from foldin.index.nodes import BUILT, LANES, LATE, Nodes, Slots, no_nodes, no_slots
from foldin.index.scratch import BATCH, PerThread, Scratch

BAD_QUERY, SMALL_SCRATCH = -1, -2
# A bound this close to the worst score differs only by rounding. Without this, every duplicate would be read.
TIE = 1e-6
# Looking a row up in a mask costs a third of scoring it. So rows are tested before they are scored
# once the mask has refused this many more good rows than it has passed.
MASK_FIRST_AFTER = 16


def _define_four_dots(_typing: Any, codes: Any, picked: Any, at: Any, query: Any) -> Any:
    """The dot products of an int16 query with the int8 codes in slots `picked[at : at + 4]`.

    It uses plain LLVM vectors, which become `pmaddwd` on x86 and the like elsewhere. Numba's own loops widen
    to 64 bits and reduce each row apart.
    """
    word = ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, slots, asked = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1, 3)
        )

        def widened(start: Any, offset: Any) -> Any:
            lanes = ir.VectorType(start.type.pointee, LANES).as_pointer()
            loaded = builder.load(builder.bitcast(builder.gep(start, [offset]), lanes), align=1)
            return builder.sext(loaded, ir.VectorType(word, LANES))

        def fold(left: Any, right: Any, lanes: list[int], apart: int = 1) -> Any:
            masks = [ir.VectorType(word, len(lanes))([lane + by for lane in lanes]) for by in (0, apart)]
            return builder.add(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        width = builder.extract_value(table.shape, 1)
        starts, sums = [], []
        for i in range(4):
            slot = builder.load(builder.gep(slots.data, [builder.add(arguments[2], width.type(i))]))
            starts.append(builder.gep(table.data, [builder.mul(builder.zext(slot, width.type), width)]))
            sums.append(cgutils.alloca_once_value(builder, ir.VectorType(word, LANES // 2)(None)))
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (offset, _):
            part = widened(asked.data, offset)
            for start, total in zip(starts, sums, strict=True):
                products = builder.mul(widened(start, offset), part)
                pairs = fold(products, products, list(range(0, LANES, 2)))
                builder.store(builder.add(builder.load(total), pairs), total)
        a, b, c, d = (builder.load(total) for total in sums)
        in_halves = [0, 2, 8, 10, 4, 6, 12, 14]
        halves = fold(fold(a, b, in_halves), fold(c, d, in_halves), in_halves)
        dots = builder.sitofp(fold(halves, halves, [0, 1, 2, 3], 4), ir.VectorType(ir.FloatType(), 4))
        return cgutils.pack_array(builder, [builder.extract_element(dots, word(i)) for i in range(4)])

    return types.UniTuple(types.float32, 4)(codes, picked, types.intp, query), generate


_four_dots = intrinsic(_define_four_dots)


@helper
def _quantise(query: Array, codes: Array, width: int) -> tuple[float, float]:
    """Write the query as int16, scaled so that no int32 sum overflows. Returns the scale and its length."""
    largest = total = squares = 0.0
    for d in range(len(query)):
        largest, total, squares = max(largest, abs(query[d])), total + abs(query[d]), squares + query[d] ** 2
    steps = min(32767 / largest, 2**23 / total) if largest > 1e-30 else 0.0
    for d in range(width):
        codes[d] = np.int32(np.rint(query[d] * steps)) if d < len(query) else 0
    return (1 / steps if steps else 0.0), (math.sqrt(squares) if largest <= LARGEST_VALUE else math.nan)


@helper
def _pick(
    slots: Slots, nodes: Nodes, node: int, allowed: Array, mask_first: bool, picked: Array, size: int
) -> int:
    """Add a node's slots to the `size` picked so far, and return the new size."""
    start, width = nodes.starts[node], slots.codes.shape[1]
    if not mask_first:
        for at in range(nodes.sizes[node]):
            picked[np.uint64(size + at)] = start + at
        return size + nodes.sizes[node]  # type: ignore[no-any-return]
    end, last = np.uint64(size), np.uint64(len(allowed) - 1)
    for slot in range(start, start + nodes.sizes[node]):
        row = np.uint64(slots.children[np.uint64(slot)])
        picked[end] = slot
        end += np.uint64((allowed[min(row, last)] != 0) & (row <= last))
    for at in range(size, np.int64(end)):
        for line in range(0, width, 64):
            prefetch(slots.codes, picked[at] * width + line)
    return np.int64(end)  # type: ignore[return-value]


@helper
def _score_mean(slots: Slots, nodes: Nodes, node: int, query: Array, per_bias: Number, scores: Array) -> None:
    """Write the score of a node's position. Its offset is long, so this needs the unrounded query."""
    slot, score = nodes.slots[node], np.float32(0)
    if slot >= 0:
        for d in range(len(query)):
            score += query[d] * np.float32(slots.codes[np.uint64(slot), d])
        score = scores[slots.owners[slot]] + score * slots.scales[slot] + per_bias * slots.biases[slot]
    scores[node] = score


@helper
def _add_codes(slots: Slots, scratch: Scratch, size: int, per_code: Number, ahead: int) -> None:
    """Add the picked slots' codes' scores to their totals. Prefetches as many codes from slot `ahead` on."""
    picked, width = scratch.picked, slots.codes.shape[1]
    for at in range(size, size + 3):
        picked[np.uint64(at)] = picked[0]
    for first in range(0, size, 4):
        if ahead >= 0:
            for line in range(0, 4 * width, 64):
                prefetch(slots.codes, (ahead + first) * width + line)
        dots = _four_dots(slots.codes, picked, first, scratch.query)
        for lane in range(4):
            at = np.uint64(first + lane)  # type: ignore[assignment]
            scratch.totals[at] += dots[lane] * per_code * slots.scales[picked[at]]


@helper
def _above(bar: Number, slots: Slots, scratch: Scratch, size: int, per_bias: Number, factor: Number) -> int:
    """Finish the totals, and keep and count the slots whose total is above `bar`, without branching."""
    picked, totals, count = scratch.picked, scratch.totals, np.uint64(0)
    for at in range(size):
        slot = picked[at]
        total = totals[at] + per_bias * slots.biases[slot]
        if factor:
            total += factor * slots.radii[slot]
        picked[count], totals[count] = slot, total
        count += np.uint64(total > bar)
    return np.int64(count)  # type: ignore[return-value]


@helper
def _prefetch_node(slots: Slots, nodes: Nodes, node: int) -> None:
    start, width = nodes.starts[node], slots.codes.shape[1]
    for slot in range(start, start + min(nodes.sizes[node], 48), 16):
        prefetch(slots.children, slot)
        prefetch(slots.scales, slot)
        prefetch(slots.biases, slot)
    for line in range(0, width, 64):
        prefetch(slots.codes, nodes.slots[node] * width + line)


@helper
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
    slots: Slots,
    nodes: Nodes,
    limits: tuple[int, int, int],
    tuning: tuple[float, float, float, float],
    query: Array,
    allowed: Array,
    banned_rows: Array,
    vectors: Array,
    cosine: bool,
    scratch: Scratch,
) -> int:
    """Write the best rows and their scores to the scratch, best first, and return their number.

    `limits`: the rows wanted, the end of the row numbers, and how many rows to look at before giving up.
    `tuning`: the effort, the rows to score whatever the bounds say, the weight of a bias in a point, and
    the least length that a query counts as having. An empty `allowed` allows all.
    Scores are exact if `vectors` has rows.
    """
    (count, row_end, budget), (effort, fewest, bias_weight, shortest) = limits, tuning
    frontier, kept, picked, banned = scratch.frontier, scratch.kept, scratch.picked, scratch.banned
    width, node_count = slots.codes.shape[1], len(nodes.starts)
    if len(scratch.query) < width or len(kept) < count or 8 * len(banned) <= row_end:
        return SMALL_SCRATCH
    if len(frontier) < node_count or len(picked) < node_count + BATCH:
        return SMALL_SCRATCH
    step, length = _quantise(query, scratch.query, width)
    if math.isnan(length):
        return BAD_QUERY
    per_code, per_bias = np.float32(step), np.float32(length if cosine else 1 / bias_weight)
    per_radius = max(length, shortest) * min(effort, 1e6) ** 0.25  # the work grows as about its fourth power
    for row in banned_rows:
        if 0 <= row < row_end:
            banned[row >> 3] |= 1 << (row & 7)
    for at in range(count):
        kept[at] = EMPTY
    frontier[0], frontier[1] = pack(-math.inf, BUILT), pack(-math.inf, LATE)
    waiting, stacked, worst = 2, 0, np.float32(-math.inf)
    looked_at = scored = refusals = 0

    while True:
        full = scored >= fewest * effort and kept[0] != EMPTY
        floor = np.float32(worst + TIE * abs(worst) if full else -math.inf)
        mask_first, size = refusals > MASK_FIRST_AFTER, 0
        # Open the node with the highest bound. Under a narrow mask, open many leaves, as each has few rows.
        while size == 0 or (stacked and size < BATCH // 2):
            if stacked:
                node, stacked = frontier[-stacked], stacked - 1
            elif waiting and -score_of(frontier[0]) > floor and looked_at <= budget:
                node, waiting = frontier[0] & LOW_HALF, waiting - 1
                replace_least(frontier, waiting, frontier[waiting])
                _prefetch_node(slots, nodes, frontier[0] & LOW_HALF)
            else:
                break
            height = nodes.heights[node]
            looked_at += 0 if height else nodes.sizes[node]
            first, size = size, _pick(slots, nodes, node, allowed, mask_first and not height, picked, size)
            if size > first:
                _score_mean(slots, nodes, node, query, per_bias, scratch.node_scores)
                for at in range(first, size):
                    scratch.totals[np.uint64(at)] = scratch.node_scores[node]
        if not size:
            break
        _add_codes(slots, scratch, size, per_code, -1 if mask_first else nodes.starts[frontier[0] & LOW_HALF])
        factor = np.float32(per_radius * nodes.bound_factors[node] if height else 0)
        scored += 0 if height else size
        for at in range(_above(floor if height else worst, slots, scratch, size, per_bias, factor)):
            score, child = scratch.totals[at], np.uint32(slots.children[picked[at]])
            if height == 1 and mask_first:
                stacked += 1
                frontier[-stacked] = child
            elif height:
                push(frontier, waiting, pack(-score, child))
                waiting += 1
            elif len(allowed) and (child >= len(allowed) or not allowed[child]):
                refusals += 1
            elif score > worst and not banned[child >> 3] >> (child & 7) & 1:
                refusals -= not mask_first
                replace_least(kept, count, pack_row(score, child))
                worst = least_score(kept)

    for row in banned_rows:
        if 0 <= row < row_end:
            banned[row >> 3] = 0
    if looked_at > budget:
        return 0
    if len(vectors):
        _rescore(vectors, query, length, cosine, kept, count)
    return unpack_best(kept, count, scratch.rows, scratch.scores)


@cache
def compiled_search() -> Callable[..., int]:
    """`_search` without Numba's dispatch, which spends 4 microseconds a call on the types of its arguments.

    So callers must give exactly these types, and contiguous arrays.
    """
    arrays = np.zeros(0, "f4"), np.zeros(0, "u1"), np.zeros(0, "i4"), np.zeros((0, 0), "f4")
    examples = no_slots(1), no_nodes(), (0, 0, 0), (0.0,) * 4, *arrays, False, PerThread().scratch
    return _search.compile(tuple(map(typeof, examples)))  # type: ignore[attr-defined,no-any-return]
