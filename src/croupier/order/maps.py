"""The orders that views are made of."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from croupier.kernels.cpu.gather import gathers
from croupier.kernels.cpu.splits import interleave
from croupier.order.draws import Draws
from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.order.span import Order
from croupier.runtime.lazy import cached_property
from croupier.runtime.memory import Array, address


class Progression(Order):
    """A progression maps each position to `start + step * position`."""

    def __init__(self, start: int, step: int = 1) -> None:
        self.start, self.step = start, step
        self.shift = start if step == 1 else None

    def apply(self, values: Array) -> None:
        if self.step != 1:
            values *= self.step
        values += self.start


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

    def __init__(self, n: int, seed: SeedTuple) -> None:
        self._n, self._turns = n, Draws(n, seed)
        self._before, self._after = Permutation(n, (*seed, 0)), Permutation(n, (*seed, 1))

    def apply(self, values: Array) -> None:
        turns = values // self._n
        values -= turns * self._n
        self._turns.apply(turns)
        self._before.apply(values)
        values += turns
        values -= (values >= self._n) * self._n
        self._after.apply(values)


class Interleaving(Order):
    """An interleaving spreads consecutive, non-empty ranges evenly through each other, and keeps each in order."""

    def __init__(self, lengths: Sequence[int]) -> None:
        starts = list(itertools.accumulate(lengths, initial=0))
        self._starts, self._shares = np.array(starts, np.int64), np.zeros(len(lengths), np.uint64)
        halves = [(0, len(lengths))]
        for low, high in halves:
            if high - low > 1:
                middle = (low + high) // 2
                self._shares[middle] = -(-(starts[middle] - starts[low]) * 2**64 // (starts[high] - starts[low]))
                halves += [(low, middle), (middle, high)]

    def apply(self, values: Array) -> None:
        interleave(self._shares, self._starts, values)
