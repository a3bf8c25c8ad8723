"""Finding where the records of a text file end, 64 bytes at a time."""

from croupier.kernels.cpu.intrinsics import trailing_zeros, u64
from croupier.kernels.cpu.jit import kernel
from croupier.kernels.cpu.simd import lane_bits, load
from croupier.runtime.memory import Array

PADDING = 65
"""The text's array must have this many more bytes after it."""
FINE, OPEN_QUOTE, STRAY_QUOTE = 0, 1, 2

_TAB, _LF, _CR, _QUOTE = 9, 10, 13, 34


@kernel
def split(text: Array, size: int, last: bool, newline: int, separator: int, ends: Array) -> tuple[int, int, int, int]:
    """Write the end of each whole record to `ends`, from its second entry on, for as long as there is room.

    With a `separator`, quotes count as Python's csv module counts them, and CR, LF and CRLF all end a line. Without,
    lines end at `newline`. Return the records, their lines, a verdict, and the line on which a bad quote opens.
    """
    count = lines = done = opened = skip = 0
    quoted = False
    other, quote = (_CR, _QUOTE) if separator else (newline, newline)
    for start in range(0, size, 64):
        block = load(text, start, 64)
        events = lane_bits((block == newline) | (block == other) | (block == quote))
        while events:
            at = start + trailing_zeros(events)
            events &= events - u64(1)
            if at >= size:
                break
            byte = text[u64(at)]
            if separator:
                after = text[u64(at + 1)] if at + 1 < size else separator
                if at + 1 == size and not last and byte != _LF:  # What it means depends on what comes next.
                    return count, done, FINE, 0
                if at < skip or (byte == _CR and after == _LF):
                    continue
                if byte == _QUOTE:
                    if not quoted:
                        quoted, opened = at == ends[u64(count)] or text[u64(at - 1)] == separator, lines
                    elif after == _QUOTE:
                        skip = at + 2
                    elif lines > opened and after != separator and after != _LF and after != _CR:
                        return count, done, STRAY_QUOTE, opened
                    else:
                        quoted = False
                    continue
            lines += 1
            if not quoted:
                count, done = count + 1, lines
                ends[u64(count)] = at + 1
                if count + 1 == len(ends):
                    return count, done, FINE, 0
    return count, done, OPEN_QUOTE if quoted else FINE, opened


@kernel
def list_filled(text: Array, ends: Array, padding: tuple[int, int], out: Array) -> int:
    """List the records that are more than a line end and `padding` bytes. Return their number."""
    count = 0
    for record in range(len(ends) - 1):
        for at in range(ends[record], ends[record + 1]):
            byte = text[u64(at)]
            if byte != _LF and byte != _CR and byte != padding[0] and byte != padding[1]:
                out[u64(count)] = record
                count += 1
                break
    return count


@kernel
def find_joined_rows(text: Array, ends: Array, tabs: int) -> int:
    """Return the first record of several lines whose first and last lines each have `tabs` tabs or more, or -1."""
    for record in range(len(ends) - 1):
        first, last, stop = -1, 0, ends[record + 1] - 1
        for at in range(ends[record], stop - (stop > 0 and text[u64(stop)] == _LF and text[u64(stop - 1)] == _CR)):
            byte = text[u64(at)]
            last += byte == _TAB
            if byte in (_LF, _CR):
                first, last = last if first < 0 else first, 0
        if min(first, last) >= tabs:
            return record
    return -1
