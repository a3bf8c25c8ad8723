"""Finding the pages of column chunks, their sections, and the parts of them that a range of rows has."""

from croupier.kernels.cpu.intrinsics import i64, u8, u64
from croupier.kernels.cpu.jit import brief_kernel, inline, kernel
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.levels import bit_width, count_level
from croupier.kernels.cpu.parquet.thrift import CUT_SHORT, extract, plan_of, varint
from croupier.kernels.cpu.simd import array_at, section, word_in
from croupier.runtime.memory import Array

_V1 = {1: t.PAGE_ENTRIES, 2: t.PAGE_ENCODING, 3: t.PAGE_DEFINITION_ENCODING, 4: t.PAGE_REPETITION_ENCODING}
_V2 = {1: t.PAGE_ENTRIES, 3: t.PAGE_ROWS, 4: t.PAGE_ENCODING, 7: t.PAGE_COMPRESSED}
_V2 |= {5: t.PAGE_DEFINITIONS_SIZE, 6: t.PAGE_REPETITIONS_SIZE}
_DICTIONARY = {1: t.PAGE_ENTRIES, 2: t.PAGE_ENCODING}
HEADER = plan_of({1: t.PAGE_KIND, 2: t.PAGE_RAW_SIZE, 3: t.PAGE_SIZE, 4: t.PAGE_CRC, 5: _V1, 7: _DICTIONARY, 8: _V2})

HAS_CHECKSUMS, HAS_OTHER_ENCODINGS = 1, 2
"""`list_pages` returns these bits. Bit `codec + CODECS * destination` is set if a page is to be decompressed so."""
_EVERYTHING = 2**62


@inline
def _checked(page: Array, leaf: Array) -> int:
    """Check a header, and fill in what it leaves out. A version 1 page of lists has -1 rows until it is read."""
    kind = page[t.PAGE_KIND]
    if not (0 <= page[t.PAGE_SIZE] < 2**31 and 0 <= page[t.PAGE_RAW_SIZE] <= min(leaf[t.LEAF_MOST_BYTES], 2**31)):
        return t.BAD_SIZE
    if kind == t.INDEX_PAGE:
        page[t.PAGE_ENTRIES] = page[t.PAGE_ENCODING] = 0
    most = 2**31 if kind == t.DICTIONARY_PAGE else min(leaf[t.LEAF_MOST_VALUES], 2**31)
    if not (0 <= kind <= t.DATA_PAGE_V2 and 0 <= page[t.PAGE_ENTRIES] <= most and page[t.PAGE_ENCODING] >= 0):
        return t.BAD_HEADER
    if kind == t.DATA_PAGE_V2:
        levels = page[t.PAGE_REPETITIONS_SIZE], page[t.PAGE_DEFINITIONS_SIZE]
        if min(levels) < 0 or max(levels) >= 2**31 or sum(levels) > min(page[t.PAGE_SIZE], page[t.PAGE_RAW_SIZE]):
            return t.BAD_SIZE
        if leaf[t.LEAF_REPETITION] and not 0 <= page[t.PAGE_ROWS] <= page[t.PAGE_ENTRIES]:
            return t.BAD_HEADER
    else:
        page[t.PAGE_REPETITIONS_SIZE] = page[t.PAGE_DEFINITIONS_SIZE] = 0
        page[t.PAGE_ROWS], page[t.PAGE_COMPRESSED] = -1 if kind == t.DATA_PAGE else 0, 1
    if not leaf[t.LEAF_REPETITION] and kind in (t.DATA_PAGE, t.DATA_PAGE_V2):
        page[t.PAGE_ROWS] = page[t.PAGE_ENTRIES]
    return 0


