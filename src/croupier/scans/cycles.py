"""The endless cycles in which a mix goes through a choice's rows. Stored states depend on all of it.

Any range of a cycle is a sample from all over the data, and yet is cheap to read.
"""

from functools import partial

import numpy as np

from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.order.shares import counts_among
from croupier.order.span import Span
from croupier.order.stretches import in_rows, spread, stretches_of
from croupier.runtime.memory import Array
from croupier.scans.choices import Choice, laps_between

_LEAST_STRETCHES, _MOST_STRETCHES, _WASTE_SHARE, _FREE_BYTES = 4, 64, 32, 1 << 24
_MANY_GROUPS = 8


def cycled(choice: Choice, start: int, stop: int, seed: SeedTuple, among: int) -> list[Choice]:
    """Return the rows at a range of positions in the cycles of a choice, which is one `among` so many."""
    choice = choice._replace(times=1)
    length, part_of = choice.length, _drawn if choice.scattered else partial(_swept, _FREE_BYTES // among)
    return [
        choice._replace(times=times) if b - a == length else part_of(choice, a, b, (*seed, cycle))
        for cycle, a, b, times in laps_between(start, stop, length)
    ]


def _swept(free: int, choice: Choice, start: int, stop: int, seed: SeedTuple) -> Choice:
    """The cycle moves through as many stretches together as are cheap. If those are few, it takes whole groups."""
    rows, sizes, waste, _ = choice.sizes()
    cheap = (int(sizes.sum()) // _WASTE_SHARE + free) * len(rows) // max(1, int(waste.sum()))
    if len(rows) >= max(_MANY_GROUPS, 4 * cheap):
        shares = [spread(len(rows), min(_MOST_STRETCHES, len(rows) // 4), seed)]
    else:
        shares = stretches_of(sizes, min(_MOST_STRETCHES, max(_LEAST_STRETCHES, cheap)), seed)
    counts = rows.tolist()
    stretches = [in_rows(own, counts) for own in shares]
    starts, stops = (counts_among([stretch.length for stretch in stretches], end) for end in (start, stop))
    parts = zip(stretches, starts, stops, strict=True)
    return choice.ranges(sorted(own for stretch, a, b in parts for own in stretch.between(a, b)))


def _drawn(choice: Choice, start: int, stop: int, seed: SeedTuple) -> Choice:
    """A class's pages are read for the other classes anyway, so each entry gives single rows at random."""
    order = Permutation(len(choice.groups), seed)[:]
    starts, stops = np.empty((2, len(order)), np.int64)
    starts[order], stops[order] = (counts_among(choice.rows[order].tolist(), end) for end in (start, stop))
    return choice.picked(partial(_ranked_between, starts, stops, seed), np.arange(len(order)), stops - starts)


def _ranked_between(starts: Array, stops: Array, seed: SeedTuple, choice: Choice, entry: int) -> Array:
    rows, start, stop = int(choice.stops[entry] - choice.starts[entry]), int(starts[entry]), int(stops[entry])
    most = 2 * (stop - start) > rows
    order, mask = Permutation(rows, (*seed, entry)), np.full(rows, most)
    for a, b in ((0, start), (stop, rows)) if most else ((start, stop),):
        mask[Span(order, a, b - a).array()] = not most
    return mask
