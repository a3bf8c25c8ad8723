"""Going through the pages of some column chunks of one row group, from any row on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from croupier.kernels.cpu.columns import gather_runs
from croupier.kernels.cpu.parquet import pages as kernels
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.footers import OFFSET_INDEX
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet import codecs, encodings
from croupier.sources.parquet.errors import check
from croupier.sources.parquet.footers import extracted, page_counts

_BYTE = np.dtype(np.uint8)
_HEADER_BYTES = 1 << 10
_PAGES_FOR_EACH_LEAF = 256
_SECTIONS = slice(t.PAGE_REPETITIONS, t.PAGE_VALUES + 1)
_SECTION_SIZES = slice(t.PAGE_REPETITIONS_SIZE, t.PAGE_VALUES_SIZE + 1)

Fetch = Callable[[list[tuple[int, Array]]], None]
"""This fills each array from its offset in the file."""


class Access(NamedTuple):
    """This says how one job gets at a file's pages."""

    fetch: Fetch
    scratch: Allocator
    round_bytes: int
    """About this many bytes of pages are loaded at a time."""
    skipped_bytes: int
    """Reading this much that is not wanted costs as much as one more read."""
    text_room: Allocator | None = None
    """Pages of text that are nearly all wanted are decompressed into this, so that they need not be copied there."""


class PageIndex:
    """An index has the leaf, the offset and the first row of the pages that are known so far."""

    def __init__(self) -> None:
        self._parts = [np.empty((0, 3), np.int64)]
        self.complete = False

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes + 128 for part in self._parts)

    def add(self, entries: Array) -> None:
        self._parts.append(entries)

    def move_up(self, leaves: Array, row: int) -> None:
        """Move each leaf on to the last known page that starts at or before a row."""
        parts = self._parts[:]
        known = np.concatenate(parts)
        known = known[np.unique(known[:, 1], return_index=True)[1]]
        self._parts[: len(parts)] = [known]  # Another thread may have added more meanwhile.
        known = known[(known[:, 2] <= row) & (known[:, 1] > leaves[known[:, 0], t.LEAF_OFFSET])]
        last = len(known) - 1 - np.unique(known[::-1, 0], return_index=True)[1]
        leaves[known[last, 0], t.LEAF_OFFSET : t.LEAF_NEEDED] = known[last, 1:]
        leaves[known[last, 0], t.LEAF_NEEDED] = 0


