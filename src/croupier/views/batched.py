"""`batched`: a view whose items are batches."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from croupier.order.span import IN_ORDER, Indices, Span, index_array
from croupier.rows.base import Rows, items, rows_of
from croupier.rows.collate import collate
from croupier.rows.slabs import Cutter
from croupier.rows.writable import mismatch, writable
from croupier.runtime.arguments import check_bool, check_int
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.views.base import View, describe, over_epochs

_SLAB_BYTES = 1 << 20


class Batched(View):
    def __init__(
        self, source: Rows, batch_size: int, drop_last: bool, collate_fn: Callable[[list[Any]], Any] | None
    ) -> None:
        self._stand_on(source, source.length // batch_size if drop_last else -(-source.length // batch_size))
        self.batch_size, self._collate_fn = batch_size, collate_fn
        self.row_bytes, self.pure, self.runs_code = source.row_bytes * batch_size, False, collate_fn is not None
        self._epoch = self.length or 1, source.length  # Its batches and rows. The source may be several end to end.

    def _rows_of(self, index: int) -> Span:
        (epoch, index), rows = divmod(index, self._epoch[0]), self._epoch[1]
        return Span(
            IN_ORDER, epoch * rows + index * self.batch_size, min(self.batch_size, rows - index * self.batch_size)
        )

    def callers_objects(self) -> Iterable[Any]:
        return (self._collate_fn,)

    def over_epochs(self, first: int, count: int) -> Rows | None:
        if (later := over_epochs(self.source, first, count)) is None:
            return None
        view = copy.copy(self)
        view.source, view.length = later, self.length * count
        return view

    def row(self, index: int) -> Any:
        rows = self._rows_of(index)
        return self._collate_fn(items(self.source, rows)) if self._collate_fn else self.source.batch(rows)

    def __iter__(self) -> Iterator[Any]:
        size, done, cutter = self.batch_size, 0, Cutter()
        together = _SLAB_BYTES // max(1, self.row_bytes)
        while (
            self.source.pure
            and not self._collate_fn
            and (count := min(together, self.source.length // size - done)) > 1
        ):
            yield from cutter.cut(self.source.take(Span(IN_ORDER, done * size, count * size)), size, _SLAB_BYTES)
            done += count
        yield from map(self.row, range(done, self.length))

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return [self.row(index) for index in index_array(indices).tolist()]

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return collate(self.take(indices))

    def signature(self) -> str:
        return "list"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        """Check that `out` has a buffer for each batch: it is a list of them, or has one more axis."""
        buffers = rows_of(out)
        if self._collate_fn:
            raise TypeError(f"{name} cannot be used with a collate_fn, which makes its own batches. Leave out= out.")
        if buffers.length != count:
            raise ValueError(mismatch(name, "length", count, buffers.length))
        return [
            array
            for buffer in buffers.each()
            for array in writable(self.source).check_out(buffer, rows_of(buffer).length, name)
        ]

    def fill(self, indices: Indices, out: Any) -> None:
        pairs = list(zip(map(self._rows_of, index_array(indices).tolist()), rows_of(out).each(), strict=True))
        for rows, buffer in pairs:
            writable(self.source).check_out(buffer, len(rows), "Each buffer in out")
        for rows, buffer in pairs:
            writable(self.source).fill(rows, buffer)

    def order_inputs(self) -> tuple[Any, ...]:
        return "batched", self.batch_size, self.length

    def __repr__(self) -> str:
        return f"batched({describe(self.source)}, {self.length} batches of {self.batch_size})"


def batched(
    data: Any, batch_size: int, *, drop_last: bool = False, collate_fn: Callable[[list[Any]], Any] | None = None
) -> Batched:
    """Return a view whose item `i` is batch `i` of `data`.

    Args:
        data: any container of rows, or a view.
        batch_size: the rows in a batch.
        drop_last: leave out a last batch that is short.
        collate_fn: makes a batch from a list of rows.
    """
    view = Batched(
        rows_of(data), check_int("batch_size", batch_size, 1), check_bool("drop_last", drop_last), collate_fn
    )
    if view.source.length and not view.length:
        raise ValueError(
            f"drop_last=True would drop all {view.source.length} rows. Lower batch_size, or keep the last batch."
        )
    return view
