"""Text that is stored as codes. The entry for code `c` is the bytes from bound `c` to bound `c + 1`.

A call serves many columns, since threads that pass the GIL for each would spend more time on that. Each row of its
table has the addresses of a column's int32 codes, its int32 bounds and its entries' bytes.
"""

from croupier.kernels.cpu.gather import copy_row
from croupier.kernels.cpu.intrinsics import half_word_at, i64, move, u32
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import splat, store_at
from croupier.runtime.memory import Array

SLACK = 32
"""`decode_codes` reads and writes up to this many bytes past the text."""


@inline
def _entry(codes: int, bounds: int, i: int) -> tuple[int, int]:
    """The start and the size of the entry for the `i`th code."""
    at = bounds + 4 * i64(half_word_at(codes + 4 * i))
    return i64(half_word_at(at)), i64(half_word_at(at + 4)) - i64(half_word_at(at))


@kernel
def measure_codes(table: Array, count: int, sizes: Array) -> None:
    """Write the bytes that each column's `count` codes stand for."""
    for column in range(len(table)):
        codes, bounds, total = table[column, 0], table[column, 1], 0
        for i in range(count):
            total += _entry(codes, bounds, i)[1]
        sizes[column] = total


@kernel
def decode_codes(table: Array, count: int) -> None:
    """Lay each column's entries end to end. The table goes on with the addresses for offsets and bytes, and the size
    of an offset."""
    for column in range(len(table)):
        codes, bounds, source = table[column, 0], table[column, 1], table[column, 2]
        offsets, target, wide, at = table[column, 3], table[column, 4], table[column, 5] == 8, 0
        store_at(offsets, splat(0, 1))
        for i in range(count):
            start, size = _entry(codes, bounds, i)
            if size <= SLACK:
                move(target + at, source + start, SLACK)
            else:
                copy_row(target + at, source + start, size)
            at += size
            if wide:
                store_at(offsets + 8 * i + 8, splat(at, 1))
            else:
                store_at(offsets + 4 * i + 4, splat(u32(at), 1))
