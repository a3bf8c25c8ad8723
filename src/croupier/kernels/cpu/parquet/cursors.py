"""The bookkeeping of a cursor over pages. In NumPy it would hold the GIL for a good part of each round."""

from croupier.kernels.cpu.intrinsics import byte_at, move
from croupier.kernels.cpu.jit import brief_kernel, inline, kernel
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.pages import is_coded
from croupier.runtime.memory import Array

HEADER_BYTES = 1 << 10
"""A page's header is expected to have no more than this."""
JOINED_BYTES = 1 << 16
"""A page with more stored bytes is worth a call of its own to decompress it, which saves copying it."""
_MOST_JOINED_RAW_BYTES = 1 << 30
_OFFSET, _ROW = 1, 2  # An index has these columns after that of the leaf.


@brief_kernel
def start_leaves(leaves: Array, chunks: Array, whole_rows: bool) -> int:
    """Put each leaf at the start of its chunk. Return the bytes of all their pages."""
    total = 0
    for leaf in leaves:
        chunk = chunks[leaf[t.LEAF_NUMBER]]
        start, size, dictionary = chunk[t.CHUNK_START], chunk[t.CHUNK_SIZE], chunk[t.CHUNK_DICTIONARY_SIZE]
        leaf[t.LEAF_START], leaf[t.LEAF_OFFSET], leaf[t.LEAF_STOP] = start, start, start + size
        leaf[t.LEAF_DICTIONARY_SIZE], leaf[t.LEAF_PAGE_SIZE] = dictionary, (size - dictionary) // chunk[t.CHUNK_PAGES]
        leaf[t.LEAF_MOST_BYTES], leaf[t.LEAF_MOST_VALUES] = chunk[t.CHUNK_RAW_SIZE], chunk[t.CHUNK_VALUES]
        leaf[t.LEAF_CODEC], leaf[t.LEAF_WHOLE_ROWS] = chunk[t.CHUNK_CODEC], leaf[t.LEAF_WHOLE_ROWS] | whole_rows
        total += max(size, chunk[t.CHUNK_RAW_SIZE])
    return total


@inline
def _reach(leaf: Array) -> int:
    """Return the row up to which a leaf has been read. Its last row may go on in its next page."""
    return leaf[t.LEAF_ROW] - (leaf[t.LEAF_OFFSET] < leaf[t.LEAF_STOP] and not leaf[t.LEAF_WHOLE_ROWS])


@inline
def _read_size(leaf: Array, start: int, target: int, rows: int, most: int, skipped: int) -> int:
    """Guess how much a leaf must read to get to the row `target`. Far before `start`, it reads only a header."""
    left, row, page = leaf[t.LEAF_STOP] - leaf[t.LEAF_OFFSET], leaf[t.LEAF_ROW], leaf[t.LEAF_PAGE_SIZE]
    dictionary = leaf[t.LEAF_DICTIONARY_SIZE] if leaf[t.LEAF_OFFSET] == leaf[t.LEAF_START] else 0
    row_bytes = (left - dictionary) / max(1, rows - row)
    guess = int(min((target - row) * row_bytes + page, max(most, 1.25 * page))) + dictionary
    if page > skipped and (start - row) * row_bytes > 2 * page:
        guess = 0
    return min(left, max(guess, leaf[t.LEAF_NEEDED]) + HEADER_BYTES)


@brief_kernel
def merge_reads(leaves: Array, reads: Array) -> int:
    """Give each leaf's READ_SIZE a part of one buffer. Write each read's offset and part, and return how many."""
    count = total = 0
    for leaf in leaves:
        leaf[t.LEAF_READ_AT], offset, size = total, leaf[t.LEAF_OFFSET], leaf[t.LEAF_READ_SIZE]
        if size:
            if not count or reads[count - 1, 0] + total - reads[count - 1, 1] != offset:
                reads[count, 0], reads[count, 1], count = offset, total, count + 1
            reads[count - 1, 2] = total = total + size
    return count


