"""Moving columns into records and out again. Neighbouring columns of 4 or 8 bytes are transposed with SIMD.

A table of columns has the rows that are named below, and is sorted by record and then by offset.
"""

from croupier.kernels.cpu.addresses import chunk_of
from croupier.kernels.cpu.gather import copy_row
from croupier.kernels.cpu.intrinsics import LINE, address_of, fence, i64, prefetch, stream_line, u8, u16, u32, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import lane_bits, load, load_at, scratch, splat, store_at, transpose
from croupier.runtime.memory import Array

# A column's address, its offset in its record, its width, and the number of that record. RUN is how many columns from
# this one on lie side by side with its width.
ADDRESS, OFFSET, WIDTH, RECORD, RUN, ROWS = range(6)

_TILE = 16  # A tile's rows fill a cache line of a 4-byte column.
_LINES_AHEAD = 128  # A miss can take as long as moving this many lines.
_RING = 2 * _LINES_AHEAD
_STREAMED_ROWS = LINE  # So many records of any size are whole cache lines.
_STAGING_BYTES = _STREAMED_ROWS * LINE


@inline
def _move_column(records: Array, count: int, offset: int, cells: int, width: int, packing: bool) -> None:
    for r in range(count):
        field, cell = records[r] + offset, cells + r * width
        copy_row(field if packing else cell, cell if packing else field, width)


@inline
def _move_tile(records: Array, count: int, columns: Array, c: int, stop: int, row: int, packing: bool) -> None:
    """Move `count` records, at the given addresses, from or to the rows from `row` on of the columns from `c` on."""
    while c < stop:
        width, run = columns[WIDTH, u64(c)], columns[RUN, u64(c)] if count == _TILE else 1
        if width == 4 and run >= 8:
            for step in range(0, run, 8):
                at = c + min(step, run - 8)  # The last square may overlap the one before.
                for r in range(0, _TILE, 8):
                    fields, cells = load(records, r, 8) + columns[OFFSET, u64(at)], load(columns, at, 8) + 4 * (row + r)
                    transpose(fields if packing else cells, cells if packing else fields, u32)
        elif width == 8 and run >= 4:
            for step in range(0, run, 4):
                at = c + min(step, run - 4)
                for r in range(0, _TILE, 4):
                    wide, tall = load(records, r, 4) + columns[OFFSET, u64(at)], load(columns, at, 4) + 8 * (row + r)
                    transpose(wide if packing else tall, tall if packing else wide, u64)
        else:
            run, offset, first = 1, columns[OFFSET, u64(c)], columns[ADDRESS, u64(c)] + row * width
            if width == 4:
                _move_column(records, count, offset, first, 4, packing)
            elif width == 8:
                _move_column(records, count, offset, first, 8, packing)
            else:
                _move_column(records, count, offset, first, width, packing)
        c += run


@inline
def _prefetch_bytes(start: int, size: int) -> None:
    for byte in range(0, min(size, 8 * LINE) - 1, LINE):
        prefetch(start + byte)
    prefetch(start + size - 1)


@inline
def _prefetch_cells(columns: Array, first: int, stop: int, row: int) -> None:
    """Prefetch a tile of some columns. The hardware does not follow so many streams."""
    for c in range(first, stop):
        cells = columns[ADDRESS, u64(c)] + row * columns[WIDTH, u64(c)]
        prefetch(cells)
        prefetch(cells + LINE * (columns[WIDTH, u64(c)] > 4))


@inline
def _end_of_record(columns: Array, first: int) -> int:
    stop = first + 1
    while stop < columns.shape[1] and columns[RECORD, stop] == columns[RECORD, first]:
        stop += 1
    return stop


