"""The endless cycles in which a mix goes through a choice's rows. Stored states depend on all of it.

Any range of a cycle is a sample from all over the data, and yet is cheap to read.
"""

from functools import partial

import numpy as np

from croupier.order.permutation import Permutation
from croupier.order.seeds import SeedTuple
from croupier.order.shares import counts_among
from croupier.order.span import Span
from croupier.order.stretches import in_rows, stretches_of
from croupier.runtime.memory import Array
from croupier.scans.choices import Choice, laps_between

_MOST_STRETCHES, _WASTE_SHARE, _FREE_BYTES = 64, 32, 1 << 24


def cycled(choice: Choice, start: int, stop: int, seed: SeedTuple) -> list[Choice]:
    """Return the rows at a range of positions in a choice's cycles."""
    choice = choice._replace(times=1)
    length, part_of = choice.length, _drawn if choice.scattered else _swept
    return [
        choice._replace(times=times) if b - a == length else part_of(choice, a, b, (*seed, cycle))
        for cycle, a, b, times in laps_between(start, stop, length)
    ]


def _swept(choice: Choice, start: int, stop: int, seed: SeedTuple) -> Choice:
    """The rows are cut into as many stretches as are cheap, and the cycle moves through all of those together."""
    rows, sizes, waste, _ = choice.sizes()
    count = (int(sizes.sum()) // _WASTE_SHARE + _FREE_BYTES) * len(rows) // max(1, int(waste.sum()))
    counts, count = rows.tolist(), min(_MOST_STRETCHES, max(4, count))
    stretches = [in_rows(shares, counts) for shares in stretches_of(sizes, count, seed)]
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