@brief_kernel
def plan_reads(
    leaves: Array, pages: Array, wanted: tuple[int, int, int], round_bytes: int, skipped: int, reads: Array
) -> tuple[int, int]:
    """Plan what `merge_reads` does, for the `wanted` start and target among a group's rows.

    Return the number of reads, which is 0 if enough is held, or a fault, and the row up to which all leaves have pages.
    """
    (start, target, rows), least, loaded = wanted, wanted[2], 0
    for page in pages:
        loaded += page[t.PAGE_VALUES_SIZE] * (page[t.PAGE_KIND] != t.DICTIONARY_PAGE)
    target = start + 1 if loaded > round_bytes else target
    for leaf in leaves:
        if leaf[t.LEAF_ROW] > rows or (leaf[t.LEAF_ROW] < rows and leaf[t.LEAF_OFFSET] >= leaf[t.LEAF_STOP]):
            return t.BAD_ROWS, 0
        least, leaf[t.LEAF_READ_SIZE] = min(least, _reach(leaf)), 0
        if _reach(leaf) < target:
            leaf[t.LEAF_READ_SIZE] = _read_size(leaf, start, target, rows, 2 * round_bytes, skipped)
    return merge_reads(leaves, reads), least


@inline
def _is_joined(page: Array, codec: int, joined_raw: int) -> bool:
    small = page[t.PAGE_VALUES_SIZE] < JOINED_BYTES and joined_raw + page[t.PAGE_RAW_SIZE] < _MOST_JOINED_RAW_BYTES
    return small and codec in (t.SNAPPY, t.GZIP, t.ZSTD)


@brief_kernel
def measure_pages(leaves: Array, pages: Array, codec: int, destination: int) -> tuple[int, int, int]:
    """Return the raw bytes of the pages with a codec and a destination, and the raw and stored bytes of small ones."""
    raw = joined_raw = joined = 0
    for page in pages:
        if page[t.PAGE_COMPRESSED] == destination and leaves[page[t.PAGE_LEAF], t.LEAF_CODEC] == codec:
            raw += page[t.PAGE_RAW_SIZE]
            if _is_joined(page, codec, joined_raw):
                joined_raw, joined = joined_raw + page[t.PAGE_RAW_SIZE], joined + page[t.PAGE_VALUES_SIZE]
    return raw, joined_raw, joined


@kernel
def join_pages(
    leaves: Array, pages: Array, codec: int, destination: int, joined: int, out: tuple[int, int], calls: Array
) -> tuple[int, int]:
    """Prepare to decompress what `measure_pages` measured. `out` has where the small pages go, and where the rest do.

    The small ones are copied to `joined`. Each of the rest gets a row of `calls`: the address and size of its stored
    bytes, and of its raw ones. Return the bytes that were copied, and the number of calls.
    """
    copied = joined_raw = count = 0
    home, at = out
    for page in pages:
        if page[t.PAGE_COMPRESSED] == destination and leaves[page[t.PAGE_LEAF], t.LEAF_CODEC] == codec:
            source, size, raw = page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE], page[t.PAGE_RAW_SIZE]
            if _is_joined(page, codec, joined_raw):
                more = codec == t.SNAPPY  # Its data starts with its size, as a varint that has been checked.
                while more:
                    more, source, size = byte_at(source) >= 128, source + 1, size - 1
                move(joined + copied, source, size)
                page[t.PAGE_VALUES], copied, joined_raw = home + joined_raw, copied + size, joined_raw + raw
            else:
                calls[count, 0], calls[count, 1], calls[count, 2], calls[count, 3] = source, size, at, raw
                page[t.PAGE_VALUES], at, count = at, at + raw, count + 1
            page[t.PAGE_VALUES_SIZE], page[t.PAGE_VALUES_HOME] = raw, home if destination == t.TO_SCRATCH else 0
    return copied, count