@inline
def _place_sections(page: Array, leaf: Array, home: int, body: int) -> int:
    """Say where a page's sections are stored. Afterwards its raw size is that of the section which is compressed."""
    levels = page[t.PAGE_REPETITIONS_SIZE] + page[t.PAGE_DEFINITIONS_SIZE]
    page[t.PAGE_LEVELS_HOME], page[t.PAGE_VALUES_HOME] = home if levels else 0, home
    page[t.PAGE_BODY] = page[t.PAGE_REPETITIONS] = body
    page[t.PAGE_DEFINITIONS], page[t.PAGE_VALUES] = body + page[t.PAGE_REPETITIONS_SIZE], body + levels
    size = page[t.PAGE_VALUES_SIZE] = page[t.PAGE_SIZE] - levels
    page[t.PAGE_RAW_SIZE] -= levels
    page[t.PAGE_COMPRESSED] = leaf[t.LEAF_CODEC] != 0 and page[t.PAGE_COMPRESSED] != 0 and page[t.PAGE_RAW_SIZE] > 0
    if not page[t.PAGE_COMPRESSED]:
        page[t.PAGE_VALUES_SIZE] = page[t.PAGE_RAW_SIZE]
        return t.BAD_SIZE if page[t.PAGE_RAW_SIZE] > size else 0
    if leaf[t.LEAF_CODEC] == t.SNAPPY:  # Its data starts with its own size, which need not be trusted twice.
        stated, at = varint(section(body + levels, size), 0, size)
        if at > size or stated != page[t.PAGE_RAW_SIZE] or stated > 32 * size:
            return t.BAD_SIZE
    return 0


@inline
def is_coded(page: Array) -> bool:
    coded = page[t.PAGE_ENCODING] == t.PLAIN_DICTIONARY or page[t.PAGE_ENCODING] == t.RLE_DICTIONARY
    return coded and page[t.PAGE_KIND] != t.DICTIONARY_PAGE


@inline
def _is_wanted_text(page: Array, leaf: Array, start: int, stop: int, rows: int) -> bool:
    """Return whether nearly all of a page is text that some of a group's `rows` refer to."""
    if leaf[t.LEAF_TYPE] != t.BYTE_ARRAY or leaf[t.LEAF_WANTS_CODES]:
        return False
    if page[t.PAGE_KIND] == t.DICTIONARY_PAGE:
        return start == 0 and stop == rows
    first, count = page[t.PAGE_ROW], page[t.PAGE_ROWS]
    inside = (
        10 * (min(first + count, stop) - max(first, start)) > 9 * count
        if count > 0
        else first >= start and stop == rows
    )
    return inside and page[t.PAGE_ENCODING] == t.PLAIN


@inline
def _needs(page: Array, leaf: Array) -> int:
    """Return the bits for what must be done to a page before it can be decoded."""
    needs = HAS_CHECKSUMS if page[t.PAGE_CRC] != t.ABSENT else 0
    if page[t.PAGE_COMPRESSED]:
        needs |= 1 << leaf[t.LEAF_CODEC] + t.CODECS * page[t.PAGE_COMPRESSED]
    known = page[t.PAGE_ENCODING] in (t.PLAIN, t.PLAIN_DICTIONARY, t.RLE_DICTIONARY)
    page[t.PAGE_TAKEN_VALUES] = not (known or (page[t.PAGE_ENCODING] == t.RLE and leaf[t.LEAF_TYPE] == t.BOOLEAN))
    return needs | HAS_OTHER_ENCODINGS * page[t.PAGE_TAKEN_VALUES]


@brief_kernel
def list_pages(
    leaves: Array, home: int, header: Array, wanted: tuple[int, int, int], limits: tuple[int, int], pages: Array
) -> tuple[int, int]:
    """List the pages that were read whole to `home`, and move each leaf on past them.

    `wanted` has the rows at which the range starts and stops, and the group's rows, or -1 if there is no room for text.
    A page that ends before that range is listed with no body, and need not have been read. `limits` has the row and
    the decompressed bytes at which a leaf stops. Return the number of pages or a fault, and the bits for what they
    need. A page of another encoding gets a TAKEN_VALUES of 1.
    """
    count = needs = 0
    start, most_bytes = wanted[0], limits[1]
    for number, leaf in enumerate(leaves):
        data, at, raw, row = array_at(home + leaf[t.LEAF_READ_AT], leaf[t.LEAF_READ_SIZE], u8), 0, 0, leaf[t.LEAF_ROW]
        keeping, last_row = False, limits[0] if leaf[t.LEAF_WHOLE_ROWS] else limits[0] + 1
        while at < len(data) and raw < most_bytes and row < last_row and count < len(pages):
            page, left = pages[count], leaf[t.LEAF_STOP] - leaf[t.LEAF_OFFSET]
            body, _ = extract(data, at, header, pages, count)
            if body == CUT_SHORT and len(data) - at < left:
                leaf[t.LEAF_NEEDED] = 2 * (len(data) - at)
                break
            fault = t.BAD_HEADER if body < 0 else _checked(page, leaf)
            if fault or body - at + page[t.PAGE_SIZE] > left:
                return fault or t.BAD_SIZE, 0
            stop, rows, is_data = body + page[t.PAGE_SIZE], page[t.PAGE_ROWS], page[t.PAGE_KIND] != t.DICTIONARY_PAGE
            passed = page[t.PAGE_KIND] == t.INDEX_PAGE or (rows >= 0 and row + max(rows, 1) <= start and not keeping)
            if not is_data:  # It is wanted if it is at hand, and can be fetched later.
                if leaf[t.LEAF_OFFSET] != leaf[t.LEAF_START]:
                    return t.BAD_HEADER, 0
                passed = start > 0 and stop > len(data)
            if not passed and stop > len(data):
                leaf[t.LEAF_NEEDED] = stop - at
                break
            page[t.PAGE_LEAF], page[t.PAGE_OFFSET], page[t.PAGE_ROW] = number, leaf[t.LEAF_OFFSET], row
            page[t.PAGE_BODY] = page[t.PAGE_TAKEN_VALUES] = 0
            if passed:
                page[t.PAGE_COMPRESSED] = 0
            elif _place_sections(page, leaf, home, home + leaf[t.LEAF_READ_AT] + body):
                return t.BAD_SIZE, 0
            else:
                if page[t.PAGE_COMPRESSED] and wanted[2] >= 0 and _is_wanted_text(page, leaf, *wanted):
                    page[t.PAGE_COMPRESSED] = t.TO_TEXT_ROOM
                needs |= _needs(page, leaf)
                raw, keeping = raw + 1 + page[t.PAGE_RAW_SIZE] * is_data, keeping or is_data
            leaf[t.LEAF_OFFSET] += stop - at
            leaf[t.LEAF_NEEDED], at, row, count = 0, stop, row + max(rows, 0), count + 1
    return count, needs


