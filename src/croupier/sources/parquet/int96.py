"""INT96 timestamps, which have both nanoseconds and distant years. No type of 64 bits holds both."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.runtime.memory import FRESH, Array
from croupier.sources.parquet.errors import check
from croupier.sources.parquet.files import ParquetFile, ParquetFiles
from croupier.sources.parquet.leaves import Decoded, int96_as, leaf_row
from croupier.sources.parquet.pages import Access, PageCursor

_ROUND_BYTES, _ROUND_ROWS = 1 << 21, 1 << 18


def int96_leaves(file: ParquetFile, name: str) -> list[int]:
    return [leaf for leaf in file.layout.leaves[name] if file.layout.stored.column(leaf).physical_type == "INT96"]


def int96_needs(files: ParquetFiles, file: ParquetFile, name: str) -> tuple[bool, bool]:
    """Return whether a column has times that are finer than microseconds, and years that nanoseconds cannot reach."""
    fine = distant = False
    with files.naming(file):
        for leaf in int96_leaves(file, name):
            for cells in _cells(files, file, leaf):
                micros, nanos = int96_as("us", cells), int96_as("ns", cells)
                fine |= bool((nanos != micros * 1000).any())  # Both sides wrap around alike.
                distant |= bool((nanos // 1000 != micros).any())
    return fine, distant


def _cells(files: ParquetFiles, file: ParquetFile, leaf: int) -> Iterator[Array]:
    """Yield a leaf's values. PyArrow cannot, since it misreads the times before 1970 that its older versions wrote."""
    check(0 if file.faults is None else int(file.faults[leaf]))
    column = file.layout.stored.column(leaf)
    table = np.array([leaf_row(leaf, column, pa.timestamp("ns"), column.max_definition_level)], np.int64)
    access = Access(partial(files.storage.read_into, file.path), FRESH, _ROUND_BYTES, _ROUND_BYTES)
    for rows, chunks in zip(file.group_rows, files.chunks(file), strict=True):
        cursor, stop = PageCursor(table, chunks, rows, file.whole_rows, None) if rows else None, 0
        while cursor and (start := stop) < rows:
            stop = cursor.advance(start, min(rows, start + _ROUND_ROWS), access)
            (decoded := Decoded(cursor, start, stop, FRESH)).run(FRESH)
            yield decoded.cells(0, decoded.leaves[0, t.LEAF_VALUES])
