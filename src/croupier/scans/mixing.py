"""The windows of a mix, each of which has the same share of every choice. Stored states depend on all of it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from croupier.order.draws import Draws
from croupier.order.seeds import SeedTuple
from croupier.order.span import Span
from croupier.order.stretches import WHOLE, Stretch, even_cuts, in_rows, stretches_of
from croupier.scans.choices import Choice, laps_between
from croupier.scans.contents import Piece, Run

INDEX_BYTES = 8
"""A window that has a row more than once needs this much for each."""
_LEAST_ROWS = 64


class _Strand(NamedTuple):
    """A strand goes `laps` times round some rows in an epoch. Each row that it comes to is dealt `times` times."""

    choice: Choice
    laps: int
    times: int
    size: int


class MixWindows:
    """The choices are cut into stretches, and each window gets the next part of every stretch."""

    def __init__(self, choices: Sequence[Choice], capacity: int, places: int, seed: SeedTuple | None) -> None:
        sizes = [int(choice.sizes().sizes.sum() + INDEX_BYTES * choice.rows.sum()) for choice in choices]
        count = 1
        while True:
            strands = [
                own for choice, size in zip(choices, sizes, strict=True) for own in _strands(choice, size, count)
            ]
            total = sum(strand.size * min(strand.laps, count) for strand in strands)
            if total <= count * capacity or count >= sum(choice.length for choice in choices):
                break
            count = max(-(-total // capacity), count + 1 + count // 64)
        self._count, self._stretches = count, list[tuple[_Strand, Stretch]]()
        whole = sum(strand.size * strand.laps * strand.times for strand in strands)
        for number, family in enumerate(_families(strands)):
            share = sum(strand.size * strand.laps * strand.times for strand in family)
            own = (1, None) if seed is None else (-(-places * share // whole), (*seed, 2, number))
            self._stretches += _stretches(family, *own)
        self._phases = Span(Draws(count, (*(seed or ()), 3)), 0, len(self._stretches)).array().tolist()
        lengths = np.zeros(count, np.int64)
        for (strand, stretch), phase in zip(self._stretches, self._phases, strict=True):
            lengths += np.diff(even_cuts(stretch.length * strand.laps, count, phase)) * strand.times
        self.lengths: list[int] = lengths.tolist()
        self.size = total // count

    def runs(self, number: int) -> list[list[Run]]:
        runs: dict[tuple[int, int], Run] = {}
        for (strand, stretch), phase in zip(self._stretches, self._phases, strict=True):
            start, stop = ((stretch.length * strand.laps * n + phase) // self._count for n in (number, number + 1))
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


def _stretches(family: list[_Strand], count: int, seed: SeedTuple | None) -> list[tuple[_Strand, Stretch]]:
    if len(family) == 1:
        rows, sizes, _, _ = family[0].choice.sizes()
        counts = rows.tolist()
        return [(family[0], in_rows(shares, counts)) for shares in stretches_of(sizes, count, seed)]
    groups = np.unique(np.concatenate([strand.choice.groups for strand in family]))
    sizes, found = np.zeros(len(groups), np.int64), list[tuple[_Strand, Stretch]]()
    for choice, _, times, _ in family:
        np.add.at(sizes, groups.searchsorted(choice.groups), choice.sizes().sizes * min(times, WHOLE >> 16))
    shared = stretches_of(sizes, count, seed)
    for strand in family:
        counts, entries = strand.choice.rows.tolist(), [list[int]() for _ in groups]
        for entry, group in enumerate(groups.searchsorted(strand.choice.groups).tolist()):
            entries[group].append(entry)
        own = (((entry, a, b) for group, a, b in shares for entry in entries[group]) for shares in shared)
        found += zip(itertools.repeat(strand), (in_rows(shares, counts) for shares in own))
    return found
