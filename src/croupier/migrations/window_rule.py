"""The window rule of format version 1. docs/order.md is the specification."""

import itertools
from collections.abc import Sequence

import numpy as np

from croupier.order.draws import Draws
from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.order.windows import Block, in_file_order
from croupier.runtime.memory import Array


class WindowRule:
    """The rule deals row groups, given their rows and decoded bytes in file order, into windows that fit `memory`."""

    def __init__(self, rows: Sequence[int], sizes: Sequence[int], columns: int, memory: int) -> None:
        self._rows, self._sizes = np.array(rows, np.int64), np.array(sizes, np.int64)
        self._total = int(self._sizes.sum())
        self.fits = self._total <= memory
        reader = (3 << 20) * columns
        largest = int(self._sizes.max(initial=1))
        self._lanes = min(max(max(memory // 3, 8 << 20) // min(reader, 3 * largest), 2), 16)
        self._large = self._sizes > min(memory // 5, max(memory // (3 * self._lanes), reader))
        self.capacity = memory if self.fits else memory // 4 if self._large.any() else memory * 2 // 5

    def windows(self, seed: SeedTuple | None) -> list[list[Block]]:
        if self.fits or seed is None:
            return in_file_order(self._rows, self._sizes, self.capacity)
        keys = Span(Draws(2**62, (*seed, 0)), 0, len(self._rows)).array()
        small, large = np.flatnonzero(~self._large), np.flatnonzero(self._large)
        count = -(-self._total // self.capacity)
        share = int(self._sizes[large].sum())
        while True:
            order, places = self._spread(small, keys, count)
            heaviest = int(np.diff(np.r_[0, np.cumsum(self._sizes[order])][places]).max())
            if heaviest + share // count <= self.capacity:
                break
            count += 1 + count // 64
        windows = [
            [Block(group, 0, int(self._rows[group])) for group in order[a:b].tolist()]
            for a, b in itertools.pairwise(places.tolist())
        ]
        for lane in np.array_split(large, min(self._lanes, len(large))) if len(large) else ():
            self._slice(lane[np.argsort(keys[lane], kind="stable")].tolist(), windows)
        return [sorted(window) for window in windows if window]

    def _spread(self, groups: Array, keys: Array, count: int) -> tuple[Array, Array]:
        """Order groups so that any run has an even sample of them, and cut that into `count` equal runs.

        Each `count` consecutive groups are a stratum, which is shuffled and then spaced out over the epoch.
        """
        place = np.arange(len(groups))
        stratum = place // count
        shuffled = groups[np.lexsort((keys[groups], stratum))]
        members = np.minimum(count, len(groups) - stratum * count)
        times = ((2 * (place % count) + 1) << 31) // members
        order = shuffled[np.lexsort((keys[groups], times))]
        sizes = self._sizes[order]
        middles, total = 2 * np.cumsum(sizes) - sizes, int(sizes.sum())
        return order, np.searchsorted(middles, [2 * total * i // count for i in range(count + 1)])

    def _slice(self, lane: list[int], windows: list[list[Block]]) -> None:
        """Give each window the next equal share of a lane's bytes."""
        total, done, count = int(self._sizes[lane].sum()), 0, len(windows)
        for group in lane:
            rows, size, start = int(self._rows[group]), int(self._sizes[group]), 0
            for window in range(done * count // total, count):
                stop = min(rows, rows * (total * (window + 1) // count - done) // size)
                if stop > start:
                    windows[window].append(Block(group, start, stop))
                    start = stop
                if stop == rows:
                    break
            done += size
