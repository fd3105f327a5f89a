"""The CUDA thread's side of a reconstruction: 16 bytes of rows as one value, and the slots that hold them.

A `Quad` is the CPU's `Lanes` with a GPU's instructions, so both engines compile the same arithmetic. Each weight that a
thread loads serves all the rows of its quad, and a slot is one wide load from shared memory.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload, register_model

from remapgpu.engines.cpu.lanes import QUAD_BYTES, Lanes, LanesModel, emit_splat
from remapgpu.engines.smooth import slots
from remapgpu.runtime.upstream.compiler import cgutils

_INT32 = ir.IntType(32)
_GLOBAL_SPACE = 1


def _numbers(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, _INT32(n)) for n in range(vector.type.count)]


def _vector(builder: Any, numbers: Iterable[Any], kind: Any) -> Any:
    vector = ir.Constant(kind, None)
    for n, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, _INT32(n))
    return vector


class Quad(Lanes):
    def _for_each(self, builder: Any, name: str, *operands: Any) -> Any:
        """Call a function of CUDA's mathematics library on each row."""
        kind = operands[0].type
        signature = ir.FunctionType(kind.element, [kind.element] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, signature, name + "f" * (self.dtype.bitwidth == 32))
        rows = zip(*(_numbers(builder, operand) for operand in operands), strict=True)
        return _vector(builder, [builder.call(function, row) for row in rows], kind)

    def emit_min(self, builder: Any, a: Any, b: Any) -> Any:
        return self._for_each(builder, "__nv_fmin", a, b)

    def emit_max(self, builder: Any, a: Any, b: Any) -> Any:
        return self._for_each(builder, "__nv_fmax", a, b)

    def emit_abs(self, builder: Any, value: Any) -> Any:
        return self._for_each(builder, "__nv_fabs", value)

    def emit_divide(self, builder: Any, a: Any, b: Any) -> Any:
        if self.dtype.bitwidth == 64:
            return builder.fdiv(a, b)
        # Two instructions, right to two units of the last digit. The exact division takes ten, and more for a zero.
        reciprocal = ir.InlineAsm(
            ir.FunctionType(b.type.element, [b.type.element]), "rcp.approx.ftz.f32 $0, $1;", "=f,f"
        )
        return builder.fmul(
            a, _vector(builder, [builder.call(reciprocal, [each]) for each in _numbers(builder, b)], b.type)
        )

    def emit_every(self, builder: Any, condition: Any) -> Any:
        found, *rest = _numbers(builder, condition)
        for each in rest:
            found = builder.and_(found, each)
        return found


register_model(Quad)(LanesModel)


def _pointer(context: Any, builder: Any, kind: types.Type, array: Any, index: Any) -> Any:
    """To an item of shared memory, which is an array, or of global memory, which is a bare pointer."""
    first = array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data
    return builder.gep(first, [index], inbounds=True)


