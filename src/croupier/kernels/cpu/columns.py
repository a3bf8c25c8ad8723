"""Gathers for columnar data: bits, and runs of varying length."""

from croupier.kernels.cpu.addresses import chunk_of
from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.intrinsics import byte_at, half_word_at, i64, move, prefetch, u64, word_at
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.simd import scratch
from croupier.runtime.memory import Array

_AHEAD = 16
_LEAD, _RING = 112, 128  # Offsets are prefetched this far ahead, and their chunks wait in a ring.
_SHORT, _PAGE = 32, 4096  # No system has smaller pages.


@kernel
def gather_bits(addresses: Array, out: Array) -> None:
    """Pack the bits at `addresses`, which count bits and not bytes, with the first in the lowest bit."""
    for byte in range(len(out)):
        bits = 0
        for i in range(8 * byte, min(8 * byte + 8, len(addresses))):
            prefetch(addresses[u64(min(i + 2 * _AHEAD, len(addresses) - 1))] >> 3)
            bits |= (byte_at(addresses[u64(i)] >> 3) >> (addresses[u64(i)] & 7) & 1) << (i & 7)
        out[byte] = bits


@inline
def _offset_at(address: int, size: int) -> int:
    return word_at(address) if size == 8 else i64(half_word_at(address))


@kernel
def locate_runs(
    ends: Array,
    guide: Array,
    shift: int,
    chunks: Array,
    size: int,
    width: int,
    indices: Array,
    addresses: Array,
    stops: Array,
) -> None:
    """Write the address of each chosen run, and where it stops if they are laid end to end.

    Row `c` of `chunks` has a base and a stride, which give the address of a run's offset of `size` bytes in chunk `c`,
    and then the address of the chunk's element 0. Elements are `width` apart.
    """
    ring, total = scratch(_RING, u64), 0
    for i in range(-_LEAD, len(indices)):
        if i + _LEAD < len(indices):
            later = u64(i + _LEAD)
            chunk = chunk_of(indices[later], ends, guide, shift)
            ring[later % u64(_RING)], addresses[later] = chunk, chunks[chunk, 0] + indices[later] * chunks[chunk, 1]
            prefetch(addresses[later])
        if i >= 0:
            chunk, entry = ring[u64(i) % u64(_RING)], addresses[u64(i)]
            start = _offset_at(entry, size)
            total += _offset_at(entry + chunks[chunk, 1], size) - start
            addresses[u64(i)], stops[u64(i)] = chunks[chunk, 2] + start * width, total


@kernel
def gather_runs(addresses: Array, offsets: Array, width: int, target: int) -> None:
    """Copy the run at each of `addresses` to its offset in `target`.

    Branches on a short run's length would be mispredicted, so it is copied with what follows it in its page. The
    next runs overwrite the excess.
    """
    last = target + offsets[len(addresses)] * width - _SHORT
    for i in range(len(addresses)):
        later = u64(min(i + 2 * _AHEAD, len(addresses) - 1))
        size, to = (offsets[i + 1] - offsets[i]) * width, target + offsets[i] * width
        prefetch(addresses[later])
        if (size <= _SHORT) & (to <= last) & (addresses[i] & _PAGE - 1 <= _PAGE - _SHORT):
            prefetch(addresses[later] + _SHORT - 1)
            move(to, addresses[i] if size else to, _SHORT)
        else:
            later = u64(min(i + _AHEAD, len(addresses) - 1))
            prefetch_row(addresses[later], (offsets[later + u64(1)] - offsets[later]) * width)
            copy_row(to, addresses[i], size)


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