@inline
def _split_off_levels(page: Array, address: int, size: int, encoding: int) -> int:
    """In a version 1 page, each kind of level comes before the values, after four bytes that give its size."""
    if page[encoding] != t.RLE:
        return t.OLD_LEVELS if page[encoding] == t.BIT_PACKED else t.BAD_HEADER
    length = i64(word_in(section(page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE]), 0) & u64(0xFFFFFFFF))
    if length + 4 > page[t.PAGE_VALUES_SIZE]:
        return t.BAD_SIZE
    page[t.PAGE_LEVELS_HOME] = page[t.PAGE_VALUES_HOME]
    page[address], page[size] = page[t.PAGE_VALUES] + 4, length
    page[t.PAGE_VALUES] += length + 4
    page[t.PAGE_VALUES_SIZE] -= length + 4
    return 0


@kernel
def open_pages(leaves: Array, pages: Array) -> int:
    """Find the sections of pages that were just decompressed, and count their rows into the leaves. Return a fault."""
    for page in pages:
        leaf, fault = leaves[page[t.PAGE_LEAF]], 0
        if page[t.PAGE_BODY] and page[t.PAGE_KIND] == t.DATA_PAGE:
            if leaf[t.LEAF_REPETITION]:
                fault = _split_off_levels(page, t.PAGE_REPETITIONS, t.PAGE_REPETITIONS_SIZE, t.PAGE_REPETITION_ENCODING)
            if leaf[t.LEAF_DEFINITION] and not fault:
                fault = _split_off_levels(page, t.PAGE_DEFINITIONS, t.PAGE_DEFINITIONS_SIZE, t.PAGE_DEFINITION_ENCODING)
        if fault:
            return fault
        if page[t.PAGE_BODY] and leaf[t.LEAF_REPETITION] and page[t.PAGE_KIND] != t.DICTIONARY_PAGE:
            entries, rows = _count_rows(page, leaf, _EVERYTHING)
            first = _count_rows(page, leaf, 0)[0]
            if entries < 0 or (page[t.PAGE_ROWS] >= 0 and rows != page[t.PAGE_ROWS]):
                return t.BAD_LEVELS
            if first and (leaf[t.LEAF_WHOLE_ROWS] or not leaf[t.LEAF_ROW]):  # It starts in the middle of a row.
                return t.BAD_ROWS
            page[t.PAGE_ROWS] = rows
        page[t.PAGE_ROW] = leaf[t.LEAF_ROW]
        leaf[t.LEAF_ROW] += page[t.PAGE_ROWS]
    return 0


@inline
def _count_rows(page: Array, leaf: Array, most: int) -> tuple[int, int]:
    width = bit_width(leaf[t.LEAF_REPETITION])
    return count_level(page[t.PAGE_REPETITIONS], page[t.PAGE_REPETITIONS_SIZE], width, 0, page[t.PAGE_ENTRIES], most)


