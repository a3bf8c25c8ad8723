"""Cutting batches from rows that arrive a segment at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier.loading.feeds.base import RowPlace, Slab, SlabSizer, span_of
from croupier.loading.feeds.damage import Holed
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
    place_of: Callable[[int], RowPlace]
    """This says where the row at a position of the epoch came from. It does not keep the rows alive."""


def slabs_of(segments: Iterable[Segment], plan: Any, batches_per_slab: SlabSizer) -> Iterator[Slab]:
    """Yield the batches of `plan`. One that lies across segments is gathered here, so that it keeps none alive."""
    step = carried = first = 0
    pieces, places = list[Any](), list[tuple[Callable[[int], RowPlace], Sequence[int]]]()
    for rows, order, start, stop, position, place_of in segments:
        shift = position - start
        while start < stop and step < plan.batches:
            _, size, _, count = plan.batch_range(step, batches_per_slab(rows))
            if not carried and size <= stop - start and not isinstance(rows, Holed):
                batch_range = BatchRange(start, size, size, min(count, (stop - start) // size))
                own = partial(_place_among, [(place_of, range(start + shift, stop + shift))])
                yield Slab(batch_range._replace(start=start + shift), rows, span_of(order, batch_range), own)
                step, start = step + batch_range.batches, start + batch_range.batches * size
                continue
            first = first if carried else start + shift
            taken = Span(order, start, min(size - carried, stop - start))
            positions: Any = range(start + shift, start + shift + len(taken))
            if isinstance(rows, Holed):
                positions = np.array(positions)[~rows.lost[taken.array()]]
            if len(positions):
                pieces.append(rows.take(taken))
                places.append((place_of, positions))
            carried, start = carried + len(taken), start + len(taken)
            del taken  # Its order may lie in the segment's memory.
            if carried == size:
                batch, own = rows_of(join(pieces) if pieces else []), partial(_place_among, places)
                yield Slab(
                    BatchRange(first, size, size, 1), batch, Span(IN_ORDER, 0, batch.length), own, size - batch.length
                )
                step, carried, pieces, places = step + 1, 0, [], []
                del batch


def _place_among(places: list[tuple[Callable[[int], RowPlace], Sequence[int]]], index: int) -> RowPlace:
    """Return where a slab's row came from, given the positions that each segment gave it."""
    for place_of, positions in places:
        if index < len(positions):
            return place_of(int(positions[index]))
        index -= len(positions)
    raise IndexError(index)
