"""Gathers for columnar data: bits, and runs of varying length."""

from croupier.kernels.cpu.addresses import part_of
from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.intrinsics import byte_at, half_word_at, i64, move, prefetch, u64, word_at
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

_AHEAD = 16
_LEAD, _RING = 48, 64  # Offsets are prefetched this far ahead, and their parts wait in a ring.
_SHORT, _PAGE = 32, 4096  # No system has smaller pages.


@kernel
def gather_bits(places: Array, out: Array) -> None:
    """Pack the bits at `places`, which are addresses times 8, with the first in the lowest bit."""
    for byte in range(len(out)):
        bits = 0
        for i in range(8 * byte, min(8 * byte + 8, len(places))):
            prefetch(places[u64(min(i + 2 * _AHEAD, len(places) - 1))] >> 3)
            bits |= (byte_at(places[u64(i)] >> 3) >> (places[u64(i)] & 7) & 1) << (i & 7)
        out[byte] = bits


@inline
def _offset_at(address: int, size: int) -> int:
    return word_at(address) if size == 8 else i64(half_word_at(address))


@kernel
def locate_runs(
    ends: Array,
    guide: Array,
    shift: int,
    parts: Array,
    size: int,
    width: int,
    indices: Array,
    places: Array,
    stops: Array,
) -> None:
    """Write the place of each chosen run, and where it stops if they are laid end to end.

    Row `p` of `parts` has a base and a stride, which give the address of a run's offset of `size` bytes in part `p`,
    and then the place of the part's element 0. Elements are `width` apart.
    """
    ring, total = scratch(_RING, u64), 0
    for i in range(-_LEAD, len(indices)):
        if i + _LEAD < len(indices):
            later = u64(i + _LEAD)
            part = part_of(indices[later], ends, guide, shift)
            ring[later % u64(_RING)], places[later] = part, parts[part, 0] + indices[later] * parts[part, 1]
            prefetch(places[later])
        if i >= 0:
            part, entry = ring[u64(i) % u64(_RING)], places[u64(i)]
            start = _offset_at(entry, size)
            total += _offset_at(entry + parts[part, 1], size) - start
            places[u64(i)], stops[u64(i)] = parts[part, 2] + start * width, total


@kernel
def gather_runs(places: Array, offsets: Array, width: int, target: int) -> None:
    """Copy the run at each of `places` to its offset in `target`.

    Branches on a short run's length would be mispredicted, so it is copied with what follows it in its page. The
    next runs overwrite the excess.
    """
    last = target + offsets[len(places)] * width - _SHORT
    for i in range(len(places)):
        later = u64(min(i + 2 * _AHEAD, len(places) - 1))
        size, to = (offsets[i + 1] - offsets[i]) * width, target + offsets[i] * width
        prefetch(places[later])
        if (size <= _SHORT) & (to <= last) & (places[i] & _PAGE - 1 <= _PAGE - _SHORT):
            prefetch(places[later] + _SHORT - 1)
            move(to, places[i] if size else to, _SHORT)
        else:
            later = u64(min(i + _AHEAD, len(places) - 1))
            prefetch_row(places[later], (offsets[later + u64(1)] - offsets[later]) * width)
            copy_row(to, places[i], size)


@kernel
def pad_runs(source: int, lengths: Array, width: int, blank: int, target: int, pitch: int, left: bool) -> None:
    """Write consecutive runs as rows of `pitch` bytes. The rest of each, at its end or its `left`, is from `blank`."""
    for i in range(len(lengths)):
        row, size = target + i * pitch, lengths[i] * width
        copy_row(row + (pitch - size if left else 0), source, size)
        copy_row(row + (0 if left else size), blank, pitch - size)
        source += size


@kernel
def expand_runs(starts: Array, offsets: Array, out: Array) -> None:
    """Write the index of each element of each run."""
    for i in range(len(starts)):
        run = out[offsets[i] : offsets[i + 1]]
        for j in range(len(run)):
            run[j] = starts[i] + j
