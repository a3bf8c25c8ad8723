"""The orders that views are made of."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from croupier.kernels.cpu.gather import gathers
from croupier.kernels.cpu.splits import interleave, repeat
from croupier.order.chunks import ChunkIndex
from croupier.order.draws import Draws
from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.order.shares import lower_share
from croupier.order.span import Order
from croupier.runtime.memory import Array, address
from croupier.runtime.properties import cached_property


class Progression(Order):
    """A progression maps each position to `start + step * position`."""

    def __init__(self, start: int, step: int = 1) -> None:
        self.start, self.step = start, step
        self.shift = start if step == 1 else None

    def apply(self, values: Array) -> None:
        if self.step != 1:
            values *= self.step
        values += self.start


class Progressions(Order):
    """These are progressions end to end, each with its start and its count, and all with one step."""

    def __init__(self, starts: Array, counts: Array, step: int) -> None:
        self._rows = ChunkIndex(counts.tolist()).addresses(starts, step)

    def apply(self, values: Array) -> None:
        values[:] = self._rows.at(values)


class Gap(Order):
    """A gap keeps the rows in order, but skips `size` of them from `start` on."""

    def __init__(self, start: int, size: int) -> None:
        self.start, self.size = start, size

    def apply(self, values: Array) -> None:
        values += (values >= self.start) * self.size


class Lookup(Order):
    """A lookup reads each position's row from an int64 table, which may be built on first use."""

    def __init__(self, table: Array | Callable[[], Array]) -> None:
        self._table = table

    @cached_property
    def table(self) -> Array:
        return self._table() if callable(self._table) else self._table

    def apply(self, values: Array) -> None:
        # Each index is read before it is overwritten.
        gathers(8).whole(address(self.table), 8, address(values), 8, 8, values)


class Cycles(Order):
    """`Cycles` makes endless passes over `n` rows, each in a new order: two permutations around a drawn rotation."""

    def __init__(self, n: int, seed: SeedTuple, start: int = 0, last_alike: int | None = None) -> None:
        """Position 0 is `start` rows into the passes. Each pass after `last_alike` has `n` more rows of its own."""
        self._n, self._turns, self._last_alike = n, Draws(n, seed), last_alike
        self._first, self._offset = divmod(start, n or 1)
        self._before, self._after = Permutation(n, (*seed, 0)), Permutation(n, (*seed, 1))

    def apply(self, values: Array) -> None:
        values += self._offset
        passes = values // self._n
        values -= passes * self._n
        self._turns.apply(turns := passes + self._first % 2**62)
        self._before.apply(values)
        values += turns
        values -= (values >= self._n) * self._n
        self._after.apply(values)
        if self._last_alike is not None:
            values += np.maximum(0, passes + (self._first - self._last_alike)) * self._n


class EachEpoch(Order):
    """This applies an order of `length` positions to epochs end to end, each of which has `rows` rows of its own."""

    def __init__(self, order: Order, length: int, rows: int) -> None:
        self.order, self._length, self._rows = order, length, rows

    def apply(self, values: Array) -> None:
        epochs = values // self._length
        values -= epochs * self._length
        self.order.apply(values)
        values += epochs * self._rows


class ByEpoch(Order):
    """This takes parts, each of which has its epochs end to end, to epochs that each have their parts end to end."""

    def __init__(self, lengths: Sequence[int], epochs: int) -> None:
        self._index, self._epochs = ChunkIndex(lengths), epochs

    def apply(self, values: Array) -> None:
        epochs, places = np.divmod(values, self._index.length)
        parts = self._index.ends.searchsorted(places, "right")
        starts = self._index.starts[parts]
        values[:] = starts * (self._epochs - 1) + epochs * (self._index.ends[parts] - starts) + places


class Piecewise(Order):
    """A piecewise order gives each consecutive range of positions its own order, and its own offset in the rows."""

    def __init__(self, lengths: Sequence[int], orders: Sequence[Order], offsets: Sequence[int]) -> None:
        self._index, self._orders, self._offsets = ChunkIndex(lengths), orders, offsets

    def apply(self, values: Array) -> None:
        shares, moved = self._index.partition(values)
        rows = []
        for part, local in shares:
            self._orders[part].apply(local)
            rows.append(local + self._offsets[part])
        if rows:
            Lookup(np.concatenate(rows)).apply(moved)
            values[:] = moved


class Repeats(Order):
    """This goes through consecutive ranges of rows, and through each so many times before the next."""

    def __init__(self, lengths: Sequence[int], times: Sequence[int]) -> None:
        self._rows = ChunkIndex(lengths)
        self._positions = ChunkIndex([length * own for length, own in zip(lengths, times, strict=True)])

    def apply(self, values: Array) -> None:
        repeat(*self._positions.search, self._positions.starts, self._rows.starts, self._rows.ends, values)


class Interleaving(Order):
    """An interleaving spreads consecutive, non-empty ranges evenly through each other, and keeps each in order."""

    def __init__(self, lengths: Sequence[int]) -> None:
        starts = list(itertools.accumulate(lengths, initial=0))
        self._starts, self._shares = np.array(starts, np.int64), np.zeros(len(lengths), np.uint64)
        halves = [(0, len(lengths))]
        for low, high in halves:
            if high - low > 1:
                middle = (low + high) // 2
                self._shares[middle] = lower_share(starts[middle] - starts[low], starts[high] - starts[low])
                halves += [(low, middle), (middle, high)]

    def apply(self, values: Array) -> None:
        interleave(self._shares, self._starts, values)
