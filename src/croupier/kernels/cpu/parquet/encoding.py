"""Encoding the levels and values of Parquet pages. Each output must have eight spare bytes after it."""

from croupier.kernels.cpu.intrinsics import byte_at, half_word_at, i64, move, put_word, u32, u64, word_at
from croupier.kernels.cpu.jit import inline, kernel
from croupier.runtime.memory import Array

_ODD = 0x9E3779B97F4A7C15
_LEAST_RUN = 24  # Fewer equal levels take less room as bits.
_MOST_GROUPS = 63  # So many groups of eight levels have a header of one byte.
_MOST_PROBES = 64  # Values that collide more than this have been chosen to, and get no dictionary.


@inline
def _put_varint(at: int, value: int) -> int:
    while value > 127:
        put_word(at, u64(value & 127 | 128))
        at, value = at + 1, value >> 7
    put_word(at, u64(value))
    return at + 1


@inline
def _put_byte(at: int, byte: int) -> None:
    put_word(at, u64(word_at(at) & -256 | byte))


@kernel
def put_levels(firsts: Array, others: Array, counts: Array, width: int, out: int) -> int:
    """Write runs of levels, each a first one and then others up to its count, and return the bytes."""
    at, header, bits, held, groups, step, steps = out, 0, 0, 0, 0, 0, 2 * len(counts)
    while step < steps:
        level, repeats = i64(others[step >> 1] if step & 1 else firsts[step >> 1]), 0
        while step < steps:
            more = max(0, counts[step >> 1] - 1) if step & 1 else 1
            if more and (others[step >> 1] if step & 1 else firsts[step >> 1]) != level:
                break
            step, repeats = step + 1, repeats + more
        while repeats and (held or repeats < _LEAST_RUN):
            if not (held or groups):
                header, at = at, at + 1
            bits, held, repeats = bits | level << held * width, held + 1, repeats - 1
            if held == 8 or (step == steps and not repeats):
                put_word(at, u64(bits))
                _put_byte(header, 2 * groups + 3)
                at, bits, held, groups = at + width, 0, 0, (groups + 1) % _MOST_GROUPS
        if repeats:
            at, groups = _put_varint(at, 2 * repeats) + 1, 0
            put_word(at - 1, u64(level))
    return at - out


@kernel
def put_codes(codes: Array, width: int, out: int) -> int:
    """Write codes of up to 28 bits as their width and one run of packed bits, and return the bytes."""
    put_word(out, u64(width))
    groups = (len(codes) + 7) // 8
    at = first = _put_varint(out + 1, 2 * groups + 1)
    bits, held = u64(0), 0
    for pair in range(len(codes) // 2):
        bits |= (u64(codes[u64(2 * pair)]) | u64(codes[u64(2 * pair + 1)]) << u64(width)) << u64(held)
        put_word(at, bits)
        held += 2 * width
        at, bits, held = at + (held >> 3), bits >> u64(held & -8), held & 7
    put_word(at, bits | u64(codes[len(codes) - 1] if len(codes) & 1 else 0) << u64(held))
    for spare in range(at + 8, first + groups * width):
        _put_byte(spare, 0)
    return first + groups * width - out


@inline
def _number_at(values: int, index: int, width: int) -> int:
    return u64(word_at(values + 8 * index)) if width == 8 else u64(u32(half_word_at(values + 4 * index)))


@kernel
def drop_nulls(values: int, width: int, valid: Array, out: int) -> None:
    """Copy the valid ones of some values of 4 or 8 bytes."""
    for index in range(len(valid)):
        put_word(out, _number_at(values, index, width))
        out += width * valid[index]


@kernel
def code_numbers(values: int, width: int, table: Array, distinct: Array, codes: Array) -> int:
    """Give values of 4 or 8 bytes codes as they first appear, through an empty table whose size is a power of two.

    Return how many are distinct or, if `distinct` has no room for them, minus the number that were looked at.
    """
    count, mask, shift = 0, u64(len(table) - 1), u64(64)
    while u64(1) << (u64(64) - shift) <= mask:
        shift -= u64(1)
    for index in range(len(codes)):
        value = _number_at(values, index, width)
        slot, probes = (value ^ value >> u64(29)) * u64(_ODD) >> shift, 0
        code = table[slot]
        while code == 0 or distinct[u64(code - 1)] != value:
            if code == 0:
                if count == len(distinct):
                    return -index
                distinct[count], table[slot], count = value, count + 1, count + 1
            else:
                slot, probes = (slot + u64(1)) & mask, probes + 1
                if probes > _MOST_PROBES:
                    return -index
            code = table[slot]
        codes[index] = code - 1
    return count


@kernel
def code_narrow(values: int, width: int, least: int, table: Array, distinct: Array, codes: Array) -> int:
    """Do as `code_numbers` does, for integers that each have a slot: their distance from the `least`."""
    count, mask = 0, u64(len(table) - 1)
    for index in range(len(codes)):
        value = _number_at(values, index, width)
        slot = (value - u64(least)) & mask
        if table[slot] == 0:
            if count == len(distinct):
                return -index
            distinct[count], table[slot], count = value, count + 1, count + 1
        codes[index] = table[slot] - 1
    return count


@inline
def _compare(data: int, offsets: Array, a: int, b: int) -> int:
    """Return a number whose sign says how two texts are ordered."""
    first, second = data + offsets[a], data + offsets[b]
    length, other = offsets[a + 1] - offsets[a], offsets[b + 1] - offsets[b]
    for at in range(min(length, other)):
        if byte_at(first + at) != byte_at(second + at):
            return i64(byte_at(first + at)) - i64(byte_at(second + at))
    return length - other


@kernel
def code_texts(data: int, offsets: Array, table: Array, firsts: Array, codes: Array) -> int:
    """Do as `code_numbers` does, and note where each distinct text first appears."""
    count, mask = 0, u64(len(table) - 1)
    for index in range(len(codes)):
        at, stop, slot = data + offsets[index], data + offsets[index + 1], u64(offsets[index + 1] - offsets[index])
        while at + 8 <= stop:
            slot, at = (slot ^ slot >> u64(29) ^ u64(word_at(at))) * u64(_ODD), at + 8
        tail = u64(0)
        for rest in range(at, stop):
            tail = tail << u64(8) | u64(byte_at(rest))
        slot, probes = ((slot ^ slot >> u64(29) ^ tail) * u64(_ODD) >> u64(40)) & mask, 0
        while table[slot] and _compare(data, offsets, index, firsts[table[slot] - 1]):
            slot, probes = (slot + u64(1)) & mask, probes + 1
        if probes > _MOST_PROBES or (count == len(firsts) and not table[slot]):
            return -index
        if not table[slot]:
            firsts[count], table[slot], count = index, count + 1, count + 1
        codes[index] = table[slot] - 1
    return count


@kernel
def put_texts(data: int, offsets: Array, out: int) -> None:
    """Write each text after its length."""
    for index in range(len(offsets) - 1):
        length = offsets[index + 1] - offsets[index]
        put_word(out, u64(length))
        move(out + 4, data + offsets[index], length)
        out += 4 + length


@kernel
def text_bounds(data: int, offsets: Array) -> tuple[int, int]:
    """Return which of some texts is the least, and which the greatest."""
    least = most = 0
    for index in range(1, len(offsets) - 1):
        if _compare(data, offsets, index, least) < 0:
            least = index
        elif _compare(data, offsets, index, most) > 0:
            most = index
    return least, most
