"""Views that choose rows: `subset`, `shuffled`, `filtered` and `grouped`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from croupier.order.indices import checked_indices
from croupier.order.maps import EachEpoch, Lookup, Progression
from croupier.order.permutation import Permutation
from croupier.order.seeds import Seed
from croupier.order.span import IN_ORDER, Indices, Order, Span, Then, through
from croupier.rows.base import Rows, rows_of
from croupier.rows.shortcuts import sliding
from croupier.rows.writable import writable
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.properties import cached_property
from croupier.scans.scan import Scan
from croupier.scans.splits import classes_of_scan
from croupier.views.base import View, describe, over_epochs
from croupier.views.batched import Batched
from croupier.views.labels import as_array, classes_of

_FILTERED_BYTES = 1 << 24


class Subset(View):
    """A subset is a view of the rows that an order has at its first `length` positions."""

    def __init__(self, source: Rows, order: Order, length: int, *order_inputs: Any, drawn: bool = False) -> None:
        """Make the view. `order_inputs` say what the order is, and begin with the name of what made it."""
        self._stand_on(source, length)
        self.order, self._order_inputs, self.seed_was_drawn = order, order_inputs, drawn

    @cached_property
    def indices(self) -> Array:
        """Return which of the data's rows the view has, as a read-only int64 array."""
        indices = Span(self.order, 0, self.length).array()
        indices.flags.writeable = False
        return indices

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.take(through(indices, self.order), allocator)

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.batch(through(indices, self.order), allocator)

    def fill(self, indices: Indices, out: Any) -> None:
        writable(self.source).fill(through(indices, self.order), out)

    def row(self, index: int) -> Any:
        self.order.apply(one := np.array([index], np.int64))
        return self.source.row(int(one[0]))

    def column(self, key: Any) -> Rows:
        return Subset(self.source.column(key), self.order, self.length, *self._order_inputs)

    def sliding(self, size: int, stride: int) -> Rows | None:
        if not (isinstance(self.order, Progression) and self.order.step == 1):
            return None
        every = sliding(self.source, size, 1)
        count = (self.length - size) // stride + 1
        return None if every is None else Subset(every, Progression(self.order.start, stride), count, "windows")

    def order_inputs(self) -> tuple[Any, ...]:
        return self.source.length, self.length, *self._order_inputs

    def __repr__(self) -> str:
        return f"{self._order_inputs[0]}({describe(self.source)}, {self.length} rows)"


class _Shuffled(Subset):
    def over_epochs(self, first: int, count: int) -> Rows | None:
        later, order = over_epochs(self.source, first, count), EachEpoch(self.order, self.length, self.length)
        return None if later is None else Subset(later, order, later.length, "shuffled")


def beneath(rows: Rows) -> tuple[Rows, Order]:
    """Return the first source that is no subset, and the order of its rows that `rows` has."""
    rows = rows.unwrapped() if isinstance(rows, View) else rows
    if not isinstance(rows, Subset):
        return rows, IN_ORDER
    source, order = beneath(rows.source)
    return source, rows.order if order is IN_ORDER else Then(rows.order, order)


def listed(rows: Rows, indices: Array, name: str, drawn: bool = False) -> Subset:
    """Return a view of the rows at `indices`, an array that nobody else may hold."""
    return Subset(rows, Lookup(indices), len(indices), name, indices, drawn=drawn)


def subset(data: Any, indices: Any) -> Subset:
    """Return a view of some rows, which has their numbers as `.indices`.

    Args:
        data: any container of rows, or a view.
        indices: integers, a slice, a mask or a `Permutation`.
    """
    rows = rows_of(data)
    if isinstance(indices, slice):
        indices = range(rows.length)[indices]
    if isinstance(indices, range) and all(0 <= end < rows.length for end in (*indices[:1], *indices[-1:])):
        return Subset(
            rows, Progression(indices.start, indices.step), len(indices), "subset", indices.start, indices.step
        )
    if isinstance(indices, Permutation) and indices.n <= rows.length:
        return Subset(rows, indices, indices.n, "subset", indices.parts, indices.inverted, drawn=indices.seed_was_drawn)
    if not isinstance(indices, range | Permutation) and (mask := as_array(indices, "indices")).dtype == bool:
        if mask.shape != (rows.length,):
            raise ValueError(
                f"A mask must have one entry for each of the {rows.length} rows, but has shape {mask.shape}."
            )
        return listed(rows, np.flatnonzero(mask), "subset")
    chosen = checked_indices(indices, rows.length).copy()
    if chosen.ndim != 1:
        raise ValueError(f"indices must have one dimension, but has shape {chosen.shape}. Pass np.ravel(indices).")
    return listed(rows, chosen, "subset")


def shuffled(data: Any, *, seed: Seed | None = None) -> View:
    """Return a view of `data` in the order `permutation(len(data), seed=seed)`.

    Args:
        data: any container of rows, or a view. A batched view gives batches of the same size, whose rows are dealt
            anew.
        seed: a non-negative int or a tuple of them. `None` draws one.
    """
    rows = rows_of(data)
    if isinstance(rows, Batched):
        again = copy.copy(rows)
        again.source = shuffled(rows.source, seed=seed)
        return again
    order = Permutation(rows.length, seed)
    return _Shuffled(rows, order, rows.length, "shuffled", order.parts, drawn=seed is None)


def filtered(data: Any, predicate: Callable[[Any], Any], *, batched: bool = False) -> Subset:
    """Return a view of the rows for which `predicate` is true.

    Args:
        data: any container of rows, or a view.
        predicate: is called now, on each row.
        batched: give `predicate` many rows at a time, for which it returns a mask.
    """
    rows = rows_of(data)
    if not batched:
        return listed(
            rows, np.flatnonzero(np.fromiter((bool(predicate(row)) for row in rows.each()), bool)), "filtered"
        )
    step = max(1, _FILTERED_BYTES // max(64, rows.row_bytes))
    kept = np.empty(rows.length, bool)
    for start in range(0, rows.length, step):
        part = kept[start : start + step]
        mask = as_array(predicate(rows.take(Span(IN_ORDER, start, len(part)))), "The predicate's result")
        if mask.dtype != bool or mask.shape != part.shape:
            raise ValueError(
                f"The predicate must return {len(part)} booleans, but gave {mask.dtype} of shape {mask.shape}."
            )
        part[:] = mask
    return listed(rows, np.flatnonzero(kept), "filtered")


def grouped(data: Any, labels: Any) -> dict[Any, Any]:
    """Return a dict from each label to a view of its rows, with the labels in sorted order.

    Args:
        data: any container of rows, a view, or a scan, which gives scans.
        labels: an array or a column's name, or several of either, whose combinations are then the classes. A scan takes
            only names.
    """
    if isinstance(data, Scan):
        return classes_of_scan(data, labels)
    rows = rows_of(data)
    classes = classes_of(rows, labels, "labels")
    return {
        name: listed(rows, members, "grouped") for name, members in zip(classes.names(), classes.members(), strict=True)
    }
