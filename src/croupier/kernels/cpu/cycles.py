"""Permuting rows in place, by following the order's cycles.

Row i must receive row p(i), which must then receive row p(p(i)), and so on. The first few rows are set aside, which
cuts the cycles into segments that each start at one of those rows and end just before another. Segments are
independent, so many are walked at once: the order is evaluated with SIMD, and the cache misses overlap.
"""

from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.intrinsics import address_of, i64, prefetch, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.order import permute
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

_WALKERS = 512
_AHEAD = 24

Strip = tuple[int, int, int, int, int]
"""A strip is the address of row 0, the bytes between rows, and a row's pieces: their number, distance and width."""


@inline
def _copy(target: int, pitch: int, source: int, gap: int, pieces: int, width: int) -> None:
    if pieces == 1 and width == 4:
        copy_row(target, source, 4)
        return
    for p in range(pieces):
        copy_row(target + p * pitch, source + p * gap, width)


@inline
def _mark(seen: Array, row: int) -> None:
    """Mark a row as seen. Racing threads may lose a mark, but an atomic would cost more than the rest of a step."""
    seen[u64(row >> 3)] |= 1 << (row & 7)


@inline
def _marked(seen: Array, row: int) -> bool:
    return seen[row >> 3] >> (row & 7) & 1 != 0


@kernel
def set_aside(strip: Strip, first: int, count: int, spare: int) -> None:
    """Pack `count` rows, from row `first` on, at the address `spare`."""
    base, stride, pieces, gap, width = strip
    for i in range(count):
        _copy(spare + i * pieces * width, width, base + (first + i) * stride, gap, pieces, width)


@kernel
def walk_segments(n: int, spec: Array, strip: Strip, cuts: int, spare: int, seen: Array, start: int, stop: int) -> None:
    """Walk the segments that begin at rows `start` to `stop`. The first `cuts` rows are set aside at `spare`."""
    base, stride, pieces, gap, width = strip
    marks = address_of(seen)
    here, there = scratch(_WALKERS, i64), scratch(_WALKERS, i64)
    walkers = 0
    while True:
        while walkers < _WALKERS and start < stop:
            here[walkers] = start
            walkers, start = walkers + 1, start + 1
        if not walkers:
            return
        for w in range(walkers):
            there[w] = here[w]
        permute(n, spec, False, there[:walkers])
        going = 0
        for w in range(-_AHEAD, walkers):
            if w + _AHEAD < walkers:
                prefetch_row(base + there[u64(w + _AHEAD)] * stride, width)
                prefetch(marks + (there[u64(w + _AHEAD)] >> 3))
            if w < 0:
                continue
            target, row = base + here[u64(w)] * stride, there[u64(w)]
            if row < cuts:
                _copy(target, gap, spare + row * pieces * width, width, pieces, width)
            else:
                _copy(target, gap, base + row * stride, gap, pieces, width)
                _mark(seen, row)
                here[u64(going)] = row
                going += 1
        walkers = going


@kernel
def walk_the_rest(n: int, spec: Array, strip: Strip, cuts: int, spare: int, seen: Array) -> None:
    """Rotate the few short cycles that pass through none of the first `cuts` rows."""
    base, stride, pieces, gap, width = strip
    there = scratch(1, i64)
    for byte in range(cuts >> 3, len(seen)):
        if seen[byte] == 255:
            continue
        for first in range(max(cuts, 8 * byte), min(n, 8 * byte + 8)):
            there[0], unwalked = first, False
            while there[0] >= cuts and not _marked(seen, there[0]):
                _mark(seen, there[0])
                permute(n, spec, False, there)
                unwalked = there[0] == first
            if not unwalked:  # It has been walked, even if its mark was lost.
                continue
            set_aside(strip, first, 1, spare)
            there[0] = row = first
            permute(n, spec, False, there)
            while there[0] != first:
                _copy(base + row * stride, gap, base + there[0] * stride, gap, pieces, width)
                row = there[0]
                permute(n, spec, False, there)
            _copy(base + row * stride, gap, spare, width, pieces, width)
