"""Orders, and the spans of them that stand in for index arrays until the indices are needed."""

import numpy as np

from croupier.kernels.cpu import order as kernels
from croupier.runtime.memory import Array
from croupier.runtime.threads import parallel_ranges

ORDER_NS = 2.1
"""Evaluating one position costs about this many nanoseconds."""


class Order:
    """An order is a function from positions to rows. The base class is the identity."""

    shift: int | None = None
    """The order adds this to each position, if that is all that it does."""

    def apply(self, values: Array) -> None:
        """Replace each position in a contiguous int64 array with its row."""

    def write(self, start: int, run: int, stride: int, skip: int, out: Array) -> None:
        """Write the rows at the positions that `kernels.positions` describes."""
        kernels.positions(start, run, stride, skip, out)
        self.apply(out)


class _InOrder(Order):
    def __reduce__(self) -> str:
        return "IN_ORDER"


IN_ORDER: Order = _InOrder()


class Then(Order):
    """`Then` composes two orders: the rows of the first are the positions of the second."""

    def __init__(self, first: Order, second: Order) -> None:
        self.first, self.second = first, second

    def apply(self, values: Array) -> None:
        self.first.apply(values)
        self.second.apply(values)

    def write(self, start: int, run: int, stride: int, skip: int, out: Array) -> None:
        self.first.write(start, run, stride, skip, out)
        self.second.apply(out)


class Span:
    """A span is an order's rows at `count` positions, in runs of `run` that lie `stride` apart from `start` on.

    Like an index array it has a length, and a slice of it is an int64 array.
    """

    __slots__ = ("_rows", "count", "order", "run", "start", "stride")

    def __init__(self, order: Order, start: int, count: int, run: int | None = None, stride: int = 0) -> None:
        self.order, self.start, self.count = order, start, count
        self.run, self.stride = (count or 1, count) if run is None or run == stride else (run, stride)
        self._rows: Array | None = None

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice) -> Array:
        if self._rows is not None:
            return self._rows[part]
        first, last, _ = part.indices(self.count)
        out = np.empty(last - first, np.int64)
        self.order.write(self.start, self.run, self.stride, first, out)
        return out

    def array(self) -> Array:
        """Return all the indices, which are evaluated only once."""
        if self._rows is None:
            out = np.empty(self.count, np.int64)
            write, start, run, stride = self.order.write, self.start, self.run, self.stride
            parallel_ranges(lambda a, b: write(start, run, stride, a, out[a:b]), self.count, ORDER_NS)
            self._rows = out
        return self._rows

    def share(self) -> None:
        """Prepare for being read several times."""
        if self.as_slice() is None:
            self.array()

    def through(self, order: Order) -> Indices:
        """Return the rows that `order` has at these rows."""
        if self._rows is not None:
            return through(self._rows, order)
        if self.order is IN_ORDER and order.shift is not None:
            return Span(IN_ORDER, self.start + order.shift, self.count, self.run, self.stride)
        return Span(
            order if self.order is IN_ORDER else Then(self.order, order), self.start, self.count, self.run, self.stride
        )

    def as_slice(self) -> slice | None:
        """Return the same rows as a slice, if they are consecutive."""
        consecutive = self.order is IN_ORDER and self.run >= self.count
        return slice(self.start, self.start + self.count) if consecutive else None


Indices = Array | Span
"""Indices are row numbers that are known to be in bounds: a contiguous int64 array, or a `Span`."""


def index_array(indices: Indices) -> Array:
    return indices.array() if isinstance(indices, Span) else indices


def through(indices: Indices, order: Order) -> Indices:
    """Return the rows that `order` has at `indices`. A `Span` stays lazy."""
    if isinstance(indices, Span):
        return indices.through(order)
    rows = indices.copy()
    parallel_ranges(lambda a, b: order.apply(rows[a:b]), len(rows), ORDER_NS)
    return rows