@inline
def _hold(pages: Array, at: int, number: int, row: int, dictionaries: bool, out: Array, count: int) -> tuple[int, int]:
    """Copy a leaf's dictionary, or its pages with rows from `row` on. Return where they stop, and the new count."""
    while at < len(pages) and pages[at, t.PAGE_LEAF] == number:
        page, is_dictionary = pages[at], pages[at, t.PAGE_KIND] == t.DICTIONARY_PAGE
        if dictionaries and not is_dictionary:
            break
        if page[t.PAGE_BODY] and (is_dictionary or page[t.PAGE_ROW] + page[t.PAGE_ROWS] > row):
            for column in range(t.PAGE_COLUMNS):
                out[count, column] = page[column]
            count += 1
        at += 1
    return at, count


@brief_kernel
def hold_pages(leaves: Array, old: Array, new: Array, row: int, out: Array) -> tuple[int, bool]:
    """Merge the pages that the rows from `row` on need, by leaf. Return how many, and if a dictionary is missing."""
    a = b = count = 0
    lacking = False
    for number, leaf in enumerate(leaves):
        first = count
        b, count = _hold(new, b, number, row, True, out, count)
        if (
            count > first
            and a < len(old)
            and old[a, t.PAGE_LEAF] == number
            and old[a, t.PAGE_KIND] == t.DICTIONARY_PAGE
        ):
            a += 1
        a, count = _hold(old, a, number, row, False, out, count)
        b, count = _hold(new, b, number, row, False, out, count)
        has_dictionary, coded = count > first and out[first, t.PAGE_KIND] == t.DICTIONARY_PAGE, False
        for page in range(first, count):
            coded |= is_coded(out[page])
        if has_dictionary and count > first + 1 and not coded:  # A writer that has given up on codes seldom goes back.
            count -= 1
            for page in range(first, count):
                for column in range(t.PAGE_COLUMNS):
                    out[page, column] = out[page + 1, column]
        leaf[t.LEAF_LACKS_DICTIONARY] = coded and not has_dictionary
        lacking |= coded and not has_dictionary
    return count, lacking


@kernel
def move_pages(pages: Array, homes: Array, target: int) -> int:
    """Move the sections to `target` whose buffer is gone or is an eighth unused, and return their bytes.

    `homes` has each buffer's address, its size, and room for a count. With a target of 0 they are only measured.
    """
    homes[:, 2] = total = 0
    for moving in range(2):
        for page in pages:
            for kind in range(3):
                column, size, stays = t.PAGE_LEVELS_HOME + kind // 2, page[t.PAGE_REPETITIONS_SIZE + kind], False
                for home in homes:
                    if home[0] == page[column]:
                        home[2], stays = home[2] + size * (not moving), 8 * home[2] > 7 * home[1]
                if moving and not stays:
                    if target:
                        move(target + total, page[t.PAGE_REPETITIONS + kind], size)
                        page[t.PAGE_REPETITIONS + kind] = target + total
                        page[column] = target if kind else page[column]
                    total += size
    return total


@brief_kernel
def note_pages(pages: Array, known: Array, count: int, last: Array) -> int:
    """Add the pages that start rows, and lie after each leaf's `last` offset, to the `count` that are known."""
    for page in pages:
        if page[t.PAGE_ROWS] > 0 and page[t.PAGE_OFFSET] > last[page[t.PAGE_LEAF]]:
            known[count, 0], known[count, _ROW] = page[t.PAGE_LEAF], page[t.PAGE_ROW]
            known[count, _OFFSET] = last[page[t.PAGE_LEAF]] = page[t.PAGE_OFFSET]
            count += 1
    return count


@brief_kernel
def seek(leaves: Array, known: Array, row: int) -> None:
    """Move each leaf on to the last known page that starts at or before a row."""
    for entry in known:
        leaf = leaves[entry[0]]
        if entry[_ROW] <= row and entry[_OFFSET] > leaf[t.LEAF_OFFSET]:
            leaf[t.LEAF_OFFSET], leaf[t.LEAF_ROW], leaf[t.LEAF_NEEDED] = entry[_OFFSET], entry[_ROW], 0
