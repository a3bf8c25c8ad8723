"""`windows`: a view of runs of consecutive rows."""

from typing import Any

import numpy as np

from croupier.ops.unique import unique
from croupier.order.maps import Progressions
from croupier.order.span import IN_ORDER, Indices, Span, index_array
from croupier.rows.base import Rows, rows_of
from croupier.rows.collate import ListOfRows
from croupier.rows.shortcuts import sliding
from croupier.rows.structure import map_leaves
from croupier.rows.writable import writable
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.optional import is_tensor
from croupier.views.base import Computed, View, describe
from croupier.views.labels import classes_of
from croupier.views.subset import Subset, listed


class Windows(Computed):
    """`Windows` reads a window as one row where the source can be seen with one more axis, and else lists its rows."""

    def __init__(self, source: Rows, size: int, stride: int) -> None:
        self._stand_on(source, (source.length - size) // stride + 1)
        self._size, self._stride = size, stride
        self._sliding = sliding(source, size, stride)
        self.row_bytes *= size
        self.pure = self._sliding is not None and self._sliding.pure

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        if self._sliding is not None:
            return self._sliding.take(indices, allocator)
        rows = (index_array(indices)[:, None] * self._stride + np.arange(self._size)).ravel()
        gathered = self.source.take(rows, allocator)

        def folded(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) or is_tensor(leaf):
                return leaf.reshape(len(indices), self._size, *leaf.shape[1:])
            parts = rows_of(leaf).cut(self._size) if len(rows) else ()
            return [ListOfRows(part) if type(part) is list else part for part in parts]

        return folded(gathered) if not list(rows_of(gathered).children()) else map_leaves(folded, gathered)

    def row(self, index: int) -> Any:
        return self.source.take(Span(IN_ORDER, index * self._stride, self._size))

    def unwrapped(self) -> Rows:
        return self if self._sliding is None else self._sliding

    def signature(self) -> str:
        return rows_of(self.take(Span(IN_ORDER, 0, 1))).signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        if self._sliding is None:
            return super().check_out(out, count, name)
        return writable(self._sliding).check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        if self._sliding is None:
            return super().fill(indices, out)
        writable(self._sliding).fill(indices, out)

    def order_inputs(self) -> tuple[Any, ...]:
        return "windows", self._size, self._stride

    def __reduce__(self) -> Any:
        return Windows, (self.source, self._size, self._stride)

    def __repr__(self) -> str:
        return f"windows({describe(self.source)}, {self.length} of size {self._size})"


def windows(data: Any, size: int, *, stride: int = 1, groups: Any = None) -> View:
    """Return a view whose item `i` is the rows from `i * stride` to `i * stride + size`. Only whole windows count.

    Args:
        data: any container of rows, or a view.
        size: the rows in a window.
        stride: the distance between the windows' first rows.
        groups: labels, or a column's name, or several of either. Each label's rows, in their order, then have windows
            of their own, and a label with fewer than `size` rows has none.
    """
    rows = rows_of(data)
    size, stride = check_int("size", size, 1), check_int("stride", stride, 1)
    if size > rows.length:
        raise ValueError(f"size must be at most the number of rows, {rows.length}, but got {size}.")
    if groups is None:
        return Windows(rows, size, stride)
    classes = classes_of(rows, groups, "groups")
    if size > classes.counts.max():
        raise ValueError(f"size must be at most the rows of the largest group, {classes.counts.max()}, but got {size}.")
    firsts = np.flatnonzero(np.r_[True, classes.codes[1:] != classes.codes[:-1]])
    if len(firsts) > len(classes.counts):  # A group's rows lie apart, so they are first brought together.
        codes = unique(classes.codes, return_inverse=True, sorted=False)[1]
        rows, firsts = listed(rows, codes.argsort(kind="stable"), "grouped"), np.r_[0, np.bincount(codes).cumsum()[:-1]]
    counts = np.maximum(0, (np.diff(firsts, append=rows.length) - size) // stride + 1)
    order = Progressions(firsts, counts, stride)
    return Subset(Windows(rows, size, 1), order, int(counts.sum()), "windows", stride, firsts)
