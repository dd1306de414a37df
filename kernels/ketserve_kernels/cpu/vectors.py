"""Explicit SIMD for Numba. A row is a vector of real parts and a vector of imaginary parts.

The vectors are LLVM's portable ones, so the same code becomes AVX-512, AVX2 or NEON.
Arrays here are flat and real, in either precision, and indices count their elements.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from ketserve_kernels.jit import jit_inline

Row: TypeAlias = Any
Parts: TypeAlias = NDArray[Any]
"""Real and imaginary parts, in the precision of the state."""
Value: TypeAlias = Any
Pair: TypeAlias = tuple[Value, Value]

TRIPLE, _, FEATURES = cpu_target.target_context.codegen().magic_tuple()
VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32
INT32 = ir.IntType(32)


@jit_inline
def count_lanes(array: Parts) -> int:
    return VECTOR_BYTES // array.itemsize


class RowType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Row({dtype})")


def _vector_type(dtype: Any) -> Any:
    return ir.VectorType(
        ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), 8 * VECTOR_BYTES // dtype.bitwidth
    )


register_model(RowType)(
    lambda manager, row: models.PrimitiveModel(manager, row, ir.LiteralStructType([_vector_type(row.dtype)] * 2))
)


class Emitter:
    """Writes LLVM instructions on vectors of one precision."""

    def __init__(self, builder: Any, dtype: Any) -> None:
        self.builder = builder
        self.vector = _vector_type(dtype)
        self.lanes: int = self.vector.count

    def load(self, array: Value, index: Value, part: int) -> Value:
        return self.builder.load(self._address(array, index, part), typ=self.vector, align=4)

    def store(self, array: Value, index: Value, parts: Pair) -> None:
        for part, vector in enumerate(parts):
            self.builder.store(vector, self._address(array, index, part), align=4)

    def _address(self, array: Value, index: Value, part: int) -> Value:
        start = self.builder.gep(array, [self.builder.add(index, index.type(part * self.lanes))])
        return self.builder.bitcast(start, self.vector.as_pointer())

    def element(self, array: Value, index: Value, offset: int) -> Value:
        return self.builder.load(self.builder.gep(self.builder.gep(array, [index]), [INT32(offset)]))

    def shuffle(self, first: Value, second: Value, source: Callable[[int], int]) -> Value:
        order = ir.VectorType(INT32, self.lanes)([source(lane) for lane in range(self.lanes)])
        return self.builder.shuffle_vector(first, second, order)

    def broadcast(self, scalar: Value) -> Value:
        first = self.builder.insert_element(ir.VectorType(scalar.type, self.lanes)(None), scalar, INT32(0))
        return self.shuffle(first, first, lambda _: 0)

    def fma(self, x: Value, y: Value, z: Value) -> Value:
        name = f"llvm.fmuladd.v{self.lanes}{self.vector.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(self.vector, [self.vector] * 3), name
        )
        return self.builder.call(function, [x, y, z])


def _operation(gives_row: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an intrinsic from a function of an Emitter and LLVM values: arrays as pointers, and rows as pairs."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            def unpack(kind: Any, value: Value) -> Value:
                if isinstance(kind, RowType):
                    return builder.extract_value(value, 0), builder.extract_value(value, 1)
                return (
                    context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                )

            emitter = Emitter(builder, signature.args[0][0].dtype)
            values = map(unpack, signature.args[0], cgutils.unpack_tuple(builder, arguments[0]))
            parts = emit(emitter, *values)
            return cgutils.make_anonymous_struct(builder, parts) if gives_row else context.get_dummy_value()

        def define(_: Any, *kinds: Any) -> Any:
            result = RowType(kinds[0].dtype) if gives_row else types.void
            return result(StarArgTuple.from_types(kinds)), generate

        define.__name__ = define.__qualname__ = emit.__name__
        operation: Callable[..., Any] = intrinsic(define)
        return operation

    return decorate


@_operation()
def load(out: Emitter, array: Value, index: Value) -> Pair:
    return out.load(array, index, 0), out.load(array, index, 1)


@_operation(gives_row=False)
def store(out: Emitter, array: Value, index: Value, row: Pair) -> None:
    out.store(array, index, row)


@_operation()
def load_interleaved(out: Emitter, array: Value, index: Value) -> Pair:
    """Reads ordinary complex numbers."""
    halves = out.load(array, index, 0), out.load(array, index, 1)
    return out.shuffle(*halves, lambda lane: 2 * lane), out.shuffle(*halves, lambda lane: 2 * lane + 1)


@_operation(gives_row=False)
def store_interleaved(out: Emitter, array: Value, index: Value, row: Pair) -> None:
    lower = out.shuffle(*row, lambda lane: lane // 2 + lane % 2 * out.lanes)
    upper = out.shuffle(*row, lambda lane: (lane + out.lanes) // 2 + lane % 2 * out.lanes)
    out.store(array, index, (lower, upper))


@_operation()
def zeros_like(out: Emitter, _array: Value) -> Pair:
    return out.vector(None), out.vector(None)


@_operation()
def splat(out: Emitter, array: Value, index: Value) -> Pair:
    """The complex number at `index`, in every lane."""
    return out.broadcast(out.element(array, index, 0)), out.broadcast(out.element(array, index, 1))


@_operation()
def gather(out: Emitter, array: Value, start: Value, number: Value, offsets: Value, first_offset: Value) -> Pair:
    """Lane i gets complex number `number ^ offsets[first_offset + i]`, counting from index `start`."""
    builder, parts = out.builder, [out.vector(None)] * 2
    for lane in range(out.lanes):
        chosen = builder.xor(number, out.element(offsets, first_offset, lane))
        index = builder.add(start, builder.add(chosen, chosen))
        parts = [builder.insert_element(parts[part], out.element(array, index, part), INT32(lane)) for part in (0, 1)]
    return parts[0], parts[1]


@_operation()
def times(out: Emitter, x: Pair, y: Pair) -> Pair:
    builder = out.builder
    return out.fma(builder.fneg(x[1]), y[1], builder.fmul(x[0], y[0])), out.fma(x[1], y[0], builder.fmul(x[0], y[1]))


@_operation()
def times_plus(out: Emitter, x: Pair, y: Pair, z: Pair) -> Pair:
    real = out.fma(out.builder.fneg(x[1]), y[1], out.fma(x[0], y[0], z[0]))
    return real, out.fma(x[1], y[0], out.fma(x[0], y[1], z[1]))


@_operation()
def real_times_plus(out: Emitter, x: Pair, y: Pair, z: Pair) -> Pair:
    """real(x) * y + z."""
    return out.fma(x[0], y[0], z[0]), out.fma(x[0], y[1], z[1])


@_operation()
def parts_times_plus(out: Emitter, x: Pair, y: Pair, z: Pair) -> Pair:
    """Part by part. The parts of x * y add up to real(conj(x) * y)."""
    return out.fma(x[0], y[0], z[0]), out.fma(x[1], y[1], z[1])


@_operation()
def times_i(out: Emitter, x: Pair) -> Pair:
    return out.builder.fneg(x[1]), x[0]


@_operation()
def xor_lanes(out: Emitter, x: Pair, mask: Value) -> Pair:
    """Lane i gets lane i ^ mask. LLVM has no shuffle by a variable, but makes one instruction of this."""
    builder, parts, indices = out.builder, [out.vector(None)] * 2, ir.IntType(8 * VECTOR_BYTES // out.lanes)
    narrow = builder.trunc(mask, indices) if indices != mask.type else mask
    sources = builder.xor(out.broadcast(narrow), ir.VectorType(indices, out.lanes)(list(range(out.lanes))))
    for lane in range(out.lanes):
        source = builder.extract_element(sources, INT32(lane))
        parts = [
            builder.insert_element(parts[part], builder.extract_element(x[part], source), INT32(lane))
            for part in (0, 1)
        ]
    return parts[0], parts[1]


@_operation()
def imaginary_times(out: Emitter, x: Pair, y: Pair) -> Pair:
    return out.builder.fmul(x[1], y[0]), out.builder.fmul(x[1], y[1])


@_operation()
def plus(out: Emitter, x: Pair, y: Pair) -> Pair:
    return out.builder.fadd(x[0], y[0]), out.builder.fadd(x[1], y[1])


@_operation()
def negated(out: Emitter, x: Pair) -> Pair:
    return out.builder.fneg(x[0]), out.builder.fneg(x[1])


@_operation()
def blend(out: Emitter, chosen: Pair, otherwise: Pair, lanes: Value) -> Pair:
    """Takes from `chosen` the lanes whose bit is set in `lanes`."""
    builder, words = out.builder, ir.VectorType(INT32, out.lanes)
    bits = builder.and_(out.broadcast(builder.trunc(lanes, INT32)), words([1 << lane for lane in range(out.lanes)]))
    condition = builder.icmp_unsigned("!=", bits, words(None))
    return builder.select(condition, chosen[0], otherwise[0]), builder.select(condition, chosen[1], otherwise[1])


@_operation()
def lanes_where(out: Emitter, x: Pair, y: Pair, bit: Value, value: Value) -> Pair:
    """The lanes of x and y whose `bit` equals `value`. That bit then tells which of the two a lane came from."""
    builder, result = out.builder, x
    for known_bit in range(out.lanes.bit_length() - 1):
        for known_value in (0, 1):
            order = [
                lane & ~(1 << known_bit) | known_value << known_bit | (lane >> known_bit & 1) * out.lanes
                for lane in range(out.lanes)
            ]
            matches = builder.and_(
                builder.icmp_signed("==", bit, bit.type(known_bit)),
                builder.icmp_signed("==", value, value.type(known_value)),
            )
            real, imaginary = (
                builder.select(matches, out.shuffle(x[part], y[part], order.__getitem__), result[part])
                for part in (0, 1)
            )
            result = real, imaginary
    return result
