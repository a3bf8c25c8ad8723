"""The gather. A row is bytes at an address, so kernels differ by its width and not by its dtype."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from croupier.kernels.cpu.intrinsics import LINE, fence, move, move_ends, prefetch, stream_line, u64
from croupier.kernels.cpu.jit import factory, inline, kernel
from croupier.runtime.memory import Array

_LINES_AHEAD = 48  # About as many loads as a core can have in flight.
_PREFETCHED_BYTES = 256  # Further into a row, the hardware's own prefetcher has caught on.
_TILE = 256  # Rows that come in pieces are gathered this many at a time, so that their targets stay cached.


@inline
def copy_row(target: int, source: int, width: int) -> None:
    """Copy `width` bytes with fixed-size moves, the last of which may overlap the one before."""
    if width > 64:
        for at in range(0, width - 64, 64):  # Even for long rows this beats libc's memcpy, which is slow to start.
            move(target + at, source + at, 64)
        move(target + width - 64, source + width - 64, 64)
    elif width > 32:
        move_ends(target, source, width, 32)
    elif width >= 16:
        move_ends(target, source, width, 16)
    elif width >= 8:
        move_ends(target, source, width, 8)
    elif width >= 4:
        move_ends(target, source, width, 4)
    elif width >= 2:
        move_ends(target, source, width, 2)
    elif width:
        move(target, source, 1)


@inline
def prefetch_row(source: int, width: int) -> None:
    prefetch(source)
    if width > 8:
        for byte in range(min(width, _PREFETCHED_BYTES) - 1, 0, -LINE):  # No branch depends on the row's alignment.
            prefetch(source + byte)


@inline
def _copy_long(source: int, stride: int, target: int, step: int, width: int, indices: Array) -> None:
    count, lead = len(indices), max(4, _LINES_AHEAD * LINE // width)
    for i in range(-lead, count):
        if i + lead < count:
            prefetch_row(source + indices[u64(i + lead)] * stride, width)
        if i >= 0:
            copy_row(target + i * step, source + indices[u64(i)] * stride, width)


@inline
def _move_short(target: int, source: int, width: int, size: int) -> None:
    if width == size:
        move(target, source, size)
    else:
        move_ends(target, source, width, size)


@inline
def _copy_short(source: int, stride: int, target: int, step: int, width: int, size: int, indices: Array) -> None:
    """Copy rows that one or two moves of a constant `size` cover, where branches would cost more than the copy."""
    later = indices[_LINES_AHEAD:]
    for i in range(len(later)):
        prefetch(source + later[i] * stride)
        if width > 8:
            prefetch(source + width - 1 + later[i] * stride)
        _move_short(target + i * step, source + indices[i] * stride, width, size)
    for i in range(len(later), len(indices)):
        _move_short(target + i * step, source + indices[u64(i)] * stride, width, size)


class Gathers(NamedTuple):
    whole: Callable[[int, int, int, int, int, Array], None]
    """`whole` copies `width` bytes from `source + indices[i] * stride` to `target + i * step`, for each i."""
    pieces: Callable[[int, int, int, int, int, int, int, int, Array], None]
    """`pieces` does so for rows of several pieces, `gap` apart in the source and `pitch` apart in the target."""


@functools.lru_cache(256)
def gathers(width: int) -> Gathers:
    """Return the kernels for a width above 0. Each kind compiles by itself, so a first batch waits for no other."""
    size = 1 << width.bit_length() - 1
    return _gathers(size, width == size) if width <= LINE else _gathers(0, False)


@factory
def _gathers(size: int, exact: bool) -> Gathers:
    @inline
    def copy(source: int, stride: int, target: int, step: int, width: int, indices: Array) -> None:
        if size:
            _copy_short(source, stride, target, step, size if exact else width, size, indices)
        else:
            _copy_long(source, stride, target, step, width, indices)

    @kernel
    def gather(source: int, stride: int, target: int, step: int, width: int, indices: Array) -> None:
        copy(source, stride, target, step, width, indices)

    @kernel
    def gather_pieces(
        source: int, stride: int, gap: int, target: int, step: int, pitch: int, pieces: int, width: int, indices: Array
    ) -> None:
        width = size if exact else width
        if abs(gap) < abs(stride):  # A row's pieces are near each other: go along the row.
            for i in range(len(indices)):
                prefetch_row(source + indices[min(i + 8, len(indices) - 1)] * stride, pieces * gap)
                row = source + indices[i] * stride
                for p in range(pieces):
                    copy_row(target + i * step + p * pitch, row + p * gap, width)
            return
        for start in range(0, len(indices), _TILE):
            tile = indices[start : start + _TILE]
            for p in range(pieces):
                copy(source + p * gap, stride, target + start * step + p * pitch, step, width, tile)

    return Gathers(gather, gather_pieces)


@kernel
def gather_streaming(source: int, stride: int, target: int, step: int, width: int, indices: Array) -> None:
    """Gather rows of several cache lines into a target too large to cache, which is then not read before writing."""
    lead = max(1, _LINES_AHEAD * LINE // width)
    for i in range(len(indices)):
        row, to = source + indices[i] * stride, target + i * step
        later = source + indices[min(i + lead, len(indices) - 1)] * stride
        done = -to % LINE
        copy_row(to, row, done)
        while done + LINE <= width:
            if width <= 4096:
                prefetch(later + done)
            stream_line(to + done, row + done)
            done += LINE
        copy_row(to + done, row + done, width - done)
    fence()
