"""Where the pages of some column chunks start: from their offset indexes, or from the headers that have been read."""

import threading
from collections.abc import Callable

import numpy as np

from croupier.kernels.cpu.parquet import cursors as kernels
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.footers import OFFSET_INDEX
from croupier.runtime.memory import Array
from croupier.sources.parquet.errors import check
from croupier.sources.parquet.footers import extracted

Fetch = Callable[[list[tuple[int, Array]]], None]
"""A fetch fills each array from its offset in the file."""


class PageIndex:
    """An index has the leaf, the offset and the first row of each known page. Cursors on any thread share it."""

    def __init__(self, leaves: int) -> None:
        self._known, self._count, self._last = np.empty((0, 3), np.int64), 0, np.zeros(leaves, np.int64)
        self._lock, self._has_read = threading.Lock(), False

    @property
    def nbytes(self) -> int:
        return self._known.nbytes + self._last.nbytes

    def note(self, pages: Array) -> None:
        with self._lock:
            if self._count + len(pages) > len(self._known):
                self._known = np.resize(self._known, (self._count * 5 // 4 + len(pages), 3))
            self._count = kernels.note_pages(pages, self._known, self._count, self._last)

    def seek(self, leaves: Array, row: int, chunks: Array, rows: int, fetch: Fetch) -> None:
        """Move a cursor's leaves as near to a row as is known. Their row group has `chunks` and `rows`."""
        with self._lock:
            if not self._has_read:
                self._read_offset_indexes(chunks[leaves[:, t.LEAF_NUMBER]], rows, fetch)
                self._has_read = True
            kernels.seek(leaves, self._known[: self._count], row)

    def _read_offset_indexes(self, chunks: Array, rows: int, fetch: Fetch) -> None:
        indexed = np.flatnonzero((chunks[:, t.CHUNK_INDEX_SIZE] > 0) & (chunks[:, t.CHUNK_PAGES] > 1)).tolist()
        ranges = [
            (start, np.empty(size, np.uint8)) for start, size in chunks[indexed, t.CHUNK_INDEX_START :][:, :2].tolist()
        ]
        if not ranges:
            return
        fetch(ranges)
        parts = [self._known[: self._count]]
        for leaf, (_, data) in zip(indexed, ranges, strict=True):
            parts.append(entries := extracted(data, OFFSET_INDEX, 3)[1:])
            offsets, firsts, entries[:, 0] = entries[:, 1], entries[:, 2], leaf
            start, size = chunks[leaf, [t.CHUNK_START, t.CHUNK_SIZE]]
            inside = (start <= offsets) & (offsets < start + size) & (firsts >= 0) & (firsts <= rows)
            check(0 if inside.all() and (np.diff(offsets) > 0).all() and (np.diff(firsts) >= 0).all() else t.BAD_THRIFT)
            self._last[leaf] = start + size
        self._known = np.concatenate(parts)
        self._count = len(self._known)
