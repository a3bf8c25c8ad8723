"""Decoding the values of plain and dictionary pages. Text becomes references: the address of each value's length."""

from typing import Any

from croupier.kernels.cpu.gather import copy_row
from croupier.kernels.cpu.intrinsics import LINE, address_of, i64, move, prefetch, u8, u16, u32, u64
from croupier.kernels.cpu.jit import brief_kernel, inline, kernel
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.levels import REPEATED, expand_bits, expand_levels, next_run, unpacked
from croupier.kernels.cpu.parquet.pages import is_coded
from croupier.kernels.cpu.references import move_text
from croupier.kernels.cpu.simd import array_at, scratch, section, word_in
from croupier.runtime.memory import Array

NO_NULLS = -1
_CACHED_BYTES = 1 << 21
_CODES_AT_ONCE, _PAIRED_WIDTH = 1 << 13, 28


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
            paired = length & -8 if width <= _PAIRED_WIDTH else 0
            byte, first = bit >> 3, bit & 7
            for i in range(done, done + paired, 8):  # Eight codes are whole bytes, and one word has two of them.
                for j in range(0, 8, 2):
                    word = word_in(data, byte + (first + j * width >> 3)) >> u64(first + j * width & 7)
                    code, following = i64(word & mask), i64(word >> u64(width) & mask)
                    if code >= entries or following >= entries:
                        return t.BAD_CODE
                    out[u64(i + j)] = code if identity else dictionary[u64(code)]
                    out[u64(i + j + 1)] = following if identity else dictionary[u64(following)]
                byte += width
            bit += paired * width
            for i in range(done + paired, done + length):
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
def _spread(cells: Array, dense: Array, definitions: Array, fill: Any) -> None:
    """Give each cell of a flat leaf its value or `fill`. In one loop, the choice would become a branch."""
    taken = u64(0)
    for i in range(len(cells)):
        cells[i], taken = dense[taken], taken + u64(definitions[i])
    for i in range(len(cells)):
        cells[i] = cells[i] if definitions[i] else fill


@inline
def _finish(leaf: Array, dense: int, width: int) -> None:
    """Copy a leaf's dense values to its cells, narrowed, and with room for its nulls."""
    out, narrow, entries, values = (
        leaf[t.LEAF_CELLS],
        leaf[t.LEAF_CELL_WIDTH],
        leaf[t.LEAF_ENTRIES],
        leaf[t.LEAF_VALUES],
    )
    definitions, fill = array_at(leaf[t.LEAF_DEFINITIONS], entries, u8), leaf[t.LEAF_FILL]
    slot_level, level, slots = leaf[t.LEAF_SLOT_LEVEL], leaf[t.LEAF_DEFINITION], 0
    for i in range(entries if values < entries else 0):
        slots += definitions[i] >= slot_level
    if values == entries or slots == values:  # Empty lists have levels, but no slots.
        if narrow == width:
            move(out, dense, values * width)
        elif narrow == 1:
            for i in range(values):
                move(out + i, dense + i * width, 1)
        else:
            for i in range(values):
                copy_row(out + i * narrow, dense + i * width, narrow)
    elif level == 1 and narrow == width == 4:
        _spread(array_at(out, slots, u32), array_at(dense, values + 1, u32), definitions, u32(fill))
    elif level == 1 and narrow == width == 8:
        _spread(array_at(out, slots, i64), array_at(dense, values + 1, i64), definitions, fill)
    else:
        cells, slot = array_at(out, slots * narrow, u8), 0
        for own in definitions:
            if own == level:
                copy_row(out + slot * narrow, dense, narrow)
                dense += width
            for byte in range(narrow if slot_level <= own < level else 0):
                cells[slot * narrow + byte] = fill >> 8 * byte if byte < 8 else 0
            slot += own >= slot_level


@inline
def _stored_width(leaf: Array) -> int:
    return 4 if leaf[t.LEAF_AS_CODES] else leaf[t.LEAF_WIDTH]


@inline
def _is_direct(leaf: Array) -> bool:
    """Return whether a leaf's values can be decoded straight to its cells."""
    return leaf[t.LEAF_VALUES] == leaf[t.LEAF_ENTRIES] and _stored_width(leaf) == leaf[t.LEAF_CELL_WIDTH]


@inline
def padded(size: int) -> int:
    """Return a size with slack, as an odd number of cache lines, which keeps neighbours in different cache sets."""
    return size + 2 * t.SLACK - 1 & -t.SLACK | t.SLACK


@brief_kernel
def lay_out(leaves: Array, with_levels: bool) -> tuple[int, int, int, int]:
    """Give each leaf the offsets of its cells and its levels. Without `with_levels`, only one with nulls gets levels.

    Return the bytes of all cells, the offsets of the room for dense values and for a dictionary's references, which
    follow the levels, and where that stops.
    """
    cells, levels, dense, references = 0, t.SLACK, 0, 0
    for leaf in leaves:
        entries = leaf[t.LEAF_ENTRIES]
        leaf[t.LEAF_CELLS], cells = cells, cells + padded(entries * leaf[t.LEAF_CELL_WIDTH])
        for kind in range(2):
            wanted = leaf[t.LEAF_REPETITION + kind] and (with_levels or leaf[t.LEAF_VALUES] < entries)
            leaf[t.LEAF_REPETITIONS + kind], levels = (levels, levels + padded(entries)) if wanted else (0, levels)
        dense = max(dense, 0 if _is_direct(leaf) else padded(leaf[t.LEAF_VALUES] * _stored_width(leaf)))
        references = max(references, 8 * leaf[t.LEAF_DICTIONARY] * (leaf[t.LEAF_TYPE] == t.BYTE_ARRAY))
    return cells, levels, levels + dense, levels + dense + references


