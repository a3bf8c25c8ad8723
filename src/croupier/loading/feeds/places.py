"""Tracing a position of a scan's epoch back to its row in the files, for errors and logs to name."""

from collections.abc import Callable

import numpy as np

from croupier.loading.feeds.base import RowPlace
from croupier.order.chunks import ChunkIndex
from croupier.order.seeds import SeedTuple
from croupier.order.span import Order, Span, Then
from croupier.order.windows import Rule, row_order
from croupier.runtime.memory import Array
from croupier.scans.base import Source
from croupier.scans.windows import EpochWindows


class Places:
    """This does nothing until it is called, and then remembers the latest window."""

    def __init__(
        self, locate: Callable[[int], tuple[Source, int]], windows: EpochWindows, rule: Rule, seed: SeedTuple | None
    ) -> None:
        self._locate, self._windows, self._rule, self._seed = locate, windows, rule, seed
        self._latest: tuple[int, Order, Array | None] | None = None

    def __call__(self, position: int) -> RowPlace:
        number, position = ChunkIndex(self._windows.lengths).locate(position)
        contents, length = self._windows.contents(number), self._windows.lengths[number]
        if (latest := self._latest) is None or latest[0] != number:
            kept, places = contents.rows()
            order = contents.order(None if self._seed is None else row_order(self._rule, self._seed, number, length))
            latest = self._latest = number, Then(order, places), None if kept is None else np.flatnonzero(kept)
        row = int(Span(latest[1], position, 1).array()[0])
        blocks = ChunkIndex([stop - start for _, start, stop in contents.blocks])
        block, row = blocks.locate(row if latest[2] is None else int(latest[2][row]))
        source, group = self._locate(contents.blocks[block].group)
        return source.place_of(group, contents.blocks[block].start + row)
