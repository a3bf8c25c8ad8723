"""Decoding the values of plain and dictionary pages. Text becomes references: the address of each value's length."""

from typing import Any

from croupier.kernels.cpu.gather import copy_row
from croupier.kernels.cpu.intrinsics import address_of, i64, move, u8, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.levels import REPEATED, expand_bits, expand_levels, next_run, unpacked
from croupier.kernels.cpu.simd import array_at, scratch, section, word_in
from croupier.runtime.memory import Array

_CODES_AT_ONCE = 1 << 13


@inline
def _look_up(address: int, size: int, skip: int, dictionary: Array, out: Array, identity: bool) -> int:
    """Write the entries that a page's codes stand for, or with `identity` the codes. Return a fault."""
    data, at, done, count, entries = section(address, size), 1, 0, len(out), len(dictionary)
    width = i64(data[0])
    if width > 32 or not size:
        return t.BAD_VALUES
    mask = (u64(1) << u64(width)) - u64(1)
    while done < count:
        length, bit, code, at = next_run(data, at, size, width)
        if length < 0:
            return t.BAD_VALUES
        skipped = min(skip, length)
        length, skip = min(length - skipped, count - done), skip - skipped
        if bit == REPEATED:
            if length and code >= entries:
                return t.BAD_CODE
            for i in range(done, done + length):
                out[u64(i)] = code if identity else dictionary[u64(code)]
        else:
            bit += skipped * width
            for i in range(done, done + length):
                code = i64(word_in(data, bit >> 3) >> u64(bit & 7) & mask)
                if code >= entries:
                    return t.BAD_CODE
                out[u64(i)] = code if identity else dictionary[u64(code)]
                bit += width
        done += length
    return 0


@kernel
def _look_up_4(address: int, size: int, skip: int, dictionary: int, entries: int, target: int, count: int) -> int:
    return _look_up(address, size, skip, array_at(dictionary, entries, u32), array_at(target, count, u32), False)


@kernel
def _look_up_8(address: int, size: int, skip: int, dictionary: int, entries: int, target: int, count: int) -> int:
    return _look_up(address, size, skip, array_at(dictionary, entries, i64), array_at(target, count, i64), False)


@kernel
def _codes(address: int, size: int, skip: int, entries: int, target: int, count: int) -> int:
    return _look_up(address, size, skip, array_at(0, entries, u32), array_at(target, count, u32), True)


@inline
def _look_up_any(page: Array, dictionary: int, entries: int, width: int, target: int) -> int:
    """Write entries of any width, whose codes are decoded a part at a time. Return a fault."""
    count, codes = page[t.PAGE_TAKEN_VALUES], scratch(_CODES_AT_ONCE, u32)
    for done in range(0, count, len(codes)):
        some, skip = min(len(codes), count - done), page[t.PAGE_SKIPPED_VALUES] + done
        fault = _codes(page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE], skip, entries, address_of(codes), some)
        if fault:
            return fault
        for i in range(some):
            copy_row(target + (done + i) * width, dictionary + i64(codes[i]) * width, width)
    return 0


@kernel
def refer_to_text(address: int, size: int, skip: int, out: Array) -> int:
    """Write a reference to each of the plain values after the first `skip`. Return a fault."""
    data, at = section(address, size), 0
    for i in range(-skip, len(out)):
        if i >= 0:
            out[u64(i)] = address + at
        at += 4 + i64(word_in(data, at) & u64(0xFFFFFFFF))
        if at > size:
            return t.BAD_VALUES
    return 0


@inline
def _plain(page: Array, leaf: Array, target: int) -> int:
    address, size, width = page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE], leaf[t.LEAF_WIDTH]
    skip, count = page[t.PAGE_SKIPPED_VALUES], page[t.PAGE_TAKEN_VALUES]
    if leaf[t.LEAF_TYPE] == t.BYTE_ARRAY:
        return refer_to_text(address, size, skip, array_at(target, count, i64))
    if leaf[t.LEAF_TYPE] != t.BOOLEAN:
        if (skip + count) * width > size:
            return t.BAD_VALUES
        move(target, address + skip * width, count * width)
    elif page[t.PAGE_ENCODING] == t.RLE:
        length = unpacked(section(address, size), 0, 32)
        return 0 if length + 4 <= size and expand_levels(address + 4, length, 1, skip, count, target) else t.BAD_VALUES
    elif skip + count > 8 * size:
        return t.BAD_VALUES
    else:
        expand_bits(section(address, size), skip, 1, section(target, count), 0, count)
    return 0


@inline
def _spread(out: Array, definitions: Array, values: int, slot_level: int, level: int, fill: Any) -> None:
    """Move the values at the front of `out` to their slots, last first, and write `fill` to the others."""
    slot = len(out)
    for i in range(len(definitions) - 1, -1, -1):
        if definitions[u64(i)] >= slot_level:
            present, slot = definitions[u64(i)] == level, slot - 1
            values -= present
            value = out[u64(min(values, slot))]
            out[u64(slot)] = value if present else fill