@kernel
def decode(leaves: Array, pages: Array, cells: Array, room: int, dense: int, references: int) -> int:
    """Decode what `locate_rows` found to the addresses in `cells`, and to `room` as `lay_out` said. Return a fault."""
    p = 0
    for number, leaf in enumerate(leaves):
        leaf[t.LEAF_CELLS] = cells[number]
        for kind in range(2):
            leaf[t.LEAF_REPETITIONS + kind] += room if leaf[t.LEAF_REPETITIONS + kind] else 0
        dictionary = entries = done = 0
        width, target = _stored_width(leaf), leaf[t.LEAF_CELLS] if _is_direct(leaf) else room + dense
        while p < len(pages) and pages[p, t.PAGE_LEAF] == number:
            page, p, fault = pages[p], p + 1, 0
            address, size = page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE]
            if page[t.PAGE_KIND] == t.DICTIONARY_PAGE and leaf[t.LEAF_CODES]:
                dictionary, entries = address, page[t.PAGE_ENTRIES]
                for byte in range(0, size if size < min(_CACHED_BYTES, 16 * leaf[t.LEAF_CODES]) else 0, LINE):
                    prefetch(address + byte)  # That is much quicker in order than by the codes.
                if leaf[t.LEAF_TYPE] == t.BYTE_ARRAY and not leaf[t.LEAF_AS_CODES]:
                    dictionary = room + references
                    fault = refer_to_text(address, size, 0, array_at(dictionary, entries, i64))
            skip, count = page[t.PAGE_SKIPPED_ENTRIES], page[t.PAGE_TAKEN_ENTRIES]
            for kind in range(2 if count else 0):
                greatest, levels = leaf[t.LEAF_REPETITION + kind], leaf[t.LEAF_REPETITIONS + kind]
                place = page[t.PAGE_REPETITIONS + kind], page[t.PAGE_REPETITIONS_SIZE + kind]
                if levels and not expand_levels(*place, greatest, skip, count, levels + done):
                    return t.BAD_LEVELS
            done, skip, count = done + count, page[t.PAGE_SKIPPED_VALUES], page[t.PAGE_TAKEN_VALUES]
            if count and not is_coded(page):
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
            target += count * width
        if not _is_direct(leaf):
            _finish(leaf, room + dense, width)
    return 0


@kernel
def keep_dictionaries(leaves: Array, pages: Array, share: float, target: int) -> int:
    """Move each dictionary of text to `target`, if it has fewer entries than a share of the rows have codes.

    Return their bytes. With a target of 0 they are only measured.
    """
    total = 0
    for page in pages:
        leaf, size = leaves[page[t.PAGE_LEAF]], page[t.PAGE_VALUES_SIZE]
        is_text = leaf[t.LEAF_TYPE] == t.BYTE_ARRAY and not leaf[t.LEAF_WANTS_CODES]
        worth = is_text and page[t.PAGE_VALUES_HOME] != 0 and leaf[t.LEAF_CODES] * share >= page[t.PAGE_ENTRIES] > 0
        if worth and page[t.PAGE_KIND] == t.DICTIONARY_PAGE:
            if target:
                move(target + total, page[t.PAGE_VALUES], size)
                page[t.PAGE_VALUES], page[t.PAGE_VALUES_HOME] = target + total, 0
            total += size
    return total


@kernel
def keep_text(leaves: Array, pages: Array, count: int, kept: Array, target: int) -> int:
    """Do as `move_text` does, for `count` cells of each leaf that has taken text from a page with a home."""
    total, last = 0, -1
    for page in pages:
        leaf = leaves[page[t.PAGE_LEAF]]
        used = (
            leaf[t.LEAF_CODES]
            if page[t.PAGE_KIND] == t.DICTIONARY_PAGE
            else page[t.PAGE_TAKEN_VALUES] * (not is_coded(page))
        )
        if used and page[t.PAGE_VALUES_HOME] and leaf[t.LEAF_TYPE] == t.BYTE_ARRAY and page[t.PAGE_LEAF] != last:
            total += move_text(array_at(leaf[t.LEAF_CELLS], count, i64), kept, target + total if target else 0)
            last = page[t.PAGE_LEAF]
    return total


@brief_kernel
def lay_out_strip(widths: Array, rows: int, start: int, columns: Array) -> int:
    """Write the addresses of some columns of `rows` cells that follow each other from `start`, and return their end."""
    for number in range(len(widths)):
        columns[number], start = start, start + padded(rows * widths[number])
    return start


@kernel
def mark_nulls(leaves: Array, flags: Array, columns: Array, at: int, count: int) -> int:
    """Set a bit for each null of flat leaves in their 16-bit flags, from `at` on.

    `flags` has each leaf's column and its bit, or 0 for none. Return a leaf that has a null and `NO_NULLS`, or -1.
    """
    for number, leaf in enumerate(leaves):
        definitions, bit = array_at(leaf[t.LEAF_DEFINITIONS], count, u8), flags[number, 1]
        if leaf[t.LEAF_DEFINITIONS] and bit == NO_NULLS:
            for i in range(count):
                if not definitions[i]:
                    return number
        elif leaf[t.LEAF_DEFINITIONS] and bit:
            own = array_at(columns[flags[number, 0]] + 2 * at, count, u16)
            for i in range(count):
                own[i] |= u16(0) if definitions[i] else u16(bit)
    return -1


@kernel
def select_rows(leaves: Array, chosen: Array) -> None:
    """Keep only the `chosen` rows, which are in rising order, of leaves that are no lists."""
    for leaf in leaves:
        out, width, definitions = leaf[t.LEAF_CELLS], leaf[t.LEAF_CELL_WIDTH], leaf[t.LEAF_DEFINITIONS]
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
