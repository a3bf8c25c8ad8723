"""Finding the rows of a row group that lie in damaged pages."""

import bisect
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from croupier.kernels.cpu.parquet import tables as t
from croupier.scans.base import DamagedFile
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.index import PageIndex

_PROBES = 256  # A damaged stretch is probed at least so often in a range, lest good pages within it be passed over.


def damaged_rows(reader: GroupReader, field: Any, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges, between `start` and `stop`, of the rows whose pages in a column cannot be read."""
    if (nesting := reader.nesting(field)) is None:
        return
    new_cursor = partial(reader.cursor, nesting.table, PageIndex(len(nesting.table)))

    def fails(first: int, last: int) -> bool:
        try:
            with reader.naming():
                deque(reader.references(field, first, last, new_cursor()), 0)
        except DamagedFile:
            return True
        return False

    def pages_around(row: int) -> tuple[int, int] | None:
        """Return the rows of the pages that have a row, if those can at least be decompressed."""
        try:
            with reader.naming():
                (cursor := new_cursor()).advance(row, row + 1, reader.access)
        except DamagedFile:
            return None
        pages = cursor.pages[(cursor.pages[:, t.PAGE_KIND] != t.DICTIONARY_PAGE) & (cursor.pages[:, t.PAGE_ROW] <= row)]
        firsts = pages[:, t.PAGE_ROW]
        return int(firsts.min(initial=row)), int((firsts + pages[:, t.PAGE_ROWS]).max(initial=row + 1))

    longest_step = (stop - start) // _PROBES + 1
    while start < stop and fails(start, stop):
        row, end = start, stop
        while end - row > 1:
            middle = (row + end) // 2
            row, end = (row, middle) if fails(row, middle) else (middle, end)
        if (found := pages_around(row)) is None:
            last, step = row, 1
            while last + step < stop and pages_around(last + step) is None:
                last, step = last + step, min(2 * step, longest_step)
            between = range(last + 1, min(last + step, stop))
            found = row, last + 1 + bisect.bisect(between, False, key=lambda own: pages_around(own) is not None)
        yield max(start, found[0]), (start := min(stop, found[1]))