@inline
def _finish(leaf: Array) -> None:
    """Narrow a leaf's values, and leave room for its nulls."""
    dense, out, values = leaf[t.LEAF_DENSE], leaf[t.LEAF_OUT], leaf[t.LEAF_VALUES]
    width, narrow = 4 if leaf[t.LEAF_AS_CODES] else leaf[t.LEAF_WIDTH], leaf[t.LEAF_OUT_WIDTH]
    if narrow < width or dense != out:
        for i in range(values):
            copy_row(out + i * narrow, dense + i * width, narrow)
    if values == leaf[t.LEAF_ENTRIES]:
        return
    definitions = array_at(leaf[t.LEAF_DEFINITIONS], leaf[t.LEAF_ENTRIES], u8)
    slot_level, level, slots = leaf[t.LEAF_SLOT_LEVEL], leaf[t.LEAF_DEFINITION], 0
    for i in range(len(definitions)):
        slots += definitions[i] >= slot_level
    if slots == values:
        return
    if narrow == 4:
        _spread(array_at(out, slots, u32), definitions, values, slot_level, level, u32(leaf[t.LEAF_FILL]))
    elif narrow == 8:
        _spread(array_at(out, slots, i64), definitions, values, slot_level, level, leaf[t.LEAF_FILL])
    else:
        cells = array_at(out, slots * narrow, u8)
        for i in range(len(definitions) - 1, -1, -1):
            slots, values = slots - (definitions[i] >= slot_level), values - (definitions[i] == level)
            for byte in range(narrow if definitions[i] >= slot_level else 0):
                filler = leaf[t.LEAF_FILL] >> 8 * byte if byte < 8 else 0
                cells[slots * narrow + byte] = cells[values * narrow + byte] if definitions[i] == level else filler


@kernel
def decode(leaves: Array, pages: Array, references: Array) -> int:
    """Decode what `locate_rows` found, in pages that are sorted by leaf. Return a fault.

    `references` has room for the entries of any dictionary of text. Levels are written if a leaf has room for them.
    """
    p = 0
    for number, leaf in enumerate(leaves):
        dictionary = entries = done_entries = done_values = 0
        width = 4 if leaf[t.LEAF_AS_CODES] else leaf[t.LEAF_WIDTH]
        while p < len(pages) and pages[p, t.PAGE_LEAF] == number:
            page, p, fault = pages[p], p + 1, 0
            address, size = page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE]
            if page[t.PAGE_KIND] == t.DICTIONARY_PAGE and leaf[t.LEAF_CODES]:
                dictionary, entries = address, page[t.PAGE_ENTRIES]
                if leaf[t.LEAF_TYPE] == t.BYTE_ARRAY and not leaf[t.LEAF_AS_CODES]:
                    dictionary, fault = address_of(references), refer_to_text(address, size, 0, references[:entries])
            skip, count = page[t.PAGE_SKIPPED_ENTRIES], page[t.PAGE_TAKEN_ENTRIES]
            for kind in range(2 if count else 0):
                greatest, target = leaf[t.LEAF_REPETITION + kind], leaf[t.LEAF_REPETITIONS + kind]
                place = page[t.PAGE_REPETITIONS + kind], page[t.PAGE_REPETITIONS_SIZE + kind]
                if greatest and target and not expand_levels(*place, greatest, skip, count, target + done_entries):
                    return t.BAD_LEVELS
            skip, target = page[t.PAGE_SKIPPED_VALUES], leaf[t.LEAF_DENSE] + done_values * width
            done_entries, count = done_entries + count, page[t.PAGE_TAKEN_VALUES]
            done_values += count
            if count and page[t.PAGE_ENCODING] not in (t.PLAIN_DICTIONARY, t.RLE_DICTIONARY):
                fault = _plain(page, leaf, target)
            elif count and leaf[t.LEAF_AS_CODES]:
                fault = _codes(address, size, skip, entries, target, count)
            elif count and width == 4:
                fault = _look_up_4(address, size, skip, dictionary, entries, target, count)
            elif count and width == 8:
                fault = _look_up_8(address, size, skip, dictionary, entries, target, count)
            elif count:
                fault = _look_up_any(page, dictionary, entries, width, target)
            if fault:
                return fault
        _finish(leaf)
    return 0


@kernel
def select_rows(leaves: Array, chosen: Array) -> None:
    """Keep only the `chosen` rows, which are in rising order, of leaves that are no lists."""
    for leaf in leaves:
        out, width, definitions = leaf[t.LEAF_OUT], leaf[t.LEAF_OUT_WIDTH], leaf[t.LEAF_DEFINITIONS]
        if width == 4:
            _select(array_at(out, leaf[t.LEAF_ENTRIES], u32), chosen)
        elif width == 8:
            _select(array_at(out, leaf[t.LEAF_ENTRIES], u64), chosen)
        else:
            for i in range(len(chosen)):
                if chosen[i] != i:
                    copy_row(out + i * width, out + chosen[i] * width, width)
        if definitions:
            _select(array_at(definitions, leaf[t.LEAF_ENTRIES], u8), chosen)


@inline
def _select(values: Array, chosen: Array) -> None:
    for i in range(len(chosen)):
        values[i] = values[u64(chosen[i])]