@inline
def _pack(columns: Array, first: int, stop: int, row: int, count: int, target: int, size: int) -> None:
    records, start = scratch(_TILE, i64), columns[OFFSET, first]
    span = columns[OFFSET, stop - 1] + columns[WIDTH, stop - 1] - start
    for done in range(0, count, _TILE):
        for r in range(_TILE):
            records[r] = target + (done + r) * size
            if count > _STREAMED_ROWS:
                _prefetch_bytes(records[r] + 2 * _TILE * size + start, span)
        _prefetch_cells(columns, first, stop, row + done + _LINES_AHEAD)
        _move_tile(records, min(_TILE, count - done), columns, first, stop, row + done, True)


@kernel
def pack_records(columns: Array, count: int, bases: Array, sizes: Array, at: int, entire: bool) -> None:
    """Write `count` rows of some columns into their records, from row `at` on. Record `r` starts at `bases[r]`.

    If the columns make up `entire` records, those are put together in the cache, and their memory is never read.
    """
    staging, first = scratch(_STAGING_BYTES, u8), 0
    while first < columns.shape[1]:
        stop, size = _end_of_record(columns, first), sizes[columns[RECORD, first]]
        base, row = bases[columns[RECORD, first]] + at * size, 0
        streams = entire and size <= LINE and bases[columns[RECORD, first]] % LINE == 0
        while row < count:
            some = min(count - row, _STREAMED_ROWS - (at + row) % _STREAMED_ROWS) if streams else count
            staged = streams and some == _STREAMED_ROWS
            _pack(columns, first, stop, row, some, address_of(staging) if staged else base + row * size, size)
            for byte in range(0, some * size if staged else 0, LINE):
                stream_line(base + row * size + byte, address_of(staging) + byte)
            row += some
        first = stop
    fence()


@kernel
def gather_records(
    ends: Array, guide: Array, shift: int, bases: Array, sizes: Array, indices: Array, columns: Array, at: int
) -> None:
    """Gather the records at `indices`, and write their fields to the columns from row `at` on.

    The records come in chunks. Where record `r` of row `i` is in chunk `k`, it is at `bases[r, k] + i * sizes[r]`.
    """
    ring, first = scratch(_RING, i64), 0  # The addresses of records that have been prefetched.
    while first < columns.shape[1]:
        stop, size, starts = (
            _end_of_record(columns, first),
            sizes[columns[RECORD, first]],
            bases[columns[RECORD, first]],
        )
        ahead = max(1, _LINES_AHEAD // _TILE // -(-size // LINE)) * _TILE
        for row in range(-ahead, len(indices), _TILE):
            for i in range(row + ahead, min(row + ahead + _TILE, len(indices))):
                chunk = chunk_of(indices[u64(i)], ends, guide, shift) if len(starts) > 1 else u64(0)
                ring[i & _RING - 1] = record = starts[chunk] + indices[u64(i)] * size
                _prefetch_bytes(record, size)
            if row >= 0:
                _prefetch_cells(columns, first, stop, at + row + 4 * _TILE)
                tile = ring[row & _RING - 1 :]
                _move_tile(tile, min(_TILE, len(indices) - row), columns, first, stop, at + row, False)
        first = stop


@kernel
def merge_flags(flags: Array, mask: int, target: int, size: int) -> None:
    """Replace the bits in `mask` of the 16-bit flags at `target`, in records of `size` bytes."""
    for i in range(len(flags)):
        store_at(target + i * size, load_at(target + i * size, 1, u16) & ~mask | flags[i])


@kernel
def validity_bitmaps(flags: Array, bits: Array, count: int, out: Array, nulls: Array) -> None:
    """For each of some `bits`, write the Arrow bitmap of the `count` flags at an address in `flags` that lack it.

    `nulls` gets whether any has it. Up to 63 more flags are read.
    """
    for c in range(len(bits)):
        missing, mask = u64(0), splat(u16(1 << bits[c]), 64)
        for word in range(out.shape[1]):
            null = lane_bits(load_at(flags[c] + 128 * word, 64, u16) & mask != 0)
            out[c, word], missing = ~null, missing | null & ~u64(0) >> u64(max(0, 64 * word + 64 - count))
        nulls[c] = missing != 0
