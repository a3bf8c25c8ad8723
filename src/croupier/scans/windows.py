"""Laying out an epoch of a scan in windows. Stored states depend on it."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from croupier.order.seeds import SeedTuple
from croupier.order.windows import GroupSizes, Rule, WindowRule
from croupier.scans.base import Source
from croupier.scans.choices import Choice, Section, length_of
from croupier.scans.contents import Contents, LazyBlocks, Piece, Run, first_groups_of, pieces_of
from croupier.scans.mixing import INDEX_BYTES, MixWindows

_MOST_PARTS_OF_CYCLES = 3


class Windows(NamedTuple):
    """These are some windows of an epoch."""

    lengths: list[int]
    size: int
    """One is expected to take up to this many bytes."""
    runs: Callable[[int], list[list[Run]]]
    """This returns a window's sections."""


def figures_of(choices: Sequence[Choice]) -> GroupSizes:
    figures = [choice.sizes() for choice in choices] or [[np.empty(0, np.int64)] * 4]  # type: ignore[list-item]
    return GroupSizes(*map(np.concatenate, zip(*figures, strict=True)))


def _is_plain(section: Section) -> bool:
    return len(section) == 1 and section[0].times == 1


class Layout:
    """A layout has the rule for the windows of all of a scan's epochs."""

    def __init__(
        self, sources: list[Source], reach: list[Choice], mixes: bool, memory: int, interleave: int | None = None
    ) -> None:
        """`reach` has the rows that any epoch can have, and `mixes` says whether a mix draws from them."""
        self._first_groups = first_groups_of(sources)
        self.figures = rows, sizes, waste, slow = figures_of(reach)
        sizes = sizes + rows * (_MOST_PARTS_OF_CYCLES * INDEX_BYTES * mixes)
        self.rule = WindowRule(GroupSizes(rows, sizes, waste, slow), memory, interleave)
        self._reach, self._mixes, self._settings = reach, mixes, (memory, interleave)

    def epoch(self, sections: list[Section], seed: SeedTuple | None, rule: Rule | None = None) -> EpochWindows:
        """Return an epoch's windows. Another `rule` may stand in for the present one, where nothing is mixed."""
        held, choices = list[Piece](), [choice for section in sections for choice in section]
        if not self._mixes:
            parts = [_by_rule(choices, rule or self.rule, seed)]
        elif self.rule.fits:
            held = [piece for choice in self._reach for piece in pieces_of(choice)]
            runs = [[Run(pieces_of(choice), choice.times) for choice in section] for section in sections]
            parts = [Windows([length_of(choices)], int(self.figures.sizes.sum()), lambda _: runs)]
        else:
            parts = [self._mixed(section, seed) for section in (sections if seed is None else [choices])]
        return EpochWindows(parts, partial(Contents, first_groups=self._first_groups, held=held))

    def _mixed(self, section: Section, seed: SeedTuple | None) -> Windows:
        windows = MixWindows(section, self.rule.capacity, self.rule.places, seed)
        return Windows(windows.lengths, windows.size, windows.runs)


def _by_rule(choices: list[Choice], rule: Rule, seed: SeedTuple | None) -> Windows:
    entries = [(choice, entry) for choice in choices for entry in range(len(choice.groups))]
    windows, (rows, sizes, _, _) = rule.windows(seed), figures_of(choices)
    row_bytes = (sizes / rows).tolist()
    return Windows(
        [sum(stop - start for _, start, stop in window) for window in windows],
        int(max((sum(row_bytes[entry] * (b - a) for entry, a, b in window) for window in windows), default=0)),
        lambda number: [[Run([Piece(*entries[entry], int(a), int(b)) for entry, a, b in windows[number]])]],
    )


class EpochWindows:
    """These are an epoch's windows, whose contents are worked out when they are needed."""

    def __init__(self, parts: list[Windows], contents: Callable[[list[list[Run]]], Contents]) -> None:
        self.lengths = [length for part in parts for length in part.lengths]
        self.size = max((part.size for part in parts), default=0)
        firsts = list(itertools.accumulate((len(part.lengths) for part in parts), initial=0))

        def of_window(number: int) -> Contents:
            part = bisect.bisect(firsts, number) - 1
            return contents(parts[part].runs(number - firsts[part]))

        self.contents = lru_cache(4)(of_window)

    def blocks(self, numbers: Sequence[int]) -> Sequence[Any]:
        """Return the blocks of some windows, for a reader."""
        return LazyBlocks(self.contents, numbers)


def is_mixed(sections: list[Section]) -> bool:
    return not all(map(_is_plain, sections))
