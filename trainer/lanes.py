"""Embeddings as values that stay in registers.

LLVM's generic vectors become AVX or NEON alike. Plain loops ran at a fraction of the speed: they check for
overlap and go through memory at each step. A `shape` is a tuple with one entry for each group of lanes, so
its type fixes the length at compile time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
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


def _row_of(_typing: Any, table: Any, _row: Any) -> Any:
    """A pointer to a row. Unlike a view, a helper can return it when references are not counted."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(table)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return builder.bitcast(start, context.get_value_type(signature.return_type))

    return types.CPointer(table.dtype)(table, types.uint64), generate


def _addresses(builder: Any, row: Any, groups: int) -> list[Any]:
    start = builder.bitcast(row, _GROUP.as_pointer())
    return [builder.gep(start, [ir.IntType(64)(group)], source_etype=_GROUP) for group in range(groups)]


def _spread(builder: Any, number: Any) -> Any:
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


def _claim(_typing: Any, shape: Any, row: Any) -> Any:
    """Ask for an embedding's cache lines, and the one after it, in order to write to them."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        hints = [ir.IntType(32)(hint) for hint in (1, 3, 1)]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for at in _addresses(builder, arguments[1], len(shape) + 1)[::2]:
            builder.call(function, [builder.bitcast(at, cgutils.voidptr_t), *hints])

    return types.void(shape, row), generate


def _blend(_typing: Any, _keep: Any, vector: Any, _scale: Any, other: Any) -> Any:
    """keep * vector + scale * other"""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        keep, scale = _spread(builder, arguments[0]), _spread(builder, arguments[2])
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


row_of, zeros, load, store, claim, blend, dot = map(
    intrinsic, (_row_of, _zeros, _load, _store, _claim, _blend, _dot)
)
