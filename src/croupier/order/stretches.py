"""Cutting row groups into stretches, each of which is gone through in a seeded order. Stored states depend on it."""

import bisect
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from croupier.order.draws import Draws
from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.runtime.memory import Array

WHOLE = 1 << 32
"""A place within a row group is a share of this."""

Range = tuple[int, int, int]
"""This is the number of a row group, and where to start and stop within it."""


def stretches_of(sizes: Array, count: int, seed: SeedTuple | None) -> list[list[Range]]:
    """Cut groups of these bytes into up to `count` stretches of about equal bytes, whose ranges are shares of groups.

    With a seed, a stretch has its ranges in random order, and starts and ends at a random place within the first.
    """
    ends = list(itertools.accumulate(sizes.tolist()))
    cuts = set()
    for number in range(count + 1):
        group = min(bisect.bisect(ends, byte := ends[-1] * number // count), len(ends) - 1)
        size = int(sizes[group])
        share = (byte - ends[group] + size) * WHOLE // size
        cuts.add(group * WHOLE + (share if 2 * size * count > ends[-1] else WHOLE * (2 * share > WHOLE)))
    stretches = [
        [(g, max(0, a - g * WHOLE), min(WHOLE, b - g * WHOLE)) for g in range(a // WHOLE, -(-b // WHOLE))]
        for a, b in itertools.pairwise(sorted(cuts))
    ]
    if seed is None:
        return stretches
    draws = iter(Span(Draws(2**53, seed), 0, sum(map(len, stretches)) + len(stretches)).array().tolist())
    for stretch in stretches:
        stretch.sort(key=lambda _: next(draws))
        group, start, stop = stretch[0]
        middle = start + ((stop - start) * next(draws) >> 53)
        stretch[:1] = [(group, middle, stop)]
        stretch.append((group, start, middle))
    return stretches


def spread(groups: int, count: int, seed: SeedTuple) -> list[Range]:
    """Return one stretch of whole groups in random order, any `count` of which in a row come from all over the data."""
    count = min(count, groups)
    strata, draws = np.arange(groups) * count // groups, Span(Draws(2**53, seed), 0, groups + count).array()
    order, firsts = np.lexsort((draws[:groups], strata)), strata.searchsorted(np.arange(count + 1))
    times = (np.arange(groups) - firsts[strata] + draws[groups:][strata] / 2**53) / np.diff(firsts)[strata]
    return [(group, 0, WHOLE) for group in order[times.argsort(kind="stable")].tolist()]


class Stretch:
    """A stretch is ranges of rows, end to end."""

    def __init__(self, ranges: Iterable[Range]) -> None:
        self._ranges = [own for own in ranges if own[1] < own[2]]
        self._firsts = list(itertools.accumulate((stop - start for _, start, stop in self._ranges), initial=0))
        self.length = self._firsts[-1]

    def rounded(self, positions: Array, phase: float) -> Array:
        """Move positions in endless laps to the start of their range or, past a share `phase` of it, to its end."""
        firsts, (laps, places) = np.array(self._firsts), np.divmod(positions, self.length)
        numbers = firsts.searchsorted(places, "right") - 1
        return laps * self.length + firsts[numbers + (places - firsts[numbers] > phase * np.diff(firsts)[numbers])]

    def between(self, start: int, stop: int) -> Iterator[Range]:
        """Yield the ranges that have its rows from `start` to `stop`."""
        for number in range(bisect.bisect(self._firsts, start) - 1, bisect.bisect_left(self._firsts, stop)):
            (group, a, b), first = self._ranges[number], self._firsts[number]
            if start < stop:
                yield group, a + max(0, start - first), min(b, a + stop - first)


def in_rows(shares: Iterable[Range], rows: list[int]) -> Stretch:
    """Return the stretch that some shares stand for, in groups of so many rows."""
    return Stretch((group, rows[group] * a // WHOLE, rows[group] * b // WHOLE) for group, a, b in shares)
