"""Cutting batches from rows that arrive a stretch at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from croupier.loading.feed import Group, Pace, span_of
from croupier.order.dealing import Hand
from croupier.order.span import IN_ORDER, Order, Span
from croupier.rows.base import Rows, join, rows_of


class Stretch(NamedTuple):
    """The positions from `start` to `stop` of an order of some rows."""

    rows: Rows
    order: Order
    start: int
    stop: int
    position: int
    """Where the first of them is in the epoch."""


def regroup(stretches: Iterable[Stretch], deal: Any, pace: Pace) -> Iterator[Group]:
    """The batches of `deal`. One that lies across stretches is gathered here, so that it keeps none of them alive."""
    step = carried = first = 0
    pieces: list[Any] = []
    for rows, order, start, stop, position in stretches:
        shift = position - start
        while start < stop and step < deal.batches:
            _, size, _, count = deal.hand(step, pace(rows))
            if not pieces and size <= stop - start:
                hand = Hand(start, size, size, min(count, (stop - start) // size))
                yield Group(hand._replace(start=start + shift), rows, span_of(order, hand))
                step, start = step + hand.batches, start + hand.batches * size
                continue
            first = first if pieces else start + shift
            taken = min(size - carried, stop - start)
            pieces.append(rows.take(Span(order, start, taken)))
            carried, start = carried + taken, start + taken
            if carried == size:
                yield Group(Hand(first, size, size, 1), rows_of(join(pieces)), Span(IN_ORDER, 0, size))
                step, carried, pieces = step + 1, 0, []
