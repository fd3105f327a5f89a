"""Give each lane of a vector its own level, from whole-vector loads. Hardware gathers are slower.

A table is a vector of the int32 level that each lane wants. A window is one load, and fills the lanes that it can.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from remapgpu.engines.cpu import lanes
from remapgpu.engines.cpu.lanes import Lanes
from remapgpu.runtime.upstream.compiler import cgutils, cpu_features

VECTOR_BYTES = 32
"""The widest vector that AVX2 permutes in one step."""

_INT32 = ir.IntType(32)


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _repeated(builder: Any, number: Any, like: Lanes) -> Any:
    return lanes.emit_splat(builder, builder.trunc(number, _INT32), like.count)


def _masked(builder: Any, verb: str, address: Any, count: Any, value: Any, like: Lanes) -> Any:
    """Load or store the first `count` lanes, touching no memory beyond them."""
    numbers = ir.Constant(ir.VectorType(_INT32, like.count), list(range(like.count)))
    mask = builder.icmp_signed("<", numbers, _repeated(builder, count, like))
    name = f"llvm.masked.{verb}.v{like.count}f{like.dtype.bitwidth}.p0"
    args = [builder.inttoptr(address, value.type.as_pointer()), _INT32(1), mask]
    if verb == "load":
        return _call(builder, name, value.type, [*args, ir.Constant(value.type, None)])
    return _call(builder, name, ir.VoidType(), [value, *args])


@intrinsic
def load_first(typing: Any, address: types.Integer, count: types.Integer, like: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _masked(builder, "load", *args, like)  # type: ignore[call-arg]

    return like(types.int64, types.int64, like), generate


@intrinsic
def store_first(typing: Any, address: types.Integer, count: types.Integer, value: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _masked(builder, "store", *args, value)  # type: ignore[call-arg]

    return types.void(types.int64, types.int64, value), generate


def _extreme(reduction: str) -> Callable[..., int]:
    @intrinsic
    def extreme(typing: Any, table: Lanes) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            name = f"llvm.vector.reduce.{reduction}.v{table.count}i32"
            return _call(builder, name, _INT32, list(args))

        return types.int32(table), generate

    return extreme


least, greatest = _extreme("smin"), _extreme("smax")


@intrinsic
def if_reached(typing: Any, level: types.Integer, table: Lanes, then: Lanes, otherwise: Lanes) -> Any:
    """`then` in the lanes that want `level` or a later one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed(">=", args[1], _repeated(builder, args[0], table)), *args[2:])

    return then(types.int64, table, then, then), generate


@intrinsic
def permuted(typing: Any, window: Lanes, level: types.Integer, table: Lanes) -> Any:
    """From a window of one column that begins at `level`, or whole windows later."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        beyond, result = builder.sub(args[2], _repeated(builder, args[1], table)), args[0]
        within = builder.and_(beyond, _repeated(builder, _INT32(table.count - 1), table))
        if "+avx2" in cpu_features(context):
            return _permuted_by_avx2(builder, args[0], within)
        for lane in map(_INT32, range(table.count)):
            number = builder.extract_element(args[0], builder.extract_element(within, lane))
            result = builder.insert_element(result, number, lane)
        return result

    return window(window, types.int64, table), generate


def _permuted_by_avx2(builder: Any, window: Any, within: Any) -> Any:
    """One instruction, which LLVM seldom finds by itself. A double moves as two halves."""
    singles, indices = ir.VectorType(ir.FloatType(), 8), ir.VectorType(_INT32, 8)
    if within.type != indices:
        twice = builder.shuffle_vector(within, within, ir.Constant(indices, [0, 0, 1, 1, 2, 2, 3, 3]))
        within = builder.add(builder.add(twice, twice), ir.Constant(indices, [0, 1] * 4))
    moved = _call(builder, "llvm.x86.avx2.permps", singles, [builder.bitcast(window, singles), within])
    return builder.bitcast(moved, window.type)
