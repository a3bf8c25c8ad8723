"""float16 and bfloat16, which Numba lacks, as uint16 bits to and from float32. Ties round to even."""

from croupier.kernels.cpu.intrinsics import bits_of_float, f32, float_of_bits, u32
from croupier.kernels.cpu.jit import inline, kernel
from croupier.runtime.memory import Array

NATIVE, FLOAT16, BFLOAT16 = 0, 1, 2

_REBIAS = (127 - 15) << 23


@inline
def widened(bits: int, kind: int) -> float:
    if kind == BFLOAT16:
        return float_of_bits(u32(u32(bits) << u32(16)))
    size = u32(u32(bits & 0x7FFF) << u32(13))
    tiny = bits_of_float(float_of_bits(u32(size + u32(_REBIAS + (1 << 23)))) - f32(2.0**-14))
    usual = u32(size + u32(2 * _REBIAS if size >= u32(0x7C00 << 13) else _REBIAS))
    return float_of_bits(u32((tiny if size < u32(1 << 23) else usual) | u32(u32(bits & 0x8000) << u32(16))))


@kernel
def widen(bits: Array, kind: int, out: Array) -> None:
    for i in range(len(bits)):
        out[i] = widened(bits[i], kind)


@kernel
def narrow(values: Array, kind: int, out: Array) -> None:
    if kind == BFLOAT16:
        for i in range(len(values)):
            bits = bits_of_float(values[i])
            rounded = u32(bits + u32(0x7FFF) + (bits >> u32(16) & u32(1)))
            out[i] = u32(rounded if values[i] == values[i] else u32(bits | u32(1 << 22))) >> u32(16)
        return
    for i in range(len(values)):
        bits = bits_of_float(values[i])
        size = u32(bits & u32(0x7FFFFFFF))
        tiny = u32(bits_of_float(float_of_bits(size) + f32(0.5)) - u32(126 << 23))  # The addition does the rounding.
        usual = u32(u32(size - u32(_REBIAS) + u32(0xFFF) + (size >> u32(13) & u32(1))) >> u32(13))
        huge = u32(0x7E00 if size > u32(0x7F800000) else 0x7C00)
        half = huge if size >= u32(143 << 23) else tiny if size < u32(113 << 23) else usual
        out[i] = half | (bits >> u32(16) & u32(0x8000))
