"""Going through the pages of some column chunks of one row group, from any row on."""

from typing import NamedTuple

import numpy as np

from croupier.kernels.cpu.parquet import cursors as kernels
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.pages import (
    HAS_CHECKSUMS,
    HAS_OTHER_ENCODINGS,
    HEADER,
    list_pages,
    open_pages,
    trim_pages,
)
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet import codecs, encodings
from croupier.sources.parquet.errors import check
from croupier.sources.parquet.index import Fetch, PageIndex
from croupier.sources.parquet.recoding import Recoder

_BYTE = np.dtype(np.uint8)
_NO_PAGES = np.empty((0, t.PAGE_COLUMNS), np.int64)
_LEAST_LISTED_PAGES = 256


class Access(NamedTuple):
    """An access says how one job gets at a file's pages."""

    fetch: Fetch
    scratch: Allocator
    round_bytes: int
    """About this many bytes of pages are loaded at a time."""
    skipped_bytes: int
    """Reading this much that is not wanted costs as much as one more read."""
    text_room: Allocator | None = None
    """Pages of text that are nearly all wanted are decompressed into this, so that they need not be copied there."""


class PageCursor:
    """A cursor holds the decompressed pages that its leaves have around the current row, and their dictionaries."""

    def __init__(self, leaves: Array, chunks: Array, rows: int, whole_rows: bool, index: PageIndex | None) -> None:
        """`whole_rows` says that the writer never ends a page within a row. An `index` is used, and added to."""
        self.leaves, self.pages, self._reads = leaves.copy(), _NO_PAGES, np.empty((len(leaves), 3), np.int64)
        self._chunks, self._rows, self._index = chunks, rows, index
        self._row_bytes = kernels.start_leaves(self.leaves, chunks, whole_rows) / rows
        self._homes: dict[int, Array] = {}  # These hold the pages, except for those in a job's `text_room`.
        self._lacks_dictionary = False
        self.recoders: dict[int, Recoder] = {}
        """The leaves with these rows get ids in place of their values."""
        self.row = 0
        """The cursor has been asked for the rows before this one."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._homes.values()))

    def advance(self, start: int, stop: int, access: Access) -> int:
        """Hold the pages for the rows from `start` on, and return where the rows that they cover stop, up to `stop`."""
        if len(self.pages):
            self._hold(_NO_PAGES, start)
        if self._index is not None and start > self.row:
            self._index.seek(self.leaves, start, self._chunks, self._rows, access.fetch)
        target = min(stop, start + max(1, int(access.round_bytes / self._row_bytes)))
        wanted = start, stop if 4 * (stop - target) < target - start else target, self._rows
        # Where a read costs much, what it has brought is kept, since the next range may want it.
        limits = stop if access.skipped_bytes <= kernels.JOINED_BYTES else self._rows, 2 * access.round_bytes
        while True:
            count, reach = kernels.plan_reads(self.leaves, self.pages, wanted, *access[2:4], self._reads)
            if not check(count):
                break
            pages = self._load(
                self.leaves, count, (start, stop, self._rows if access.text_room else -1), limits, access
            )
            if self._index is not None:
                self._index.note(pages)
            self._hold(pages, start)
        if self._lacks_dictionary:
            self._load_dictionaries(start, access)
        self.row = min(stop, reach)
        return self.row

    def park(self, row: int, allocator: Allocator) -> None:
        """Keep only what the rows from `row` on need, in memory that holds little else and that is the cursor's own."""
        self._hold(_NO_PAGES, row)
        trim_pages(self.leaves, self.pages, row)
        homes = np.array([(start, len(home), 0) for start, home in self._homes.items()], np.int64).reshape(-1, 3)
        room = allocator.empty((kernels.move_pages(self.pages, homes, 0) + t.SLACK,), _BYTE)
        kernels.move_pages(self.pages, homes, address(room))
        self.row, self._homes[address(room)] = row, room
        self._hold(_NO_PAGES, row)

    def _hold(self, new: Array, row: int) -> None:
        """Take on some pages, and let go of what no row from `row` on needs."""
        pages = np.empty((len(self.pages) + len(new), t.PAGE_COLUMNS), np.int64)
        count, self._lacks_dictionary = kernels.hold_pages(self.leaves, self.pages, new, row, pages)
        self.pages = pages[:count]
        used = set(self.pages[:, t.PAGE_LEVELS_HOME : t.PAGE_VALUES_HOME + 1].ravel().tolist())
        self._homes = {start: home for start, home in self._homes.items() if start in used}

    def _load(
        self, leaves: Array, count: int, wanted: tuple[int, int, int], limits: tuple[int, int], access: Access
    ) -> Array:
        """Make the planned reads, and return the pages that they bring whole, ready to be decoded."""
        reads = self._reads[:count].tolist()
        stored = access.scratch.empty((reads[-1][2] + t.SLACK,), _BYTE)
        access.fetch([(offset, stored[start:stop]) for offset, start, stop in reads])
        self._homes[home := address(stored)] = stored
        pages = np.empty((8 * len(leaves) + _LEAST_LISTED_PAGES + len(stored) // 8192, t.PAGE_COLUMNS), np.int64)
        count, needs = list_pages(leaves, home, HEADER, wanted, limits, pages)
        pages = pages[: check(count)]
        if needs & HAS_CHECKSUMS:
            codecs.verify_checksums(pages, stored)
        rest = needs >> t.CODECS << t.CODECS
        while rest:
            destination, codec = divmod(bit := rest.bit_length() - 1, t.CODECS)
            room = access.text_room if destination == t.TO_TEXT_ROOM and access.text_room else access.scratch
            out, rest = (
                codecs.decompress(leaves, pages, codec, destination, stored, room, access.scratch),
                rest ^ 1 << bit,
            )
            self._homes[address(out)] = out
        check(open_pages(leaves, pages))
        for page in pages[:, t.PAGE_TAKEN_VALUES].nonzero()[0].tolist() if needs & HAS_OTHER_ENCODINGS else ():
            recoder = self.recoders.get(leaf := int(pages[page, t.PAGE_LEAF]))
            plain = encodings.make_plain(recoder.leaf if recoder else leaves[leaf], pages[page])
            self._homes[address(plain)] = plain
        if self.recoders:
            has_values = (pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE) | (pages[:, t.PAGE_ENCODING] == t.PLAIN)
            for page in np.flatnonzero(has_values & (pages[:, t.PAGE_BODY] != 0)).tolist():
                if recoder := self.recoders.get(int(pages[page, t.PAGE_LEAF])):
                    ids = recoder.recode(pages[page], access.scratch)
                    self._homes[address(ids)] = ids
        return pages

    def _load_dictionaries(self, row: int, access: Access) -> None:
        """Fetch the dictionaries that the pages which are held need, and that were skipped on the way here."""
        leaves = self.leaves.copy()
        lacking, starts = leaves[:, t.LEAF_LACKS_DICTIONARY], leaves[:, t.LEAF_START]
        leaves[:, t.LEAF_OFFSET], leaves[:, t.LEAF_ROW] = starts, 0
        leaves[:, t.LEAF_NEEDED] = np.maximum(leaves[:, t.LEAF_DICTIONARY_SIZE], kernels.HEADER_BYTES)
        while (lacking := lacking & (leaves[:, t.LEAF_OFFSET] == starts)).any():
            leaves[:, t.LEAF_READ_SIZE] = (
                np.minimum(leaves[:, t.LEAF_NEEDED], leaves[:, t.LEAF_STOP] - starts) * lacking
            )
            pages = self._load(leaves, kernels.merge_reads(leaves, self._reads), (0, 0, -1), (1, 1), access)
            check(0 if (pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE).all() else t.BAD_CODE)
            self._hold(pages, row)