@intrinsic
def splat(typing: Any, number: types.Float) -> Any:
    quad = Quad(number, QUAD_BYTES * 8 // number.bitwidth)
    return quad(number), lambda context, builder, signature, args: emit_splat(builder, args[0], quad.count)


@intrinsic
def splat_like(typing: Any, number: types.Float, rows: Quad) -> Any:
    """A quad with as many rows as another, in the number's own precision."""
    quad = Quad(number, rows.count)
    return quad(number, rows), lambda context, builder, signature, args: emit_splat(builder, args[0], quad.count)


@intrinsic
def moved(typing: Any, array: types.Type, count: types.Integer) -> Any:
    """A bare pointer to the item that is `count` further on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pointer(context, builder, array, *args)

    return types.CPointer(array.dtype)(array, count), generate


@intrinsic
def load(typing: Any, array: types.Type, index: types.Integer, like: Quad) -> Any:
    """The quad that begins at an index, which must lie on a multiple of 16 bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _pointer(context, builder, array, args[0], args[1])
        return builder.load(builder.bitcast(first, args[2].type.as_pointer()), align=QUAD_BYTES)

    return like(array, index, like), generate


@intrinsic
def store(typing: Any, array: types.Type, index: types.Integer, value: Quad) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _pointer(context, builder, array, args[0], args[1])
        builder.store(args[2], builder.bitcast(first, args[2].type.as_pointer()), align=QUAD_BYTES)

    return types.void(array, index, value), generate


@intrinsic
def load_four(typing: Any, array: types.Type, index: types.Integer) -> Any:
    """Four items, from an index that is a multiple of four."""
    result = types.UniTuple(array.dtype, 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _pointer(context, builder, array, *args)
        kind = ir.VectorType(first.type.pointee, 4)
        vector = builder.load(
            builder.bitcast(first, kind.as_pointer()), align=min(array.dtype.bitwidth // 2, QUAD_BYTES)
        )
        return context.make_tuple(builder, result, _numbers(builder, vector))

    return result(array, index), generate


@intrinsic(prefer_literal=True)
def copy(
    typing: Any,
    array: types.Type,
    index: types.Integer,
    to: types.Type,
    place: types.Integer,
    later: types.BooleanLiteral,
) -> Any:
    """Copy 16 aligned bytes from global to shared memory. With `later`, they arrive by `finish_copies`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(_INT32, 4).as_pointer()
        source = builder.bitcast(_pointer(context, builder, array, args[0], args[1]), kind)
        target = builder.bitcast(_pointer(context, builder, to, args[2], args[3]), kind)
        if later.literal_value:
            code = (
                "{ .reg .u64 t, s; cvta.to.shared.u64 t, $0; cvta.to.global.u64 s, $1;"
                " cp.async.cg.shared.global [t], [s], 16; }"
            )
            builder.asm(ir.FunctionType(ir.VoidType(), [kind, kind]), code, "l,l,~{memory}", [target, source], True)
        else:
            builder.store(builder.load(source, align=QUAD_BYTES), target, align=QUAD_BYTES)

    return types.void(array, index, to, place, later), generate


@intrinsic
def finish_copies(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "cp.async.wait_all;", "~{memory}", [], True)

    return types.void(), generate


def _scattered(context: Any, builder: Any, array: types.Type, args: Any) -> list[Any]:
    """Each row's start is passed through an opaque move, or LLVM would add it up again for every column."""
    starts = (_pointer(context, builder, array, args[0], first) for first in cgutils.unpack_tuple(builder, args[1]))
    in_global = args[0].type.pointee.as_pointer(_GLOBAL_SPACE)
    opaque = ir.InlineAsm(ir.FunctionType(in_global, [args[0].type]), "cvta.to.global.u64 $0, $1;", "=l,l")
    pointers = [builder.gep(builder.call(opaque, [start]), [args[2]], inbounds=True) for start in starts]
    return pointers[: args[3].type.count]


@intrinsic
def gather(typing: Any, array: types.CPointer, firsts: types.UniTuple, shift: types.Integer, like: Quad) -> Any:
    """The quad whose rows are `shift` items after their `firsts`, converted to the quad's type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = (builder.load(pointer) for pointer in _scattered(context, builder, array, args))
        return _vector(
            builder, [context.cast(builder, each, array.dtype, like.dtype) for each in numbers], args[3].type
        )

    return like(array, firsts, types.int64, like), generate


@intrinsic
def scatter(typing: Any, array: types.CPointer, firsts: types.UniTuple, shift: types.Integer, value: Quad) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for number, pointer in zip(_numbers(builder, args[3]), _scattered(context, builder, array, args), strict=True):
            builder.store(number, pointer)

    return types.void(array, firsts, types.int64, value), generate


@intrinsic
def short_index(typing: Any, first: types.Integer, count: types.Integer, step: types.Integer) -> Any:
    """`first + count * step` in 32 bits, for the same reason as `slots.advanced`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(args[0], builder.mul(args[1], args[2], flags=["nsw"]), flags=["nsw"])

    return types.int32(types.int32, types.int32, types.int32), generate


class DeviceSlots(NamedTuple):
    array: Any
    first: Any
    """Where the thread's quad of the first slot begins."""
    step: Any
    """From one slot to the next."""
    quad: Any
    """Any value of the slots' type."""


def read_slot(memory: Any, slot: Any) -> Any:
    return load(memory.array, short_index(memory.first, slot, memory.step), memory.quad)


def write_slot(memory: Any, slot: Any, value: Any) -> None:
    store(memory.array, short_index(memory.first, slot, memory.step), value)


class Window(NamedTuple):
    """An array from some item on. It is what `slots.four` reads on a device."""

    array: Any
    first: Any


def four_entries(memory: Any, array: Any, index: Any) -> Any:
    return load_four(array.array, array.first + index)


def _is_device(memory: Any) -> bool:
    return getattr(memory, "instance_class", None) is DeviceSlots


@overload(slots.read, strict=False, jit_options={"forceinline": True})
def _read(memory: Any, slot: Any) -> Any:
    return read_slot if _is_device(memory) else None


@overload(slots.write, strict=False, jit_options={"forceinline": True})
def _write(memory: Any, slot: Any, value: Any) -> Any:
    return write_slot if _is_device(memory) else None


@overload(slots.four, strict=False, jit_options={"forceinline": True})
def _four(memory: Any, array: Any, index: Any) -> Any:
    return four_entries if _is_device(memory) else None
