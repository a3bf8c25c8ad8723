"""What a window holds: the blocks to read, which of their rows to keep, and how often each is dealt."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from croupier.order.maps import Interleaving, Lookup, Piecewise, Repeats
from croupier.order.masks import mask_between, rows_ranked
from croupier.order.span import IN_ORDER, Order, Then
from croupier.order.windows import Block
from croupier.runtime.memory import Array
from croupier.scans.base import Source
from croupier.scans.choices import Choice


class Piece(NamedTuple):
    """A piece is a range of the rows in one of a choice's entries."""

    choice: Choice
    entry: int
    start: int
    stop: int


class Run(NamedTuple):
    """A run is some pieces end to end, `times` times over."""

    pieces: list[Piece]
    times: int = 1

    @property
    def rows(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)


def pieces_of(choice: Choice) -> list[Piece]:
    return [Piece(choice, entry, 0, rows) for entry, rows in enumerate(choice.rows.tolist())]


class Contents:
    """These are a window's sections, each of which is runs that are spread evenly through each other.

    Pieces that overlap in a row group are read as one block, and a row is held once however often it is dealt.
    """

    def __init__(
        self,
        sections: list[list[Run]],
        first_groups: Mapping[int, int],
        held: Sequence[Piece] = (),
        merges: bool = True,
    ) -> None:
        """`held` is read in any case. Without `merges`, each piece is a block of its own."""
        self._sections = sections
        self._pieces = [*held, *(piece for section in sections for run in section for piece in run.pieces)]
        self._held, self._extents = len(held), [_extent(piece, first_groups) for piece in self._pieces]
        clusters: list[tuple[Block, list[int]]] = []
        for number, (group, start, stop) in sorted(enumerate(self._extents), key=lambda pair: pair[1]):
            if merges and clusters and (last := clusters[-1][0]).group == group and start < last.stop:
                clusters[-1] = last._replace(stop=max(last.stop, stop)), [*clusters[-1][1], number]
            else:
                clusters.append((Block(group, start, stop), [number]))
        # Rows that are held have the same places in every epoch. Otherwise they are in the order of the pieces.
        self._clusters = clusters if held else sorted(clusters, key=lambda cluster: min(cluster[1]))
        self.blocks = [block for block, _ in self._clusters]
        self.length = sum(stop - start for _, start, stop in self.blocks)

    def _mask(self, number: int) -> Array | bool:
        """Return which rows of its extent a piece has."""
        (choice, entry, first, last), (_, start, stop) = self._pieces[number], self._extents[number]
        bits = None if last - first == stop - start else choice.bits(entry)
        return True if bits is None else mask_between(bits, start, stop)

    def rows(self) -> tuple[Array | None, Order]:
        """Return the mask of the blocks' rows to keep, unless that is all, and the kept row for each piece's rows."""
        lengths = [stop - start for _, start, stop in self.blocks]
        counts = [piece.stop - piece.start for piece in self._pieces]
        apart = len(self._clusters) == len(self._pieces)
        if apart and counts == lengths:
            return None, IN_ORDER
        kept, before = np.zeros(sum(lengths), bool), 0
        firsts = list(itertools.accumulate(counts[self._held :], initial=0))
        table = np.empty(0 if apart else firsts[-1], np.int64)
        for (block, members), end in zip(self._clusters, itertools.accumulate(lengths), strict=True):
            own, masks = kept[end - block.stop + block.start : end], {number: self._mask(number) for number in members}
            ranges = {
                n: slice(self._extents[n].start - block.start, self._extents[n].stop - block.start) for n in masks
            }
            for number, mask in masks.items():
                own[ranges[number]] |= mask
            if not apart:
                places = own.cumsum()
                places += before - 1
                before = int(places[-1]) + 1
                for number in (number for number in members if number >= self._held):
                    mine, mask = places[ranges[number]], masks[number]
                    table[firsts[number - self._held] :][: counts[number]] = mine if mask is True else mine[mask]
        return None if kept.all() else kept, IN_ORDER if apart else Lookup(table)

    def order(self, shuffle: Order | None) -> Order:
        """Return which of the pieces' rows each position has. Without `shuffle`, a section's runs are interleaved."""
        runs = [run for section in self._sections for run in section]
        if shuffle is None:
            lengths = [[run.rows * run.times for run in section] for section in self._sections]
            totals = list(map(sum, lengths))
            orders, offsets = list(map(Interleaving, lengths)), list(itertools.accumulate(totals, initial=0))
            shuffle = IN_ORDER if len(runs) == len(lengths) else Piecewise(totals, orders, offsets)
        if all(run.times == 1 for run in runs):
            return shuffle
        return Then(shuffle, Repeats([run.rows for run in runs], [run.times for run in runs]))


def _extent(piece: Piece, first_groups: Mapping[int, int]) -> Block:
    """Return the block in which a piece lies. Those of neighbouring pieces touch, so that a reader can go on."""
    choice, entry, start, stop = piece
    group, first = int(choice.groups[entry]), int(choice.starts[entry])
    start, stop, rows = first + start, first + stop, int(choice.source.rows[group])
    if choice.mask is not None and stop - start == choice.totals[entry]:
        start, stop = 0, rows
    elif (bits := choice.bits(entry)) is not None:
        first, last = rows_ranked(bits, [start, stop])
        start, stop = first if start else 0, rows if last < 0 else last
    return Block(first_groups[id(choice.source)] + group, start, stop)


class LazyBlocks(Sequence[Any]):
    """These are the blocks of some windows, each worked out when it is asked for."""

    def __init__(self, contents: Callable[[int], Contents], numbers: Sequence[int]) -> None:
        self._contents, self._numbers = contents, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, at: Any) -> Any:
        numbers = self._numbers[at]
        return LazyBlocks(self._contents, numbers) if isinstance(at, slice) else self._contents(numbers).blocks


def first_groups_of(sources: Sequence[Source]) -> dict[int, int]:
    """Return a decoder's number for each source's first row group, by the source's `id`."""
    starts = itertools.accumulate((len(source.rows) for source in sources), initial=0)
    return dict(zip(map(id, sources), starts, strict=False))
