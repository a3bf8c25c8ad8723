"""Packing documents into rows of one size. Stored states depend on `fit_best`."""

from croupier.kernels.cpu.gather import copy_row, prefetch_row
from croupier.kernels.cpu.intrinsics import trailing_zeros, u64
from croupier.kernels.cpu.jit import kernel
from croupier.runtime.memory import Array


@kernel
def copy_segments(addresses: Array, counts: Array, places: Array, width: int, target: int) -> None:
    """Copy so many elements from each address to its place among the elements at `target`."""
    for i in range(len(addresses)):
        later = min(i + 2, len(addresses) - 1)
        prefetch_row(addresses[later], counts[later] * width)
        if counts[i]:
            copy_row(target + places[i] * width, addresses[i], counts[i] * width)


@kernel
def fit_best(lengths: Array, size: int, heads: Array, used: Array, links: Array, rows: Array, places: Array) -> None:
    """Put each length in turn in the row that has the least room for it, or else in a new one. Write its row and place.

    The rows with each amount of room form a stack: `heads` has 1 + its top, `links` the same for what is below a row,
    and `used` a bit that says whether it has any. All three start as zeros.
    """
    count = 0
    for i in range(len(lengths)):
        word = lengths[i] >> 6
        bits = used[word] >> u64(lengths[i] & 63) << u64(lengths[i] & 63)
        while not bits and word + 1 < len(used):
            word += 1
            bits = used[word]
        row, room = count, size
        if bits:
            room = 64 * word + trailing_zeros(bits)
            row = heads[room] - 1
            heads[room] = links[row]
            if not heads[room]:
                used[word] ^= u64(1) << u64(room & 63)
        count = max(count, row + 1)
        rows[i], places[i] = row, size - room
        room -= lengths[i]
        links[row], heads[room] = heads[room], row + 1
        used[room >> 6] |= u64(1) << u64(room & 63)