class PageCursor:
    """A cursor holds the decompressed pages that its leaves have around the current row, and their dictionaries."""

    def __init__(self, leaves: Array, chunks: Array, rows: int, whole_rows: bool, index: PageIndex | None) -> None:
        """`whole_rows` says that the writer never ends a page within a row. An `index` is used, and added to."""
        self.leaves, self.pages = leaves.copy(), np.empty((0, t.PAGE_COLUMNS), np.int64)
        self._chunks, self._rows, self._index = chunks, rows, index
        self._buffers: list[Array] = []  # These hold the pages, except for those in a job's `text_room`.
        self.row = 0
        """A cursor that has been parked goes on from this row."""
        leaves, starts, sizes = self.leaves, chunks[:, t.CHUNK_START], chunks[:, t.CHUNK_SIZE]
        leaves[:, t.LEAF_OFFSET], leaves[:, t.LEAF_STOP] = starts, starts + sizes
        leaves[:, t.LEAF_MOST_BYTES : t.LEAF_CODEC + 1] = chunks[:, t.CHUNK_RAW_SIZE : t.CHUNK_CODEC + 1]
        leaves[:, t.LEAF_WHOLE_ROWS] |= whole_rows
        self._row_bytes = max(1, int(np.maximum(sizes, chunks[:, t.CHUNK_RAW_SIZE]).sum())) / rows

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self._buffers)

    def advance(self, start: int, stop: int, access: Access) -> int:
        """Hold the pages for the rows from `start` on, and return where the rows that they cover stop, up to `stop`."""
        self._drop_before(start)
        if self._index is not None and (self.leaves[:, t.LEAF_ROW] < start).any():
            self._read_offset_indexes(self._index, access)
            self._index.move_up(self.leaves, start)
        target = min(stop, start + max(1, int(access.round_bytes / self._row_bytes)))
        target = stop if 4 * (stop - target) < target - start else target
        loaded = 0
        while True:
            reach = self._reach()
            least = int(reach.min())
            if least >= target or (least > start and loaded > access.round_bytes):
                break
            sizes = self._read_sizes(start, target, access) * (
                reach < (target if loaded <= access.round_bytes else start + 1)
            )
            self._load(self.leaves, sizes, start, stop, 2 * access.round_bytes, access)
            if start:
                self._drop_before(start)
            loaded = int(self.pages[self.pages[:, t.PAGE_KIND] != t.DICTIONARY_PAGE, t.PAGE_VALUES_SIZE].sum())
        if start:
            self._load_dictionaries(access)
        return min(stop, least)

    def park(self, row: int, allocator: Allocator) -> None:
        """Keep only what the rows from `row` on need, in memory that holds little else and that is the cursor's own."""
        self._drop_before(row)
        self.row, starts, sizes = row, self.pages[:, _SECTIONS], self.pages[:, _SECTION_SIZES]
        moved, kept = np.ones(starts.shape, bool), list[Array]()
        for buffer in self._buffers:
            inside = (starts >= address(buffer)) & (starts < address(buffer) + len(buffer))
            if 2 * sizes[inside].sum() > len(buffer):
                moved, kept = moved & ~inside, [*kept, buffer]
        offsets = np.r_[0, sizes[moved].cumsum()]
        room = allocator.empty((int(offsets[-1]) + t.SLACK,), _BYTE)
        gather_runs(starts[moved], offsets, 1, address(room))
        starts[moved], self._buffers = address(room) + offsets[:-1], [*kept, room]

    def _reach(self) -> Array:
        """Return the row up to which each leaf has been read. Its last row may go on in its next page."""
        leaves = self.leaves
        rows, ended = leaves[:, t.LEAF_ROW], leaves[:, t.LEAF_OFFSET] >= leaves[:, t.LEAF_STOP]
        if ((rows != self._rows) & (ended | (rows > self._rows))).any():
            check(t.BAD_ROWS)
        return rows - ~(ended | (leaves[:, t.LEAF_WHOLE_ROWS] != 0))

    def _drop_before(self, row: int) -> None:
        pages = self.pages
        if not len(pages):
            return
        dictionary = pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE
        self.pages = pages = pages[dictionary | (pages[:, t.PAGE_ROW] + pages[:, t.PAGE_ROWS] > row)]
        starts = np.sort(pages[:, _SECTIONS][(pages[:, _SECTION_SIZES] > 0) | [False, False, True]])
        used = starts.searchsorted([(address(buffer), address(buffer) + len(buffer)) for buffer in self._buffers])
        self._buffers = [buffer for buffer, (a, b) in zip(self._buffers, used.tolist(), strict=True) if a < b]

    def _read_sizes(self, start: int, target: int, access: Access) -> Array:
        """Guess how much each leaf must read to get to the row `target`. Far before `start`, it reads only headers."""
        leaves, chunks = self.leaves, self._chunks
        left, rows = leaves[:, t.LEAF_STOP] - leaves[:, t.LEAF_OFFSET], leaves[:, t.LEAF_ROW]
        if not start and target == self._rows:
            return left
        dictionary = chunks[:, t.CHUNK_DICTIONARY_SIZE] * (left == chunks[:, t.CHUNK_SIZE])
        page = (chunks[:, t.CHUNK_SIZE] - chunks[:, t.CHUNK_DICTIONARY_SIZE]) // page_counts(chunks)
        row_bytes = (left - dictionary) / np.maximum(1, self._rows - rows)
        guess = np.minimum((target - rows) * row_bytes + page, 2 * access.round_bytes) + dictionary + _HEADER_BYTES
        far = (page > access.skipped_bytes) & ((start - rows) * row_bytes > 2 * page)
        guess = np.where(far, _HEADER_BYTES, guess).astype(np.int64)
        return np.minimum(left, np.maximum(guess, leaves[:, t.LEAF_NEEDED] + _HEADER_BYTES))

    def _read(self, offsets: Array, sizes: Array, access: Access) -> tuple[Array, Array]:
        """Read a range for each leaf into one buffer. Return that, and where each starts in it."""
        ends = sizes.cumsum()
        stored, ranges = access.scratch.empty((int(ends[-1]) + t.SLACK,), _BYTE), list[tuple[int, Array]]()
        following = first = -1
        for offset, size, end in zip(offsets.tolist(), sizes.tolist(), ends.tolist(), strict=True):
            if size and offset == following:
                ranges[-1] = ranges[-1][0], stored[first:end]
            elif size:
                ranges.append((offset, stored[(first := end - size) : end]))
            following = offset + size if size else following
        access.fetch(ranges)
        return stored, ends - sizes

    def _load(self, leaves: Array, sizes: Array, start: int, stop: int, most_bytes: int, access: Access) -> None:
        """Read on in some leaves, and hold the pages that they then have whole."""
        stored, starts = self._read(leaves[:, t.LEAF_OFFSET], sizes, access)
        leaves[:, t.LEAF_READ_AT], leaves[:, t.LEAF_READ_SIZE] = starts + address(stored), sizes
        pages = np.empty((len(leaves) * 8 + _PAGES_FOR_EACH_LEAF + len(stored) // 8192, t.PAGE_COLUMNS), np.int64)
        listed_up_to = stop if access.skipped_bytes <= _HEADER_BYTES * 64 else self._rows
        pages = pages[: check(kernels.list_pages(leaves, kernels.HEADER, start, listed_up_to, most_bytes, pages))]
        if pages[:, t.PAGE_CRC].max(initial=t.ABSENT) != t.ABSENT:
            codecs.verify_checksums(pages, stored)
        self._buffers.append(stored)
        self._decompress(pages, stored, start, stop, access)
        check(kernels.open_pages(leaves, pages))
        if self._index is not None and leaves is self.leaves:
            self._index.add(pages[pages[:, t.PAGE_ROWS] > 0, t.PAGE_LEAF : t.PAGE_ROW + 1][:, [0, -2, -1]])
        pages = pages[pages[:, t.PAGE_BODY] != 0]
        for page in np.flatnonzero(encodings.is_foreign(leaves, pages)).tolist():
            self._buffers.append(encodings.make_plain(leaves[pages[page, t.PAGE_LEAF]], pages[page]))
        if len(self.pages):
            pages = np.concatenate([self.pages, pages])
            pages = pages[
                np.argsort(2 * pages[:, t.PAGE_LEAF] + (pages[:, t.PAGE_KIND] != t.DICTIONARY_PAGE), kind="stable")
            ]
        self.pages = pages

    def _decompress(self, pages: Array, stored: Array, start: int, stop: int, access: Access) -> None:
        packed = np.flatnonzero((pages[:, t.PAGE_COMPRESSED] == 1) & (pages[:, t.PAGE_BODY] != 0))
        all_codecs = self.leaves[pages[packed, t.PAGE_LEAF], t.LEAF_CODEC]
        for codec in set(all_codecs.tolist()):
            chosen = packed[all_codecs == codec]
            own = pages[chosen]
            sizes, total = own[:, t.PAGE_RAW_SIZE], int(own[:, t.PAGE_RAW_SIZE].sum())
            room = access.text_room if access.text_room and self._is_wanted_text(own, start, stop) else access.scratch
            out = room.empty((total + t.SLACK,), _BYTE)
            self._buffers += [out] * (room is access.scratch)
            codecs.decompress(
                codec, own[:, t.PAGE_VALUES], own[:, t.PAGE_VALUES_SIZE], sizes, stored, out[:total], access.scratch
            )
            pages[chosen, t.PAGE_VALUES], pages[chosen, t.PAGE_VALUES_SIZE] = (
                address(out) + sizes.cumsum() - sizes,
                sizes,
            )

    def _is_wanted_text(self, pages: Array, start: int, stop: int) -> bool:
        """Return whether nearly all the bytes of some pages are text that the rows from `start` to `stop` refer to."""
        first, rows, sizes = pages[:, t.PAGE_ROW], pages[:, t.PAGE_ROWS], pages[:, t.PAGE_RAW_SIZE]
        is_text = self.leaves[pages[:, t.PAGE_LEAF], t.LEAF_TYPE] == t.BYTE_ARRAY
        is_text &= (pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE) | (pages[:, t.PAGE_ENCODING] == t.PLAIN)
        inside = (np.minimum(first + rows, stop) - np.maximum(first, start)).clip(0) / np.maximum(rows, 1)
        return bool(
            (sizes * is_text * np.where(rows > 0, inside, (stop == self._rows) & (first >= start))).sum()
            > 0.9 * sizes.sum()
        )

    def _load_dictionaries(self, access: Access) -> None:
        """Fetch the dictionaries that were skipped on the way here, if the pages that are held need them."""
        pages, missing = self.pages, np.zeros(len(self.leaves), bool)
        coded = (pages[:, t.PAGE_ENCODING] == t.PLAIN_DICTIONARY) | (pages[:, t.PAGE_ENCODING] == t.RLE_DICTIONARY)
        missing[pages[coded, t.PAGE_LEAF]] = True
        missing[pages[pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE, t.PAGE_LEAF]] = False
        if not missing.any():
            return
        leaves, chunks = self.leaves.copy(), self._chunks
        leaves[:, t.LEAF_OFFSET], leaves[:, t.LEAF_ROW] = chunks[:, t.CHUNK_START], 0
        leaves[:, t.LEAF_NEEDED] = np.maximum(chunks[:, t.CHUNK_DICTIONARY_SIZE], _HEADER_BYTES)
        while (missing := missing & (leaves[:, t.LEAF_OFFSET] == chunks[:, t.CHUNK_START])).any():
            sizes = np.minimum(leaves[:, t.LEAF_NEEDED], chunks[:, t.CHUNK_SIZE]) * missing
            self._load(leaves, sizes, 0, 1, 1, access._replace(text_room=None))
        if leaves[:, t.LEAF_ROW].any():  # Some chunk starts with a data page, so it has no dictionary.
            check(t.BAD_CODE)

    def _read_offset_indexes(self, index: PageIndex, access: Access) -> None:
        chunks = self._chunks
        if index.complete or not (sizes := chunks[:, t.CHUNK_INDEX_SIZE].clip(0)).any():
            return
        stored, starts = self._read(chunks[:, t.CHUNK_INDEX_START], sizes, access)
        for leaf in np.flatnonzero(sizes).tolist():
            entries = extracted(stored[starts[leaf] :][: sizes[leaf]], OFFSET_INDEX, 3)[1:]
            offsets, rows, entries[:, 0] = entries[:, 1], entries[:, 2], leaf
            first, stop = chunks[leaf, t.CHUNK_START], self.leaves[leaf, t.LEAF_STOP]
            inside = (first <= offsets) & (offsets < stop) & (rows >= 0) & (rows <= self._rows)
            if not (inside.all() and (np.diff(offsets) > 0).all() and (np.diff(rows) >= 0).all()):
                check(t.BAD_THRIFT)
            index.add(entries)
        index.complete = True
