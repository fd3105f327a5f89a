"""A SIMD vector as a Numba value, so that kernels can do arithmetic on many rows at once.

LLVM splits a vector into whatever registers the processor has, so one source serves SSE, AVX2, AVX-512 and
NEON. Numba's own vectoriser can't be used: it neither transposes nor keeps a block of sums in registers.
Memory is addressed by plain integers, which lets one call span rows of many arrays with any strides.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from remapgpu.engines import ops
from remapgpu.runtime.upstream.compiler import cgutils

LINE_BYTES = 64
QUAD_BYTES = 16
"""Shuffles within 16 bytes are cheap on every processor, so transposes are built from them."""

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{type(self).__name__}({dtype} x {count})")

    # A GPU's compiler needs other instructions for these five, which a subclass gives.
    def emit_min(self, builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", b, a), b, a)

    def emit_max(self, builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", b, a), b, a)

    def emit_divide(self, builder: Any, a: Any, b: Any) -> Any:
        return builder.fdiv(a, b)

    def emit_abs(self, builder: Any, value: Any) -> Any:
        name, kind = f"llvm.fabs.v{self.count}f{self.dtype.bitwidth}", ir.FunctionType(value.type, [value.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])

    def emit_every(self, builder: Any, condition: Any) -> Any:
        bits = ir.IntType(self.count)
        return builder.icmp_signed("==", builder.bitcast(condition, bits), bits(-1))


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


def _join(builder: Any, parts: Sequence[Any]) -> Any:
    while len(parts) > 1:
        parts = [
            _shuffle(builder, parts[n], parts[n + 1], range(2 * parts[0].type.count)) for n in range(0, len(parts), 2)
        ]
    return parts[0]


def emit_splat(builder: Any, number: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(number.type, 1), None), number, _INT32(0))
    return _shuffle(builder, single, single, [0] * count)


def _as_lanes(context: Any, builder: Any, value: Any, given: types.Type, wanted: Lanes) -> Any:
    """A number fills every lane, and a shorter vector is repeated."""
    if not isinstance(given, Lanes):
        return emit_splat(builder, context.cast(builder, value, given, wanted.dtype), wanted.count)
    return _join(builder, [value] * (wanted.count // given.count))


def _pointer(builder: Any, address: Any, pointee: Any) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


def _widest(*operands: types.Type) -> Lanes | None:
    return max((each for each in operands if isinstance(each, Lanes)), key=lambda each: each.count, default=None)


def _define_operator(function: Callable[..., Any], emit: Callable[..., Any] | str, compares: bool = False) -> None:
    """`emit` is a function of the builder and the operands, or the name of such a method of `Lanes`.

    The instruction goes straight into the kernel. Numba's `overload` would compile a function for each pair of types.
    """

    @type_callable(function)
    def result_type(context: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            lanes = _widest(left, right)
            return type(lanes)(types.boolean, lanes.count) if lanes and compares else lanes

        return of

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _widest(*signature.args)
        assert lanes is not None
        operands = (_as_lanes(context, builder, *pair, lanes) for pair in zip(args, signature.args, strict=True))
        return (getattr(lanes, emit) if isinstance(emit, str) else emit)(builder, *operands)

    lower_builtin(function, Lanes, Lanes)(generate)
    for number in types.Number, types.Boolean:
        lower_builtin(function, Lanes, number)(generate)
        lower_builtin(function, number, Lanes)(generate)


# "contract" allows fused multiply-adds and nothing else: NaN must keep its meaning.
_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=("contract",)))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=("contract",)))
_define_operator(operator.truediv, "emit_divide")
_define_operator(min, "emit_min")
_define_operator(max, "emit_max")
_define_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define_operator(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), compares=True)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), compares=True)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)


@type_callable(ops.where)
def _type_of_choice(context: Any) -> Any:
    def of(condition: Any, then: Any, otherwise: Any) -> Any:
        if isinstance(condition, Lanes):
            return type(condition)((_widest(then, otherwise) or Lanes(then, 1)).dtype, condition.count)
        return None

    return of


@lower_builtin(ops.where, Lanes, types.Any, types.Any)
def _choose(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    choices = (_as_lanes(context, builder, args[n], signature.args[n], signature.return_type) for n in (1, 2))
    return builder.select(args[0], *choices)


@type_callable(abs)
def _type_of_magnitude(context: Any) -> Any:
    return lambda value: _widest(value)


@lower_builtin(abs, Lanes)
def _magnitude(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return signature.return_type.emit_abs(builder, args[0])


@intrinsic
def every(typing: Any, condition: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return condition.emit_every(builder, args[0])

    return types.boolean(condition), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, number: types.Float, count: types.IntegerLiteral) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_splat(builder, args[0], count.literal_value)

    return Lanes(number, count.literal_value)(number, count), generate


@intrinsic
def converted(typing: Any, vector: Lanes, like: Lanes) -> Any:
    """The same numbers in the precision of `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if vector == like:
            return args[0]
        return (builder.fpext if like.dtype.bitwidth == 64 else builder.fptrunc)(args[0], args[1].type)

    return like(vector, like), generate


@intrinsic
def load(typing: Any, address: types.Integer, like: types.Type) -> Any:
    """The number or the vector, of the type of `like`, at an address that need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(builder, args[0], args[1].type), align=1)

    return like(types.int64, like), generate


@intrinsic
def store(typing: Any, address: types.Integer, value: types.Type) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], _pointer(builder, args[0], args[1].type), align=1)

    return types.void(types.int64, value), generate


@intrinsic
def stream(typing: Any, address: types.Integer, line: Lanes) -> Any:
    """Store a whole, aligned cache line without first reading it into the cache. Follow with `fence`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        written = builder.store(args[1], _pointer(builder, args[0], args[1].type), align=LINE_BYTES)
        written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(types.int64, line), generate


@intrinsic
def fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def prefetch(typing: Any, address: types.Integer) -> Any:
    """Start to bring a line into the second-level cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(builder, args[0], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(types.int64), generate


@intrinsic
def spread(typing: Any, address: types.Integer, block: Lanes, part: Lanes) -> Any:
    """A vector like `block`, in which each `part` is filled with the next number from `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _pointer(builder, args[0], args[1].type.element)
        numbers = [builder.load(builder.gep(first, [_INT32(n)])) for n in range(block.count // part.count)]
        return _join(builder, [emit_splat(builder, number, part.count) for number in numbers])

    return block(types.int64, block, part), generate


def _part_at(builder: Any, addresses: Sequence[Any], n: int, part: Any) -> Any:
    base, indices = addresses
    index = builder.load(builder.gep(_pointer(builder, indices, _INT32), [_INT32(n)]))
    return builder.gep(_pointer(builder, base, part.type), [builder.zext(index, ir.IntType(64))])


@intrinsic
def gather_parts(typing: Any, base: types.Integer, indices: types.Integer, like: Lanes, part: Lanes) -> Any:
    """Join parts from an array of them at `base`, by the uint32 numbers at `indices`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = (_part_at(builder, args[:2], n, args[3]) for n in range(like.count // part.count))
        return _join(builder, [builder.load(pointer, align=1) for pointer in pointers])

    return like(types.int64, types.int64, like, part), generate


@intrinsic
def scatter_parts(
    typing: Any, base: types.Integer, indices: types.Integer, block: Lanes, member: Lanes, part: Lanes
) -> Any:
    """The reverse. `block` is (member, group) of parts, and the indices are (group, member)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for n in range(block.count // part.count):
            which, group = divmod(n, member.count // part.count)
            pointer = _part_at(builder, args[:2], group * (block.count // member.count) + which, args[4])
            value = _shuffle(builder, args[2], args[2], range(n * part.count, (n + 1) * part.count))
            builder.store(value, pointer, align=1)

    return types.void(types.int64, types.int64, block, member, part), generate


@intrinsic
def size_of(typing: Any, value: Lanes) -> Any:
    return types.int64(value), lambda context, *_: context.get_constant(
        types.int64, value.count * value.dtype.bitwidth // 8
    )


def _quads_of(like: Lanes) -> types.UniTuple:
    return types.UniTuple(like, QUAD_BYTES * 8 // like.dtype.bitwidth)


def _transpose(context: Any, builder: Any, result: types.UniTuple, addresses: Sequence[Any]) -> Any:
    """Read a quad at each address. Give a vector of their first numbers, one of their second, and so on."""
    per_quad, half, count = result.count, result.count // 2, len(addresses)
    quad = ir.VectorType(context.get_value_type(result.dtype.dtype), per_quad)
    quads = [builder.load(_pointer(builder, address, quad), align=1) for address in addresses]
    vectors = [_join(builder, quads[n::per_quad]) for n in range(per_quad)]
    interleave = [lane - lane % per_quad + lane % per_quad // 2 + lane % 2 * count for lane in range(count)]
    # Each round interleaves pairs of vectors within every quad, and log2(per_quad) rounds transpose it.
    for _ in range(half.bit_length()):
        vectors = [
            _shuffle(builder, vectors[n], vectors[n + half], (lane + upper for lane in interleave))
            for n in range(half)
            for upper in (0, half)
        ]
    return context.make_tuple(builder, result, vectors)


@intrinsic
def transposed(typing: Any, table: types.Integer, offset: types.Integer, like: Lanes) -> Any:
    """Transpose the quads at `offset` from the addresses in `table`, one for each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _pointer(builder, args[0], args[0].type)
        starts = [builder.load(builder.gep(first, [_INT32(lane)])) for lane in range(like.count)]
        return _transpose(context, builder, signature.return_type, [builder.add(start, args[1]) for start in starts])

    return _quads_of(like)(types.int64, types.int64, like), generate


@intrinsic
def transposed_evenly(typing: Any, first: types.Integer, step: types.Integer, like: Lanes) -> Any:
    """Transpose quads that lie `step` bytes apart, one for each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offsets = (builder.mul(args[1], args[1].type(lane)) for lane in range(like.count))
        return _transpose(context, builder, signature.return_type, [builder.add(args[0], each) for each in offsets])

    return _quads_of(like)(types.int64, types.int64, like), generate
