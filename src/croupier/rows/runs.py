"""Rows that are runs of varying length in a flat array: strings, lists, sparse rows."""

from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import columns as kernels
from croupier.order.chunks import Addresses, ChunkIndex
from croupier.order.span import Indices
from croupier.rows.layout import INDEX_BLOCK, row_cost
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.threads import parallel_ranges

_ONE_CHUNK = ChunkIndex([2**62]).search


class Offsets(NamedTuple):
    """`Offsets` says where the offsets of some runs are stored, and what they count."""

    search: tuple[Array, Array, int]
    chunks: Array
    """Each chunk has a row here, as `kernels.locate_runs` takes it."""
    size: int
    width: int

    @classmethod
    def in_chunks(cls, offsets: Addresses, size: int, origins: Array, width: int) -> Offsets:
        """Describe chunked offsets. `origins` locates each chunk's element 0, and elements are `width` apart."""
        return cls(offsets.chunks.search, np.column_stack([offsets.bases, offsets.strides, origins]), size, width)


class Runs:
    """`Runs` locates the chosen runs: where each `starts`, and their `offsets` when they are laid end to end."""

    def __init__(self, source: Offsets, indices: Indices) -> None:
        self.starts, self.offsets = np.empty(len(indices), np.int64), np.empty(len(indices) + 1, np.int64)
        self.offsets[0] = 0
        search, chunks, size, width = source

        def locate(a: int, b: int) -> tuple[int, int]:
            kernels.locate_runs(*search, chunks, size, width, indices[a:b], self.starts[a:b], self.offsets[a + 1 :])
            return a, b

        for a, b in parallel_ranges(locate, len(indices), 4, INDEX_BLOCK)[1:]:
            self.offsets[a + 1 : b + 1] += self.offsets[a]
        self.total = int(self.offsets[-1])

    @classmethod
    def of(cls, offsets: Array, indices: Indices) -> Runs:
        """Locate the runs at `indices` in one array of offsets, which are indices of elements."""
        offsets = offsets if offsets.dtype == np.int32 else offsets.astype(np.int64, copy=False)
        chunks = np.array([[address(offsets), offsets.strides[0], 0]], np.int64)
        return cls(Offsets(_ONE_CHUNK, chunks, offsets.itemsize, 1), indices)

    def indices(self) -> Array:
        """Return the index of each element of each run."""
        out = np.empty(self.total, np.int64)
        kernels.expand_runs(self.starts, self.offsets, out)
        return out

    def take(self, values: Array, allocator: Allocator = FRESH) -> Array:
        """Return the runs of a C-contiguous array, end to end."""
        return self.copy(self.starts * values.strides[0] + address(values), values.shape[1:], values.dtype, allocator)

    def copy(self, addresses: Array, shape: tuple[int, ...], dtype: np.dtype[Any], allocator: Allocator) -> Array:
        """Return the runs that begin at `addresses`, end to end."""
        out = allocator.empty((self.total, *shape), dtype)
        if out.nbytes:
            width, target, offsets = out.nbytes // self.total, address(out), self.offsets
            cost = 8 + row_cost(out.nbytes / len(addresses))
            parallel_ranges(
                lambda a, b: kernels.gather_runs(addresses[a:b], offsets[a:], width, target), len(addresses), cost
            )
        return out
