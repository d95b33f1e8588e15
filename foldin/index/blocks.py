"""Vector code that scores a whole block of slots at once.

It is written in plain LLVM vectors and names no instruction, so it is right on every processor. With AVX2
the products become `vpmaddwd`. Numba's own loops would widen to 64 bits and reduce each slot apart.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from foldin.arrays.simd import emit_prefetch
from foldin.index.nodes import BLOCK, PAIRS_PER_LINE

WORD, REAL = ir.IntType(32), ir.FloatType()
HALF = BLOCK // 2  # the slots whose sums fill a 256-bit register


def _load(builder: Any, start: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(start.type.pointee, lanes)
    return builder.load(builder.bitcast(builder.gep(start, [offset]), vector.as_pointer()), align=1)


def _store(builder: Any, start: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(start, [offset]), vector.type.as_pointer()), align=1)


def _shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(WORD, len(lanes))(list(lanes)))


def _repeat(builder: Any, value: Any, lanes: int = BLOCK) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, WORD(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(BLOCK)), ir.IntType(64))


def _dots(builder: Any, codes: Any, query: Any, first: Any, ahead: Any) -> Any:
    """The dot products of an int16 query with the block of int8 codes that starts at slot `first`."""
    pairs = builder.extract_value(codes.shape, 1)
    index, width = pairs.type, builder.shl(pairs, pairs.type(1))
    start, coming = (builder.gep(codes.data, [builder.mul(slot, width)]) for slot in (first, ahead))
    asked = builder.bitcast(query.data, WORD.as_pointer())
    sums = [cgutils.alloca_once_value(builder, ir.VectorType(WORD, HALF)(None)) for _ in range(2)]
    wide = ir.VectorType(WORD, BLOCK)
    with cgutils.for_range_slice(builder, index(0), pairs, index(PAIRS_PER_LINE)) as (line, _):
        emit_prefetch(builder, builder.gep(coming, [builder.mul(line, index(2 * BLOCK))]))
        for step in range(PAIRS_PER_LINE):
            pair = builder.add(line, index(step))
            both = _repeat(builder, builder.load(builder.gep(asked, [pair]), align=1), HALF)
            factors = builder.sext(builder.bitcast(both, ir.VectorType(ir.IntType(16), BLOCK)), wide)
            for half, total in enumerate(sums):
                at = builder.add(builder.mul(pair, index(2 * BLOCK)), index(half * BLOCK))
                products = builder.mul(builder.sext(_load(builder, start, at, BLOCK), wide), factors)
                even, odd = (_shuffle(builder, products, products, range(k, BLOCK, 2)) for k in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
    dots = _shuffle(builder, *map(builder.load, sums), range(BLOCK))  # type: ignore[call-arg]
    return builder.sitofp(dots, ir.VectorType(REAL, BLOCK))


def _score_block(_typing: Any, arrays: Any, places: Any, numbers: Any) -> Any:
    """Score a block of slots. Returns a bit for each slot whose score is above the bar.

    `arrays`: the slots' codes, scales, biases and radii, the int16 query, and the array to write scores to.
    `places`: the block's first slot, that of a block to prefetch, and where to write.
    `numbers`: the node's own score, the factors of a code, a bias and a radius, and the bar.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        given, (first, ahead, target), factors = (cgutils.unpack_tuple(builder, part) for part in arguments)
        codes, scales, biases, radii, query, scores = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(arrays, given, strict=True)
        )
        totals, per_code, per_bias, per_radius, bar = (_repeat(builder, value) for value in factors)
        per_scale = builder.fmul(_dots(builder, codes, query, first, ahead), per_code)
        for column, factor in ((radii, per_radius), (biases, per_bias), (scales, per_scale)):
            emit_prefetch(builder, builder.gep(column.data, [ahead]))
            totals = builder.fadd(totals, builder.fmul(_load(builder, column.data, first, BLOCK), factor))
        _store(builder, scores.data, target, totals)
        return _as_bits(builder, builder.fcmp_ordered(">", totals, bar))

    return types.int64(arrays, types.UniTuple(types.intp, 3), types.UniTuple(types.float32, 5)), generate


def _best_in_block(_typing: Any, values: Any, first: Any, lanes: Any) -> Any:
    """Of the BLOCK values from `first` on, set those whose bit in `lanes` is clear to minus infinity.

    Returns the highest that is left, and its position.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start = context.make_array(values)(context, builder, arguments[0]).data, arguments[1]
        kept = builder.bitcast(
            builder.trunc(arguments[2], ir.IntType(BLOCK)), ir.VectorType(ir.IntType(1), BLOCK)
        )
        # A plain select would become a masked store, which is slow on AMD's processors.
        ceilings = builder.select(kept, *(_repeat(builder, REAL(sign * math.inf)) for sign in (1, -1)))
        block = _load(builder, data, start, BLOCK)
        block = best = builder.select(builder.fcmp_ordered("<", block, ceilings), block, ceilings)
        _store(builder, data, start, block)
        for apart in (8, 4, 2, 1):
            other = _shuffle(builder, best, best, [lane ^ apart for lane in range(BLOCK)])
            best = builder.select(builder.fcmp_ordered(">", best, other), best, other)
        lane = builder.cttz(_as_bits(builder, builder.fcmp_ordered("==", block, best)), cgutils.true_bit)
        found = builder.extract_element(best, WORD(0)), builder.add(start, lane)
        return context.make_tuple(builder, signature.return_type, found)

    return types.Tuple((types.float32, types.int64))(values, types.intp, types.int64), generate


score_block, best_in_block = intrinsic(_score_block), intrinsic(_best_in_block)
