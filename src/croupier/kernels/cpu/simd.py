"""Vectors of a fixed number of lanes for Numba kernels, where LLVM does not vectorise a plain loop well.

Arithmetic, bit and comparison operators work lane by lane and never widen. A scalar operand is converted to the lanes'
type. LLVM splits a vector into whatever registers the CPU has, so a wide one also interleaves independent work.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model

from croupier.kernels.cpu.intrinsics import pointer_to

Vector = Any
"""This stands for a vector, in a kernel's annotations."""

_I32 = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Vector({element}, {count})")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.count))


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: _Vector) -> Any:
    if isinstance(kind, _Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.element), _I32(0))
    return _shuffle(builder, first, empty, [0] * wanted.count)


def _common(*kinds: Any) -> _Vector | None:
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    return vector if len(vectors) == 1 and isinstance(vector := vectors.pop(), _Vector) else None


def _binary(function: Any, emit: Callable[[Any, Any, Any, Any], Any], compares: bool = False) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, keywords: Any) -> Any:
            if len(kinds) == 2 and (vector := _common(*kinds)):
                return (_Vector(types.boolean, vector.count) if compares else vector)(*kinds)
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        a, b = (_as_vector(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True))
        return emit(builder, vector.element, a, b)

    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *pair)(lower)


def _instruction(signed: str, unsigned: str = "", real: str = "") -> Any:
    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        name = real if isinstance(element, types.Float) else signed if getattr(element, "signed", True) else unsigned
        return getattr(builder, name or signed)(a, b)

    return emit


def _comparison(symbol: str) -> Any:
    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        if isinstance(element, types.Float):
            return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
        return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


for _name, _forms in {
    "add": ("add", "", "fadd"),
    "sub": ("sub", "", "fsub"),
    "mul": ("mul", "", "fmul"),
    "truediv": ("fdiv",),
    "and_": ("and_",),
    "or_": ("or_",),
    "xor": ("xor",),
    "lshift": ("shl",),
    "rshift": ("ashr", "lshr"),
}.items():
    _binary(getattr(operator, _name), _instruction(*_forms))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary(getattr(operator, _name), _comparison(_symbol), compares=True)


