"""Some rows of a source, as ranges and masks that are worked out a row group at a time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from croupier.order.masks import mask_between
from croupier.order.windows import GroupSizes
from croupier.runtime.memory import Array
from croupier.scans.base import Source

Pick = Callable[["Choice", int], Array]
"""Given a choice and the number of one of its entries, this returns a mask over the entry's rows. It must pickle."""


class Choice(NamedTuple):
    """A choice is some rows of a source, each `times` times. It has entries, which are ranges within row groups."""

    source: Source
    groups: Array
    starts: Array
    stops: Array
    mask: Mask | None = None
    keys: Array = np.empty(0, np.int64)
    """With a mask, an entry counts only the rows of its group that the mask has under the entry's key."""
    totals: Array = np.empty(0, np.int64)
    """These are the rows that the mask has under each entry's key."""
    times: int = 1
    scattered: bool = False
    """This says that the rows are a class which shares its pages with the other classes."""

    @classmethod
    def whole(cls, source: Source) -> Choice:
        return cls(source, np.arange(len(source.rows)), np.zeros_like(source.rows), source.rows)

    @property
    def rows(self) -> Array:
        return self.stops - self.starts

    @property
    def length(self) -> int:
        return int(self.rows.sum()) * self.times

    def sizes(self) -> GroupSizes:
        """Return the entries' figures, with their groups' bytes in proportion to their rows."""
        rows, sizes, waste, slow = (figure[self.groups] for figure in self.source.groups)
        return GroupSizes(self.rows, (sizes.astype(object) * self.rows // rows).astype(np.int64), waste, slow)

    def bits(self, entry: int) -> Array | None:
        """Return the bits of the rows in an entry's group among which its range counts, unless that is all."""
        return None if self.mask is None else self.mask.bits(int(self.keys[entry]))

    def within(self, entry: int, values: Array) -> Array:
        """Return an entry's values, given one for each row of its group."""
        if (bits := self.bits(entry)) is not None:
            values = values[mask_between(bits, 0, len(values))]
        return values[self.starts[entry] : self.stops[entry]]

    def ranges(self, ranges: Iterable[tuple[int, int, int]]) -> Choice:
        """Return the rows in some (entry, start, stop) ranges, which count from each entry's first row."""
        entries, starts, stops = np.array([own for own in ranges if own[1] < own[2]], np.int64).reshape(-1, 3).T
        first = self.starts[entries]
        own = self._replace(groups=self.groups[entries], starts=first + starts, stops=first + stops)
        return own if self.mask is None else own._replace(keys=self.keys[entries], totals=self.totals[entries])

    def between(self, start: int, stop: int) -> list[Choice]:
        """Return the rows from `start` to `stop`, where each repeat follows the one before."""
        firsts, choices = self.rows.cumsum() - self.rows, []
        for _, a, b, times in laps_between(start, stop, self.length // self.times):
            bounds = (np.clip(end - firsts, 0, self.rows).tolist() for end in (a, b))
            choices.append(self.ranges(zip(itertools.count(), *bounds))._replace(times=times))
        return choices

    def picked(self, pick: Pick, entries: Array | None = None, counts: Array | None = None) -> Choice:
        """Return the rows that `pick` keeps. They are counted now, unless the `counts` of some `entries` are known."""
        mask = Mask(self, pick)
        if entries is None or counts is None:
            entries = np.arange(len(self.groups))
            counts = np.array(self.source.each(mask.count, entries.tolist()), np.int64)
        entries, counts = entries[counts > 0], counts[counts > 0]
        return self._replace(
            groups=self.groups[entries], starts=0 * counts, stops=counts, mask=mask, keys=entries, totals=counts
        )


class Mask:
    """A mask has the rows that a function picks from each entry of a choice, as bits over the entry's whole group."""

    def __init__(self, choice: Choice, pick: Pick) -> None:
        self._choice, self._pick = choice, pick

    def bits(self, entry: int) -> Array:
        return self._choice.source.remembered((self, entry), partial(self._make, entry))

    def count(self, entry: int) -> int:
        return int(np.bitwise_count(self.bits(entry)).sum())

    def _make(self, entry: int) -> Array:
        choice = self._choice
        rows, bits = int(choice.source.rows[choice.groups[entry]]), choice.bits(entry)
        outer = None if bits is None else mask_between(bits, 0, rows)
        kept = np.zeros(rows if outer is None else np.count_nonzero(outer), bool)
        kept[choice.starts[entry] : choice.stops[entry]] = self._pick(choice, entry)
        if outer is not None:
            outer[outer.copy()] = kept
        return np.packbits(kept if outer is None else outer)


def laps_between(start: int, stop: int, length: int) -> list[tuple[int, int, int, int]]:
    """Cut a range of endless laps over `length` rows into a lap's end, whole laps, and a lap's start.

    Each part has the number of its first lap, its start and stop within a lap, and how many laps it stands for.
    """
    if start >= stop:
        return []
    (first, a), (last, b) = divmod(start, length), divmod(stop, length)
    if first == last:
        return [(first, a, b, 1)]
    whole = first + (a > 0)
    parts = [(first, a, length, a > 0), (whole, 0, length, last - whole), (last, 0, b, b > 0)]
    return [(lap, a, b, int(times)) for lap, a, b, times in parts if times]


Section = Sequence[Choice]
"""A section's choices are spread evenly through each other. Unless it is shuffled, an epoch is its sections in turn."""


def length_of(section: Section) -> int:
    return sum(choice.length for choice in section)