@inline
def _entries_before(page: Array, leaf: Array, row: int) -> int:
    """Return how many of a page's entries belong to rows before the given one."""
    rows = row - page[t.PAGE_ROW]
    if rows < 0 or rows >= page[t.PAGE_ROWS]:
        return 0 if rows < 0 else page[t.PAGE_ENTRIES]
    return _count_rows(page, leaf, rows)[0] if leaf[t.LEAF_REPETITION] else rows


@inline
def _values_among(page: Array, leaf: Array, entries: int) -> int:
    level = leaf[t.LEAF_DEFINITION]
    if not level:
        return entries
    address, size = page[t.PAGE_DEFINITIONS], page[t.PAGE_DEFINITIONS_SIZE]
    passed, values = count_level(address, size, bit_width(level), level, entries, _EVERYTHING)
    return -1 if passed < 0 else values


@kernel
def locate_rows(leaves: Array, pages: Array, start: int, stop: int) -> int:
    """Work out which entries and values of each page belong to some rows, and each leaf's totals. Return a fault."""
    leaves[:, t.LEAF_ENTRIES : t.LEAF_DICTIONARY + 1] = 0
    for page in pages:
        leaf = leaves[page[t.PAGE_LEAF]]
        page[t.PAGE_SKIPPED_ENTRIES : t.PAGE_TAKEN_VALUES + 1] = 0
        if page[t.PAGE_KIND] == t.DICTIONARY_PAGE:
            least = 4 if leaf[t.LEAF_TYPE] == t.BYTE_ARRAY else leaf[t.LEAF_WIDTH]
            if page[t.PAGE_ENTRIES] * least > page[t.PAGE_VALUES_SIZE] or leaf[t.LEAF_TYPE] == t.BOOLEAN:
                return t.BAD_VALUES
            leaf[t.LEAF_DICTIONARY] = page[t.PAGE_ENTRIES]
            continue
        first, last = _entries_before(page, leaf, start), _entries_before(page, leaf, stop)
        if first < last:
            skipped, values = _values_among(page, leaf, first), _values_among(page, leaf, last)
            if min(skipped, values) < 0:
                return t.BAD_LEVELS
            page[t.PAGE_SKIPPED_ENTRIES], page[t.PAGE_TAKEN_ENTRIES] = first, last - first
            page[t.PAGE_SKIPPED_VALUES], page[t.PAGE_TAKEN_VALUES] = skipped, values - skipped
            leaf[t.LEAF_ENTRIES] += last - first
            leaf[t.LEAF_VALUES] += values - skipped
            if is_coded(page):
                leaf[t.LEAF_CODES] += values - skipped
    for leaf in leaves:
        if leaf[t.LEAF_ENTRIES] < stop - start or (not leaf[t.LEAF_REPETITION] and leaf[t.LEAF_ENTRIES] > stop - start):
            return t.BAD_ROWS
        if leaf[t.LEAF_WANTS_CODES]:
            leaf[t.LEAF_AS_CODES] = leaf[t.LEAF_CODES] == leaf[t.LEAF_VALUES]
            leaf[t.LEAF_CELL_WIDTH] = 4 if leaf[t.LEAF_AS_CODES] else leaf[t.LEAF_WIDTH]
    return 0


@kernel
def trim_pages(leaves: Array, pages: Array, row: int) -> None:
    """Cut off the values before a row, in each page that has plain numbers and no nulls. Its levels are all alike."""
    for page in pages:
        leaf, count, entries = leaves[page[t.PAGE_LEAF]], row - page[t.PAGE_ROW], page[t.PAGE_ENTRIES]
        if page[t.PAGE_KIND] == t.DICTIONARY_PAGE or page[t.PAGE_ENCODING] != t.PLAIN or not 0 < count < entries:
            continue
        size, is_number = count * leaf[t.LEAF_WIDTH], leaf[t.LEAF_TYPE] not in (t.BOOLEAN, t.BYTE_ARRAY)
        can_be_cut = is_number and not leaf[t.LEAF_REPETITION] and size <= page[t.PAGE_VALUES_SIZE]
        if can_be_cut and _values_among(page, leaf, entries) == entries:
            page[t.PAGE_VALUES] += size
            page[t.PAGE_VALUES_SIZE] -= size
            page[t.PAGE_ROW], page[t.PAGE_ROWS], page[t.PAGE_ENTRIES] = row, entries - count, entries - count
