"""The window rule: which rows of which row groups are mixed together. Stored states depend on all of it.

docs/order.md is the specification. It uses integers and single IEEE operations, so that every machine agrees.
"""

import itertools
from typing import NamedTuple, Protocol

import numpy as np

from croupier.order.draws import Draws
from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.order.span import IN_ORDER, Order, Span
from croupier.runtime.memory import Array

LEAST_PLACES = 8
"""By default a window draws from at least this many places, unless the pages are too large for that."""
_ENOUGH_PLACES, _MOST_PLACES = 48, 256
_BYTES_FOR_A_CALL = 1 << 19
_RUN_BLOCKS = 32


class Block(NamedTuple):
    """A block is some consecutive rows of a row group."""

    group: int
    start: int
    stop: int


class GroupSizes(NamedTuple):
    """The rule knows nothing of the data but these figures, which have an entry for each row group in file order."""

    rows: Array
    sizes: Array
    """These are the bytes that the rows are estimated to take in a window."""
    waste: Array
    """About this many bytes are decompressed in vain for each place at which a group is entered."""
    slow_waste: Array
    """This much of the waste is text and lists, which take longest to decompress."""


class Rule(Protocol):
    fits: bool
    """This says whether all the data is one window."""

    def windows(self, seed: SeedTuple | None) -> list[list[Block]]:
        """Return an epoch's windows. With no seed, the rows keep their order."""


def row_order(rule: Rule, seed: SeedTuple | None, number: int, length: int) -> Order:
    """Return the order of the rows within an epoch's window."""
    return IN_ORDER if seed is None else Permutation(length, seed if rule.fits else (*seed, 1, number))


def in_file_order(rows: Array, sizes: Array, capacity: int) -> list[list[Block]]:
    """Return windows of up to `capacity` bytes that keep the rows in their order."""
    windows: list[list[Block]] = []
    used = capacity
    for group, (count, size) in enumerate(zip(rows.tolist(), sizes.tolist(), strict=True)):
        pieces = min(count, -(-size // capacity))
        for piece in range(pieces):
            used += size // pieces
            if used > capacity or not windows:
                windows.append([])
                used = size // pieces
            windows[-1].append(Block(group, count * piece // pieces, count * (piece + 1) // pieces))
    return windows


class WindowRule:
    """The rule cuts row groups into blocks, and deals those into windows so that each samples the whole data evenly."""

    def __init__(self, groups: GroupSizes, memory: int, interleave: int | None = None) -> None:
        self._rows, self._sizes, self._total = groups.rows, groups.sizes, int(groups.sizes.sum())
        self.fits = self._total <= memory
        self.capacity = max(1, memory * 2 // 5)
        """No window is estimated to be larger, unless it is the only one or its blocks are single rows."""
        self.places = 1 if self.fits else interleave or self._cheap_places(groups)
        """Each window has at least this many blocks, unless there are too few rows for that."""
        self.pages_too_large = not (self.fits or interleave) and self.places < LEAST_PLACES

    def _cheap_places(self, groups: GroupSizes) -> int:
        weights = self._sizes.astype(object)
        waste, slow = (max(1, int(weights @ own.astype(object)) // self._total) for own in groups[2:])
        free = min(_MOST_PLACES, self.capacity // (4 * (waste + _BYTES_FOR_A_CALL)))
        enough = min(_ENOUGH_PLACES, 5 * self.capacity // (waste + 2 * slow))
        return max(1, free, enough, min(LEAST_PLACES, 4 * self.capacity // waste))

    def windows(self, seed: SeedTuple | None) -> list[list[Block]]:
        if self.fits or seed is None:
            return in_file_order(self._rows, self._sizes, self._total if self.fits else self.capacity)
        count, size = -(-self._total // self.capacity), self._total
        while True:
            size = max(1, min(size, self._total // (count * self.places)))
            pieces = np.minimum(self._rows, -(-8 * self._sizes // (9 * size)))
            groups = np.arange(len(pieces)).repeat(pieces)
            numbers = np.arange(len(groups)) - (pieces.cumsum() - pieces)[groups]
            sizes = np.maximum(1, self._sizes // pieces)[groups]
            order, cuts = _deal(sizes, numbers, count, seed)
            if np.diff(np.r_[0, sizes[order].cumsum()][cuts]).max() > self.capacity and count < self._rows.sum():
                count += 1 + count // 64
            elif np.diff(cuts).min() < self.places and (pieces < self._rows).any() and size > 1:
                size = size * 15 // 16
            else:
                break
        rows, pieces = self._rows[groups].astype(object), pieces[groups]
        blocks = list(
            map(Block, groups.tolist(), rows * numbers // pieces, rows * (numbers + 1) // pieces, strict=True)
        )
        windows = (np.sort(order[a:b]).tolist() for a, b in itertools.pairwise(cuts.tolist()) if a < b)
        return [[blocks[block] for block in window] for window in windows]


def _deal(sizes: Array, numbers: Array, count: int, seed: SeedTuple) -> tuple[Array, Array]:
    """Return the blocks in the order of their use, and where to cut that into `count` windows of equal bytes.

    The data is cut into strata, each of which gives every window about one block. A stratum goes through its row groups
    in random order, from a random point on, and through each group's blocks in their order, which is cheap to read.
    """
    total, rising = int(sizes.sum()), np.sort(sizes)
    typical = int(rising[rising.cumsum().searchsorted(total // 2)])
    strata = max(1, (total + count * typical // 8) // (count * typical))
    stratum = (_middles(sizes) / total * strata).astype(np.int64)
    keys = Span(Draws(2**53, (*seed, 0)), 0, len(sizes) + strata).array()
    runs = np.maximum.accumulate(
        np.arange(len(sizes)) * ((numbers % _RUN_BLOCKS == 0) | (np.diff(stratum, prepend=0) > 0))
    )
    order = np.lexsort((keys[runs], stratum))
    bounds = np.r_[0, sizes.cumsum()][stratum.searchsorted(np.arange(strata + 1))]
    times = (
        (_middles(sizes[order]) - bounds[stratum]) / np.diff(bounds)[stratum] + keys[len(sizes) + stratum] / 2**53
    ) % 1
    order = order[np.argsort(times, kind="stable")]
    return order, _middles(sizes[order]).searchsorted([total * window // count for window in range(count + 1)])


def _middles(sizes: Array) -> Array:
    """Return where the middle of each block is, when they are laid end to end."""
    return sizes.cumsum() - (sizes + 1) // 2
