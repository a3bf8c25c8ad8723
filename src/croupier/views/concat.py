"""Views of several data sets: `concat` and `mix`."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from croupier.order.draws import checked_weights
from croupier.order.maps import Cycles, Interleaving, Lookup
from croupier.order.permutation import MAX_LENGTH
from croupier.order.seeds import Seed, seed_tuple
from croupier.order.shares import apportion
from croupier.order.span import IN_ORDER, Indices, Order, through
from croupier.rows.base import Rows, rows_of
from croupier.rows.chain import chained
from croupier.rows.chunks import ChunkIndex
from croupier.rows.writable import writable
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.views.base import View, describe
from croupier.views.subset import Subset, beneath


class _Piecewise(Order):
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


class Concat(View):
    """`Concat` puts parts end to end. Their subsets fold into one order, so one gather reads what lies beneath all."""

    def __init__(self, parts: list[Rows]) -> None:
        self._parts = parts
        sources, orders = zip(*map(beneath, [part for part in parts if part.length] or parts[:1]), strict=True)
        lengths = [part.length for part in parts if part.length] or [0]
        self._stand_on(chained(list(sources)), sum(lengths))
        offsets = list(itertools.accumulate((source.length for source in sources), initial=0))
        plain = all(order is IN_ORDER for order in orders)
        self._order = IN_ORDER if plain else _Piecewise(lengths, orders, offsets)
        self._numbered = ChunkIndex([part.length for part in parts])

    def _in_source(self, indices: Indices) -> Indices:
        return indices if self._order is IN_ORDER else through(indices, self._order)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.take(self._in_source(indices), allocator)

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.batch(self._in_source(indices), allocator)

    def fill(self, indices: Indices, out: Any) -> None:
        writable(self.source).fill(self._in_source(indices), out)

    def row(self, index: int) -> Any:
        part, local = self._numbered.locate(index)
        return self._parts[part].row(local)

    def column(self, key: Any) -> Rows:
        return Concat([part.column(key) for part in self._parts])

    def children(self) -> Iterable[Rows]:
        return self._parts

    def order_inputs(self) -> tuple[Any, ...]:
        return "concat", tuple(part.length for part in self._parts)

    def __reduce__(self) -> Any:
        return Concat, (self._parts,)

    def __repr__(self) -> str:
        more = f", and {len(self._parts) - 3} more" * (len(self._parts) > 3)
        return f"concat({', '.join(map(describe, self._parts[:3]))}{more})"


def _sources(datasets: Any) -> list[Rows]:
    if not isinstance(datasets, Iterable) or hasattr(datasets, "shape") or isinstance(datasets, dict | View):
        raise TypeError(f"datasets must be a list of data sets, but got {type(datasets).__name__}.")
    parts = [rows_of(data) for data in datasets]
    if not parts:
        raise ValueError("datasets is empty. Pass at least one data set.")
    signatures = [(number, part.signature()) for number, part in enumerate(parts) if part.length]
    for number, signature in signatures:
        if signature != signatures[0][1]:
            raise TypeError(
                f"All datasets must have one signature, but number {signatures[0][0]} is: {signatures[0][1]}. "
                f"Number {number} is: {signature}. Convert it."
            )
    return parts


def concat(datasets: Iterable[Any]) -> Concat:
    """Return a view of data sets end to end. Their rows must all have one signature: the same types and shapes."""
    return Concat(_sources(datasets))


def mix(datasets: Iterable[Any], weights: Any, *, length: int | None = None, seed: Seed | None = None) -> Subset:
    """Return a view of `length` rows, of which each data set has the share that its weight says, spread evenly.

    Each data set goes through its rows in random order, and starts over in another when they run out. `length` is by
    default the sum of theirs. The view takes no memory for each row.
    """
    parts, key = _sources(datasets), seed_tuple(seed)
    total = sum(part.length for part in parts) if length is None else check_int("length", length, 0, MAX_LENGTH)
    counts = apportion(total, checked_weights(weights, len(parts), "data set").tolist())
    cycled: list[Rows] = []
    for number, (part, count) in enumerate(zip(parts, counts, strict=True)):
        if count and not part.length:
            raise ValueError(f"Data set number {number} is to give {count} rows, but has none. Give it a weight of 0.")
        cycled.append(Subset(part, Cycles(part.length, (*key, number)), count, "cycled"))
    order = Interleaving([count for count in counts if count])
    return Subset(Concat(cycled), order, total, "mix", key, drawn=seed is None)
