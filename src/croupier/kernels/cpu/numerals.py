"""Telling which texts are numbers that an integer or a float would keep."""

from croupier.kernels.cpu.intrinsics import byte_at, i64, u64, word_at
from croupier.kernels.cpu.jit import inline, kernel
from croupier.runtime.memory import Array

INTEGER, FRACTION, OTHER = 1, 2, 4

_PLUS, _MINUS, _POINT, _ZERO, _E = b"+-.0e"
_MOST_DIGITS, _MOST_EXPONENT, _LEAST_EXPONENT = 17, 308, -323


@inline
def _digits(at: int, stop: int) -> tuple[int, int, bool]:
    """Return where some digits stop, their value, and whether that has overflowed."""
    value, overflowed = u64(0), False
    for _ in range(2):  # Sixteen digits cannot overflow.
        word = u64(word_at(at)) ^ u64(0x3030303030303030) if at + 8 <= stop else u64(255)
        if (word | word + u64(0x0606060606060606)) & u64(0xF0F0F0F0F0F0F0F0):
            break
        word = (word * u64(10) + (word >> u64(8))) & u64(0x00FF00FF00FF00FF)
        word = (word * u64(100) + (word >> u64(16))) & u64(0x0000FFFF0000FFFF)
        at, value = at + 8, value * u64(10**8) + ((word * u64(10**4) + (word >> u64(32))) & u64(0xFFFFFFFF))
    while at < stop and _ZERO <= byte_at(at) <= _ZERO + 9:
        digit = u64(byte_at(at) - _ZERO)
        overflowed |= value > u64(2**64 // 10) - u64(digit > u64(5))
        at, value = at + 1, value * u64(10) + digit
    return at, value, overflowed


@inline
def _is_fraction(start: int, at: int, stop: int) -> bool:
    """Given where a number's whole part starts and stops, return whether the rest makes it one that a float keeps."""
    end = _digits(at + 1, stop)[0] if byte_at(at) == _POINT else at
    if end - start == i64(end > at):
        return False
    if end < stop:  # With an exponent it was a float before, however many digits it was printed with.
        sign = byte_at(end + 1) if end + 1 < stop else 0
        first = end + 1 + i64(sign in (_PLUS, _MINUS))
        last, exponent, _ = _digits(first, min(stop, first + 4))
        in_range = i64(exponent) <= (-_LEAST_EXPONENT if sign == _MINUS else _MOST_EXPONENT)
        return byte_at(end) | 32 == _E and first < last == stop and in_range
    while start < end and byte_at(start) in (_ZERO, _POINT):
        start += 1
    while end > at and byte_at(end - 1) in (_ZERO, _POINT):
        end -= 1
    return end - start - i64(start < at < end) <= _MOST_DIGITS


@kernel
def survey(data: int, offsets: Array, integers: Array) -> tuple[int, int, int]:
    """Return the kinds of some texts that are not empty, and how far their whole parts go below zero and above.

    That range leaves out the fractions whose whole part a float keeps.
    `integers` gets the whole parts. It stops at the first that is no number.
    A leading zero or plus marks a code, and so no number.
    """
    found, below, above = 0, u64(0), u64(0)
    for index in range(len(offsets) - 1):
        start, stop = data + offsets[index], data + offsets[index + 1]
        if start == stop:
            continue
        negative = byte_at(start) == _MINUS
        start += i64(negative)
        at, value, overflowed = _digits(start, stop)
        if overflowed or start == stop or (at > start + 1 and byte_at(start) == _ZERO):
            return found | OTHER, below, above
        if at < stop and not _is_fraction(start, at, stop):
            return found | OTHER, below, above
        found |= FRACTION if at < stop or (negative and value == 0) else INTEGER
        integers[index] = u64(0) - value if negative else value
        if at < stop and u64(float(value)) == value:
            continue
        below, above = (max(below, value), above) if negative else (below, max(above, value))
    return found, below, above
