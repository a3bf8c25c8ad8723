"""The windows of a mix, each of which has the same share of every choice. Stored states depend on all of it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from croupier.order.draws import Draws
from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.order.stretches import Range, Stretch, in_rows, spread, stretches_of
from croupier.runtime.memory import Array
from croupier.scans.choices import Choice, laps_between
from croupier.scans.contents import Piece, Run

INDEX_BYTES = 8
"""A window that has a row more than once needs this much for each."""
_LEAST_ROWS, _MOST_WEIGHT = 64, 1 << 16
_MANY, _SMALL_SHARE = 32, 50


class _Strand(NamedTuple):
    """A strand goes `laps` times round some rows in an epoch. Each row that it comes to is dealt `times` times."""

    choice: Choice
    laps: int
    times: int
    size: int


class _Track(NamedTuple):
    """A track is a stretch of a strand, of which each of so many windows gets the next part."""

    strand: _Strand
    stretch: Stretch
    windows: int
    phase: int
    """This random number, below 2**53, decides how the parts are rounded."""
    whole_groups: bool

    def bounds(self, numbers: Array) -> Array:
        """Return where some windows' parts start."""
        each, rest = divmod(self.stretch.length * self.strand.laps, self.windows)
        bounds = numbers * each + (numbers * rest + (self.phase * self.windows >> 53)) // self.windows
        return self.stretch.rounded(bounds, self.phase / 2**53) if self.whole_groups else bounds


class MixWindows:
    """The choices are cut into stretches, and each window gets the next part of every stretch."""

    def __init__(self, choices: Sequence[Choice], capacity: int, places: int, seed: SeedTuple | None) -> None:
        sizes = [int(choice.sizes().sizes.sum() + INDEX_BYTES * choice.rows.sum()) for choice in choices]
        count = 1
        while True:
            strands = [own for pair in zip(choices, sizes, strict=True) for own in _strands(*pair, count)]
            total = sum(strand.size * min(strand.laps, count) for strand in strands)
            if total <= count * capacity or count >= sum(choice.length for choice in choices):
                break
            count = max(-(-total // capacity), count + 1 + count // 64)
        stretches, whole = [], sum(strand.size * strand.laps * strand.times for strand in strands)
        for number, family in enumerate(_families(strands)):
            share = -(-places * sum(strand.size * strand.laps * strand.times for strand in family) // whole)
            stretches += _stretches(family, share, capacity // places, count, seed and (*seed, 2, number))
        phases, self._tracks = Span(Draws(2**53, (*(seed or ()), 3)), 0, len(stretches)).array().tolist(), []
        for (strand, stretch), phase in zip(stretches, phases, strict=True):
            # Among many sources, cutting a small row group for each would take longer than all the rest.
            rows = strand.choice.rows
            small = _SMALL_SHARE * strand.size * strand.times * int(rows.max()) <= capacity * int(rows.sum())
            self._tracks += [_Track(strand, stretch, count, phase, small and len(strands) > _MANY)] * (
                stretch.length > 0
            )
        numbers = np.arange(count + 1)
        lengths = sum(np.diff(track.bounds(numbers)) * track.strand.times for track in self._tracks)
        self.lengths, self.size = np.asarray(lengths).tolist(), total // count

    def runs(self, number: int) -> list[list[Run]]:
        runs: dict[tuple[int, int], Run] = {}
        for track in self._tracks:
            (strand, stretch), (start, stop) = track[:2], track.bounds(np.array([number, number + 1])).tolist()
            for _, a, b, laps in laps_between(start, stop, stretch.length):
                run = runs.setdefault((id(strand), laps), Run([], laps * strand.times))
                run.pieces.extend(Piece(strand.choice, *own) for own in stretch.between(a, b))
        return [list(runs.values())]


def _strands(choice: Choice, size: int, windows: int) -> list[_Strand]:
    """Rows are read again for each repeat, unless they are so thinly spread that this would cost too much."""
    rows, stored = int(choice.rows.sum()), int(choice.source.stored_rows[np.unique(choice.groups)].sum())
    laps = max(-(-choice.times * rows // stored), -(-_LEAST_ROWS * windows // rows))
    times = -(-choice.times // laps)
    laps, rest = divmod(choice.times, times)
    return [_Strand(choice, laps, times, size), *[_Strand(choice, 1, rest, size)] * bool(rest)]


def _families(strands: list[_Strand]) -> list[list[_Strand]]:
    """Classes that share a source's pages go through them together, so that each page is read once."""
    families: dict[int, list[_Strand]] = {}
    for strand in strands:
        shares = strand.choice.scattered and strand.laps == 1
        families.setdefault(id(strand.choice.source if shares else strand), []).append(strand)
    return list(families.values())


def _stretches(
    family: list[_Strand], places: int, block: int, windows: int, seed: SeedTuple | None
) -> list[tuple[_Strand, Stretch]]:
    """Return stretches that give a window so many `places`. Row groups of up to `block` bytes need no cutting."""

    def shares_of(sizes: Array, largest: int) -> list[list[Range]]:
        if seed is not None and largest <= block:
            return [spread(len(sizes), -(-len(sizes) * family[0].laps // windows), seed)]
        return stretches_of(sizes, 1 if seed is None else places, seed)

    if len(family) == 1:
        counts, sizes = family[0].choice.rows.tolist(), family[0].choice.sizes().sizes
        return [(family[0], in_rows(shares, counts)) for shares in shares_of(sizes, sizes.max())]
    groups = np.unique(np.concatenate([strand.choice.groups for strand in family]))
    sizes, found = np.zeros(len(groups), np.int64), list[tuple[_Strand, Stretch]]()
    for choice, _, times, _ in family:
        np.add.at(sizes, groups.searchsorted(choice.groups), choice.sizes().sizes * min(times, _MOST_WEIGHT))
    shared = shares_of(sizes, family[0].choice.source.groups.sizes[groups].max())
    for strand in family:
        counts, entries = strand.choice.rows.tolist(), [list[int]() for _ in groups]
        for entry, group in enumerate(groups.searchsorted(strand.choice.groups).tolist()):
            entries[group].append(entry)
        own = (((entry, a, b) for group, a, b in shares for entry in entries[group]) for shares in shared)
        found += zip(itertools.repeat(strand), (in_rows(shares, counts) for shares in own))
    return found
