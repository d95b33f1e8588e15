"""Embeddings as values that stay in registers.

LLVM's generic vectors become AVX or NEON alike, whereas a plain loop checks for overlap and goes through
memory at each step.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
# One entry for each group of lanes, so that the tuple's type fixes an embedding's length at compile time.
Shape = tuple[int, ...]
_GROUP = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("contract", "nsz")


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, groups: int) -> None:
        self.groups = groups
        super().__init__(f"Vector{groups}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(_GROUP, vector.groups))


register_model(_Vector)(_VectorModel)


def _floats_at(_typing: Any, _address: Any) -> Any:
    """An address as a pointer, which can be indexed, loaded from and stored to."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.uint64), generate


def _addresses(builder: Any, row: Any, groups: int) -> list[Any]:
    start = builder.bitcast(row, _GROUP.as_pointer())
    return [builder.gep(start, [ir.IntType(64)(group)], source_etype=_GROUP) for group in range(groups)]


def _broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_GROUP(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _zeros(_typing: Any, shape: Any) -> Any:
    return _Vector(len(shape))(shape), lambda *_: ir.ArrayType(_GROUP, len(shape))(None)


def _load(_typing: Any, shape: Any, row: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        addresses = _addresses(builder, arguments[1], len(shape))
        return cgutils.pack_array(builder, [builder.load(at, align=4, typ=_GROUP) for at in addresses])

    return _Vector(len(shape))(shape, row), generate


def _store(_typing: Any, row: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        addresses = _addresses(builder, arguments[0], vector.groups)
        for at, group in zip(addresses, cgutils.unpack_tuple(builder, arguments[1]), strict=True):
            builder.store(group, at, align=4)

    return types.void(row, vector), generate


def _prefetch_for_write(_typing: Any, shape: Any, row: Any) -> Any:
    """Ask for an embedding's cache lines, and the one after it, in order to write to them."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        hints = [ir.IntType(32)(hint) for hint in (1, 3, 1)]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for at in _addresses(builder, arguments[1], len(shape) + 1)[::2]:
            builder.call(function, [builder.bitcast(at, cgutils.voidptr_t), *hints])

    return types.void(shape, row), generate


def _above(_typing: Any, array: Any, _start: Any, _limit: Any) -> Any:
    """One bit for each of the 16 floats from `start` on: whether it is above `limit`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        limit, word = _broadcast(builder, arguments[2]), ir.IntType(64)
        groups = [builder.load(at, align=4, typ=_GROUP) for at in _addresses(builder, start, 2)]
        flags = [
            builder.bitcast(builder.fcmp_ordered(">", group, limit), ir.IntType(LANES)) for group in groups
        ]
        low, high = (builder.zext(bits, word) for bits in flags)
        return builder.or_(low, builder.shl(high, word(LANES)))

    return types.uint64(array, types.uint64, types.float32), generate


def _weighted_sum(_typing: Any, _keep: Any, vector: Any, _scale: Any, other: Any) -> Any:
    """keep * vector + scale * other"""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        keep, scale = _broadcast(builder, arguments[0]), _broadcast(builder, arguments[2])
        pairs = zip(*(cgutils.unpack_tuple(builder, arguments[at]) for at in (1, 3)), strict=True)
        terms = [
            (builder.fmul(keep, a, flags=_FLAGS), builder.fmul(scale, b, flags=_FLAGS)) for a, b in pairs
        ]
        return cgutils.pack_array(builder, [builder.fadd(a, b, flags=_FLAGS) for a, b in terms])

    return vector(types.float32, vector, types.float32, other), generate


def _dot(_typing: Any, vector: Any, other: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, argument) for argument in arguments), strict=True)
        sums = [_GROUP(None), _GROUP(None)]  # two chains of additions overlap
        for at, (a, b) in enumerate(pairs):
            sums[at % 2] = builder.fadd(sums[at % 2], builder.fmul(a, b, flags=_FLAGS), flags=_FLAGS)
        shape = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _GROUP])
        total = cgutils.get_or_insert_function(builder.module, shape, f"llvm.vector.reduce.fadd.v{LANES}f32")
        lanes = builder.fadd(*sums, flags=_FLAGS)
        return builder.call(total, [ir.FloatType()(0), lanes], fastmath=("reassoc", "nsz"))

    return types.float32(vector, other), generate


floats_at, zeros, load, store, prefetch_for_write = map(
    intrinsic, (_floats_at, _zeros, _load, _store, _prefetch_for_write)
)
above, weighted_sum, dot = map(intrinsic, (_above, _weighted_sum, _dot))
