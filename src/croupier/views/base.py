"""What all views share: they are sequences of rows, and `Rows` themselves."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from croupier.ops.out import write_out
from croupier.ops.shuffle import take
from croupier.order.indices import checked_index, checked_indices
from croupier.order.span import IN_ORDER, Indices, Span
from croupier.rows.base import Rows, items, rows_of
from croupier.rows.collate import collate
from croupier.rows.nested import NestedRows
from croupier.rows.slabs import Cutter
from croupier.rows.writable import Writable, writable
from croupier.runtime.memory import FRESH, Allocator, Array

_ITERATED_BYTES = 1 << 18


class View(Writable):
    """A view reads data lazily. `v[i]` is a row; `v[slice]` and `v[indices]` gather. It works as a torch Dataset."""

    source: Rows
    seed_was_drawn = False
    weight_changes: tuple[int, ...] = ()
    """In the later epochs of a mix, this has the changes of its weights that have had a say."""

    def _stand_on(self, source: Rows, length: int) -> None:
        self.source, self.length = source, length
        self.row_bytes, self.leaves, self.pure, self.on_gpu = (
            source.row_bytes,
            source.leaves,
            source.pure,
            source.on_gpu,
        )

    @property
    def data(self) -> Any:
        return self

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, int | np.integer) or getattr(at, "ndim", None) == 0:
            return self.row(checked_index(at, self.length))
        return take(self, at)

    def __getitems__(self, indices: Any) -> list[Any]:
        return items(self, checked_indices(indices, self.length))

    def __iter__(self) -> Iterator[Any]:
        step = max(1, min(1024, _ITERATED_BYTES // max(1, self.row_bytes))) if self.pure else 1
        cutter = Cutter()
        for start in range(0, self.length, step):
            span = Span(IN_ORDER, start, min(step, self.length - start))
            yield from cutter.each(self.take(span), step * self.row_bytes) if self.pure else items(self, span)

    def each(self) -> Iterable[Any]:
        return self

    def unwrapped(self) -> Rows:
        """Return the same rows, as plainly as they can be had."""
        return self

    def over_epochs(self, first: int, count: int) -> Rows | None:
        """Return the rows of some epochs end to end, or `None` if every epoch has the same."""
        return None

    def order_inputs(self) -> tuple[Any, ...]:
        """Return what decides which of its source's rows are where. A saved state holds a fingerprint of it."""
        return ()

    def signature(self) -> str:
        return self.source.signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return writable(self.source, name).check_out(out, count, name)

    def footprint(self) -> list[Array]:
        return self.source.footprint() if isinstance(self.source, Writable) else []

    def children(self) -> Iterable[Rows]:
        return (self.source,)

    __reduce__ = object.__reduce__


class Computed(View):
    """A computed view makes new values, of whatever kind, in its `take`."""

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        rows = rows_of(self.take(indices, allocator))  # Only the caller's own containers can have items to collate.
        return rows.data if rows.pure else rows.batch(Span(IN_ORDER, 0, rows.length), allocator)

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        """Check that `out` is writable. Only the results can tell whether it fits, so `fill` checks the rest."""
        return writable(rows_of(out), name).check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        result = self.take(indices)
        if isinstance(result, list) and result and not isinstance(out, list):
            result = collate(result)
        if len(indices):
            write_out(rows_of(result), Span(IN_ORDER, 0, len(indices)), out)


def over_epochs(rows: Rows, first: int, count: int) -> Rows | None:
    """Do as `View.over_epochs` does. A mix in a tuple goes on only if all beside it do, so that rows stay paired."""
    if isinstance(rows, NestedRows):
        fields = [over_epochs(field, first, count) for field in rows.children()]
        return None if any(field is None for field in fields) else NestedRows(rows.node.build(fields))
    return rows.over_epochs(first, count) if isinstance(rows, View) and rows.length else None


def describe(rows: Rows) -> str:
    """Describe a view's source in a few words."""
    return repr(rows) if isinstance(rows, View) else f"{type(rows.data).__name__}[{rows.length}]"
