"""Reading windows of packed rows, as the documents that they are cut from. A source here is a `PackedSource`."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from croupier.order.maps import Lookup
from croupier.order.span import Indices
from croupier.order.windows import Block
from croupier.rows.base import Rows
from croupier.rows.documents import CutRows, ends_of
from croupier.rows.tokens import common_lengths, token_type, tokens_in_arrow
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.regions import Arena
from croupier.scans.contents import Contents, LazyBlocks, Piece, Run, first_groups_of


def inner_of(sources: Sequence[Any]) -> list[Any]:
    return list({id(inner): inner for source in sources for inner in source.inner}.values())


class DocumentRange(NamedTuple):
    """This is a block of packed rows as the documents that it is cut from."""

    source: Any
    start: int
    rows: int
    pieces: list[Piece]
    skipped: int
    tokens: int


class PackedDecoder:
    def __init__(self, sources: Sequence[Any]) -> None:
        inner = inner_of(sources)
        self.inner, self.first_groups = inner[0].decoder(inner, "arrow"), first_groups_of(inner)
        self.groups = [(source, group) for source in sources for group in range(len(source.rows))]
        self.size, self.has_eos = sources[0].size, sources[0].eos is not None
        self.dtypes = {name: token_type(name, kind) for name, kind in inner[0].check_alike(inner).items()}

    def reader(self, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> _Reader:
        return _Reader(self, windows, budget)


class _Reader:
    def __init__(self, decoder: PackedDecoder, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> None:
        def located(block: Block) -> DocumentRange:
            source, group = decoder.groups[block.group]
            start, stop = source.tokens_of(group, block.start, block.stop)
            return DocumentRange(source, start, block.stop - block.start, *source.pieces(start, stop))

        @lru_cache(4)
        def plan(number: int) -> tuple[list[DocumentRange], Contents]:
            ranges = decoder.groups[0][0].each(located, windows[number]) if windows[number] else []
            pieces = [piece for own in ranges for piece in own.pieces]
            return ranges, Contents([[Run(pieces)]], decoder.first_groups, merges=False)

        self._decoder, self._plan = decoder, plan
        self._documents = decoder.inner.reader(LazyBlocks(lambda number: plan(number)[1], range(len(windows))), budget)
        self.close = self._documents.close

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        decoder, (ranges, contents) = self._decoder, self._plan(number)
        firsts = list(itertools.accumulate((own.tokens for own in ranges), initial=0))
        parts = [
            first + own.skipped + np.arange(own.rows) * decoder.size for own, first in zip(ranges, firsts, strict=False)
        ]
        starts, kept, wanted = np.concatenate([np.empty(0, np.int64), *parts]), contents.rows()[0], None
        if chosen is not None:
            starts, wanted = _for_some_rows(ranges, starts[chosen], decoder.size)
            kept = wanted if kept is None else np.where(kept, wanted[kept.cumsum() - 1], False)
        window = self._documents.read(number, arena, kept)
        found = {name: tokens_in_arrow(name, window.column(name).data, dtype) for name, dtype in decoder.dtypes.items()}
        lengths = common_lengths((name, own) for name, (_, own) in found.items())
        ends, eos = ends_of(lengths, decoder.has_eos), None
        counts = [sum(piece.stop - piece.start for piece in own.pieces) for own in ranges]
        owners = np.arange(len(ranges)).repeat(counts)[slice(None) if wanted is None else wanted][lengths > 0]
        if (
            wanted is None
            and (odd := np.flatnonzero(ends[owners.searchsorted(np.arange(len(ranges)), "right")] != firsts[1:])).size
        ):
            own = ranges[odd[0]]
            raise own.source.miscounted(own.source.first_miscounted(own))
        if decoder.has_eos:
            eos = {
                name: np.array([(own.source.eos or {})[name] for own in ranges], dtype)[owners]
                for name, dtype in decoder.dtypes.items()
            }
        rows = CutRows(
            {name: tokens for name, (tokens, _) in found.items()}, ends, decoder.size, eos, Lookup(starts), len(starts)
        )
        return _Window(rows, window)


def _for_some_rows(ranges: list[DocumentRange], starts: Array, size: int) -> tuple[Array, Array]:
    """Return where some rows start among just the documents that they need, and the mask of those documents."""
    lengths = np.concatenate([own.source.lengths(own) for own in ranges])
    ends, edges = np.concatenate([[0], lengths.cumsum()]), np.zeros(len(lengths) + 1, np.int64)
    firsts = ends.searchsorted(starts, "right") - 1
    np.add.at(edges, firsts, 1)
    np.add.at(edges, ends.searchsorted(starts + size), -1)
    wanted = edges.cumsum()[:-1] > 0
    return starts - (lengths * ~wanted).cumsum()[firsts], wanted


class _Window(Rows):
    """This keeps the documents' memory alive for the rows that are cut from them."""

    pure = True

    def __init__(self, rows: CutRows, documents: Rows) -> None:
        self._rows, self._documents = rows, documents
        self.length, self.leaves, self.row_bytes = rows.length, rows.leaves, rows.row_bytes

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self._rows.take(indices, allocator)
