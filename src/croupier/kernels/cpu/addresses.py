"""Finding rows in data that comes in chunks."""

from croupier.kernels.cpu.intrinsics import u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.runtime.memory import Array


@inline
def chunk_of(index: int, ends: Array, guide: Array, shift: int) -> int:
    """Return a row's chunk. `guide` has the first for each `2**shift` rows, so the search mostly ends at once."""
    chunk = u64(guide[u64(index) >> u64(shift)])
    while ends[chunk] <= index:
        chunk += u64(1)
    return chunk


@kernel
def place(ends: Array, guide: Array, shift: int, bases: Array, strides: Array, indices: Array, out: Array) -> None:
    """Write the address of each index, `bases[chunk] + index * strides[chunk]`."""
    for i in range(len(indices)):
        chunk = chunk_of(indices[i], ends, guide, shift)
        out[i] = bases[chunk] + indices[i] * strides[chunk]


@kernel
def partition(ends: Array, guide: Array, shift: int, indices: Array, bounds: Array, local: Array, moved: Array) -> None:
    """Sort indices by chunk, stably. Chunk c gets `local[bounds[c]:bounds[c + 1]]`; index i goes to `moved[i]`."""
    for i in range(len(indices)):
        moved[i] = chunk = chunk_of(indices[i], ends, guide, shift)
        bounds[chunk + u64(2)] += 1
    for c in range(2, len(bounds)):
        bounds[c] += bounds[c - 1]
    for i in range(len(indices)):
        chunk = moved[i]
        moved[i] = to = bounds[chunk + 1]
        bounds[chunk + 1] += 1
        local[to] = indices[i] - (ends[chunk - 1] if chunk else 0)
