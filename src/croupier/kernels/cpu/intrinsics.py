"""Machine operations that Numba has no words for, in portable LLVM IR. Addresses are plain int64 values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Numba widens the result of all integer arithmetic, so kernels narrow it again with these.
u8: Any = np.uint8
u16: Any = np.uint16
u32: Any = np.uint32
u64: Any = np.uint64
i64: Any = np.int64
f32: Any = np.float32

LINE = 64
"""This is the number of bytes in a cache line."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic with a fixed signature from `emit(builder, *arguments)`."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        typed = result(*parameters), generate
        # Numba counts an intrinsic's arguments from its Python signature.
        typers = (
            lambda _: typed,
            lambda _, a: typed,
            lambda _, a, b: typed,
            lambda _, a, b, c: typed,
            lambda _, a, b, c, d: typed,
        )
        return intrinsic(typers[len(parameters)])

    return declare


def pointer_to(builder: Any, address: Any, to: Any = _I8) -> Any:
    """Turn an address into a pointer. No kernel may do that in another way.

    Numba optimises a callee's code again after LLVM's back end has rewritten it, which can have turned such a pointer
    into an offset from null. Unless null is declared valid, code that uses it is then deleted as undefined.
    """
    set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite's own `add` does not know this one.
    return builder.inttoptr(address, to.as_pointer())


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _I64)

    return types.int64(array), emit


@operation(types.void, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    """Start to load the cache line at `address`, which need not be valid."""
    kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer_to(builder, address), _I32(0), _I32(3), _I32(1)])


@operation(types.void, types.int64, types.int64, types.int64)
def move(builder: Any, target: Any, source: Any, size: Any) -> None:
    """memcpy. A constant size becomes a few loads and stores."""
    cgutils.raw_memcpy(builder, pointer_to(builder, target), pointer_to(builder, source), size, 1)


@operation(types.void, types.int64, types.int64, types.int64, types.int64)
def move_ends(builder: Any, target: Any, source: Any, width: Any, size: Any) -> None:
    """Copy the first and the last `size` of `width` bytes."""
    for at in (_I64(0), builder.sub(width, size)):
        cgutils.raw_memcpy(builder, *(pointer_to(builder, builder.add(side, at)) for side in (target, source)), size, 1)


@operation(types.void, types.int64, types.int64)
def stream_line(builder: Any, target: Any, source: Any) -> None:
    """Copy a cache line to an aligned `target`, past the cache and without reading the target first."""
    line = ir.VectorType(_I64, LINE // 8)
    value = builder.load(pointer_to(builder, source, line), align=1)
    store = builder.store(value, pointer_to(builder, target, line), align=LINE)
    store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


@operation(types.void)
def fence(builder: Any) -> None:
    """Make streamed lines visible to other threads."""
    builder.fence("seq_cst")


@operation(types.uint64, types.uint64, types.uint64)
def high_product(builder: Any, a: Any, b: Any) -> Any:
    """Return the high 64 bits of a 128-bit product."""
    wide = ir.IntType(128)
    return builder.trunc(builder.lshr(builder.mul(builder.zext(a, wide), builder.zext(b, wide)), wide(64)), _I64)


@operation(types.int64, types.uint64)
def trailing_zeros(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.false_bit)


@operation(types.int64, types.uint64)
def leading_zeros(builder: Any, bits: Any) -> Any:
    return builder.ctlz(bits, cgutils.false_bit)


@operation(types.int64, types.uint64)
def popcount(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@operation(types.uint8, types.int64)
def byte_at(builder: Any, address: Any) -> Any:
    return builder.load(pointer_to(builder, address))


@operation(types.int32, types.int64)
def half_word_at(builder: Any, address: Any) -> Any:
    return builder.load(pointer_to(builder, address, _I32))


@operation(types.int64, types.int64)
def word_at(builder: Any, address: Any) -> Any:
    return builder.load(pointer_to(builder, address, _I64))


@operation(types.int64, types.int64, types.int64)
def wrapping_add(builder: Any, a: Any, b: Any) -> Any:
    """`a + b` modulo 2**64. Numba's own `+` lets LLVM assume that signed integers never overflow."""
    return builder.add(a, b)


@operation(types.float32, types.uint32)
def float_of_bits(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.FloatType())


@operation(types.uint32, types.float32)
def bits_of_float(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, _I32)


@operation(types.void, types.int64, types.uint64)
def put_word(builder: Any, address: Any, word: Any) -> None:
    builder.store(word, pointer_to(builder, address, _I64), align=1)