def _lanes_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: _Vector) -> Any:
    struct = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        width = vector.count * vector.element.bitwidth // kind.dtype.bitwidth
        for end in (index, builder.add(index, index.type(width - 1))):
            cgutils.do_boundscheck(context, builder, end, struct.nitems)
    first = builder.gep(struct.data, [index])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` elements of a contiguous array, from flat `index` on. `count` must be a constant."""
    vector = _Vector(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_lanes_at(context, builder, array, values[0], values[1], vector), align=1)

    return vector(array, types.int64, count), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _lanes_at(context, builder, array, values[0], values[1], vector), align=1)
        return context.get_dummy_value()

    return (types.void(array, types.int64, vector), emit) if vector.element == array.dtype else None


@intrinsic
def word_in(_: Any, array: Any, index: Any) -> Any:
    """Return the eight bytes from `index` on as a little-endian integer."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = _lanes_at(context, builder, array, values[0], values[1], _Vector(types.uint8, 8))
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(array, types.int64), emit


@intrinsic(prefer_literal=True)
def load_at(_: Any, address: Any, count: Any, of: Any) -> Any:
    """`load`, from an address."""
    vector = _Vector(of.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(pointer_to(builder, values[0], context.get_value_type(vector)), align=1)

    return vector(types.int64, count, of), emit


@intrinsic
def store_at(_: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[1], pointer_to(builder, values[0], values[1].type), align=1)
        return context.get_dummy_value()

    return types.void(types.int64, vector), emit


@intrinsic
def transpose(_: Any, targets: Any, sources: Any, of: Any) -> Any:
    """Copy a square whose rows have 32 bytes, transposed. Both vectors hold the addresses of rows.

    The steps are those that AVX2 has single instructions for.
    """
    n = sources.count

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        row = context.get_value_type(_Vector(of.dtype, n))
        to, source = (
            [pointer_to(builder, builder.extract_element(v, _I32(i)), row) for i in range(n)] for v in values[:2]
        )
        vectors = [builder.load(row, align=1) for row in source]
        cells = [[(row, lane) for lane in range(n)] for row in range(n)]  # Which element each lane now has.
        for size in (1 << step for step in range(n.bit_length() - 1)):
            span = n if 2 * size == n else n // 2  # Only the last step moves data between a register's halves.
            for a in (row for row in range(n) if not row & size):
                pair, known = (vectors[a], vectors[a + size]), cells[a] + cells[a + size]
                for row, upper in ((a, 0), (a + size, span // 2)):
                    starts = (half + upper + at for half in range(0, n, span) for at in range(0, span // 2, size))
                    lanes = [side + start + lane for start in starts for side in (0, n) for lane in range(size)]
                    vectors[row], cells[row] = _shuffle(builder, *pair, lanes), [known[lane] for lane in lanes]
        for lane in range(n):
            builder.store(vectors[cells.index([(row, lane) for row in range(n)])], to[lane], align=1)
        return context.get_dummy_value()

    return types.void(targets, sources, of), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Any:
    """`count` copies of a scalar."""
    vector = _Vector(types.unliteral(value), count.literal_value)
    return vector(value, count), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], value, vector
    )


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    vector = _common(a, b)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        assert vector is not None
        choices = (_as_vector(context, builder, *pair, vector) for pair in zip(values[1:], (a, b), strict=True))
        return builder.select(values[0], *choices)

    return (vector(mask, a, b), emit) if vector else None


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """Return a mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.uint64(mask), emit


@intrinsic
def bits_as_bytes(_: Any, bits: Any) -> Any:
    """Return 64 bytes that are 0 or 1, the first of them from an integer's lowest bit."""
    vector = _Vector(types.uint8, 64)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(
            builder.bitcast(values[0], ir.VectorType(ir.IntType(1), 64)), context.get_value_type(vector)
        )

    return vector(types.uint64), emit


@intrinsic
def reinterpret(_: Any, vector: Any, to: Any) -> Any:
    """Return the same bits as lanes of the type `to`."""
    result = _Vector(to.dtype, vector.count * vector.element.bitwidth // to.dtype.bitwidth)
    return result(vector, to), lambda context, b, _, values: b.bitcast(values[0], context.get_value_type(result))


def _array_on(context: Any, builder: Any, kind: Any, data: Any, count: Any) -> Any:
    array, size = context.make_array(kind)(context, builder), context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    context.populate_array(array, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic(prefer_literal=True)
def scratch(_: Any, count: Any, of: Any) -> Any:
    """Return an uninitialised array on the stack, of a constant length. It must not outlive its kernel."""
    kind = types.Array(of.dtype, 1, "C")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(of.dtype), size=count.literal_value)
        data.align = 64
        return _array_on(context, builder, kind, data, context.get_constant(types.intp, count.literal_value))

    return kind(count, of), emit


@intrinsic
def array_at(_: Any, address: Any, count: Any, of: Any) -> Any:
    """Return the `count` elements at an address as an array, whose bounds Numba can then be told to check."""
    kind = types.Array(of.dtype, 1, "C", aligned=of.dtype.bitwidth == 8)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = pointer_to(builder, values[0], context.get_data_type(of.dtype))
        return _array_on(context, builder, kind, data, values[1])

    return kind(types.int64, types.int64, of), emit


@intrinsic
def section(_: Any, address: Any, size: Any) -> Any:
    """Return the bytes at an address as an array, with the cache line after them that a load at their end may touch."""
    kind = types.Array(types.uint8, 1, "C")

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = pointer_to(builder, values[0])
        return _array_on(context, builder, kind, data, builder.add(values[1], values[1].type(64)))

    return kind(types.int64, types.int64), emit
