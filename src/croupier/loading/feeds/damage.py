"""Reading a window around its damaged pages, for `on_error="skip"`."""

import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from croupier.order.span import Indices, index_array
from croupier.order.windows import Block
from croupier.rows.base import Rows, rows_of
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.regions import RESERVE, Arena
from croupier.scans.base import DamagedFile, Decoder, Source

_log = logging.getLogger("croupier")


class Holed(Rows):
    """These rows have holes where others were lost. `take` leaves those out."""

    pure = True

    def __init__(self, intact: Rows, lost: Array) -> None:
        self._intact, self.lost, self._places = intact, lost, (~lost).cumsum() - 1
        self.length, self.row_bytes, self.leaves = len(lost), intact.row_bytes, intact.leaves

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> object:
        rows = index_array(indices)
        return self._intact.take(self._places[rows[~self.lost[rows]]], allocator)


class Salvager:
    """A salvager stands in for the reader of one window, which has met damage."""

    def __init__(
        self,
        decoder: Decoder,
        locate: Callable[[int], tuple[Source, int]],
        blocks: Sequence[Block],
        budget: LoaderBudget,
    ) -> None:
        """`locate` gives the source of a block's row group, and the number that the group has there."""
        self._decoder, self._locate, self._blocks, self._budget = decoder, locate, blocks, budget

    def _read(self, blocks: list[Block], arena: Arena, chosen: Array) -> Rows:
        with closing(self._decoder.reader([blocks], self._budget)) as reader:
            return reader.read(0, arena, None if chosen.all() else chosen)

    def _error_in(self, block: Block, chosen: Array) -> str | None:
        try:
            self._read([block], Arena(RESERVE, 0, self._budget.window if chosen.sum() > 1 else None), chosen)
        except DamagedFile as error:
            return str(error)
        return None

    def _intact(self, block: Block, chosen: Array) -> list[Block]:
        """Return the parts of a block that can be read, and log the rest."""
        if not chosen.any() or (error := self._error_in(block, chosen)) is None:
            return [block]
        (source, group), start, parts = self._locate(block.group), block.start, []
        for first, last in [*source.damaged_rows(group, block.start, block.stop), (block.stop, block.stop)]:
            part, start = block._replace(start=start, stop=max(start, first)), max(start, last)
            own = chosen[part.start - block.start : part.stop - block.start]
            parts += [part] if own.any() and self._error_in(part, own) is None else []
        for start, stop in zip(
            [block.start, *(p.stop for p in parts)], [*(p.start for p in parts), block.stop], strict=True
        ):
            if start < stop:
                (name, first), (_, last) = source.place_of(group, start), source.place_of(group, stop - 1)
                _log.warning("Skipping rows %d to %d of %s. %s", first, last, name, error)
        return parts

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        starts = list(itertools.accumulate((stop - start for _, start, stop in self._blocks), initial=0))
        chosen = np.ones(starts[-1], bool) if chosen is None else chosen
        lost, parts = np.ones(starts[-1], bool), []
        for block, (first, last) in zip(self._blocks, itertools.pairwise(starts), strict=True):
            for part in self._intact(block, chosen[first:last]):
                lost[first + part.start - block.start : first + part.stop - block.start] = False
                parts.append(part)
        return Holed(self._read(parts, arena, chosen[~lost]) if chosen[~lost].any() else rows_of([]), lost[chosen])

    def close(self) -> None:
        """Each read closes its own reader."""
