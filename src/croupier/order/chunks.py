"""Data that comes in consecutive chunks: which chunk has a row, and at what address."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from croupier.kernels.cpu import addresses as kernels
from croupier.order.span import Indices, index_array
from croupier.runtime.memory import Array

_GUIDES_PER_CHUNK = 64


class ChunkIndex:
    """`ChunkIndex` finds which of some consecutive chunks, of the given lengths, has each row."""

    def __init__(self, lengths: Sequence[int]) -> None:
        bounds = np.fromiter(itertools.accumulate(lengths, initial=0), np.int64, len(lengths) + 1)
        self.starts, self.ends, self.length = bounds[:-1], bounds[1:], int(bounds[-1])
        shift = (self.length // (len(lengths) * _GUIDES_PER_CHUNK)).bit_length()
        guide = self.ends.searchsorted(np.arange((self.length >> shift) + 1, dtype=np.int64) << shift, "right")
        self.search = self.ends, guide, shift

    def locate(self, index: int) -> tuple[int, int]:
        """Return the chunk that has a row, and the row's index in it."""
        chunk = int(self.ends.searchsorted(index, "right"))
        return chunk, index - int(self.starts[chunk])

    def addresses(self, firsts: Sequence[int] | Array, strides: Sequence[int] | int) -> Addresses:
        """Return the rows' addresses, given that of each chunk's first row, and the distance between its rows."""
        steps = np.zeros(len(self.ends), np.int64) + strides
        return Addresses(self, np.array(firsts, np.int64) - self.starts * steps, steps)

    def sort(self, indices: Indices) -> tuple[Array, Array, Array]:
        """Sort indices by chunk, stably. Return the chunks' bounds, the indices within them, and where each went."""
        bounds = np.zeros(len(self.ends) + 2, np.int64)
        local, moved = np.empty(len(indices), np.int64), np.empty(len(indices), np.int64)
        kernels.partition(*self.search, index_array(indices), bounds, local, moved)
        return bounds[:-1], local, moved

    def partition(self, indices: Indices) -> tuple[Iterator[tuple[int, Array]], Array]:
        """Return each chunk that has some of `indices`, with their indices in it; and where each index went."""
        bounds, local, moved = self.sort(indices)
        used = np.flatnonzero(bounds[1:] > bounds[:-1]).tolist()
        return ((chunk, local[bounds[chunk] : bounds[chunk + 1]]) for chunk in used), moved


class Addresses(NamedTuple):
    """`Addresses` is a function from rows to addresses, linear within each chunk."""

    chunks: ChunkIndex
    bases: Array
    strides: Array

    def at(self, indices: Array) -> Array:
        out = np.empty(len(indices), np.int64)
        kernels.place(*self.chunks.search, self.bases, self.strides, indices, out)
        return out

    def of(self, indices: Indices) -> _Lazy:
        """Return what `at` does, evaluated a slice at a time."""
        return _Lazy(self, indices)


class _Lazy:
    def __init__(self, addresses: Addresses, indices: Indices) -> None:
        self._addresses, self._indices = addresses, indices

    def __getitem__(self, part: slice) -> Array:
        return self._addresses.at(self._indices[part])
