"""Machine-level helpers that kernels in any file may call."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def emit_prefetch(builder: Any, address: Any) -> None:
    word = ir.IntType(32)
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    # The three numbers say that it is to be read, kept in all levels of cache, and is data.
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)])


def _prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line of element `offset` of a C-contiguous array, counted flat. Never faults."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(data, [arguments[1]]))

    return types.void(array, offset), generate


prefetch = intrinsic(_prefetch)


def _count_ones(_typing: Any, word: Any) -> Any:
    """The number of set bits in an integer."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


def _lowest_one(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of an integer that is not zero."""
    return word(word), lambda _context, builder, _signature, words: builder.cttz(words[0], cgutils.true_bit)


count_ones, lowest_one = intrinsic(_count_ones), intrinsic(_lowest_one)
