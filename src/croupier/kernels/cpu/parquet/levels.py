"""Parquet's hybrid of run lengths and bit-packing, and the levels that are stored in it."""

from croupier.kernels.cpu.intrinsics import i64, leading_zeros, popcount, trailing_zeros, u8, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.parquet.tables import SLACK
from croupier.kernels.cpu.parquet.thrift import varint
from croupier.kernels.cpu.simd import bits_as_bytes, lane_bits, load, section, splat, store, word_in
from croupier.runtime.memory import Array

REPEATED = -1
"""`next_run` gives this as the place of a run's bits if the run repeats one value."""


@inline
def bit_width(level: int) -> int:
    return 64 - leading_zeros(u64(level))


@inline
def next_run(data: Array, at: int, size: int, width: int) -> tuple[int, int, int, int]:
    """Return a run's length, the place of its first bit, its value if it repeats one, and where the next run starts.

    The length is -1 if the data ends. A last run that is packed may be stored only in part.
    """
    header, at = varint(data, at, size)
    if at > size or not 0 <= header < 2**33:
        return -1, REPEATED, 0, at
    count = header >> 1
    if header & 1 and width:
        return min(8 * count, 8 * (size - at) // width), 8 * at, 0, at + count * width
    stop = at + (0 if header & 1 else (width + 7) // 8)
    value = i64(word_in(data, at) & (u64(1) << u64(8 * (stop - at))) - u64(1))
    return -1 if stop > size else 8 * count if header & 1 else count, REPEATED, value, stop


@inline
def unpacked(data: Array, bit: int, width: int) -> int:
    return i64(word_in(data, bit >> 3) >> u64(bit & 7) & (u64(1) << u64(width)) - u64(1))


@kernel
def count_level(address: int, size: int, width: int, level: int, entries: int, most: int) -> tuple[int, int]:
    """Go through up to `entries` levels, and stop before the one that would be more than `most` of `level`.

    Return how many were passed, or -1 if the data ends, and how many of those were `level`.
    """
    data, at, done, found = section(address, size), 0, 0, 0
    while done < entries:
        count, bit, value, at = next_run(data, at, size, width)
        if count < 0:
            return -1, 0
        count = min(count, entries - done)
        if bit == REPEATED:
            if value == level and found + count > most:
                return done + most - found, most
            done, found = done + count, found + count * (value == level)
            continue
        stop = done + count
        while done < stop:
            step = min(56, stop - done) if width == 1 and found + 56 <= most else 1
            if step > 1:
                ones = popcount(u64(unpacked(data, bit, step)))
                found += ones if level else step - ones
            elif unpacked(data, bit, width) == level:
                if found == most:
                    return done, found
                found += 1
            done, bit = done + step, bit + step * width
    return done, found


@inline
def expand_bits(data: Array, bit: int, width: int, out: Array, at: int, count: int) -> None:
    """Write `count` packed values as bytes. Up to `SLACK` more bytes of `out` are overwritten."""
    if width == 1:
        for i in range(0, count, 56):
            store(out, at + i, bits_as_bytes(word_in(data, bit + i >> 3) >> u64(bit & 7)))
    else:
        for i in range(count):
            out[u64(at + i)] = unpacked(data, bit + i * width, width)


@kernel
def expand_levels(address: int, size: int, greatest: int, skip: int, count: int, target: int) -> bool:
    """Write `count` levels, after the first `skip`, as bytes. Return whether they are there, and within `greatest`.

    Up to `SLACK` more bytes of the target are overwritten.
    """
    data, out, width, at, done = section(address, size), section(target, count), bit_width(greatest), 0, 0
    while done < count:
        length, bit, value, at = next_run(data, at, size, width)
        if length < 0 or value > greatest:
            return False
        skipped = min(skip, length)
        length, skip = min(length - skipped, count - done), skip - skipped
        if bit == REPEATED:
            for i in range(done, done + length, 64):
                store(out, i, splat(u8(value), 64))
        else:
            expand_bits(data, bit + skipped * width, width, out, done, length)
        done += length
    largest = u8(0)
    for i in range(count if greatest & greatest + 1 else 0):
        largest = max(largest, out[i])
    return largest <= greatest


@kernel
def nest(
    repetitions: Array, definitions: Array, levels: tuple[int, int, int, int], offsets: Array, valid: Array
) -> tuple[int, int]:
    """Work out one node of a nested column from a leaf's levels, whose arrays have `SLACK` more bytes.

    `levels` has the number of lists around the node, and the definition levels from which it has a slot, is not null,
    and has an element. For each slot, `valid` gets whether it is not null, and `offsets` the elements before it. Either
    may be empty. Return the number of slots, which may be more than there was room for, and that of elements.
    """
    depth, slot_level, valid_level, element_level = levels
    slots = elements = 0
    count = len(definitions) - SLACK
    for start in range(0, count, 64):
        repeats, defined = load(repetitions, start, 64), load(definitions, start, 64)
        live = ~u64(0) >> u64(max(0, start + 64 - count))
        starts = lane_bits((repeats <= depth) & (defined >= slot_level)) & live
        members = lane_bits((repeats <= depth + 1) & (defined >= element_level)) & live
        while starts:
            lane = trailing_zeros(starts)
            starts &= starts - u64(1)
            if slots < len(offsets):
                offsets[u64(slots)] = elements + popcount(members & (u64(1) << u64(lane)) - u64(1))
            if slots < len(valid):
                valid[u64(slots)] = definitions[u64(start + lane)] >= valid_level
            slots += 1
        elements += popcount(members)
    return slots, elements
