"""Cutting batches from rows that arrive a segment at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from croupier.loading.feeds.base import Slab, SlabSizer, span_of
from croupier.order.dealing import BatchRange
from croupier.order.span import IN_ORDER, Order, Span
from croupier.rows.base import Rows, join, rows_of


class Segment(NamedTuple):
    """A segment is the positions from `start` to `stop` of an order of some rows."""

    rows: Rows
    order: Order
    start: int
    stop: int
    position: int
    """The first of them has this position in the epoch."""


def slabs_of(segments: Iterable[Segment], plan: Any, batches_per_slab: SlabSizer) -> Iterator[Slab]:
    """Yield the batches of `plan`. One that lies across segments is gathered here, so that it keeps none alive."""
    step = carried = first = 0
    pieces: list[Any] = []
    for rows, order, start, stop, position in segments:
        shift = position - start
        while start < stop and step < plan.batches:
            _, size, _, count = plan.batch_range(step, batches_per_slab(rows))
            if not pieces and size <= stop - start:
                batch_range = BatchRange(start, size, size, min(count, (stop - start) // size))
                yield Slab(batch_range._replace(start=start + shift), rows, span_of(order, batch_range))
                step, start = step + batch_range.batches, start + batch_range.batches * size
                continue
            first = first if pieces else start + shift
            taken = min(size - carried, stop - start)
            pieces.append(rows.take(Span(order, start, taken)))
            carried, start = carried + taken, start + taken
            if carried == size:
                yield Slab(BatchRange(first, size, size, 1), rows_of(join(pieces)), Span(IN_ORDER, 0, size))
                step, carried, pieces = step + 1, 0, []
