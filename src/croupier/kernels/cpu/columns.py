"""Gathers for columnar data: bits, runs of varying length, and records that are cut into columns."""

from croupier.kernels.cpu.gather import copy_row, gather, prefetch_row
from croupier.kernels.cpu.intrinsics import address_of, byte_at, prefetch, u8, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

_AHEAD = 16
TILE_BYTES = 1 << 16
"""Records are cut up this many bytes at a time, so that they are read from the cache."""


@kernel
def gather_bits(places: Array, out: Array) -> None:
    """Pack the bits at `places`, which are addresses times 8, with the first in the lowest bit."""
    for byte in range(len(out)):
        bits = 0
        for i in range(8 * byte, min(8 * byte + 8, len(places))):
            prefetch(places[u64(min(i + 2 * _AHEAD, len(places) - 1))] >> 3)
            bits |= (byte_at(places[u64(i)] >> 3) >> (places[u64(i)] & 7) & 1) << (i & 7)
        out[byte] = bits


@kernel
def measure_runs(bounds: Array, width: int, places: Array, offsets: Array) -> None:
    """Given each run's (start, stop), write where it will begin, and move `places` on by `start` elements."""
    offsets[0] = total = 0
    for i in range(len(bounds)):
        total += bounds[i, 1] - bounds[i, 0]
        offsets[i + 1] = total
        places[i] += bounds[i, 0] * width


@kernel
def gather_runs(places: Array, offsets: Array, width: int, target: int) -> None:
    """Copy the run at each of `places` to its offset in `target`."""
    for i in range(len(places)):
        later = u64(min(i + _AHEAD, len(places) - 1))
        prefetch_row(places[later], (offsets[later + u64(1)] - offsets[later]) * width)
        copy_row(target + offsets[i] * width, places[i], (offsets[i + 1] - offsets[i]) * width)


@kernel
def spell_runs(starts: Array, offsets: Array, out: Array) -> None:
    """Write the index of each element of each run."""
    for i in range(len(starts)):
        run = out[offsets[i] : offsets[i + 1]]
        for j in range(len(run)):
            run[j] = starts[i] + j


@inline
def _column(target: int, step: int, source: int, stride: int, width: int, count: int) -> None:
    for i in range(count):
        copy_row(target + i * step, source + i * stride, width)


@inline
def _copy_column(target: int, step: int, source: int, stride: int, width: int, count: int) -> None:
    if width == 4:
        _column(target, step, source, stride, 4, count)
    elif width == 8:
        _column(target, step, source, stride, 8, count)
    else:
        _column(target, step, source, stride, width, count)


@kernel
def pack_records(columns: Array, count: int, target: int, size: int) -> None:
    """Write packed columns, each an (address, offset in the record, width), into `count` records of `size` bytes."""
    tile = max(16, TILE_BYTES // 4 // size)
    for first in range(0, count, tile):
        for c in range(len(columns)):
            source, offset, width = columns[c, 0], columns[c, 1], columns[c, 2]
            _copy_column(target + first * size + offset, size, source + first * width, width, width, min(tile, count - first))


@kernel
def gather_records(source: int, size: int, indices: Array, columns: Array, at: int) -> None:
    """Gather records of at most TILE_BYTES, and write their fields to packed columns from row `at` on."""
    room = scratch(TILE_BYTES, u8)
    tile = min(TILE_BYTES // size, max(64, TILE_BYTES // 4 // size))
    for first in range(0, len(indices), tile):
        some = indices[first : first + tile]
        gather(source, size, address_of(room), size, size, some)
        for c in range(len(columns)):
            target, offset, width = columns[c, 0], columns[c, 1], columns[c, 2]
            _copy_column(target + (at + first) * width, width, address_of(room) + offset, size, width, len(some))
